"""Small arrays held in registers, and the ops on them as straight-line code.

An array is a list of lanes of other values, so moving its elements generates nothing. Arithmetic gathers
them into one vector where there are enough to pay for it, and otherwise stays scalar, which has the
shortest latency.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from xlacore.codegen.addressing import Array
from xlacore.codegen.conversion import convert
from xlacore.codegen.elementwise import apply_computation, lower_elementwise
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.math import FUNCTIONS
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.values import Value, multiply_add, pack
from xlacore.element_type import PRED, S64
from xlacore.hlo.index import Index, Point, lane_index
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.passes.fusion.rules import is_pointwise, is_view, operation_cost
from xlacore.shape import Shape

REGISTER_ELEMENTS = 16
_LONG_FUNCTIONS = frozenset({"lgamma", "digamma", "zeta", "polygamma"})
# A function of so many instructions has outgrown the instruction cache, so copying more into it gains no speed.
_CROWDED_FUNCTION = 10_000

Lane = tuple[Value, int]
Positions = NDArray[np.intp]


def fits_registers(shape: Shape) -> bool:
    return shape.size <= REGISTER_ELEMENTS and shape.is_array and not shape.element_type.is_complex


def needs_memory(shape: Shape) -> bool:
    return not fits_registers(shape)


def runs_in_registers(instruction: Instruction, is_stored: Callable[[Instruction], bool]) -> bool:
    """Whether the instruction needs no kernel. Small windows of arrays in memory are read and written directly."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "dynamic-update-slice":
        return fits_registers(operands[1].shape)
    if opcode != "reduce" and not fits_registers(instruction.shape):
        return False
    if opcode in ("slice", "dynamic-slice"):
        return is_stored(operands[0])
    for operand in operands:
        if not fits_registers(operand.shape):
            return False
    if opcode == "dot":
        own = instruction.shape.element_type
        return own is operands[0].shape.element_type and not (own.is_half or own is PRED or instruction["algorithm"])
    return computes(instruction)


def stays_in_registers(instruction: Instruction) -> bool:
    """Whether an instruction of a fused program makes one small array from others, and touches no memory."""
    return computes(instruction) and all(fits_registers(i.shape) for i in (instruction, *instruction.operands))


def computes(instruction: Instruction) -> bool:
    """Whether `compute` knows the op."""
    if instruction.opcode in ("constant", "iota", "reduce", "dot"):
        return True
    return is_pointwise(instruction) or (instruction.opcode in _MOVES and not is_view(instruction))


def _is_vector(function: Function, count: int, least: int = 4) -> bool:
    """Whether this many elements are worth a vector. A GPU's thread has only scalars."""
    return count >= least and not function.target.is_gpu


def _gathered(lanes: Sequence[Lane]) -> Value:
    """The lanes as one vector; as a scalar if they are all the same."""
    first, position = lanes[0]
    if all(value is first and lane == position for value, lane in lanes):
        return first.lane(position)
    count = len(lanes)
    vectors = list({id(value): value for value, _ in lanes if value.lanes > 1}.values())
    result = None
    if any(value.lanes == 1 for value, _ in lanes):
        result = pack([value if value.lanes == 1 else value.like(0) for value, _ in lanes])
    for vector in vectors:
        placed = vector.shuffle([lane if value is vector else -1 for value, lane in lanes])
        blend = [count + k if value is vector else k for k, (value, _) in enumerate(lanes)]
        result = placed if result is None else result.shuffle(blend, placed)
    assert result is not None
    return result


def _lanes_of(value: Value, count: int) -> list[Lane]:
    return [(value, lane if value.lanes > 1 else 0) for lane in range(count)]


def _lanewise(
    compute: Callable[[list[Value]], list[Value]], operands: Sequence[Sequence[Lane]], is_costly: bool = False
) -> list[list[Lane]]:
    """Applies a function of values at each position, once for each distinct set of arguments."""
    keys = [tuple([(id(value), lane) for value, lane in column]) for column in zip(*operands, strict=True)]
    distinct = {key: position for position, key in enumerate(keys)}
    if _is_vector(operands[0][0][0].function, len(distinct), 2 if is_costly else 4):
        vectors = compute([_gathered([operand[k] for k in distinct.values()]) for operand in operands])
        columns = list(zip(*(_lanes_of(vector, len(distinct)) for vector in vectors), strict=True))
    else:
        arguments = ([operand[k][0].lane(operand[k][1]) for operand in operands] for k in distinct.values())
        columns = [tuple([(value, 0) for value in compute(scalars)]) for scalars in arguments]
    results = dict(zip(distinct, columns, strict=True))
    return [list(lanes) for lanes in zip(*(results[key] for key in keys), strict=True)]


