"""Turns symbolic indices into values, masks, and the cheapest loads and stores that reach them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from xlacore.codegen.function import Function
from xlacore.codegen.lookups import look_up_in_memory, most_entries
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, maximum, minimum, pack
from xlacore.element_type import PRED, S32, S64, U8, U64, ElementType
from xlacore.errors import ResourceExhaustedError
from xlacore.hlo.index import ZERO, Atom, Guard, Index, Point, Quotient, Symbol, flatten, lane_index

# Elements this many vectors apart are still cheaper to load whole and shuffle than to gather.
MAX_SHUFFLED_VECTORS = 8
MAX_INTERLEAVED_STRIDE = 4
LINE_BYTES, PAGE_BYTES = 64, 4096
_PREFETCHED_BYTES = 2048
_LEAST_LOOKED_UP_LANES = 4  # Fewer are loaded one by one in less time than a table is.
_SECOND_LEVEL = 2  # As LLVM's prefetch names that cache.


def bound(value: Value, low: int, high: int) -> Index:
    """A generated integer, which the caller knows to lie within `low..high`, as an index."""
    if value.constant is not None:
        return Index.of(int(value.constant))
    return Index.of(Symbol(low, high, value, value.lanes))


@contextmanager
def counted(function: Function, count: int) -> Iterator[Index]:
    """A loop over `range(count)`, as an index."""
    with function.loop(0, count) as step:
        yield bound(step, 0, count - 1)


def _fits_32_bits(index: Index) -> bool:
    return index.low >= -(2**31) and index.high < 2**31


def narrowest_type(index: Index) -> ElementType:
    """Vectors of indices are half the size where 32 bits hold them."""
    return S32 if index.lanes > 1 and _fits_32_bits(index) else S64


def _atom_value(function: Function, atom: Atom, known: dict[Atom, Value]) -> Value:
    if isinstance(atom, Symbol):
        value: Value = atom.binding
        return value
    if atom not in known:
        (source,) = atom.sources
        is_narrow = function.target.is_gpu and _fits_32_bits(source)  # A GPU's arithmetic has 32 bits.
        value = _sum(function, source, S32 if is_narrow else narrowest_type(source), known)
        if isinstance(atom, Quotient):
            value = value.bitcast(value.type.unsigned) // atom.divisor
        else:
            value = maximum(value, atom.low) if source.low < atom.low else value
            value = minimum(value, atom.high) if source.high > atom.high else value
        known[atom] = value
    return known[atom]


def _lane_pattern(index: Index, lanes: int, known: dict[Atom, Sequence[int]] | None = None) -> list[int] | None:
    """The index in each lane, if it depends on nothing else."""
    pattern = [index.offset] * lanes
    known = {} if known is None else known
    for atom, coefficient in index.terms.items():
        if isinstance(atom, Symbol):
            if atom.binding is not None:
                return None
            known[atom] = range(lanes)
        elif atom not in known:
            if (sources := _lane_pattern(atom.sources[0], lanes, known)) is None:
                return None
            known[atom] = [atom.of(source) for source in sources]
        pattern = [total + coefficient * value for total, value in zip(pattern, known[atom], strict=True)]
    return pattern


def _first_lanes(guard: Guard, lanes: int) -> int | None:
    """How many lanes the guard leaves on, if they are a fixed number of the first ones."""
    if len(guard) == 1 and lanes > 1 and not (last := guard[0] + lane_index(lanes)).terms and 0 <= last.offset < lanes:
        return last.offset + 1
    return None


def _is_interleaved(pattern: list[int]) -> bool:
    """Whether the lanes are so close that storing whole vectors under masks beats storing each."""
    step = pattern[1] if len(pattern) >= 8 else 0
    return 0 < step <= MAX_INTERLEAVED_STRIDE and pattern == list(range(0, step * len(pattern), step))


def split_lanes(index: Index) -> tuple[Index, Index]:
    """The part that all lanes share, and the rest."""
    varying = {atom: coefficient for atom, coefficient in index.terms.items() if atom.lanes > 1}
    if not varying:
        return index, ZERO
    return Index({atom: c for atom, c in index.terms.items() if atom.lanes == 1}, index.offset), Index(varying)


def _products(function: Function, index: Index, element_type: ElementType, known: dict[Atom, Value]) -> list[Value]:
    """The terms, outermost first, so that their partial sums leave the inner loops.

    Products and sums may wrap: the total is still exact, since its own range fits. Every index is emitted from here.
    """
    if index.low < -(2**63) or index.high >= 2**63:
        raise ResourceExhaustedError(f"a position within {index.low}..{index.high} does not fit in 64 bits")
    products = []
    for atom, coefficient in index.terms.items():
        pattern = _lane_pattern(Index({atom: coefficient}), atom.lanes) if atom.lanes > 1 else None
        if pattern is None:
            products.append(_atom_value(function, atom, known).cast(element_type) * coefficient)
        else:
            products.append(function.constants(pattern, element_type))
    return sorted(products, key=lambda product: (product.lanes, product.scope.depth))


def _sum(function: Function, index: Index, element_type: ElementType, known: dict[Atom, Value]) -> Value:
    terms = [*_products(function, index, element_type, known), function.constant(index.offset, element_type)]
    return functools.reduce(Value.__add__, terms)


def evaluate(function: Function, index: Index, element_type: ElementType | None = None) -> Value:
    """The index as a signed integer: an s64 for a scalar, unless a type is named."""
    return _sum(function, index, element_type or narrowest_type(index), {})


def mask_of(function: Function, guard: Guard) -> Value | None:
    """Whether the guard holds, in each lane; None if it always does."""
    tests = []
    for margin in guard:
        if margin.low < 0:
            shared, varying = split_lanes(margin)
            wide = max(-shared.low, shared.high, -varying.low, varying.high) >= 2**31 or varying is ZERO
            element_type = S64 if wide else S32
            tests.append(evaluate(function, shared, element_type) >= evaluate(function, varying * -1, element_type))
    return functools.reduce(Value.__and__, sorted(tests, key=lambda test: test.scope.depth)) if tests else None


def advance(pointer: Pointer, index: Index) -> Pointer:
    """The pointer moved on by an index that has no lanes."""
    for product in _products(pointer.function, index, S64, {}):
        pointer += product
    return pointer + index.offset


def prefetch_lines(pointer: Pointer, count: int, bytes_ahead: int = 0, locality: int = 3) -> None:
    """Asks for each cache line of that many elements."""
    for line in range(0, count * pointer.type.itemsize, LINE_BYTES):
        (pointer.to(U8) + (bytes_ahead + line)).prefetch(locality=locality)


class Array:
    """Row-major elements in memory, addressed by symbolic points. The first is at the flat position `origin`."""

    def __init__(self, pointer: Pointer, dimensions: Sequence[int], origin: Index = ZERO, size: int = 0) -> None:
        self.pointer = pointer
        self.dimensions = tuple(dimensions)
        self.origin = origin
        self.size = size or math.prod(dimensions)
        self.streams = False  # Whether stores should bypass the cache. The writer must then end with a fence.

    @property
    def is_far(self) -> bool:
        """Whether it is likely to come from beyond the core's own caches."""
        return self.size * self.pointer.type.itemsize > self.pointer.function.module.far_bytes

    def read_only(self) -> Array:
        """See `Pointer.read_only`."""
        return Array(self.pointer.read_only(), self.dimensions, self.origin, self.size)

    def position(self, point: Point) -> Index:
        flat = flatten(point, self.dimensions)
        return flat if self.origin is ZERO else flat - self.origin

    def pointer_to(self, point: Point) -> Pointer:
        return advance(self.pointer, self.position(point))

    def prefetch(self, point: Point, count: int) -> None:
        """Asks for so many elements from the first lane's, into the second-level cache."""
        prefetch_lines(advance(self.pointer, split_lanes(self.position(point))[0]), count, locality=_SECOND_LEVEL)

    def load(self, point: Point, guard: Guard = ()) -> Value:
        """The element in each lane. Where the guard fails, no memory is at risk and the value is arbitrary."""
        position = self.position(point)
        function, lanes = self.pointer.function, position.lanes
        if position.low >= 0 and position.high < self.size:
            guard = ()
        shared, varying = split_lanes(position)
        pattern = _lane_pattern(varying, lanes)
        if pattern is not None:
            first, span = min(pattern), max(pattern) - min(pattern) + 1
            by_lane = lanes > 1 and any(margin.lanes > 1 and margin.low < 0 for margin in guard)
            if span <= MAX_SHUFFLED_VECTORS * lanes and (len(set(pattern)) == lanes or not by_lane):
                return self._load_pattern(shared + first, [offset - first for offset in pattern], guard, by_lane)
        if pattern is not None and (live := _first_lanes(guard, lanes) if guard else lanes):
            start = advance(self.pointer, shared)  # Scalar loads at fixed distances beat a gather instruction.
            loaded = [(start + offset).load() for offset in pattern[:live]]
            return pack(loaded + loaded[-1:] * (lanes - live))
        entries = min(varying.high - varying.low + 1, self.size)
        if lanes >= _LEAST_LOOKED_UP_LANES and entries <= most_entries(function.target, self.pointer.type):
            corner = shared + varying.low
            if corner.low < 0 or corner.high > self.size - entries:  # Moved inside, it covers all that is in range.
                corner = corner.clamped(0, self.size - entries)
            return look_up_in_memory(advance(self.pointer, corner), entries, evaluate(function, position - corner))
        mask = mask_of(function, guard)
        return self.pointer.gather(evaluate(function, position, S32 if self.size < 2**31 else S64), mask)

    def _load_pattern(self, start: Index, pattern: list[int], guard: Guard, by_lane: bool) -> Value:
        """Loads the elements at fixed distances from a start, as whole vectors and shuffles."""
        function, lanes, span = self.pointer.function, len(pattern), max(pattern) + 1
        # Taking whole groups lets the reads of interleaved fields, such as x, y and z, share their loads.
        group = pattern[1] if lanes > 1 and span > lanes and pattern[0] == 0 else 0
        is_field = group > 0 and pattern == list(range(0, group * lanes, group)) and self.size % group == 0
        if is_field := is_field and all(coefficient % group == 0 for coefficient in start.terms.values()):
            field = start.offset % group
            start, pattern, span = start - field, [offset + field for offset in pattern], group * lanes
        page, mask = PAGE_BYTES // self.pointer.type.itemsize, mask_of(function, guard) if by_lane else None
        if not guard or (by_lane and start.low >= -page and start.high <= self.size + page):
            pointer = advance(self.pointer, start)
        elif by_lane:  # A load from a page that is not mapped is very slow, even with every lane off.
            pointer = self.pointer + minimum(maximum(evaluate(function, start), -span), self.size)
        elif span <= self.size:
            pointer = self.pointer + minimum(evaluate(function, start).bitcast(U64), self.size - span)
        else:
            return function.constant(0, self.pointer.type)  # The guard cannot hold.
        if by_lane:
            self._prefetch_beyond(pointer, span)
        stored = pointer.to(U8) if pointer.type is PRED else pointer  # Bytes shuffle faster than the bits of masks.
        return (_field if is_field else _shuffled)(stored, pattern, span, mask).cast(pointer.type)

    def _prefetch_beyond(self, pointer: Pointer, span: int) -> None:
        """Masked accesses do not train AMD's prefetchers: without this they stream four times slower."""
        if self.is_far and pointer.function.target.is_x86:
            prefetch_lines(pointer, span, _PREFETCHED_BYTES)

    def store(self, point: Point, value: Value, guard: Guard = ()) -> None:
        """Writes each lane's element where the guard holds, in the order of the lanes."""
        position = self.position(point)
        function, lanes = self.pointer.function, position.lanes
        shared, varying = split_lanes(position)
        mask = mask_of(function, guard)
        pattern = _lane_pattern(varying, lanes)
        if pattern == list(range(lanes)):
            pointer, value = advance(self.pointer, shared), value.spread(lanes)
            steps = (lanes, shared.offset, *shared.terms.values())
            if self.streams and mask is None and math.gcd(*steps) * pointer.type.itemsize % LINE_BYTES == 0:
                for is_aligned in function.cases(self.pointer.address() & (LINE_BYTES - 1) == 0, 2):
                    pointer.store(value, alignment=LINE_BYTES if is_aligned else None, streaming=bool(is_aligned))
            elif (live := _first_lanes(guard, lanes)) is not None:
                # A later load that overlaps a masked store waits for it, even where the mask is off.
                pointer.store(value.shuffle(range(live)))
            else:
                if mask is not None and mask.lanes > 1:
                    self._prefetch_beyond(pointer, lanes)
                pointer.store(value, mask.any() if mask is not None and lanes == 1 else mask)
            return
        pointer = advance(self.pointer, shared)
        if function.target.has_avx512 and pattern and _is_interleaved(pattern):
            mask = (function.constant(True, PRED) if mask is None else mask).spread(lanes)
            for begin in range(0, pattern[-1] + 1, lanes):
                taken = [pattern.index(k) if k in pattern else lanes for k in range(begin, begin + lanes)]
                wanted = mask.shuffle(taken, function.constant(False, PRED, lanes))
                (pointer + begin).store(value.spread(lanes).shuffle([k % lanes for k in taken]), wanted)
            return
        offsets = evaluate(function, varying)
        if mask is None:
            for lane in range(lanes):
                (pointer + offsets.lane(lane)).store(value.lane(lane))
            return
        with function.loop(0, lanes) as number:
            (pointer + offsets.lane(number)).store(value.lane(number), mask.cast(U8).lane(number) != 0)


