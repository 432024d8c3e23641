"""PJRT's executables: compiling, saving and describing them. One object is both the plain and the loaded kind."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset, strlen

from xlacore._ext.memory cimport MAX_RANK
from xlacore._ext.pjrt cimport abi
from xlacore._ext.pjrt.buffers cimport Buffer
from xlacore._ext.pjrt.table cimport (
    INVALID_ARGUMENT, Door, extend, handle_destructor, new_error, new_handle, provide, succeed, with_gil,
)
from xlacore._ext.pjrt.shapes cimport type_of_shape

from array import array

from xlacore._ext.pjrt.devices import MEMORY_KINDS
from xlacore.errors import InvalidArgumentError, UnimplementedError


@cython.final
cdef class Port:
    """A parameter or a result, as one device holds it."""

    def __init__(self, shape, str memory_kind, bytes sharding, bint donated):
        """`sharding` is an `OpSharding` message, or None on one device."""
        if memory_kind not in MEMORY_KINDS:
            raise InvalidArgumentError(f"a memory kind is one of {', '.join(MEMORY_KINDS)}; got {memory_kind!r}")
        self.type, self.is_token, self.donated = type_of_shape(shape), shape.is_token, donated
        self.memory_kind, self.sharding = MEMORY_KINDS.index(memory_kind), sharding


cdef class Executable:
    """executables.pyi lists what a subclass adds. Its `run` is called unless there is native code."""

    def __init__(self, Client client not None, device_ids, replica_count, parameters, results, NativeProgram native):
        self.client, self.native, self.cancellation = client, native, Cancellation()
        self.parameters = tuple([<Port?>port for port in parameters])
        self.results = tuple([<Port?>port for port in results])
        self.result_count, self.device_count, self.replica_count = len(results), len(device_ids), replica_count
        self.donates = any([(<Port>port).donated for port in parameters])
        self.calls_back = native is not None and len(native.sites) > 0
        self.answers = {}
        self.devices = <Device **>kept(self, "devices", "Q", [<uintptr_t>client.device(id) for id in device_ids])


cdef const char *kept_bytes(Executable executable, question, bytes answer) except NULL:
    """The address of the first answer to a question, which lives as long as the executable."""
    return <bytes>executable.answers.setdefault(question, answer)


cdef const void *kept(Executable executable, question, str code, list numbers) except NULL:
    """The same for a C array, with one of the `array` module's codes."""
    return kept_bytes(executable, question, array(code, numbers).tobytes())


cdef int give_strings(abi.RaggedArgs *args, question, list strings) except -1:
    cdef Executable executable = <Executable>args.handle
    addresses = [<uintptr_t>kept_bytes(executable, string, string) for string in strings]
    args.count, args.items = len(strings), kept(executable, question, "Q", addresses)
    args.sizes = <const size_t *>kept(executable, (question, "sizes"), "Q", [len(string) for string in strings])
    return 0


cdef int give_text(abi.SpanArgs *args, str text) except -1:
    cdef bytes encoded = text.encode()
    args.items, args.count = kept_bytes(<Executable>args.handle, encoded, encoded), len(encoded)
    return 0


cdef Door drop_handle = handle_destructor()


cdef void drop_bytes(void *owner) noexcept nogil:
    cdef abi.HandleArgs args
    args.handle = owner
    drop_handle(&args)


cdef int give_bytes(abi.OwnedSpanArgs *args, bytes data) except -1:
    args.items, args.count = <const char *>data, len(data)
    args.owner, args.deleter = new_handle(data), <void *>drop_bytes
    return 0


# Making and saving

cdef int client_compile(abi.CompileArgs *args) except -1:
    cdef const abi.Program *program = args.program
    if program.format[: program.format_size] != b"mlir":
        raise UnimplementedError("a program must be MLIR, not an HLO message")
    executable = (<Client>args.client).compile(program.code[: program.code_size], args.options[: args.options_size])
    args.executable = new_handle(<Executable?>executable)
    return 0


cdef int deserialize(abi.DeserializeArgs *args) except -1:
    options = args.options[: args.options_size] if args.options else None
    executable = (<Client>args.client).deserialize(args.serialized[: args.serialized_size], options)
    args.executable = new_handle(<Executable?>executable)
    return 0


cdef int serialize(abi.OwnedSpanArgs *args) except -1:
    return give_bytes(args, (<object>args.handle).serialize())


cdef int get_executable(abi.PointerArgs *args) except -1:
    args.value = new_handle(<object>args.handle)
    return 0


cdef void *executable_delete(abi.HandleArgs *args) noexcept nogil:
    (<Executable>args.handle).is_deleted = True
    return NULL


cdef void *is_deleted(abi.FlagArgs *args) noexcept nogil:
    args.value = (<Executable>args.handle).is_deleted
    return NULL


# The program

cdef int name(abi.SpanArgs *args) except -1:
    return give_text(args, (<object>args.handle).name)


