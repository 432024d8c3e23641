"""Takes long reduce-windows apart into reductions, scans and short windows, so that their cost is linear."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.element_type import F32, PRED, S32, S64
from xlacore.hlo import compose
from xlacore.hlo.associativity import commutes_with, is_associative, keeps_initials, mapped_monoid
from xlacore.hlo.compose import arrays_of, pad_in_dim, variadic
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS, Array
from xlacore.hlo.ops.reduction import DILATED_WINDOW
from xlacore.hlo.ops.windows import Window
from xlacore.hlo.reducers import identity, is_order_free, monoids, results_of
from xlacore.hlo.scalar_functions import is_elementwise
from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_div
from xlacore.passes.algorithms.scalars import over_arrays
from xlacore.passes.concatenation import UNROLLED_ELEMENTS

Arrays = Sequence[Instruction]  # One for each input.

_MOST_TAPS = 256  # A larger window is never summed term by term.
_LONGEST_STEP = 8  # Lanes that lie further apart are gathered one by one.
_FEW_PLACES = 8  # So few windows, each on its own, cost no more than the scans would.
# Scans are faster than a window that covers each element more often than this. Along one dimension the kernel
# holds out longer, by doubling, if it knows the reducer to be associative.
_MOST_OVERLAP, _MOST_OVERLAP_ALONG_ONE = 16, 40


def rewrite_window(instruction: Instruction, fast_math: bool) -> Instruction | None:
    """Under `fast_math` any reducer is taken to be associative, with the initial values as its identity."""
    count, window, reducer = len(instruction.operands) // 2, Window.of(instruction.attributes), instruction["to_apply"]
    inputs, initials = instruction.operands[:count], instruction.operands[count:]
    if not is_elementwise(reducer):
        return None
    opcodes, own = monoids(reducer), inputs[0].shape.element_type
    if count == 1 and (merged := _with_padding_of(inputs[0], initials[0], window)) is not None:
        x = inputs[0].operands[0]
        if opcodes and _sees_one_element(merged) and _is_idempotent(reducer, initials):
            return _repeated(x, initials[0], reducer, merged)
        if merged.base_dilations[-1] == 1:  # Gaps between the lanes of a vector are cheaper made once, in memory.
            direct = _reduce_window([x], initials, reducer, merged)
            return rewrite_window(direct, fast_math) or direct
    is_short = math.prod(window.sizes) <= MAX_ORDERED_TERMS
    if is_short and not _leaps(window):
        return _short_scan(inputs, initials, reducer, window)
    if count == 1 and opcodes and own.is_half and not is_short:
        wide = [compose.convert(operand, F32) for operand in instruction.operands]
        widened = _reduce_window(wide[:1], wide[1:], compose.binary_computation(opcodes[0], F32), window)
        return compose.convert(rewrite_window(widened, fast_math) or widened, own)
    counts = window.counts(inputs[0].shape.dimensions)
    steps = zip(counts, window.sizes, window.strides, window.dilations, strict=True)
    if all(
        size == 1 or (dilation == 1 and (places == 1 or stride >= size)) for places, size, stride, dilation in steps
    ):
        return _disjoint(inputs, initials, reducer, window)
    if is_short or _suits_taps(window, inputs[0].shape.dimensions, not fast_math or is_associative(reducer)):
        return None
    if (fast_math and not opcodes) or _may_regroup(reducer, initials):
        return variadic(_Slider(reducer, initials).all_dimensions(inputs, window))
    if opcodes is None and (cumulative := _cumulative_with_any_reducer(inputs, initials, reducer, window)):
        return cumulative
    if not is_associative(reducer):
        return None
    # Padding counts, and the initial value comes in once more.
    bases = [window_base(window, x, initial) for x, initial in zip(inputs, initials, strict=True)]
    totals = _totals_without_initials(bases, reducer, _over_base(window))
    return variadic(over_arrays(results_of(reducer), [*(compose.broadcast_to(x, counts) for x in initials), *totals]))


def _totals_without_initials(arrays: Arrays, reducer: HloComputation, window: Window) -> Arrays:
    """Of unpadded windows. A reducer with no known identity is given one: a flag says whether a state has any terms."""
    types = [x.shape.element_type for x in arrays]
    if opcodes := monoids(reducer):
        identities = [compose.scalar(identity(op, own), own) for op, own in zip(opcodes, types, strict=True)]
        return _Slider(reducer, identities).all_dimensions(arrays, window)
    empty = [compose.scalar(0, own) for own in (*types, PRED)]
    parameters = [compose.parameter(number, x.shape) for number, x in enumerate(empty * 2)]
    (*first, has_first), (*second, has_second) = parameters[: len(empty)], parameters[len(empty) :]
    joined = [
        make("select", has_first, make("select", has_second, both, a), b)
        for both, a, b in zip(over_arrays(results_of(reducer), [*first, *second]), first, second, strict=True)
    ]
    flagged = HloComputation.reaching(
        reducer.name, parameters, make("tuple", *joined, make("or", has_first, has_second))
    )
    has_terms = compose.full(True, arrays[0].shape.with_type(PRED))
    return _Slider(flagged, empty).all_dimensions([*arrays, has_terms], window)[:-1]


def window_base(window: Window, x: Instruction, value: Instruction) -> Instruction:
    """The operand as the window sees it: dilated and padded."""
    interior = [dilation - 1 for dilation in window.base_dilations]
    if not any([*window.low, *window.high, *interior]):
        return x
    return make("pad", x, value, low=window.low, high=window.high, interior=interior)


def _over_base(window: Window) -> Window:
    """The same window, for what `window_base` gives."""
    zeros, ones = (0,) * len(window.sizes), (1,) * len(window.sizes)
    return window._replace(low=zeros, high=zeros, base_dilations=ones)


def _cumulative_with_any_reducer(
    inputs: Arrays, initials: Arrays, reducer: HloComputation, window: Window
) -> Instruction | None:
    """Going forward, each window goes on from the one before. In reverse they share nothing but their terms."""
    sizes = inputs[0].shape.dimensions
    dimension, direction = window.cumulative(sizes)
    if window.counts(sizes)[dimension] <= _FEW_PLACES:
        return None
    if direction > 0 and _is_idempotent(reducer, initials):
        return variadic(_Slider(reducer, initials, in_order=True).cumulative(inputs, window, dimension))
    if direction and (parts := mapped_monoid(reducer)):
        (monoid, mapping), base = parts, window_base(window, inputs[0], initials[0])
        mapped = _reduce_window(over_arrays([mapping.root], [base, base]), initials, monoid, _over_base(window))
        return rewrite_window(mapped, fast_math=False) or mapped
    return None


def _reduce_window(inputs: Arrays, initials: Arrays, reducer: HloComputation, window: Window) -> Instruction:
    return make("reduce-window", *inputs, *initials, to_apply=reducer, **dict(zip(DILATED_WINDOW, window, strict=True)))


def _with_padding_of(x: Instruction, initial: Instruction, window: Window) -> Window | None:
    """The same window over what `x` pads with the initial value, as the gradient of an average pool does."""
    if x.opcode != "pad" or x.operands[1] is not initial or not x.shape.rank or x.operands[0].opcode == "pad":
        return None
    if any(window.low + window.high) or max(window.base_dilations) > 1:
        return None
    return window._replace(low=x["low"], high=x["high"], base_dilations=tuple([gap + 1 for gap in x["interior"]]))


def _sees_one_element(window: Window) -> bool:
    return window.sizes == window.base_dilations and max(window.strides + window.dilations) == 1


def _repeated(x: Instruction, initial: Instruction, reducer: HloComputation, window: Window) -> Instruction:
    """Windows as wide as the gaps in their base only repeat each element, which fuses like any movement."""
    sizes, counts = x.shape.dimensions, window.counts(x.shape.dimensions)
    pairs = list(zip(sizes, window.sizes, strict=True))
    x = compose.broadcast_in_dim(x, [n for pair in pairs for n in pair], range(0, 2 * len(pairs), 2))
    x = compose.reshape(x, map(math.prod, pairs))
    for d, (count, size, low) in enumerate(zip(counts, window.sizes, window.low, strict=True)):
        x = _resized(x, initial, d, count, size - 1 - low)
    return over_arrays([reducer.root], [compose.broadcast_to(initial, counts), x])[0]


def _is_idempotent(reducer: HloComputation, initials: Arrays) -> bool:
    """Whether it makes no difference how many times the initial values come in ahead of the terms."""
    if set(monoids(reducer) or [""]) <= {"maximum", "minimum", "and", "or"}:
        return True
    values = _known_values(initials)
    return bool(values) and keeps_initials(reducer, values)


def _may_regroup(reducer: HloComputation, initials: Arrays) -> bool:
    """Whether the terms may be grouped in any way, with the initial values anywhere among them."""
    return (
        _is_idempotent(reducer, initials)
        and is_associative(reducer)
        and commutes_with(reducer, _known_values(initials))
    )


def _known_values(scalars: Arrays) -> list[Array]:
    """Empty unless all are constants."""
    if any((x.operands[0] if x.opcode == "convert" else x).opcode != "constant" for x in scalars):
        return []
    return [Evaluator().run(HloComputation.reaching("initial", (), x), ()) for x in scalars]


def _leaps(window: Window) -> bool:
    """Whether neighbouring windows lie so far apart that a vector is better laid along one than across several."""
    return (
        bool(window.sizes) and min(window.sizes[-1], window.strides[-1]) > _LONGEST_STEP and window.dilations[-1] == 1
    )


def _suits_taps(window: Window, sizes: Sequence[int], may_double: bool) -> bool:
    if _leaps(window):
        return False
    spanned = [d for d, size in enumerate(window.sizes) if size > 1]
    taps, counts = math.prod(window.sizes), window.counts(sizes)
    overlap = math.prod(window.sizes[d] * counts[d] / max(sizes[d], counts[d]) for d in spanned)
    if len(spanned) == 1 and window.direction(sizes, spanned[0]):
        return False
    return taps <= _MOST_TAPS and overlap <= (
        _MOST_OVERLAP_ALONG_ONE if len(spanned) == 1 and may_double else _MOST_OVERLAP
    )


def _short_scan(inputs: Arrays, initials: Arrays, reducer: HloComputation, window: Window) -> Instruction | None:
    """A short window's terms must come in index order, which a forward scan keeps."""
    sizes = inputs[0].shape.dimensions
    for dimension, size in enumerate(window.sizes):
        if size == sizes[dimension] > 2 and window == window.along(dimension) and window.counts(sizes) == sizes:
            direction = window.direction(sizes, dimension)
            is_plain = window.strides[dimension] == 1 and window.low[dimension] == (size - 1) * (direction > 0)
            if (
                is_plain
                and direction
                and (direction > 0 or is_order_free(reducer))
                and _is_idempotent(reducer, initials)
            ):
                if size * math.prod(sizes[dimension + 1 :]) <= UNROLLED_ELEMENTS < inputs[0].shape.size:
                    return _unrolled_scan(inputs, initials, reducer, dimension, direction)
                return make("scan", *inputs, *initials, dimension=dimension, reverse=direction < 0, to_apply=reducer)
    return None


