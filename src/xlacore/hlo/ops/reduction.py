"""Operations that apply a computation over scalars: map, and the reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.element_type import F32
from xlacore.hlo.associativity import is_associative, keeps_initials, mapped_monoid
from xlacore.hlo.cost import computation_cost, total_cost
from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.extremes import finds_extreme
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS, Array, convert, view_at
from xlacore.hlo.ops.attributes import COMPUTATION, INTS
from xlacore.hlo.ops.control import PREDICATE
from xlacore.hlo.ops.gather_scatter import combine_at
from xlacore.hlo.ops.movement import flatten_groups
from xlacore.hlo.ops.rules import (
    bare_or_tuple,
    other_dimensions,
    pick,
    require,
    require_dimensions,
    require_lengths,
    require_reducer,
    require_same_dimensions,
    require_same_type,
    require_scalar_function,
    require_scalar_of,
    require_signature,
    scalar_of,
    variadic_value,
)
from xlacore.hlo.ops.windows import Window
from xlacore.hlo.reducers import is_plain_sum, monoids
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

Arrays = Sequence[Array]  # One for each input of a variadic op.
_Combine = Callable[[Arrays, Arrays], Arrays]

_WINDOW = ("window_dimensions", "window_strides", "padding_low", "padding_high")
DILATED_WINDOW = (*_WINDOW, "base_dilations", "window_dilations")


def _infer_map(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(shapes, "needs at least one operand")
    require_same_dimensions(shapes)
    result = attributes["to_apply"].root.shape
    require(result.is_array and not result.rank, "the computation must give a scalar; got {}", result)
    require_signature(attributes["to_apply"], [scalar_of(shape) for shape in shapes], result)
    return shapes[0].with_type(result.element_type)


def checked_inputs(shapes: Sequence[Shape], attributes: Attributes) -> Sequence[Shape]:
    count = len(shapes) // 2
    require(
        count and len(shapes) == 2 * count, "needs inputs and an initial value for each; got {} operands", len(shapes)
    )
    inputs = shapes[:count]
    require_same_dimensions(inputs, "the inputs")
    for shape, initial in zip(inputs, shapes[count:], strict=True):
        require_scalar_of(shape, initial, "the initial value")
    require_reducer(attributes["to_apply"], inputs)
    return inputs


def _infer_reduce(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    inputs = checked_inputs(shapes, attributes)
    require_dimensions(attributes["dimensions"], inputs[0].rank, "dimensions", increasing=True)
    sizes = pick(inputs[0].dimensions, other_dimensions(inputs[0].rank, attributes["dimensions"]))
    return bare_or_tuple([shape.with_dimensions(sizes) for shape in inputs])


def _infer_reduce_window(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    inputs = checked_inputs(shapes, attributes)
    require_lengths(attributes, DILATED_WINDOW, inputs[0].rank, inputs[0])
    counts = Window.of(attributes).counts(inputs[0].dimensions)
    return bare_or_tuple([shape.with_dimensions(counts) for shape in inputs])


def _part(arrays: Arrays, *key: Any) -> Arrays:
    return [array[key] for array in arrays]


def _combiner(evaluator: Evaluator, computation: HloComputation, terms: int) -> _Combine:
    """Applies the reducer to two sets of arrays. A long sum of narrow floats stays in f32 until `_finish`."""
    if terms > MAX_ORDERED_TERMS and is_plain_sum(computation) and computation.root.shape.element_type.is_narrow_float:
        return lambda left, right: [convert(left[0], F32) + convert(right[0], F32)]
    return lambda left, right: evaluator.map(computation, [*left, *right])


def _finish(totals: Arrays, initials: Arrays, sizes: Sequence[int]) -> Any:
    pairs = zip(totals, initials, strict=True)
    return variadic_value([np.broadcast_to(total.astype(initial.dtype, copy=False), sizes) for total, initial in pairs])


@np.errstate(all="ignore")
def _evaluate_reduce(evaluator: Evaluator, instruction: Instruction, operands: Arrays) -> Any:
    count, reduced = len(operands) // 2, instruction["dimensions"]
    kept = other_dimensions(operands[0].ndim, reduced)
    rows, initials = [flatten_groups(x, reduced, kept) for x in operands[:count]], operands[count:]
    combine = _combiner(evaluator, instruction["to_apply"], len(rows[0]))
    if len(rows[0]) > MAX_ORDERED_TERMS and (monoids(instruction["to_apply"]) or finds_extreme(instruction)):
        while (length := len(rows[0])) > 1:  # Pairs of neighbours, so that the reducer need not commute.
            paired = combine(_part(rows, np.s_[: length - 1 : 2]), _part(rows, np.s_[1::2]))
            rows = [np.concatenate([p, row[-1:]]) if length % 2 else p for p, row in zip(paired, rows, strict=True)]
    sizes = pick(operands[0].shape, kept)
    terms = ([row[k].reshape(sizes) for row in rows] for k in range(len(rows[0])))
    return _finish(functools.reduce(combine, terms, initials), initials, sizes)


@np.errstate(all="ignore")
def _evaluate_reduce_window(evaluator: Evaluator, instruction: Instruction, operands: Arrays) -> Any:
    count, window = len(operands) // 2, Window.of(instruction.attributes)
    initials, counts, terms = operands[count:], window.counts(operands[0].shape), math.prod(window.sizes)
    if 0 in counts:
        return _finish(initials, initials, counts)
    reducer, (along, direction) = instruction["to_apply"], window.cumulative(operands[0].shape)
    unfolded = [window.unfolded(x, initial) for x, initial in zip(operands[:count], initials, strict=True)]
    bases: Arrays = [base for base, _ in unfolded]
    low, window = window.low, unfolded[0][1]
    regroups = terms > MAX_ORDERED_TERMS and is_associative(reducer)
    if terms > MAX_ORDERED_TERMS and direction and not regroups:
        if direction > 0 and keeps_initials(reducer, initials):
            before, start = (slice(None),) * along, min(low[along], terms - 1)
            totals = scan_in_order(evaluator, reducer, _part(bases, *before, np.s_[start:]), initials, along)
            return _finish(_part(totals, *before, np.s_[terms - 1 - start :: window.strides[along]]), initials, counts)
        if mapped := mapped_monoid(reducer):
            bases, reducer, regroups = evaluator.map(mapped[1], [*bases, *bases]), mapped[0], True
    combine = _combiner(evaluator, reducer, terms)
    if not regroups:
        folded = functools.reduce(combine, (_part(bases, *key, ...) for _, key in window.taps(counts)), initials)
        return _finish(folded, initials, counts)
    for dimension in reversed(range(len(counts))):
        bases = _slide(combine, bases, window, dimension, counts[dimension])
    return _finish(combine(initials, bases), initials, counts)


def scan_in_order(
    evaluator: Evaluator, reducer: HloComputation, inputs: Arrays, initials: Arrays, dimension: int
) -> Arrays:
    """The totals after each step along a dimension."""
    runs, totals = [np.moveaxis(x, dimension, 0).copy() for x in inputs], initials
    for step in range(len(runs[0])):
        totals = evaluator.map(reducer, [*totals, *_part(runs, step, ...)])
        for run, total in zip(runs, totals, strict=True):
            run[step] = total
    return [np.moveaxis(run, 0, dimension) for run in runs]


def _slide(combine: _Combine, runs: Arrays, window: Window, dimension: int, count: int) -> Arrays:
    """Reduces along one dimension of the window, from runs of 1, 2, 4, ... terms: linear times a logarithm."""
    size, stride, dilation = window.sizes[dimension], window.strides[dimension], window.dilations[dimension]
    before = (slice(None),) * dimension
    pieces = []
    for level in range(size.bit_length()):
        if level:
            gap = dilation << level - 1
            runs = combine(_part(runs, *before, np.s_[:-gap]), _part(runs, *before, np.s_[gap:]))
        if size >> level & 1:
            start = dilation * (size % (1 << level))
            pieces.append(_part(runs, *before, np.s_[start : start + count * stride : stride]))
    return functools.reduce(combine, pieces)


def _infer_select_and_scatter(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, source, initial = shapes
    require_same_type(shape, source)
    require_scalar_of(shape, initial, "the initial value")
    require_lengths(attributes, _WINDOW, shape.rank, shape)
    counts = Window.of(attributes).counts(shape.dimensions)
    require(source.dimensions == counts, "the source needs an element for each of {} windows; got {}", counts, source)
    require_scalar_function(attributes["select"], [scalar_of(shape)] * 2, PREDICATE, "select")
    require_reducer(attributes["scatter"], [shape], "scatter")
    return shape


def _evaluate_select_and_scatter(evaluator: Evaluator, instruction: Instruction, operands: Arrays) -> Array:
    (x, source, initial), window = operands, Window.of(instruction.attributes)
    blank = np.broadcast_to(initial, x.shape)
    if not source.size:
        return blank
    nowhere = np.array(-1)  # The position of padding, which is never selected.
    positions, _ = window.unfolded(np.arange(x.size).reshape(x.shape), nowhere)
    values, window = window.unfolded(x, initial)
    best, chosen = initial, nowhere
    for _, key in window.taps(source.shape):
        value, position = view_at(values, key), view_at(positions, key)
        (keep,) = evaluator.map(instruction["select"], [best, value])
        replace = (position >= 0) & ((chosen < 0) | ~keep)
        best, chosen = np.where(replace, value, best), np.where(replace, position, chosen)
    return combine_at(evaluator, instruction["scatter"], [blank], chosen[chosen >= 0], [source[chosen >= 0]])[0]


def _result_size(instruction: Instruction) -> int:
    return next(instruction.shape.leaves()).size


def _reduce_cost(instruction: Instruction) -> Cost:
    steps = instruction.operands[0].shape.size - _result_size(instruction)
    return computation_cost(instruction["to_apply"], max(steps, 0))


def _reduce_window_cost(instruction: Instruction) -> Cost:
    steps = math.prod(instruction["window_dimensions"]) - 1
    return computation_cost(instruction["to_apply"], steps * _result_size(instruction))


def _select_and_scatter_cost(instruction: Instruction) -> Cost:
    windows, steps = instruction.operands[1].shape.size, math.prod(instruction["window_dimensions"]) - 1
    selecting = computation_cost(instruction["select"], windows * steps)
    return total_cost([selecting, computation_cost(instruction["scatter"], windows)])


DEFINITIONS = (
    OpDefinition(
        "map",
        _infer_map,
        lambda evaluator, i, xs: evaluator.map(i["to_apply"], xs)[0],
        {"to_apply": COMPUTATION},
        cost=lambda i: computation_cost(i["to_apply"], i.shape.size),
    ),
    OpDefinition(
        "reduce", _infer_reduce, _evaluate_reduce, {"dimensions": INTS, "to_apply": COMPUTATION}, cost=_reduce_cost
    ),
    OpDefinition(
        "reduce-window",
        _infer_reduce_window,
        _evaluate_reduce_window,
        {"to_apply": COMPUTATION, **dict.fromkeys(DILATED_WINDOW, INTS)},
        cost=_reduce_window_cost,
    ),
    OpDefinition(
        "select-and-scatter",
        _infer_select_and_scatter,
        _evaluate_select_and_scatter,
        {"select": COMPUTATION, "scatter": COMPUTATION, **dict.fromkeys(_WINDOW, INTS)},
        3,
        _select_and_scatter_cost,
    ),
)
