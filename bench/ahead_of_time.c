/* Calls program.o from C. */
#include "program.h"

#include "../examples/openmp_team.h"

/* Writes the seconds of each call, and returns the first status that is not 0. */
int time_calls(const void *const *arguments, void *const *results, void *scratch, int threads, int calls, double *times) {
    int status = 0;
    omp_set_num_threads(threads);
    for (int call = 0; call < calls && !status; call++) {
        double began = omp_get_wtime();
        status = threads > 1 ? call_with_team(program_parallel, arguments, results, scratch)
                             : program(arguments, results, scratch);
        times[call] = omp_get_wtime() - began;
    }
    return status;
}
