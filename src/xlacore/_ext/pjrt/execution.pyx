"""PJRT's `Execute`. It returns when the work is done, and on one device enters no Python but JAX's callbacks."""

cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from xlacore._ext.copying cimport copy_array
from xlacore._ext.memory cimport ALIGNMENT, ArrayType, allocate, release
from xlacore._ext.native cimport NativeProgram
from xlacore._ext.pjrt cimport abi
from xlacore._ext.pjrt.buffers cimport Buffer, free_destroyed, new_buffer
from xlacore._ext.pjrt.callbacks cimport CallbackHost, host_callbacks
from xlacore._ext.pjrt.devices cimport Device
from xlacore._ext.pjrt.executables cimport Executable, Port
from xlacore._ext.pjrt.table cimport provide, raise_on_return, ready_event, with_gil

from xlacore._ext.call import fresh_seed
from xlacore.errors import FailedPreconditionError, InvalidArgumentError, XlaError

cnp.import_array()


cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject *)

cdef enum:
    ADDRESSES_ON_STACK = 256

cdef uint64_t calls = 0


cdef int execute(abi.ExecuteArgs *args) except -1:
    cdef Executable executable = <Executable>args.executable
    cdef size_t device
    if executable.is_deleted:
        raise FailedPreconditionError("the executable has been deleted")
    if args.num_devices != executable.device_count:
        raise InvalidArgumentError(f"the program runs on {executable.device_count} devices; got {args.num_devices}")
    if args.num_args != <size_t>len(executable.parameters):
        raise InvalidArgumentError(
            f"Execution supplied {args.num_args} buffers but compiled program expected "
            f"{len(executable.parameters)} buffers"
        )
    free_destroyed()
    cdef list arguments = [arrays_of(executable, args.argument_lists[device]) for device in range(args.num_devices)]
    cdef dict donated = donations(executable, args) if executable.donates else None
    try:
        if executable.native is not None:
            host = CallbackHost(host_callbacks(args.options), executable.client.pool) if executable.calls_back else None
            results = [launch(executable, <list>arguments[0], donated, host)]
        else:
            delete_all(donated)
            results = executable.run(arguments, host_callbacks(args.options))
    except (XlaError, MemoryError):
        raise
    except BaseException as exception:
        # A signal's handler raised it. The call must succeed: no Python runs between a cached call and its caller,
        # so jaxlib's exception for an error would pass the caller's `except` before this one could replace it.
        if not raise_on_return(exception):
            raise
        results = [None] * args.num_devices
    for device in range(args.num_devices):
        give_results(executable, <list>results[device], args, device)
    return 0


# Arguments. A leaf is a parameter that is no token, and those of all devices are numbered through.

cdef list arrays_of(Executable executable, void **handles):
    """One device's leaves, in the layouts that the program was compiled for."""
    cdef list arrays = []
    cdef Py_ssize_t number
    cdef Port port
    cdef Buffer buffer
    for number in range(len(executable.parameters)):
        port, buffer = <Port>executable.parameters[number], <Buffer>handles[number]
        if buffer.is_deleted:
            raise InvalidArgumentError(
                f"Invalid buffer passed to Execute() as argument {number}: Buffer has been deleted or donated."
            )
        if not port.is_token:
            arrays.append(buffer.array if buffer.type is port.type else conformed(buffer, port, number))
    return arrays


cdef cnp.ndarray conformed(Buffer buffer, Port port, Py_ssize_t number):
    if not port.type.has_values_like(buffer.array):
        raise InvalidArgumentError(
            f"Executable expected parameter {number} to be {port.type.shape}; got {buffer.type.shape}"
        )
    if port.type.has_layout_of(buffer.array):
        return buffer.array
    copy = port.type.empty()
    copy_array(copy, buffer.array, buffer.pool)
    return copy


cdef dict donations(Executable executable, abi.ExecuteArgs *args):
    """The buffers to consume, by leaf. As on jaxlib, one that NumPy or DLPack still views is kept."""
    global calls
    cdef dict donated = {}
    cdef size_t device, number, leaf = 0
    cdef Port port
    cdef Buffer buffer
    cdef bint is_donated
    spared = {
        args.options.non_donatable_input_indices[number]
        for number in range(args.options.num_non_donatable_input_indices)
    }
    for device in range(args.num_devices):
        calls += 1
        for number in range(args.num_args):
            port, buffer = <Port>executable.parameters[number], <Buffer>args.argument_lists[device][number]
            if port.is_token:
                continue
            is_donated = port.donated and number not in spared
            if buffer.call != calls:
                buffer.call, buffer.position, buffer.was_donated = calls, number, is_donated
            elif is_donated or buffer.was_donated:
                raise InvalidArgumentError(clash(buffer, number, is_donated))
            if is_donated and not buffer.views:
                donated[leaf] = buffer
            leaf += 1
    return donated


