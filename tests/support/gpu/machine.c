/* Runs a GPU kernel on the host. Each thread of a block is a coroutine, which yields at barriers and shuffles.
 *
 * Device addresses are not the host's: they hold an allocation's number and an offset, and every access comes through
 * sim_access. That finds accesses that are misaligned, out of bounds or after a free, and races on shared memory. */
#undef _FORTIFY_SOURCE /* Its longjmp refuses to change stacks. */
#include <fenv.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, WARP = 32, STACK_BYTES = 1 << 20, SHARED_BYTES = 48 << 10, MAX_ALLOCATIONS = 1 << 20 };
enum { DEVICE_BIT = 62, OFFSET_BITS = 40, SEVERAL = -1 };
enum State { RUNNABLE, AT_BARRIER, AT_SHUFFLE, DONE };
typedef void (*Kernel)(int64_t number, const uint64_t *arguments);

static struct { char *memory; uint64_t size; } allocations[MAX_ALLOCATIONS]; /* Number 0 is shared memory. */
static struct { jmp_buf resume; enum State state; uint32_t word, partner, received; void *site; } threads[MAX_THREADS];
static struct { uint64_t written_in, read_in; int writer, reader; } shadow[SHARED_BYTES];
static _Alignas(16) char shared[SHARED_BYTES];
static jmp_buf scheduler, failure;
static int coroutines, thread, block, descending;
static uint64_t epoch; /* Counts barriers and blocks. */
static Kernel kernel;
static int64_t kernel_number;
static const uint64_t *kernel_arguments;
static char message[200];

#define FAIL(...) (snprintf(message, sizeof message, __VA_ARGS__), _longjmp(failure, 1))

void sim_map(uint64_t number, char *memory, uint64_t size) {
    allocations[number].memory = memory;
    allocations[number].size = size;
}

static void note_shared(uint64_t offset, uint64_t size, int writes) {
    for (uint64_t byte = offset; byte < offset + size; byte++) {
        if ((shadow[byte].written_in == epoch && shadow[byte].writer != thread) ||
            (writes && shadow[byte].read_in == epoch && shadow[byte].reader != thread))
            FAIL("thread %d races with another for byte %lu of shared memory", thread, (unsigned long)byte);
        if (writes) {
            shadow[byte].written_in = epoch, shadow[byte].writer = thread;
        } else {
            shadow[byte].reader = shadow[byte].read_in == epoch && shadow[byte].reader != thread ? SEVERAL : thread;
            shadow[byte].read_in = epoch;
        }
    }
}

/* `kind` is 0 for a load, 1 for a store and 2 for an atomic. */
void *sim_access(uint64_t address, uint64_t size, uint64_t alignment, int kind) {
    if (address % alignment) FAIL("thread %d of block %d makes a misaligned access of %d bytes", thread, block, (int)size);
    if (address >> DEVICE_BIT == 0) return (void *)address; /* The thread's stack, or a table of the module. */
    uint64_t number = (address ^ 1ull << DEVICE_BIT) >> OFFSET_BITS, offset = address & ((1ull << OFFSET_BITS) - 1);
    if (number >= MAX_ALLOCATIONS || offset + size > allocations[number].size)
        FAIL("thread %d of block %d makes an illegal access of %d bytes at %#lx", thread, block, (int)size, address);
    if (number == 0 && kind != 2) note_shared(offset, size, kind);
    return allocations[number].memory + offset;
}

static void yield(enum State state, void *site) {
    threads[thread].state = state, threads[thread].site = site;
    if (!_setjmp(threads[thread].resume)) _longjmp(scheduler, 1);
}

int sim_thread(void) { return thread; }
int sim_block(void) { return block; }
void sim_barrier(int number) { yield(AT_BARRIER, __builtin_return_address(0)); }

uint32_t sim_shuffle(uint32_t members, uint32_t word, uint32_t distance, uint32_t last) {
    if (members != ~0u || last != WARP - 1 || distance >= WARP) FAIL("a shuffle is not over one whole warp");
    threads[thread].word = word, threads[thread].partner = thread ^ distance;
    yield(AT_SHUFFLE, __builtin_return_address(0));
    return threads[thread].received;
}

static void coroutine(void) {
    for (;;) {
        yield(DONE, NULL);
        kernel(kernel_number, kernel_arguments);
    }
}

static void add_coroutine(void) {
    static ucontext_t context;
    static char *stacks[MAX_THREADS];
    thread = coroutines++;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread] = stacks[thread] ? stacks[thread] : malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, coroutine, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(int number) {
    thread = number;
    if (!_setjmp(scheduler)) _longjmp(threads[number].resume, 1);
}

static void require_together(int first, int end) {
    for (int k = first; k < end; k++)
        if (threads[k].state != threads[first].state || threads[k].site != threads[first].site)
            FAIL("threads %d and %d of block %d diverge at a barrier or a shuffle", first, k, block);
}

/* A warp runs until it has to wait for the others. The order changes each time, so that none can be relied on. */
static void run_block(int count) {
    int warps = (count + WARP - 1) / WARP;
    do {
        epoch++, descending ^= 1;
        for (int turn = 0; turn < warps; turn++) {
            int first = (descending ? warps - 1 - turn : turn) * WARP, end = first + WARP < count ? first + WARP : count;
            for (;;) {
                for (int k = first; k < end; k++) resume(descending ? first + end - 1 - k : k);
                require_together(first, end);
                if (threads[first].state != AT_SHUFFLE) break;
                if (end - first != WARP) FAIL("a shuffle is made by part of a warp");
                for (int k = first; k < end; k++) threads[k].received = threads[threads[k].partner].word;
            }
        }
        require_together(0, count);
    } while (threads[0].state != DONE);
}

/* Returns why the kernel failed, or NULL. */
const char *sim_launch(Kernel code, int64_t number, const uint64_t *arguments, int blocks, int count, int shared_bytes,
                       int cooperates) {
    static int backwards;
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV); /* A GPU knows nothing of the host's flush to zero. */
    if (_setjmp(failure)) return coroutines = 0, fesetenv(&host), message;
    kernel = code, kernel_number = number, kernel_arguments = arguments, backwards ^= 1;
    sim_map(0, shared, shared_bytes);
    while (cooperates && coroutines < count) add_coroutine();
    for (int turn = 0; turn < blocks; turn++) {
        block = backwards ? blocks - 1 - turn : turn, epoch++;
        memset(shared, 0xCD, shared_bytes);
        if (cooperates) run_block(count);
        else for (int k = 0; k < count; k++) thread = backwards ? count - 1 - k : k, code(number, arguments);
    }
    fesetenv(&host);
    return NULL;
}
