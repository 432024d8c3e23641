"""Conveniences over `make`, shared by the builder, the parsers and the expansions.

The functions here take and give instructions, and add none that would change nothing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xlacore.array_like import as_array
from xlacore.element_type import C64, F32, PRED, S32, ElementType
from xlacore.errors import InvalidArgumentError
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import DEFINITIONS, arithmetic, make
from xlacore.hlo.ops.rules import pick, require, require_array, require_dimensions
from xlacore.shape import Dimensions, Shape, array_shape

# For each kind of Python scalar: the kinds of element type that it can take, and its type when nothing decides.
_PYTHON_SCALARS = {bool: ("biufc", PRED), int: ("iufc", S32), float: ("fc", F32), complex: ("c", C64)}
_CONSTANT, _BROADCAST = DEFINITIONS["constant"], DEFINITIONS["broadcast"]


def parameter(number: int, shape: Shape | str, name: str = "") -> Instruction:
    return make("parameter", number=number, shape=shape, name=name)


def constant(literal: Any) -> Instruction:
    return make("constant", literal=literal)


def scalar(value: complex, element_type: ElementType) -> Instruction:
    """A constant of rank 0. Floats round to the type; an integer must fit."""
    # Equal numbers can differ in the sign of a zero, which only their text tells apart.
    literal = _scalar_literal(value, element_type, None if value and not isinstance(value, complex) else repr(value))
    return Instruction(_CONSTANT, (), {"literal": literal}, array_shape(element_type, ()))


@functools.lru_cache(maxsize=1024)
def _scalar_literal(value: Any, element_type: ElementType, _: str | None) -> arithmetic.Array:
    try:
        with np.errstate(all="ignore"):
            exact = element_type.dtype if element_type.kind in "biu" else complex
            literal = arithmetic.convert(np.array(value, exact), element_type)
        if element_type.is_integer and value is not True and literal.item() != int(value):  # ml_dtypes wraps.
            raise OverflowError
    except OverflowError:
        raise InvalidArgumentError(f"the scalar {value} does not fit in {element_type}") from None
    literal.flags.writeable = False
    return literal


def full(value: complex, shape: Shape) -> Instruction:
    """An array of one value."""
    return broadcast_to(scalar(value, shape.element_type), shape.dimensions)


def iota(element_type: ElementType, sizes: Iterable[int], dimension: int = 0) -> Instruction:
    return make("iota", shape=array_shape(element_type, tuple(sizes)), dimension=dimension)


def convert(x: Instruction, element_type: ElementType) -> Instruction:
    return x if x.shape.element_type is element_type else make("convert", x, element_type=element_type)


def reshape(x: Instruction, sizes: Iterable[int]) -> Instruction:
    result = make("reshape", x, sizes=sizes)
    return x if result.shape == x.shape else result


def transpose(x: Instruction, dimensions: Iterable[int]) -> Instruction:
    result = make("transpose", x, dimensions=dimensions)
    return x if result["dimensions"] == tuple(range(x.shape.rank)) else result


def slice_in_dim(x: Instruction, start: int, limit: int, dimension: int, stride: int = 1) -> Instruction:
    starts, limits, strides = [0] * x.shape.rank, list(x.shape.dimensions), [1] * x.shape.rank
    starts[dimension], limits[dimension], strides[dimension] = start, limit, stride
    result = make("slice", x, starts=starts, limits=limits, strides=strides)
    return x if result.shape == x.shape else result


def pad_in_dim(
    x: Instruction, value: Instruction, dimension: int, low: int, high: int, interior: int = 0
) -> Instruction:
    if not (low or high or interior):
        return x
    lows, highs, interiors = ([n * (d == dimension) for d in range(x.shape.rank)] for n in (low, high, interior))
    return make("pad", x, value, low=lows, high=highs, interior=interiors)


def cumulative(
    x: Instruction, identity: Instruction, opcode: str, dimension: int, is_reverse: bool = False
) -> Instruction:
    """The running totals of one op along a dimension."""
    ones, none = [1] * x.shape.rank, [0] * x.shape.rank
    window = [max(size, 1) if d == dimension else 1 for d, size in enumerate(x.shape.dimensions)]
    padding = [size - 1 for size in window]
    return make(
        "reduce-window",
        x,
        identity,
        to_apply=binary_computation(opcode, x.shape.element_type),
        window_dimensions=window,
        padding_low=none if is_reverse else padding,
        padding_high=padding if is_reverse else none,
        **dict.fromkeys(("window_strides", "base_dilations", "window_dilations"), ones),
    )


def conjugate(x: Instruction) -> Instruction:
    return make("complex", make("real", x), make("negate", make("imag", x))) if x.shape.element_type.is_complex else x


def variadic(values: Sequence[Instruction]) -> Instruction:
    """Several values as one, as a variadic op gives them: one bare, and any other number as a tuple."""
    return values[0] if len(values) == 1 else make("tuple", *values)


def unpack(value: Instruction, count: int) -> Sequence[Instruction]:
    """The inverse of `variadic`, for values that may be tuples themselves."""
    return (value,) if count == 1 else elements(value)


def arrays_of(value: Instruction) -> list[Instruction]:
    """The inverse of `variadic`, for arrays."""
    return [value] if value.shape.is_array else list(elements(value))


def elements(value: Instruction) -> Sequence[Instruction]:
    """The elements of a tuple."""
    if value.opcode == "tuple":
        return value.operands
    return [make("get-tuple-element", value, index=k) for k in range(len(value.shape.elements))]


def broadcast_in_dim(x: Instruction, sizes: Iterable[int], dimensions: Iterable[int]) -> Instruction:
    """StableHLO's broadcast: `dimensions` may come in any order, and a size of 1 stretches."""
    sizes, dimensions = tuple(sizes), tuple(dimensions)
    own = require_array(x.shape, role="broadcast: the operand").dimensions
    require_dimensions(dimensions, len(sizes), "broadcast: dimensions")
    require(
        len(dimensions) == len(own) and all(size in (1, sizes[d]) for size, d in zip(own, dimensions, strict=True)),
        "broadcast: each dimension of {} must have size 1 or that of its place {} in the result {}",
        *(x.shape, dimensions, sizes),
    )
    kept = [position for position, d in enumerate(dimensions) if own[position] == sizes[d]]
    if len(kept) < len(own):
        x, dimensions = reshape(x, pick(own, kept)), pick(dimensions, kept)
    if (ordered := tuple(sorted(dimensions))) != dimensions:
        x = transpose(x, map(dimensions.index, ordered))
    return x if len(ordered) == len(sizes) else make("broadcast", x, sizes=sizes, dimensions=ordered)


