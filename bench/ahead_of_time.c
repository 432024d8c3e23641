/* Times program.o. Usage: timer SECONDS < arguments > results, with the median seconds of a call on stderr. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "program.h"

enum { MAX_RUNS = 1 << 16, HUGE_PAGE = 2 << 20 };

static void openmp_for(void *pool, xlacore_task task, void *closure, int64_t count) {
#pragma omp parallel
    {
        int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
        task(closure, count * thread / threads, count * (thread + 1) / threads);
    }
}

/* Memory like the JIT's own: large buffers lie on huge pages, and each begins in another set of the caches. */
static void *allocate(size_t size) {
    static size_t buffers;
    size_t offset = ++buffers % 16 * (4096 + 256), alignment = size >= HUGE_PAGE ? HUGE_PAGE : 64;
    size_t rounded = ((offset + size) / alignment + 1) * alignment;
    char *memory = aligned_alloc(alignment, rounded);
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE) madvise(memory, rounded, MADV_HUGEPAGE);
#endif
    return memory + offset;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    static double times[MAX_RUNS];
    const size_t argument_sizes[] = PROGRAM_ARGUMENT_BYTES, result_sizes[] = PROGRAM_RESULT_BYTES;
    void *arguments[PROGRAM_ARGUMENT_COUNT], *results[PROGRAM_RESULT_COUNT], *scratch = allocate(PROGRAM_SCRATCH_BYTES);
    for (int i = 0; i < PROGRAM_ARGUMENT_COUNT; i++)
        if (!fread(arguments[i] = allocate(argument_sizes[i]), argument_sizes[i], 1, stdin)) return 1;
    for (int i = 0; i < PROGRAM_RESULT_COUNT; i++) results[i] = allocate(result_sizes[i]);

    xlacore_parallel_for parallel_for = omp_get_max_threads() > 1 ? openmp_for : NULL;
    int runs = 0;
    for (double end = omp_get_wtime() + atof(argv[1]); runs < 5 || (runs < MAX_RUNS && omp_get_wtime() < end); runs++) {
        double began = omp_get_wtime();
        if (program_parallel((const void *const *)arguments, results, scratch, parallel_for, NULL)) return 1;
        times[runs] = omp_get_wtime() - began;
    }
    qsort(times, runs, sizeof *times, ascending);
    fprintf(stderr, "%.9f\n", times[runs / 2]);
    for (int i = 0; i < PROGRAM_RESULT_COUNT; i++) fwrite(results[i], result_sizes[i], 1, stdout);
    return 0;
}
