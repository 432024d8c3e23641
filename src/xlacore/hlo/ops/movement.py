"""Operations that make arrays, or rearrange elements without computing on them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xlacore.element_type import ElementType
from xlacore.hlo.definition import Attribute, Attributes, Kind, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, convert, view_at
from xlacore.hlo.ops.attributes import INT, INTS, SHAPE
from xlacore.hlo.ops.rules import (
    INTEGER,
    NUMBER,
    pick,
    require,
    require_array,
    require_dimension,
    require_dimensions,
    require_lengths,
    require_same_type,
    require_scalar_of,
)
from xlacore.shape import Shape, array_shape


def _infer_constant(_: Sequence[Shape], attributes: Attributes) -> Shape:
    literal = attributes["literal"]
    return require_array(array_shape(ElementType.of(literal.dtype), literal.shape), role="the literal")


def _infer_iota(_: Sequence[Shape], attributes: Attributes) -> Shape:
    shape = require_array(attributes["shape"], NUMBER, "the shape")
    require_dimension(attributes["dimension"], shape)
    return shape.row_major()


def _evaluate_iota(_: object, instruction: Instruction, __: Sequence[Array]) -> Array:
    shape, dimension = instruction.shape, instruction["dimension"]
    if not shape.size:
        return np.empty(shape.dimensions, shape.dtype)
    with np.errstate(all="ignore"):
        counts = convert(np.arange(shape.dimensions[dimension]), shape.element_type)
    return _broadcast(counts, shape.dimensions, (dimension,))


def _infer_broadcast(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, sizes, dimensions = require_array(shapes[0]), attributes["sizes"], attributes["dimensions"]
    if dimensions or shape.rank:
        require_dimensions(dimensions, len(sizes), "dimensions", increasing=True)
        require(
            pick(sizes, dimensions) == shape.dimensions,
            "dimensions {} of the result {} must have the sizes of {}",
            dimensions,
            sizes,
            shape,
        )
    return array_shape(shape.element_type, sizes)


def _broadcast(x: Array, sizes: Sequence[int], dimensions: Sequence[int]) -> Array:
    return np.broadcast_to(x.reshape([size if d in dimensions else 1 for d, size in enumerate(sizes)]), sizes)


def _infer_reshape(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, sizes = require_array(shapes[0]), attributes["sizes"]
    result = array_shape(shape.element_type, sizes)
    require(result.size == shape.size, "the result must have the {} elements of {}; got {}", shape.size, shape, sizes)
    return result


def _infer_transpose(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, permutation = require_array(shapes[0]), attributes["dimensions"]
    require(
        sorted(permutation) == list(range(shape.rank)),
        "the permutation must reorder all {} dimensions of {}; got {}",
        shape.rank,
        shape,
        permutation,
    )
    return shape.with_dimensions(pick(shape.dimensions, permutation))


def _infer_reverse(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_dimensions(attributes["dimensions"], require_array(shapes[0]).rank, "dimensions")
    return shapes[0]


def _evaluate_reverse(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    return np.asarray(np.flip(operands[0], instruction["dimensions"]))


def _infer_slice(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape = require_array(shapes[0])
    require_lengths(attributes, ("starts", "limits", "strides"), shape.rank, shape)
    starts, limits, strides = attributes["starts"], attributes["limits"], attributes["strides"]
    sizes = []
    for start, limit, stride, size in zip(starts, limits, strides, shape.dimensions, strict=True):
        require(
            0 <= start <= limit <= size, "needs 0 <= start <= limit <= size in {}; got {} to {}", shape, starts, limits
        )
        require(stride > 0, "strides must be positive; got {}", strides)
        sizes.append(-((start - limit) // stride))
    return shape.with_dimensions(sizes)


def _evaluate_slice(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    return view_at(operands[0], map(slice, instruction["starts"], instruction["limits"], instruction["strides"]))


def padded_size(size: int, low: int, high: int, interior: int) -> int:
    """The size of a dimension after padding. It may be negative."""
    dilated = size + max(size - 1, 0) * interior
    # Index arithmetic on the padded array must fit in 64 bits, however much of it the edges crop.
    require(
        abs(low) + dilated + abs(high) + interior < 1 << 62,
        "padding overflows: low {}, high {} and interior {} on a size of {}",
        *(low, high, interior, size),
    )
    return low + dilated + high


def _infer_pad(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, value = shapes
    require_scalar_of(shape, value, "the padding value")
    require_lengths(attributes, ("low", "high", "interior"), shape.rank, shape)
    low, high, interior = attributes["low"], attributes["high"], attributes["interior"]
    require(min(interior, default=0) >= 0, "interior padding cannot be negative; got {}", interior)
    sizes = tuple(map(padded_size, shape.dimensions, low, high, interior))
    require(min(sizes, default=0) >= 0, "low {} and high {} crop more than there is of {}", low, high, shape)
    return shape.with_dimensions(sizes)


def pad(x: Array, value: Array, low: Sequence[int], high: Sequence[int], interior: Sequence[int]) -> Array:
    """Negative edge padding crops, at most to nothing."""
    sizes = [max(size, 0) for size in map(padded_size, x.shape, low, high, interior)]
    result = np.full(sizes, value, x.dtype)
    sources, targets = [], []
    for size, before, between, padded in zip(x.shape, low, interior, sizes, strict=True):
        step = between + 1
        first, stop = max(-(before // step), 0), min(-((before - padded) // step), size)
        if first >= stop:
            return result
        sources.append(slice(first, stop))
        targets.append(slice(before + first * step, before + (stop - 1) * step + 1, step))
    result[tuple(targets)] = x[tuple(sources)]
    return result


def _infer_concatenate(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(shapes, "needs at least one operand")
    first, dimension = require_array(shapes[0]), attributes["dimension"]
    require_dimension(dimension, first)
    before, after = first.dimensions[:dimension], first.dimensions[dimension + 1 :]
    for shape in shapes:
        require_same_type(first, shape)
        require(
            shape.rank == first.rank
            and (shape.dimensions[:dimension], shape.dimensions[dimension + 1 :]) == (before, after),
            "the operands may differ only in dimension {}; got {} and {}",
            *(dimension, first, shape),
        )
    return first.with_dimensions((*before, sum(shape.dimensions[dimension] for shape in shapes), *after))


def _require_window(shape: Shape, starts: Sequence[Shape], sizes: Sequence[int], role: str) -> None:
    require(len(starts) == shape.rank, "needs {} start indices for {}; got {}", shape.rank, shape, len(starts))
    for start in starts:
        require_array(start, INTEGER, "a start index")
        require(start.rank == 0, "a start index must be a scalar; got {}", start)
        require(start == starts[0], "the start indices must have one type; got {} and {}", starts[0], start)
    fits = len(sizes) == shape.rank and all(0 <= s <= size for s, size in zip(sizes, shape.dimensions, strict=True))
    require(fits, "{} must fit inside {}; got {}", role, shape, sizes)


def _clamped_window(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    firsts = (min(max(int(start), 0), whole - size) for start, whole, size in zip(starts, x.shape, sizes, strict=True))
    return view_at(x, (slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)))


def _infer_dynamic_slice(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(shapes, "needs an operand")
    _require_window(require_array(shapes[0]), shapes[1:], attributes["sizes"], "the slice sizes")
    return shapes[0].with_dimensions(attributes["sizes"])


def _infer_dynamic_update_slice(shapes: Sequence[Shape], _: Attributes) -> Shape:
    require(len(shapes) >= 2, "needs an operand and an update")
    require_same_type(shapes[0], shapes[1])
    _require_window(shapes[0], shapes[2:], shapes[1].dimensions, "the update")
    return shapes[0]


def _evaluate_dynamic_update_slice(_: object, __: Instruction, operands: Sequence[Array]) -> Array:
    x, update, *starts = operands
    result = x.copy()
    _clamped_window(result, starts, update.shape)[...] = update
    return result


def flatten_groups(x: Array, *groups: Sequence[int]) -> Array:
    """An array with one dimension for each group of `x`'s dimensions. The groups cover them all."""
    order = [dimension for group in groups for dimension in group]
    return x.transpose(order).reshape([math.prod(pick(x.shape, group)) for group in groups])


