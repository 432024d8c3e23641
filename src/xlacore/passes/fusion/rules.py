"""What may fuse with what, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xlacore.hlo.indexing import MOVEMENT, reduced_sizes
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.windows import Window

MAX_FUSED_OPERATIONS = 600  # In a kernel. LLVM's time grows faster than a function's length.
# In instructions: writing a vector beyond the core's own caches, and reading it from there.
FAR_STORE_COST = 40
_INLINED_TERMS = 4  # A reduction of so few terms, like x, y and z, is cheaper as an expression than as a loop.
_POOLED_TERMS = 16  # A convolution keeps a tile of sums for each term of its pooling.
_DEQUANTISING_OPERATIONS = 16  # With their operands: a conversion, a zero point and a scale, between reshapes.
_SMALL_PART = 8  # Storing an eighth of an array, and loading it, costs a quarter of copying the whole.
_DIVISION_COST, _TRANSCENDENTAL_COST = 6, 20  # A divider takes a vector every few cycles; a polynomial has many terms.
# The ops whose result can be their operand's memory.
VIEWS = frozenset({"reshape", "bitcast-convert"})


@dataclass(frozen=True)
class HeroRule:
    """How a kernel built around one op fuses."""

    # Whether it reads each operand element about once, so that computing it there is no waste. If not, only
    # movement fuses into it.
    reads_once: bool = False
    # Whether it reads all its operands at one point at a time, so that what they share is computed once.
    reads_together: bool = False
    # Whether the elementwise ops after it can finish its result in registers.
    has_epilogue: bool = False
    # Whether the epilogue may also transpose and reshape it.
    rearranges: bool = False
    # Whether a reduce-window may end the epilogue, where `can_pool` allows it.
    pools: bool = False
    # Whether it hands its operands to routines, which need them whole and in memory.
    takes_whole: bool = False


HEROES: dict[str, HeroRule] = {
    "dot": HeroRule(has_epilogue=True, rearranges=True),
    "convolution": HeroRule(has_epilogue=True, rearranges=True, pools=True),
    "dynamic-update-slice": HeroRule(reads_once=True),
    "scatter": HeroRule(reads_once=True),
    "reduce-window": HeroRule(has_epilogue=True),
    "select-and-scatter": HeroRule(),
    "scan": HeroRule(reads_once=True, reads_together=True, has_epilogue=True),
    "segment-sums": HeroRule(reads_once=True),
    "linalg": HeroRule(takes_whole=True),
    "dft": HeroRule(reads_once=True, reads_together=True),
    "sort": HeroRule(reads_once=True),
    "order": HeroRule(reads_once=True),
    "sort-values": HeroRule(reads_once=True),
}


@dataclass(frozen=True)
class FusionPolicy:
    """What a backend asks of fusion."""

    # The instructions that it runs by itself, outside any kernel, given which ones are in memory anyway.
    runs_directly: Callable[[Instruction, Callable[[Instruction], bool]], bool] = lambda _, __: False
    heroes: Mapping[str, HeroRule] = field(default_factory=lambda: HEROES)
    # A row is one position along the dimensions that a kernel's stages share. They may hand each other this much of it.
    row_bytes: int = 128 * 1024
    # A kernel over more elements than `serial_elements` must keep this many rows to share among threads. It is no
    # machine's number of cores, since fusion can change the order of a sum.
    parallel_rows: int = 8
    serial_elements: int = 1 << 16
    # Stages with no other link share a kernel if they read the same array of this size, which the cache would not keep.
    far_bytes: int = 256 * 1024
    # An array this large is beyond the cores' own caches, which repays kernels that have more to do to make fewer
    # passes over it. It is no machine's figure, since that can change the order of a sum.
    large_bytes: int = 4 << 20
    # What a chain of stencils may hand each other for one tile, or 0 if the backend has no such kernel.
    overlapped_tile_bytes: int = 0
    # Whether a kernel over rows can also sum blocks of them.
    sums_column_blocks: bool = False
    # Whether a dynamic-update-slice's kernel can read the elements that it replaces, each just before it does so.
    updates_read_in_place: bool = False
    # Whether a dot's kernel can compute an operand as it packs it, which pays if that `is_dequantised`.
    dots_dequantise: bool = False
    # False gives every op a kernel of its own.
    enabled: bool = True
    # Whether fusions get their `reasons`. Those would keep equal kernels apart, so that is only for reading.
    explains: bool = False


def is_short_reduce(instruction: Instruction) -> bool:
    """Whether it is a reduction that unrolls into an expression."""
    if instruction.opcode != "reduce" or len(instruction.operands) != 2:
        return False
    return math.prod(reduced_sizes(instruction)) <= _INLINED_TERMS


def is_pooling(instruction: Instruction) -> bool:
    """Whether it reduces one array over small windows that lie side by side."""
    if instruction.opcode != "reduce-window" or len(instruction.operands) != 2:
        return False
    window = Window.of(instruction.attributes)
    is_plain = not any(window.low + window.high) and set(window.base_dilations + window.dilations) == {1}
    return is_plain and window.sizes == window.strides and math.prod(window.sizes) <= _POOLED_TERMS


def can_pool(convolution: Instruction, pooling: Instruction) -> bool:
    """Whether the windows span only spatial dimensions, along which the input has no holes."""
    batch, feature, *spatial = (pooling["window_dimensions"][d] for d in convolution["output_dimensions"])
    return batch == feature == 1 and all(1 in pair for pair in zip(spatial, convolution["lhs_dilation"], strict=True))


def beneath_reshapes(instruction: Instruction) -> Instruction:
    while instruction.opcode == "reshape":
        instruction = instruction.operands[0]
    return instruction


def is_dequantised(value: Instruction) -> bool:
    """Whether a few cheap ops make it from narrower arrays and from small ones, as `convert(w) * scales` does."""
    pending = [value]
    for _ in range(_DEQUANTISING_OPERATIONS):
        current = pending.pop()
        if is_fusible(current) and operation_cost(current) <= 1:
            pending += [operand for operand in current.operands if not is_small_part(operand, value)]
        elif is_fusible(current) or current.shape.element_type.itemsize >= value.shape.element_type.itemsize:
            return False
        if not pending:
            return True
    return False


def is_small_part(part: Instruction, whole: Instruction) -> bool:
    """Whether storing it costs little beside a copy of the whole."""
    return part.shape.size * _SMALL_PART <= whole.shape.size


def is_long_reduce(instruction: Instruction) -> bool:
    return instruction.opcode == "reduce" and not is_short_reduce(instruction)


def is_pointwise(instruction: Instruction) -> bool:
    """Whether each element depends on the operands' elements at its own point alone."""
    if instruction.opcode == "bitcast-convert":
        return instruction.shape.rank == instruction.operands[0].shape.rank and not is_view(instruction)
    return instruction.definition.elementwise