cdef int fingerprint(abi.SpanArgs *args) except -1:
    return give_text(args, (<object>args.handle).fingerprint())


cdef int compile_options(abi.OwnedSpanArgs *args) except -1:
    return give_bytes(args, (<object>args.handle).options.serialized)


cdef int optimized_program(abi.PointerArgs *args) except -1:
    """jaxlib asks twice, for the size and then for the bytes, and no two conversions need be alike."""
    cdef Executable executable = <Executable>args.handle
    cdef abi.Program *program = <abi.Program *>args.value
    cdef bytes code = executable.answers.get("program") or executable.readable_program()
    code = executable.answers.setdefault("program", code)
    if program.code:
        memcpy(program.code, <const char *>code, min(<size_t>len(code), program.code_size))
    program.code_size, program.format, program.format_size = len(code), "hlo_with_config", 15
    return 0


cdef int cost_analysis(abi.CountedArgs *args) except -1:
    cdef Executable executable = <Executable>args.handle
    cdef abi.NamedValue value
    values = []
    for key, number in executable.cost_analysis().items():
        key = key.encode()
        value.head, value.type, value.value_size = abi.Head(sizeof(value), NULL), abi.NamedValue_kFloat, 1
        value.name, value.name_size, value.value.number = kept_bytes(executable, key, key), len(key), number
        values.append((<char *>&value)[: sizeof(value)])
    args.count, args.items = len(values), kept_bytes(executable, "costs", b"".join(values))
    return 0


cdef int code_size(abi.SizeArgs *args) except -1:
    args.value = (<object>args.handle).memory_analysis().code
    return 0


cdef int memory_analysis(abi.CompiledMemoryArgs *args) except -1:
    sizes = (<object>args.executable).memory_analysis()
    memset(&args.generated_code_size, 0, args.head.struct_size - (<char *>&args.generated_code_size - <char *>args))
    args.generated_code_size, args.argument_size, args.output_size, args.alias_size, args.temp_size = sizes
    args.peak_memory = args.total_size = args.argument_size + args.output_size - args.alias_size + args.temp_size
    return 0


# Its devices

cdef void *replica_count(abi.SizeArgs *args) noexcept nogil:
    args.value = (<Executable>args.handle).replica_count
    return NULL


cdef void *partition_count(abi.SizeArgs *args) noexcept nogil:
    args.value = (<Executable>args.handle).device_count // (<Executable>args.handle).replica_count
    return NULL


cdef void *devices(abi.SpanArgs *args) noexcept nogil:
    args.items, args.count = (<Executable>args.handle).devices, (<Executable>args.handle).device_count
    return NULL


cdef int logical_ids(abi.SpanArgs *args) except -1:
    cdef Executable executable = <Executable>args.handle
    partitions = executable.device_count // executable.replica_count
    pairs = [id for device in range(executable.device_count) for id in divmod(device, partitions)]
    args.items, args.count = kept(executable, "logical ids", "i", pairs), executable.device_count
    return 0


cdef int device_assignment(abi.OwnedSpanArgs *args) except -1:
    return give_bytes(args, (<object>args.handle).options.device_assignment)


# Its signature

cdef void *result_count(abi.SizeArgs *args) noexcept nogil:
    args.value = (<Executable>args.handle).result_count
    return NULL


cdef int result_types(abi.SpanArgs *args) except -1:
    cdef Executable executable = <Executable>args.handle
    codes = [(<Port>port).type.code for port in executable.results]
    args.items, args.count = kept(executable, "types", "i", codes), len(codes)
    return 0


cdef int result_dimensions(abi.RaggedArgs *args) except -1:
    cdef Executable executable = <Executable>args.handle
    each = [() if (<Port>port).is_token else (<Port>port).type.shape.dimensions for port in executable.results]
    args.count = len(each)
    args.items = kept(executable, "dimensions", "q", [size for sizes in each for size in sizes])
    args.sizes = <const size_t *>kept(executable, "ranks", "Q", [len(sizes) for sizes in each])
    return 0


cdef int give_memory_kinds(abi.RaggedArgs *args, question, tuple ports) except -1:
    return give_strings(args, question, [MEMORY_KINDS[(<Port>port).memory_kind].encode() for port in ports])


cdef int parameter_memory_kinds(abi.RaggedArgs *args) except -1:
    return give_memory_kinds(args, "parameter kinds", (<Executable>args.handle).parameters)


cdef int result_memory_kinds(abi.RaggedArgs *args) except -1:
    return give_memory_kinds(args, "result kinds", (<Executable>args.handle).results)


cdef int give_shardings(abi.RaggedArgs *args, question, tuple ports) except -1:
    shardings = [(<Port>port).sharding for port in ports]
    if shardings and None not in shardings:
        return give_strings(args, question, shardings)
    args.count, args.items, args.sizes = 0, NULL, NULL
    return 0


