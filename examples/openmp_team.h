/* A `parallel_for` over one OpenMP team that lasts for a whole call. Include it after an object's header.
 *
 *     int status = call_with_team(predict_parallel, arguments, results, scratch);
 *
 * Starting a team for each loop costs about a microsecond, which shows in programs with many short loops. */
#include <omp.h>
#include <stdatomic.h>

enum { TEAM_MAX_THREADS = 256, TEAM_PIECES = 8 /* in each thread's share of a loop */ };

typedef struct {
    xlacore_task task;
    void *closure;
    int64_t count;
    int threads;
    atomic_int is_dismissed;
    _Alignas(128) atomic_int unfinished;
    struct { _Alignas(128) atomic_int left; } shares[TEAM_MAX_THREADS];
} openmp_team;

/* Takes the pieces of its own share, whose data is likely in its cache, and then helps with the others. */
static void team_work(openmp_team *team, int thread) {
    int finished = 0, left;
    for (int turn = 0; turn < team->threads; turn++) {
        int share = (thread + turn) % team->threads;
        while ((left = atomic_fetch_sub(&team->shares[share].left, 1)) > 0) {
            int64_t piece = (share + 1) * TEAM_PIECES - left, pieces = team->threads * TEAM_PIECES;
            team->task(team->closure, team->count * piece / pieces, team->count * (piece + 1) / pieces);
            finished++;
        }
    }
    team->unfinished -= finished;
}

static void team_for(void *pool, xlacore_task task, void *closure, int64_t count) {
    openmp_team *team = pool;
    team->task = task, team->closure = closure, team->count = count;
    atomic_store_explicit(&team->unfinished, team->threads * TEAM_PIECES, memory_order_relaxed);
    for (int share = 0; share < team->threads; share++)
        atomic_store_explicit(&team->shares[share].left, TEAM_PIECES, memory_order_release);
    team_work(team, 0);
    while (team->unfinished) continue;
}

static int call_with_team(int (*entry)(const void *const *, void *const *, void *, xlacore_parallel_for, void *),
                          const void *const *arguments, void *const *results, void *scratch) {
    openmp_team team;
    int status = 0;
    team.threads = omp_get_max_threads() < TEAM_MAX_THREADS ? omp_get_max_threads() : TEAM_MAX_THREADS;
    atomic_init(&team.is_dismissed, 0);
    for (int share = 0; share < team.threads; share++) atomic_init(&team.shares[share].left, 0);
#pragma omp parallel num_threads(team.threads)
    {
        int thread = omp_get_thread_num();
        if (thread == 0) {
            status = entry(arguments, results, scratch, team_for, &team);
            team.is_dismissed = 1;
        }
        while (!team.is_dismissed)
            if (team.shares[thread].left > 0) team_work(&team, thread);
    }
    return status;
}