DEFINITIONS = (
    OpDefinition("constant", _infer_constant, lambda _, i, __: i["literal"], {"literal": Attribute(Kind.LITERAL)}, 0),
    OpDefinition("iota", _infer_iota, _evaluate_iota, {"shape": SHAPE, "dimension": INT}, 0),
    OpDefinition(
        "broadcast",
        _infer_broadcast,
        lambda _, i, xs: _broadcast(xs[0], i["sizes"], i["dimensions"]),
        {"sizes": INTS, "dimensions": INTS},
        1,
    ),
    OpDefinition("reshape", _infer_reshape, lambda _, i, xs: xs[0].reshape(i["sizes"]), {"sizes": INTS}, 1),
    OpDefinition(
        "transpose", _infer_transpose, lambda _, i, xs: xs[0].transpose(i["dimensions"]), {"dimensions": INTS}, 1
    ),
    OpDefinition("reverse", _infer_reverse, _evaluate_reverse, {"dimensions": INTS}, 1),
    OpDefinition("slice", _infer_slice, _evaluate_slice, {"starts": INTS, "limits": INTS, "strides": INTS}, 1),
    OpDefinition(
        "pad",
        _infer_pad,
        lambda _, i, xs: pad(xs[0], xs[1], **i.attributes),
        {"low": INTS, "high": INTS, "interior": INTS},
        2,
    ),
    OpDefinition(
        "concatenate", _infer_concatenate, lambda _, i, xs: np.concatenate(xs, i["dimension"]), {"dimension": INT}
    ),
    OpDefinition(
        "dynamic-slice",
        _infer_dynamic_slice,
        lambda _, i, xs: _clamped_window(xs[0], xs[1:], i["sizes"]),
        {"sizes": INTS},
    ),
    OpDefinition("dynamic-update-slice", _infer_dynamic_update_slice, _evaluate_dynamic_update_slice),
)