def _field(pointer: Pointer, pattern: list[int], span: int, mask: Value | None) -> Value:
    """One of several interleaved fields. They share their loads, and by halving most of their shuffles too."""
    lanes, group, field = len(pattern), span // len(pattern), pattern[0]
    vectors = []
    for begin in range(0, span, lanes):
        wanted = None if mask is None else mask.shuffle([(begin + k) // group for k in range(lanes)])
        vectors.append((pointer + begin).load(lanes, wanted))
    while len(vectors) % 2 == 0:
        taken = range(field % 2, 2 * lanes, 2)
        vectors, field = [a.shuffle(taken, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)], field // 2
    return _picked(zip(range(0, span, lanes), vectors, strict=False), range(field, lanes * len(vectors), len(vectors)))


def _shuffled(pointer: Pointer, pattern: list[int], span: int, mask: Value | None) -> Value:
    """The elements at the pattern's offsets, from as few whole vectors within the span as hold them."""
    lanes = len(pattern)
    width, pieces = min(lanes, span), []
    for begin in range(0, span, width):
        begin = min(begin, span - width)
        if taken := {offset - begin: lane for lane, offset in enumerate(pattern) if begin <= offset < begin + width}:
            wanted = mask
            if mask is not None and pattern != list(range(lanes)):
                nowhere = pointer.function.constant(False, PRED, lanes)
                wanted = mask.shuffle([taken.get(k, lanes) for k in range(width)], nowhere)
            pieces.append((begin, (pointer + begin).load(width, wanted)))
    return _picked(pieces, pattern)


def _picked(pieces: Iterable[tuple[int, Value]], pattern: Sequence[int]) -> Value:
    """The elements at the pattern's offsets, from vectors that each come with the offset of their first lane."""
    result = None
    for begin, piece in pieces:
        found = [offset - begin if begin <= offset < begin + piece.lanes else -1 for offset in pattern]
        if result is None:
            result = piece.shuffle(found)
        else:
            result = result.shuffle([lane if k < 0 else len(pattern) + k for lane, k in enumerate(found)], piece)
    assert result is not None
    return result
