/* The calling convention of generated code, for the JIT and for object files alike.
 * The code generator has its layout from the C compiler, through CONTEXT_WORDS in native.pyx. */
#ifndef XLACORE_CONTEXT_H
#define XLACORE_CONTEXT_H

#include <stdint.h>

enum {
    XLA_OK = 0,
    XLA_CANCELLED = 1,
    XLA_HOST_CALL_FAILED = 2,
    XLA_CUSTOM_CALL_FAILED = 3,
    XLA_BAD_SCRATCH = 4, /* Only from an object's entry points. */
};

/* Runs the items [begin, end) of a kernel. Items are independent, and may use 512 KiB of stack. */
typedef void (*xla_task)(void *closure, int64_t begin, int64_t end);

/* One run's own state. Every field is eight bytes wide. */
typedef struct xla_context {
    /* Loops and long kernels call this every few milliseconds, on any thread; non-zero ends the run with it. */
    int32_t (*poll)(struct xla_context *);
    /* Covers [0, count) with calls of the task, and returns when all are done. More threads would not help. */
    void (*parallel_for)(void *pool, xla_task task, void *closure, int64_t count, int64_t most_threads);
    void *pool;
    /* Runs the instruction at a host site over its array leaves; non-zero ends the run with it. */
    int32_t (*host_call)(struct xla_context *, int64_t site, const void *const *operands, void *const *results);
    const void *const *constants;
    /* Only profiled code uses these two: it reads the clock before each kernel, and records the call after it. */
    int64_t (*clock)(void);
    void (*record)(struct xla_context *, int64_t kernel, int64_t began);
    uint64_t seed;
    uint64_t draws; /* Stateful random ops run so far; starts at 0. */
    uint64_t replica_id;
    int64_t failed_site; /* Set with XLA_CUSTOM_CALL_FAILED. */
} xla_context;

/* Arguments and results are the array leaves of the signature, depth first, dense in their compiled
 * layouts and aligned to their elements. Scratch is 64-byte aligned and needs no initialising. */
typedef int32_t (*xla_entry)(const void *const *arguments, void *const *results, void *scratch, xla_context *);

#endif