cdef str clash(Buffer buffer, size_t number, bint is_donated):
    """In jaxlib's first words, which programs and searches look for."""
    if is_donated and buffer.was_donated:
        attempt = "donate the same buffer twice in"
    elif is_donated:
        attempt = "donate a buffer which is used by the same call to"
    else:
        attempt = "use a buffer that was previously donated in the same call to"
    return f"Attempt to {attempt} Execute(): the flattened arguments {buffer.position} and {number} are one array"


cdef inline bint can_overwrite(PyObject *array, Py_ssize_t holders) noexcept:
    """Whether only so many refer to its memory, and so no call on another thread reads it. A loan is read-only."""
    if reference_count(array) != holders or not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
        return False
    return not cnp.PyArray_BASE(<cnp.ndarray>array) or reference_count(cnp.PyArray_BASE(<cnp.ndarray>array)) == 1


def unshared(list arrays not None):
    """The positions of the arrays that nothing but the list refers to."""
    return {index for index in range(len(arrays)) if can_overwrite(PyList_GET_ITEM(arrays, index), 1)}


cdef void delete_all(dict donated) noexcept:
    if donated is not None:
        for buffer in donated.values():
            (<Buffer>buffer).delete()


# Running

cdef list launch(Executable executable, list arguments, dict donated, CallbackHost host):
    cdef NativeProgram program = executable.native
    cdef Py_ssize_t index, first = len(arguments), count = first + len(program.result_types)
    cdef list results = []
    cdef ArrayType type
    for index in range(len(program.result_types)):
        type, alias = <ArrayType>program.result_types[index], program.aliases[index]
        donor = donated.get(alias) if donated else None
        is_donated = donor is not None and (<Buffer>donor).array is arguments[alias]
        if is_donated and can_overwrite(<PyObject *>(<Buffer>donor).array, 2):  # The buffer and the list.
            results.append(type.reuse((<Buffer>donor).array))
        else:
            results.append(type.empty())
    cdef void *stack[ADDRESSES_ON_STACK]
    cdef void **addresses = &stack[0] if count <= ADDRESSES_ON_STACK else <void **>allocate(count * sizeof(void *), 8)
    cdef void *scratch = NULL
    try:
        for index in range(first):
            addresses[index] = cnp.PyArray_DATA(<cnp.ndarray>arguments[index])
        for index in range(first, count):
            addresses[index] = cnp.PyArray_DATA(<cnp.ndarray>results[index - first])
        if program.scratch_size:
            scratch = allocate(program.scratch_size, ALIGNMENT)
        delete_all(donated)  # Only now, so that a failed allocation loses nothing.
        program.launch(
            addresses, addresses + first, scratch, executable.client.pool, executable.cancellation,
            fresh_seed() if program.uses_seed else 0, 0, host, None, NULL,
        )
    finally:
        if scratch:
            release(scratch)
        if addresses != stack:
            release(addresses)
    return results


cdef int give_results(Executable executable, list arrays, abi.ExecuteArgs *args, size_t device) except -1:
    """Without arrays, the results are deleted buffers. Tokens are always good, since JAX keeps them for later calls."""
    cdef Device *place = <Device *>args.execute_device if args.execute_device else executable.devices[device]
    cdef Py_ssize_t number, leaf = 0
    cdef Port port
    cdef cnp.ndarray array
    for number in range(len(executable.results)):
        port = <Port>executable.results[number]
        if port.is_token:
            array = port.type.empty()
        else:
            array = None if arrays is None else <cnp.ndarray?>arrays[leaf]
            leaf += 1
        memory = place.memories[port.memory_kind]
        args.output_lists[device][number] = new_buffer(array, port.type, memory, executable.client.pool)
    if args.device_complete_events:
        args.device_complete_events[device] = ready_event()
    return 0


provide(abi.LoadedExecutable_Execute, with_gil(<void *>execute))
