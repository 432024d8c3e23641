/* What Cython cannot say: atomics, the spin hint, the clock, the stack, the vector width, the floating-point mode. */
#ifndef XLACORE_MACHINE_H
#define XLACORE_MACHINE_H

#include <fenv.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>

static inline int64_t xla_load(const int64_t *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }
static inline void xla_store(int64_t *word, int64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
static inline int64_t xla_add(int64_t *word, int64_t step) { return __atomic_add_fetch(word, step, __ATOMIC_SEQ_CST); }
static inline int xla_replace(int64_t *word, int64_t old, int64_t value) {
    return __atomic_compare_exchange_n(word, &old, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static inline int64_t xla_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

/* The bytes of stack below the caller; a great many if that is not known. */
static inline size_t xla_stack_left(void) {
    static _Thread_local char *limit;
    if (!limit) {
#if defined(__APPLE__)
        limit = (char *)pthread_get_stackaddr_np(pthread_self()) - pthread_get_stacksize_np(pthread_self());
#else
        pthread_attr_t attributes;
        size_t size;
        if (pthread_getattr_np(pthread_self(), &attributes)) return SIZE_MAX;
        pthread_attr_getstack(&attributes, (void **)&limit, &size);
        pthread_attr_destroy(&attributes);
#endif
    }
    return (char *)__builtin_frame_address(0) - limit;
}

/* xla_enter_default_mode selects round-to-nearest with subnormals and no traps, and returns what to restore. */
#if defined(__x86_64__)
#include <xmmintrin.h>
typedef unsigned xla_float_mode;
enum { XLA_DEFAULT_MXCSR = 0x1f80, XLA_MXCSR_FLAGS = 0x3f };
static inline void xla_pause(void) { _mm_pause(); }
static inline int xla_vector_bytes(void) {
    if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bw")) return 64;
    return __builtin_cpu_supports("avx2") ? 32 : 16;
}
static inline xla_float_mode xla_enter_default_mode(void) {
    unsigned found = _mm_getcsr();
    if ((found & ~XLA_MXCSR_FLAGS) != XLA_DEFAULT_MXCSR) _mm_setcsr(XLA_DEFAULT_MXCSR);
    return found;
}
static inline void xla_restore_mode(xla_float_mode found) {
    if ((found & ~XLA_MXCSR_FLAGS) != XLA_DEFAULT_MXCSR) _mm_setcsr(found);
}
#elif defined(__aarch64__)
typedef uint64_t xla_float_mode;
static inline void xla_pause(void) { __asm__ volatile("isb"); }
static inline int xla_vector_bytes(void) { return 16; }
static inline xla_float_mode xla_enter_default_mode(void) {
    uint64_t found;
    __asm__ volatile("mrs %0, fpcr" : "=r"(found));
    if (found) __asm__ volatile("msr fpcr, xzr");
    return found;
}
static inline void xla_restore_mode(xla_float_mode found) {
    if (found) __asm__ volatile("msr fpcr, %0" : : "r"(found));
}
#else
typedef fenv_t xla_float_mode;
static inline void xla_pause(void) {}
static inline int xla_vector_bytes(void) { return 16; }
static inline xla_float_mode xla_enter_default_mode(void) {
    fenv_t found;
    fegetenv(&found);
    fesetenv(FE_DFL_ENV);
    return found;
}
static inline void xla_restore_mode(xla_float_mode found) { fesetenv(&found); }
#endif

#endif
