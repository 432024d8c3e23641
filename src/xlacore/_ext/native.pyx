"""Runs generated code: the runtime's side of `context.h`."""

import os
import threading

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t

from xlacore._ext.context cimport (
    XLA_BAD_SCRATCH, XLA_CANCELLED, XLA_CUSTOM_CALL_FAILED, XLA_HOST_CALL_FAILED, XLA_OK, xla_context,
)
from xlacore._ext.gathering cimport SERVED, SERVING, Buffers, Member, State
from xlacore._ext.machine cimport (
    atomic_load, atomic_store, current_thread, enter_default_mode, nanoseconds, restore_mode, xla_float_mode,
)
from xlacore._ext.memory cimport ALIGNMENT, ArrayType, allocate, release
from xlacore._ext.pool cimport ThreadPool, call_while_waiting, parallel_for, with_stack

from xlacore.errors import CancelledError, InternalError

cnp.import_array()

cdef enum:
    # Below this many cycles, getting the GIL back from a busy thread would take far longer than the run.
    TINY_WORK = 50_000
    SIGNAL_CHECK_NANOSECONDS = 50_000_000

cdef unsigned long main_thread = threading.main_thread().ident
cdef xla_context *main_context = NULL  # Of the run that the main thread is in.


cdef dict context_words():
    cdef xla_context c
    fields = {
        "POLL": <uintptr_t>&c.poll,
        "PARALLEL_FOR": <uintptr_t>&c.parallel_for,
        "POOL": <uintptr_t>&c.pool,
        "HOST_CALL": <uintptr_t>&c.host_call,
        "CONSTANTS": <uintptr_t>&c.constants,
        "CLOCK": <uintptr_t>&c.clock,
        "RECORD": <uintptr_t>&c.record,
        "SEED": <uintptr_t>&c.seed,
        "DRAWS": <uintptr_t>&c.draws,
        "REPLICA_ID": <uintptr_t>&c.replica_id,
        "FAILED_SITE": <uintptr_t>&c.failed_site,
    }
    assert len(fields) * sizeof(int64_t) == sizeof(c), "a field of xla_context is missing, or is not eight bytes wide"
    return {name: (address - <uintptr_t>&c) // sizeof(int64_t) for name, address in fields.items()}


# For the code generator: where the C compiler has put each field of the context, and each status.
CONTEXT_WORDS = context_words()
STATUSES = {
    "OK": XLA_OK,
    "CANCELLED": XLA_CANCELLED,
    "HOST_CALL_FAILED": XLA_HOST_CALL_FAILED,
    "CUSTOM_CALL_FAILED": XLA_CUSTOM_CALL_FAILED,
    "BAD_SCRATCH": XLA_BAD_SCRATCH,
}


def _note_main_thread():
    global main_thread, main_context
    main_thread, main_context = current_thread(), NULL


os.register_at_fork(after_in_child=_note_main_thread)


cdef class Cancellation:
    """A request to stop that generated code can read without the GIL. A parent's request counts too."""

    def __init__(self, Cancellation parent=None):
        self.parent, self.bells = parent, set()

    def cancel(self, str reason not None):
        if not self.requested:
            self.reason = reason
            atomic_store(&self.requested, True)
            for bell in list(self.bells):
                bell.ring()

    def watch(self, bell):
        """Has a request ring the bell, until `unwatch`. One that has come already rings it now."""
        self.bells.add(bell)
        if self.requested:
            bell.ring()
        if self.parent is not None:
            self.parent.watch(bell)

    def unwatch(self, bell):
        self.bells.discard(bell)
        if self.parent is not None:
            self.parent.unwatch(bell)

    @property
    def cancelled(self):
        return is_requested(self)

    def check(self):
        """Raises CancelledError once cancelled."""
        if self.parent is not None:
            self.parent.check()
        if self.requested:
            raise CancelledError(self.reason)


cdef bint is_requested(Cancellation cancellation) noexcept nogil:
    if atomic_load(&cancellation.requested):
        return True
    return cancellation.parent is not None and is_requested(cancellation.parent)


cdef struct Run:
    xla_context context  # First, so that a callback can get from it to the rest.
    PyObject *program
    PyObject *cancellation
    PyObject *host
    PyObject *memory
    PyObject *member  # Of a gathering, or None.
    Timings *timings
    PyObject *error  # Owned.
    int64_t failed  # Tells the pool's threads that there is an error.
    int64_t last_signal_check


cdef struct Call:
    xla_entry entry
    const void *const *arguments
    void **results
    void *scratch
    xla_context *context
    int32_t status


cdef void make_call(void *argument) noexcept nogil:
    cdef Call *call = <Call *>argument
    cdef xla_float_mode mode = enter_default_mode()
    call.status = call.entry(call.arguments, call.results, call.scratch, call.context)
    restore_mode(mode)


cdef void keep_error(Run *run, error) noexcept:
    if not run.error:
        Py_INCREF(error)
        run.error = <PyObject *>error
        atomic_store(&run.failed, True)


cdef int32_t poll(xla_context *context) noexcept nogil:
    cdef Run *run = <Run *>context
    if atomic_load(&run.failed) or is_requested(<Cancellation>run.cancellation):
        return XLA_CANCELLED
    if current_thread() != main_thread:
        return XLA_OK
    if not run.last_signal_check:
        run.last_signal_check = nanoseconds()
    if nanoseconds() - run.last_signal_check < SIGNAL_CHECK_NANOSECONDS:
        return XLA_OK
    return handle_signals(run)


cdef void poll_on_main_thread() noexcept nogil:
    """Only this thread sees Ctrl-C, and the long item that must hear of it may have gone to another."""
    if current_thread() == main_thread and main_context:
        poll(main_context)


call_while_waiting(poll_on_main_thread)


cdef int32_t handle_signals(Run *run) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        keep_error(run, error)
        return XLA_CANCELLED
    run.last_signal_check = nanoseconds()
    return XLA_OK


cdef void record(xla_context *context, int64_t kernel, int64_t began) noexcept nogil:
    cdef int64_t elapsed = nanoseconds() - began
    cdef Timings *timings = (<Run *>context).timings
    cdef int64_t *row = timings.timeline + 3 * timings.recorded
    timings.totals[2 * kernel] += 1
    timings.totals[2 * kernel + 1] += elapsed
    if timings.recorded < timings.capacity:
        row[0], row[1], row[2] = kernel, began, elapsed
        timings.recorded += 1


cdef list views(tuple types, const void *const *addresses, int flags, memory):
    cdef list arrays = []
    cdef Py_ssize_t index
    for index in range(len(types)):
        array = (<ArrayType>types[index]).over(<void *>addresses[index], flags)
        cnp.set_array_base(array, memory)  # An exception's traceback may hold a view after the run.
        arrays.append(array)
    return arrays


cdef tuple site_views(NativeProgram program, int64_t site, Buffers buffers):
    """The operands and the results."""
    if site not in program.site_types:
        instruction = program.code.sites[site]
        program.site_types[site] = (
            leaf_types([operand.shape for operand in instruction.operands]), leaf_types([instruction.shape])
        )
    operand_types, result_types = program.site_types[site]
    return (
        views(operand_types, buffers.operands, 0, <object>buffers.owner),
        views(result_types, <const void *const *>buffers.results, cnp.NPY_ARRAY_WRITEABLE, <object>buffers.owner),
    )


cdef int32_t host_call(
    xla_context *context, int64_t site, const void *const *operands, void *const *results
) noexcept nogil:
    cdef Run *run = <Run *>context
    cdef Buffers buffers = Buffers(operands, results, run.memory)
    if <Member>run.member is None or not (<Member>run.member).meets(site, (<Member>run.member).replica):
        return call_python(run, site, &buffers)
    if poll(context):
        return XLA_CANCELLED
    cdef State state = (<Member>run.member).arrive(site, buffers)
    if state != SERVING:
        return XLA_OK if state == SERVED else call_python(run, site, &buffers)
    cdef int32_t status = call_python(run, site, NULL)
    (<Member>run.member).dismiss(site, status == XLA_OK)
    return status


cdef int32_t call_python(Run *run, int64_t site, const Buffers *buffers) noexcept with gil:
    """Without buffers, it serves the group that has gathered."""
    cdef NativeProgram program = <NativeProgram>run.program
    try:
        if buffers:
            operands, results = site_views(program, site, buffers[0])
            (<object>run.host)(program.code.sites[site], operands, results)
        else:
            serve_group(program, site, <Member>run.member)
    except BaseException as error:
        keep_error(run, error)
        return XLA_HOST_CALL_FAILED
    enter_default_mode()
    return XLA_OK


cdef int serve_group(NativeProgram program, int64_t site, Member member) except -1:
    cdef dict buffers = {}
    cdef Py_ssize_t replica
    for replica in range(member.gathering.count):
        if member.meets(site, replica):
            buffers[replica] = site_views(program, site, member.gathering.seats[replica].buffers)
    member.serve(program.code.sites[site], buffers)
    return 0


cdef tuple leaf_types(shapes):
    return tuple([ArrayType(leaf) for shape in shapes for leaf in shape.leaves()])


cdef int64_t *words(cnp.ndarray array) noexcept:
    return <int64_t *>cnp.PyArray_DATA(array)


cdef class Scratch:
    cdef void *data

    def __cinit__(self, size_t size):
        self.data = allocate(size, ALIGNMENT)

    def __dealloc__(self):
        if self.data:
            release(self.data)


cdef class NativeProgram:
    """Machine code with its signature. It is re-entrant, since each run has its own scratch and context."""

    def __init__(self, code, library, constants, program_shape, site_failure):
        """`library` and `constants` are the code's, in this process.

        `site_failure(instruction)` makes the error for a C custom call that failed.
        """
        self.code, self.owners = code, (library, constants)
        self.site_failure = site_failure
        self.entry = <xla_entry><uintptr_t>library.address
        self.scratch_size = code.scratch_size
        self.keeps_gil = code.work < TINY_WORK
        self.uses_seed = code.uses_seed
        self.argument_types = leaf_types(program_shape.parameters)
        self.result_types = leaf_types([program_shape.result])
        self.aliases = tuple([code.aliases.get(leaf, -1) for leaf in range(len(self.result_types))])
        self.site_types = {}
        self.constants = <const void **>PyMem_Malloc(len(constants) * sizeof(void *))
        if not self.constants:
            raise MemoryError
        for index, constant in enumerate(constants):
            self.constants[index] = cnp.PyArray_DATA(<cnp.ndarray?>constant)

    def __dealloc__(self):
        PyMem_Free(self.constants)

    @property
    def sites(self):
        return self.code.sites

    def execute(
        self, list arguments not None, run, ThreadPool pool not None, host, Member member, totals=None, timeline=None
    ):
        """Runs over argument leaves in their compiled layouts, and returns the result leaves.

        `host(instruction, operand_views, result_views)` does the work of a host site. Profiled code fills the
        `totals` and the `timeline`, which are arrays as in `Timings`.
        """
        cdef Timings timings
        if totals is not None:
            timings = Timings(words(totals), words(timeline), 0, len(timeline))
        cdef Py_ssize_t index, count = len(self.argument_types)
        cdef ArrayType leaf
        if len(arguments) != count:
            raise InternalError(f"the program takes {count} buffers; got {len(arguments)}")
        donated = run.donated
        cdef list results = [
            leaf.reuse(arguments[alias]) if alias in donated else leaf.empty()
            for alias, leaf in zip(self.aliases, self.result_types)
        ]
        cdef list buffers = arguments + results
        cdef Scratch scratch = Scratch(self.scratch_size), table = Scratch(len(buffers) * sizeof(void *))
        cdef void **addresses = <void **>table.data
        for index, leaf in enumerate(self.argument_types + self.result_types):
            if not (leaf.has_values_like(<cnp.ndarray?>buffers[index]) and leaf.has_layout_of(buffers[index])):
                raise InternalError(f"buffer {index} is not laid out as {leaf.shape}")
            addresses[index] = cnp.PyArray_DATA(<cnp.ndarray>buffers[index])
        run.consume_donated()
        self.launch(
            addresses, addresses + count, scratch.data, pool, <Cancellation?>run.cancellation, run.seed, run.replica_id,
            host, (self, scratch, buffers), NULL if totals is None else &timings, member,
        )
        return results

    cdef int launch(
        self, void **arguments, void **results, void *scratch, ThreadPool pool, Cancellation cancellation,
        uint64_t seed, uint64_t replica_id, object host, object memory, Timings *timings, Member member=None,
    ) except -1:
        cdef Run run = Run(
            xla_context(
                poll, parallel_for, pool.state, host_call, self.constants, nanoseconds, record,
                seed, 0, replica_id, 0,
            ),
            <PyObject *>self, <PyObject *>cancellation, <PyObject *>host, <PyObject *>memory, <PyObject *>member,
            timings, NULL, False, 0,
        )
        cdef Call call
        call.entry, call.arguments, call.results = self.entry, <const void *const *>arguments, results
        call.scratch, call.context = scratch, &run.context
        global main_context
        cdef bint is_main = current_thread() == main_thread
        cdef xla_context *interrupted = main_context  # A host call or a signal handler may start another run.
        if is_main:
            main_context = &run.context
        try:
            with_stack(make_call, &call, self.keeps_gil and member is None)
        finally:
            if is_main:
                main_context = interrupted
        cdef int32_t status = call.status
        if run.error:
            error = <object>run.error
            Py_DECREF(error)
            raise error
        if status == XLA_OK:
            return 0
        if status == XLA_CUSTOM_CALL_FAILED:
            raise self.site_failure(self.code.sites[run.context.failed_site])
        cancellation.check()
        raise InternalError(f"generated code returned the status {status}")