def _unrolled_scan(
    inputs: Arrays, initials: Arrays, reducer: HloComputation, dimension: int, direction: int
) -> Instruction:
    """Elementwise ops on slices. A vector then holds many rows, where a scan's would hold only part of one."""
    positions = range(inputs[0].shape.dimensions[dimension])
    terms = [[compose.slice_in_dim(x, k, k + 1, dimension) for x in inputs] for k in positions]
    totals = [[compose.broadcast_to(initial, terms[0][0].shape.dimensions) for initial in initials]]
    for term in terms[::direction]:
        totals.append(over_arrays(results_of(reducer), [*totals[-1], *term]))
    return variadic(
        [make("concatenate", *parts[::direction], dimension=dimension) for parts in zip(*totals[1:], strict=True)]
    )


def _disjoint(inputs: Arrays, initials: Arrays, reducer: HloComputation, window: Window) -> Instruction:
    """Windows that do not overlap are a reduction over new dimensions."""
    counts, bases = window.counts(inputs[0].shape.dimensions), []
    pitches = [stride if n > 1 else size for n, size, stride in zip(counts, window.sizes, window.strides, strict=True)]
    for x, initial in zip(inputs, initials, strict=True):
        base = window_base(window, x, initial)
        for d, (places, pitch) in enumerate(zip(counts, pitches, strict=True)):
            base = _resized(base, initial, d, places * pitch)
        base = compose.reshape(base, [n for pair in zip(counts, pitches, strict=True) for n in pair])
        for d, size in enumerate(window.sizes):
            base = compose.slice_in_dim(base, 0, size, 2 * d + 1)
        bases.append(base)
    return make("reduce", *bases, *initials, dimensions=range(1, 2 * len(counts), 2), to_apply=reducer)