def broadcast_to(x: Instruction, sizes: Dimensions) -> Instruction:
    """NumPy's broadcast, which aligns the last dimensions."""
    shape = x.shape
    if shape.dimensions == sizes:
        return x
    if shape.is_array and not shape.rank:
        return Instruction(_BROADCAST, (x,), {"sizes": sizes, "dimensions": ()}, array_shape(shape.element_type, sizes))
    return broadcast_in_dim(x, sizes, range(len(sizes) - shape.rank, len(sizes)))


def broadcast_sizes(opcode: str, first: Dimensions, second: Dimensions) -> Dimensions:
    """The dimensions that two arrays broadcast to, as in NumPy."""
    if len(first) < len(second):
        first, second = second, first
    if not second:
        return first
    extra = len(first) - len(second)
    sizes = list(first)
    for position, size in enumerate(second, extra):
        if sizes[position] == 1:
            sizes[position] = size
        elif size not in (1, sizes[position]):
            raise InvalidArgumentError(f"{opcode}: the dimensions {list(first)} and {list(second)} do not broadcast")
    return tuple(sizes)


def _scalar_kind(value: Any) -> tuple[str, ElementType] | None:
    """NumPy's float64 and complex128 are Python scalars too, by inheritance."""
    return _PYTHON_SCALARS.get(type(value)) or next(
        (kind for python_type, kind in _PYTHON_SCALARS.items() if isinstance(value, python_type)), None
    )


def lift(value: Any, element_type: ElementType | None, opcode: str) -> Instruction:
    """An instruction as it is, a Python scalar in the given type, or any other literal in its own."""
    if isinstance(value, Instruction):
        return value
    if (kind := _scalar_kind(value)) is None:
        is_array = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
        require(is_array, "{}: expected an op, a scalar or an array; got {!r:.80}", opcode, value)
        return constant(np.array(as_array(value)))
    element_type = element_type or kind[1]
    if element_type.kind not in kind[0]:
        raise InvalidArgumentError(f"{opcode}: the scalar {value!r} cannot take the type {element_type}; convert first")
    return scalar(value, element_type)


def lift_together(values: Sequence[Any], opcode: str) -> list[Instruction]:
    """Python scalars take the type of the first value that has one."""
    for value in values:
        if isinstance(value, Instruction):
            element_type = value.shape.element_type
            break
    else:
        typed = [lift(value, None, opcode).shape.element_type for value in values if not _scalar_kind(value)]
        alone = [kind[1] for kind in map(_scalar_kind, values) if kind]
        element_type = typed[0] if typed else max(alone, key=lambda t: "bifc".index(t.kind))
    lifted = list(values)
    for position, value in enumerate(values):
        if type(value) is not Instruction:
            lifted[position] = lift(value, element_type, opcode)
    return lifted