class Small:
    """An array's elements in row-major order."""

    def __init__(self, shape: Shape, lanes: Sequence[Lane]) -> None:
        self.shape = shape
        self.lanes = lanes

    @staticmethod
    def load(pointer: Pointer, shape: Shape) -> Small:
        flat = Array(pointer.to(shape.element_type), [shape.size])
        return Small(shape, read_window(flat, (Index.of(0),), shape.with_dimensions([shape.size])).lanes)

    @property
    def scalar(self) -> Value:
        value, lane = self.lanes[0]
        return value.lane(lane)

    def store(self, pointer: Pointer) -> None:
        flat = Small(self.shape.with_dimensions([self.shape.size]), self.lanes)
        write_window(Array(pointer.to(self.shape.element_type), [self.shape.size]), (Index.of(0),), flat)

    def take(self, positions: Positions) -> list[Lane]:
        return [self.lanes[position] for position in positions.ravel().tolist()]

    def positions(self) -> Positions:
        return np.arange(self.shape.size).reshape(self.shape.dimensions)


class SmallVariable:
    """A small array that changes as the program runs."""

    def __init__(self, function: Function, shape: Shape) -> None:
        self._shape = shape
        self._width = shape.size if _is_vector(function, shape.size) else 1
        zero = function.constant(0, shape.element_type, self._width)
        self._parts = [Variable(zero) for _ in range(shape.size // self._width)]

    def get(self) -> Small:
        return Small(self._shape, [lane for part in self._parts for lane in _lanes_of(part.get(), self._width)])

    def set(self, small: Small) -> None:
        for number, part in enumerate(self._parts):
            part.set(_gathered(small.lanes[number * self._width : (number + 1) * self._width]))


def _runs(array: Array, origin: Point, sizes: Sequence[int], steps: Sequence[int]) -> tuple[list[Point], int]:
    """The points of a window, as vectors along its last dimension if that is long enough, and their width."""
    offsets = [[Index.of(k * step) for k in range(size)] for size, step in zip(sizes, steps, strict=True)]
    width = sizes[-1] if sizes and _is_vector(array.pointer.function, sizes[-1]) and steps[-1] == 1 else 1
    if width > 1:
        offsets[-1] = [lane_index(width)]
    return [tuple(map(Index.__add__, origin, offset)) for offset in itertools.product(*offsets)], width


def read_window(array: Array, origin: Point, shape: Shape, steps: Sequence[int] | None = None) -> Small:
    points, width = _runs(array, origin, shape.dimensions, steps or [1] * shape.rank)
    return Small(shape, [lane for point in points for lane in _lanes_of(array.load(point), width)])


def write_window(array: Array, origin: Point, small: Small) -> None:
    points, width = _runs(array, origin, small.shape.dimensions, [1] * small.shape.rank)
    for number, point in enumerate(points):
        array.store(point, _gathered(small.lanes[number * width : (number + 1) * width]))


def _padded(instruction: Instruction, x: Positions, filler: Positions) -> Positions:
    result = np.broadcast_to(filler, instruction.shape.dimensions).copy()
    for point in np.ndindex(*x.shape):
        moved = [
            low + k * (gap + 1) for k, low, gap in zip(point, instruction["low"], instruction["interior"], strict=True)
        ]
        if all(0 <= k < size for k, size in zip(moved, result.shape, strict=True)):
            result[tuple(moved)] = x[point]
    return result


def _broadcast(instruction: Instruction, x: Positions) -> Positions:
    sizes = instruction.shape.dimensions
    return np.broadcast_to(x.reshape([n if d in instruction["dimensions"] else 1 for d, n in enumerate(sizes)]), sizes)


# Where each element of the result is among the operands' elements.
_MOVES: dict[str, Callable[..., Positions]] = {
    "broadcast": _broadcast,
    "reshape": lambda _, x: x,
    "transpose": lambda i, x: x.transpose(i["dimensions"]),
    "reverse": lambda i, x: np.flip(x, i["dimensions"]),
    "slice": lambda i, x: x[(*map(slice, i["starts"], i["limits"], i["strides"]), ...)],
    "pad": _padded,
    "concatenate": lambda i, *xs: np.concatenate(xs, i["dimension"]),
}


def compute(function: Function, instruction: Instruction, operands: Sequence[Small]) -> list[Small]:
    """The results of an instruction whose operands are all in registers."""
    opcode, shape = instruction.opcode, instruction.shape
    if opcode == "constant":
        numbers = instruction["literal"].ravel()
        return [Small(shape, [(function.constant(number, shape.element_type), 0) for number in numbers])]
    if opcode == "iota":
        steps = np.indices(shape.dimensions)[instruction["dimension"]].ravel().tolist()
        return [Small(shape, _lanes_of(convert(function.constants(steps, S64), shape.element_type), shape.size))]
    if opcode in _MOVES:
        starts = itertools.accumulate([operand.shape.size for operand in operands], initial=0)
        moved = _MOVES[opcode](
            instruction, *(x.positions() + start for x, start in zip(operands, starts, strict=False))
        )
        return [Small(shape, Small(shape, [lane for operand in operands for lane in operand.lanes]).take(moved))]
    if opcode == "reduce":
        return _reduce(instruction, operands)
    if opcode == "dot":
        return [_dot(function, instruction, *operands)]
    (lanes,) = _lanewise(
        lambda values: [
            values[0].bitcast(shape.element_type) if opcode == "bitcast-convert" else _elementwise(instruction, values)
        ],
        [operand.lanes for operand in operands],
        operation_cost(instruction) > 10,
    )
    return [Small(shape, lanes)]


def _elementwise(instruction: Instruction, operands: Sequence[Value]) -> Value:
    """A function of hundreds of instructions is called, not copied: beside those a call costs nothing.

    So is any math function of one operand in very long code, such as an unrolled loop, which then compiles sooner.
    """
    opcode, function, element_type = instruction.opcode, operands[0].function, operands[0].type
    is_crowded = function.size > _CROWDED_FUNCTION and opcode in FUNCTIONS and len(operands) == 1
    if not (opcode in _LONG_FUNCTIONS or is_crowded) or function.target.is_gpu:
        return lower_elementwise(instruction, operands)
    lanes = max(operand.lanes for operand in operands)
    name = f"xlacore.{opcode}.{element_type}.{lanes}"

    def define(module: Module, linkage: str) -> None:
        (memory,) = module.function(name, [PointerTo(element_type)], prefix=linkage).parameters
        arguments = [(memory + number * lanes).load(lanes) for number in range(len(operands))]
        memory.store(lower_elementwise(instruction, arguments).spread(lanes))

    require_routine(function.module, name, define)
    if name not in function.call_buffers:
        function.call_buffers[name] = function.stack(element_type, len(operands) * lanes)
    memory = function.call_buffers[name]
    for number, operand in enumerate(operands):
        (memory + number * lanes).store(operand.spread(lanes))
    function.call(name, memory)
    return memory.load(lanes)


def _reduce(reduce: Instruction, operands: Sequence[Small]) -> list[Small]:
    shapes = list(reduce.shape.leaves())
    inputs, reduced = operands[: len(shapes)], reduce["dimensions"]
    kept = other_dimensions(inputs[0].shape.rank, reduced)
    totals = [list(initial.lanes) * shapes[0].size for initial in operands[len(shapes) :]]
    for term in inputs[0].positions().transpose(reduced + kept).reshape(-1, shapes[0].size):
        terms = [x.take(term) for x in inputs]
        totals = _lanewise(lambda values: apply_computation(reduce["to_apply"], values), totals + terms)
    return list(map(Small, shapes, totals))


def _dot(function: Function, dot: Instruction, lhs: Small, rhs: Small) -> Small:
    def by_term(operand: Small, side: str) -> Positions:
        batch, summed = dot[f"{side}_batch_dims"], dot[f"{side}_contracting_dims"]
        counts = [math.prod(operand.shape.dimensions[d] for d in dimensions) for dimensions in (summed, batch)]
        order = summed + batch + other_dimensions(operand.shape.rank, batch, summed)
        return operand.positions().transpose(order).reshape(*counts, -1)

    sums = _lanes_of(function.constant(0, dot.shape.element_type), dot.shape.size)
    for left, right in zip(
        *np.broadcast_arrays(by_term(lhs, "lhs")[..., None], by_term(rhs, "rhs")[:, :, None]), strict=True
    ):
        (sums,) = _lanewise(lambda values: [multiply_add(*values)], [lhs.take(left), rhs.take(right), sums])
    return Small(dot.shape, sums)