def _resized(x: Instruction, filler: Instruction, dimension: int, size: int, start: int = 0) -> Instruction:
    """That many elements from a start, with the filler wherever the array has none."""
    length = x.shape.dimensions[dimension]
    if start >= 0 and start + size <= length:
        return compose.slice_in_dim(x, start, start + size, dimension)
    return pad_in_dim(x, filler, dimension, -start, start + size - length)


def _rows(x: Instruction, starts: Instruction, size: int) -> Instruction:
    """The last dimension becomes two: for each start, that many elements from it."""
    last = x.shape.rank - 1
    return make(
        "gather",
        x,
        starts,
        offset_dims=[*range(last), last + 1],
        collapsed_slice_dims=[],
        start_index_map=[last],
        index_vector_dim=1,
        slice_sizes=[*x.shape.dimensions[:last], size],
    )


class _Slider:
    """Slides windows one dimension at a time, with initial values that may come in any number of times."""

    def __init__(self, reducer: HloComputation, initials: Arrays, in_order: bool = False) -> None:
        self._reducer, self._initials, self._in_order = reducer, initials, in_order

    def all_dimensions(self, arrays: Arrays, window: Window) -> Arrays:
        """The last dimension goes first, which keeps the terms in index order."""
        for dimension in reversed(range(len(window.sizes))):
            if (part := window.along(dimension)) != window.along(-1):
                arrays = self._slide(arrays, part, dimension)
        return arrays

    def _slide(self, arrays: Arrays, window: Window, dimension: int) -> Arrays:
        sizes = arrays[0].shape.dimensions
        size, stride, low, _, base_dilation, dilation = (field[dimension] for field in window)
        if size <= MAX_ORDERED_TERMS or _suits_taps(window, sizes, is_associative(self._reducer)):
            return arrays_of(_reduce_window(arrays, self._initials, self._reducer, window))
        span = (window.counts(sizes)[dimension] - 1) * stride + 1  # From the first window's start to the last's.
        direction = window.direction(sizes, dimension)
        are_few = span <= _FEW_PLACES * stride and dimension == len(sizes) - 1 and dilation == 1
        if (are_few and not direction) or (_leaps(window) and size <= _MOST_OVERLAP_ALONG_ONE * stride):
            starts = Term(compose.iota(S64, [ceil_div(span, stride)])) * stride
            rows = [
                _rows(window_base(window, x, x0), starts.instruction, size)
                for x, x0 in zip(arrays, self._initials, strict=True)
            ]
            return arrays_of(make("reduce", *rows, *self._initials, dimensions=[len(sizes)], to_apply=self._reducer))
        if direction:
            return self.cumulative(arrays, window, dimension)
        pairs = zip(arrays, self._initials, strict=True)
        arrays = [pad_in_dim(x, initial, dimension, 0, 0, base_dilation - 1) for x, initial in pairs]
        totals = self._moving(arrays, dimension, low, span, size, dilation)
        return [compose.slice_in_dim(total, 0, span, dimension, stride) for total in totals]

    def cumulative(self, arrays: Arrays, window: Window, dimension: int) -> Arrays:
        sizes, stride, low = arrays[0].shape.dimensions, window.strides[dimension], window.low[dimension]
        span, first = (window.counts(sizes)[dimension] - 1) * stride + 1, 0
        if window.direction(sizes, dimension) > 0:
            end = window.sizes[dimension] - 1 - low  # Of the first window.
            if not self._in_order:  # The padding beyond the last term changes nothing.
                end = min(end, sizes[dimension] - 1)
            first = max(end, 0)
            totals = self._scan(self._resized(arrays, dimension, first + span, min(end, 0)), dimension, False)
        else:
            length = max(span, sizes[dimension] + low)
            totals = self._scan(self._resized(arrays, dimension, length, -low), dimension, True)
        return [compose.slice_in_dim(total, first, first + span, dimension, stride) for total in totals]

    def _resized(self, arrays: Arrays, dimension: int, size: int, start: int) -> Arrays:
        return [_resized(x, filler, dimension, size, start) for x, filler in zip(arrays, self._initials, strict=True)]

    def _scan(self, arrays: Arrays, dimension: int, reverse: bool) -> Arrays:
        order = {"dimension": dimension, "reverse": reverse, "in_order": self._in_order}
        return arrays_of(make("scan", *arrays, *self._initials, to_apply=self._reducer, **order))

    def _moving(self, arrays: Arrays, dimension: int, low: int, span: int, size: int, dilation: int) -> Arrays:
        """Cut into blocks as long as the window, a window is the end of one block and the start of the next (van Herk,
        and Gil and Werman). Nothing is subtracted, so no inverse is needed, and an infinity spoils only its windows.
        """
        sizes, blocks = arrays[0].shape.dimensions, ceil_div(span, size * dilation)
        length = blocks * size * dilation
        blocked = (*sizes[:dimension], blocks, size, dilation, *sizes[dimension + 1 :])

        def blocks_from(start: int) -> Arrays:
            return [compose.reshape(x, blocked) for x in self._resized(arrays, dimension, length, start)]

        step = compose.iota(S32 if size < 2**31 else S64, blocked, dimension + 1)
        is_first = compose.elementwise("compare", step, 0, direction="EQ")
        following = [
            compose.elementwise("select", is_first, initial, x)
            for x, initial in zip(blocks_from((size - 1) * dilation - low), self._initials, strict=True)
        ]
        ends, starts = self._scan(blocks_from(-low), dimension + 1, True), self._scan(following, dimension + 1, False)
        totals = over_arrays(results_of(self._reducer), [*ends, *starts])
        return [compose.reshape(total, (*sizes[:dimension], length, *sizes[dimension + 1 :])) for total in totals]