def is_view(instruction: Instruction) -> bool:
    """Whether it can only be had by reading its operand's memory as another type."""
    if instruction.opcode not in VIEWS:
        return False
    before, after = instruction.operands[0].shape.element_type, instruction.shape.element_type
    return before.bits != after.bits or before.is_complex or after.is_complex


def is_fusible(instruction: Instruction) -> bool:
    """Whether any one element can be computed where it is needed."""
    opcode = instruction.opcode
    if instruction.definition.elementwise or opcode == "iota":
        return True
    if opcode == "constant":
        return instruction.shape.size == 1 and not instruction.shape.element_type.is_complex
    if opcode in MOVEMENT or opcode == "bitcast-convert":
        return not is_view(instruction)
    return is_short_reduce(instruction)


_DIVISIONS = frozenset({"divide", "remainder", "sqrt", "rsqrt"})
_GUARDED = frozenset({"pad", "concatenate", "gather"})


def operation_cost(instruction: Instruction) -> int:
    """Roughly the vector instructions that one element takes, beyond its operands."""
    opcode = instruction.opcode
    if opcode in _DIVISIONS:
        return _DIVISION_COST
    if instruction.definition.transcendental:
        return _TRANSCENDENTAL_COST
    if opcode == "convert":
        return int(instruction.shape.element_type.bits < instruction.operands[0].shape.element_type.bits)
    if opcode == "reduce":
        return math.prod(reduced_sizes(instruction)) if is_short_reduce(instruction) else 1
    return int(instruction.definition.elementwise or opcode in _GUARDED)


def updated_operands(instruction: Instruction) -> Sequence[Instruction]:
    """The operands whose memory becomes the results', in order."""
    opcode = instruction.opcode
    if opcode == "fusion":
        updates = instruction["kind"] in ("dynamic-update-slice", "scatter", "linalg", "loop")
        count = sum(1 for _ in instruction.shape.leaves()) if updates else 0
    elif opcode == "linalg":
        count = instruction["updated"]
    elif opcode == "loop":
        count = instruction["carried"]
    elif opcode == "scatter":
        count = len(instruction.operands) // 2
    else:
        count = int(opcode == "dynamic-update-slice")
    return instruction.operands[:count]
