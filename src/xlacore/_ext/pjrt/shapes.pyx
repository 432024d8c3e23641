"""Shapes as PJRT spells them: a code for the element type, dimensions, and a layout."""

cimport cython

from xlacore._ext.memory cimport MAX_RANK
from xlacore._ext.pjrt cimport abi

from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.shape import Shape

# In the order of their codes, by the names that `ElementType` has for them.
TYPE_NAMES = (
    "invalid", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "bf16", "c64", "c128",
    "f8e5m2", "f8e4m3fn", "f8e4m3b11fnuz", "f8e5m2fnuz", "f8e4m3fnuz", "s4", "u4", "token", "s2", "u2", "f8e4m3",
    "f8e3m4", "f8e8m0fnu", "f4e2m1fn", "s1", "u1", "f6e2m3fn", "f6e3m2fn", "f8e5m3fnu",
)

cdef enum:
    REMEMBERED_TYPES = 4096

cdef dict known_types = {}  # By `Shape`, and by the bytes of a code, dimensions and a layout.


@cython.final
cdef class BufferType(ArrayType):
    def __init__(self, shape):
        super().__init__(Shape.parse("pred[0]") if shape.is_token else shape)
        self.code, self.visible_rank = TYPE_NAMES.index(str(shape.element_type)), shape.rank
        self.layout = f"{{{','.join(map(str, shape.minor_to_major))}}}".encode()
        self.layout_text = self.layout


cdef BufferType remember(key, BufferType type):
    if len(known_types) >= REMEMBERED_TYPES:
        known_types.clear()
    known_types[key] = type
    return type


cdef BufferType type_of_shape(shape):
    """Equal shapes mostly get one object, so that checking an argument is mostly comparing two pointers."""
    return known_types.get(shape) or remember(shape, BufferType(shape))


cdef BufferType type_for(int code, const int64_t *dims, size_t rank, const MemoryLayout *layout):
    """Row-major without a layout. No Python runs for a type that was seen lately."""
    cdef int64_t words[2 * MAX_RANK + 1]
    cdef size_t axis
    if rank > MAX_RANK:
        raise InvalidArgumentError(f"an array has at most {MAX_RANK} dimensions; got {rank}")
    if layout != NULL and (layout.type != abi.Buffer_MemoryLayout_Type_Tiled or layout.tiled.num_tiles):
        raise UnimplementedError("a layout can only be an order of dimensions, without tiles or strides")
    if layout != NULL and layout.tiled.minor_to_major_size != rank:
        raise InvalidArgumentError(f"a layout lists {layout.tiled.minor_to_major_size} dimensions of {rank}")
    for axis in range(rank):
        words[axis] = dims[axis]
        words[rank + axis] = layout.tiled.minor_to_major[axis] if layout else rank - 1 - axis
    words[2 * rank] = code
    key = (<char *>words)[: (2 * rank + 1) * sizeof(int64_t)]
    known = known_types.get(key)
    if known is not None:
        return <BufferType>known
    if not 0 < code < len(TYPE_NAMES):
        raise UnimplementedError(f"PJRT's element type {code} is not supported")
    numbers = [str(words[axis]) for axis in range(2 * rank)]
    shape = Shape.parse(f"{TYPE_NAMES[code]}[{','.join(numbers[:rank])}]{{{','.join(numbers[rank:])}}}")
    return remember(key, type_of_shape(shape))
