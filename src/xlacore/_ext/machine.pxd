from libc.stdint cimport int64_t


cdef extern from "machine.h" nogil:
    ctypedef struct xla_float_mode:
        pass

    int64_t atomic_load "xla_load"(const int64_t *word)
    void atomic_store "xla_store"(int64_t *word, int64_t value)
    int64_t atomic_add "xla_add"(int64_t *word, int64_t step)
    bint atomic_replace "xla_replace"(int64_t *word, int64_t old, int64_t value)
    int64_t nanoseconds "xla_nanoseconds"()
    void spin_hint "xla_pause"()
    xla_float_mode enter_default_mode "xla_enter_default_mode"()
    void restore_mode "xla_restore_mode"(xla_float_mode found)
    int vector_bytes "xla_vector_bytes"()
    size_t stack_left "xla_stack_left"()


cdef extern from "pythread.h" nogil:
    unsigned long current_thread "PyThread_get_thread_ident"()