cdef int parameter_shardings(abi.RaggedArgs *args) except -1:
    return give_shardings(args, "parameter shardings", (<Executable>args.handle).parameters)


cdef int result_shardings(abi.RaggedArgs *args) except -1:
    return give_shardings(args, "result shardings", (<Executable>args.handle).results)


# Layouts. The handle of one is its text, such as "{1,0}", which belongs to a type.

cdef list row_major_texts = []
cdef const char *row_major_layouts[MAX_RANK + 1]


cdef int give_layouts(abi.CountedArgs *args, question, tuple ports) except -1:
    layouts = [<uintptr_t>(<Port>port).type.layout_text for port in ports]
    args.count, args.items = len(layouts), kept(<Executable>args.handle, question, "Q", layouts)
    return 0


cdef int parameter_layouts(abi.CountedArgs *args) except -1:
    return give_layouts(args, "parameter layouts", (<Executable>args.handle).parameters)


cdef int result_layouts(abi.CountedArgs *args) except -1:
    return give_layouts(args, "result layouts", (<Executable>args.handle).results)


cdef void *buffer_layout(abi.PointerArgs *args) noexcept nogil:
    args.value = <void *>(<Buffer>args.handle).type.layout_text
    return NULL


cdef void *default_layout(abi.DefaultLayoutArgs *args) noexcept nogil:
    if args.num_dims > MAX_RANK:
        return new_error(INVALID_ARGUMENT, "an array has too many dimensions")
    args.layout = row_major_layouts[args.num_dims]
    return NULL


cdef void *layout_text(abi.OwnedSpanArgs *args) noexcept nogil:
    args.items, args.count, args.owner, args.deleter = args.handle, strlen(<char *>args.handle), NULL, <void *>succeed
    return NULL


cdef int add_layouts() except -1:
    for rank in range(MAX_RANK + 1):
        row_major_texts.append(f"{{{','.join(map(str, reversed(range(rank))))}}}".encode())
        row_major_layouts[rank] = <bytes>row_major_texts[rank]
    cdef void *functions[7]
    functions[:] = [
        <void *>succeed, <void *>layout_text, <void *>default_layout, <void *>buffer_layout, <void *>default_layout,
        with_gil(<void *>result_layouts), with_gil(<void *>parameter_layouts),
    ]
    return extend(abi.Extension_Type_Layouts, functions, 7)


cdef int add_shardings() except -1:
    cdef void *functions[2]
    functions[:] = [with_gil(<void *>parameter_shardings), with_gil(<void *>result_shardings)]
    return extend(abi.Extension_Type_Shardings, functions, 2)


add_layouts()
add_shardings()
provide(abi.Client_Compile, with_gil(<void *>client_compile))
provide(abi.Executable_DeserializeAndLoad, with_gil(<void *>deserialize))
provide(abi.Executable_Serialize, with_gil(<void *>serialize))
provide(abi.Executable_Destroy, <void *>handle_destructor())
provide(abi.Executable_Name, with_gil(<void *>name))
provide(abi.Executable_Fingerprint, with_gil(<void *>fingerprint))
provide(abi.Executable_GetCompileOptions, with_gil(<void *>compile_options))
provide(abi.Executable_OptimizedProgram, with_gil(<void *>optimized_program))
provide(abi.Executable_GetCostAnalysis, with_gil(<void *>cost_analysis))
provide(abi.Executable_SizeOfGeneratedCodeInBytes, with_gil(<void *>code_size))
provide(abi.Executable_GetCompiledMemoryStats, with_gil(<void *>memory_analysis))
provide(abi.Executable_NumReplicas, <void *>replica_count)
provide(abi.Executable_NumPartitions, <void *>partition_count)
provide(abi.Executable_NumOutputs, <void *>result_count)
provide(abi.Executable_OutputElementTypes, with_gil(<void *>result_types))
provide(abi.Executable_OutputDimensions, with_gil(<void *>result_dimensions))
provide(abi.Executable_OutputMemoryKinds, with_gil(<void *>result_memory_kinds))
provide(abi.Executable_ParameterMemoryKinds, with_gil(<void *>parameter_memory_kinds))
provide(abi.LoadedExecutable_Destroy, <void *>handle_destructor())
provide(abi.LoadedExecutable_GetExecutable, with_gil(<void *>get_executable))
provide(abi.LoadedExecutable_Delete, <void *>executable_delete)
provide(abi.LoadedExecutable_IsDeleted, <void *>is_deleted)
provide(abi.LoadedExecutable_Fingerprint, with_gil(<void *>fingerprint))
provide(abi.LoadedExecutable_AddressableDevices, <void *>devices)
provide(abi.LoadedExecutable_AddressableDeviceLogicalIds, with_gil(<void *>logical_ids))
provide(abi.LoadedExecutable_GetDeviceAssignment, with_gil(<void *>device_assignment))