def elementwise(opcode: str, /, *values: Any, **attributes: Any) -> Instruction:
    """`make` for an elementwise op, with Python scalars and NumPy's broadcasting."""
    operands: Sequence[Instruction] = values
    for value in values:
        if type(value) is not Instruction or value.shape is not values[0].shape:
            operands = _alike(opcode, values)
            break
    return make(opcode, *operands, **attributes) if attributes else make(opcode, *operands)


def _alike(opcode: str, values: Sequence[Any]) -> Sequence[Instruction]:
    """As instructions of the same dimensions."""
    if opcode == "select":
        operands = [lift(values[0], PRED, opcode), *lift_together(values[1:], opcode)]
    else:
        operands = lift_together(values, opcode)
    sizes = operands[0].shape.dimensions
    for operand in operands:
        if operand.shape.dimensions != sizes:
            sizes = broadcast_sizes(opcode, sizes, operand.shape.dimensions)
    for position, operand in enumerate(operands):
        if operand.shape.dimensions != sizes and operand.shape.is_array:
            operands[position] = broadcast_to(operand, sizes)
    return operands


def matmul(lhs: Instruction, rhs: Instruction, precision: str = "DEFAULT") -> Instruction:
    """NumPy's `@`: the last two dimensions multiply, and the others broadcast."""
    require(lhs.shape.rank and rhs.shape.rank, "dot: `@` takes no scalars; got {} and {}", lhs.shape, rhs.shape)
    batch: Dimensions = ()
    if lhs.shape.rank > 1 and rhs.shape.rank > 2:
        batch = broadcast_sizes("dot", lhs.shape.dimensions[:-2], rhs.shape.dimensions[:-2])
        lhs, rhs = (broadcast_to(x, batch + x.shape.dimensions[-2:]) for x in (lhs, rhs))
    return make(
        "dot",
        lhs,
        rhs,
        element_type=lhs.shape.element_type,
        lhs_contracting_dims=[lhs.shape.rank - 1],
        rhs_contracting_dims=[max(rhs.shape.rank - 2, 0)],
        lhs_batch_dims=range(len(batch)),
        rhs_batch_dims=range(len(batch)),
        precision=precision,
    )


def basic_slice(x: Instruction, key: Any) -> Instruction:
    """NumPy's basic indexing: integers, slices, `...` and None."""
    shape = require_array(x.shape, role="slice: the operand")
    keys = list(key) if isinstance(key, tuple) else [key]
    used = sum(k is not None and k is not ... for k in keys)
    ellipses = [position for position, k in enumerate(keys) if k is ...]
    require(used <= shape.rank and len(ellipses) <= 1, "slice: too many indices for {}; got {!r}", shape, key)
    gap = ellipses[0] if ellipses else len(keys)
    keys[gap : gap + 1] = [slice(None)] * (shape.rank - used)
    spans: list[range] = []
    sizes = []
    for k in keys:
        if k is None:
            sizes.append(1)
            continue
        try:
            picked = range(shape.dimensions[len(spans)])[k if isinstance(k, slice) else _plain_index(k)]
        except (TypeError, ValueError, IndexError):
            raise InvalidArgumentError(
                f"slice: an index is a slice, `...`, None or an integer within its dimension of {shape}; got {k!r}"
            ) from None
        spans.append(picked if isinstance(picked, range) else range(picked, picked + 1))
        sizes += [len(picked)] if isinstance(picked, range) else []
    backward = [d for d, span in enumerate(spans) if span.step < 0 and len(span) > 1]
    spans = [span[:: 1 if span.step > 0 else -1] for span in spans]
    if tuple(map(len, spans)) != shape.dimensions:
        bounds = [(s[0], s[-1] + 1, s.step if len(s) > 1 else 1) if s else (0, 0, 1) for s in spans]
        starts, limits, strides = zip(*bounds, strict=True)
        x = make("slice", x, starts=starts, limits=limits, strides=strides)
    if backward:
        x = make("reverse", x, dimensions=backward)
    return x if x.shape.dimensions == tuple(sizes) else make("reshape", x, sizes=sizes)


def _plain_index(key: Any) -> int:
    if isinstance(key, bool):  # NumPy reads it as a mask.
        raise TypeError
    return operator.index(key)


@functools.cache
def binary_computation(opcode: str, element_type: ElementType) -> HloComputation:
    """The computation that applies one op to two scalars, as reductions take."""
    x, y = (parameter(number, array_shape(element_type, ())) for number in range(2))
    return HloComputation.reaching(f"{opcode}_{element_type}", (x, y), make(opcode, x, y))
