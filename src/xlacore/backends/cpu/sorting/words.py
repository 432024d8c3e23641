"""How the elements of a keyed sort become signed words that compare in the wanted order, and come back."""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.masks import each_bit, mask_bits
from xlacore.backends.cpu.sorting.scheduler import WordFormat
from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.conversion import widen
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import total_order_key
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Exit
from xlacore.codegen.memory import Pointer
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import PRED
from xlacore.hlo.index import Index, Point, lane_index
from xlacore.integer_math import floor_power_of_two


class Coding(abc.ABC):
    """Elements compare by the word of their first digit, then by that of the next, and so on."""

    def __init__(self, kernel: Kernel, words: WordFormat) -> None:
        self.kernel, self.hero, self.rows = kernel, kernel.hero, Rows(kernel.hero)
        self.word, self.digits, self.position_bits, self.may_lose = words

    @abc.abstractmethod
    def encode(self, elements: Elements, point: Point, digit: int = 0, lost: Pointer | None = None) -> Value:
        """The word at a point. Sets `lost` if decoding would not give the element back."""

    @abc.abstractmethod
    def decode(self, word: Value) -> Value: ...

    def cleared_flag(self) -> Pointer | None:
        """For `encode` to set, if it may lose anything."""
        if not self.may_lose:
            return None
        flag = self.kernel.function.stack(PRED, 1)
        flag.store(self.kernel.function.constant(False, PRED))
        return flag

    def restore(self, row: Index, lanes: int) -> None:  # noqa: B027
        """Puts what was lost back into a row of the result. It searches that many lanes at a time."""


class Positions(Coding):
    """For `order`. The keys, end to end, are cut into digits, and a word is a digit above the element's position."""

    def encode(self, elements: Elements, point: Point, digit: int = 0, lost: Pointer | None = None) -> Value:
        digit_bits = self.word.bits - self.position_bits
        parts, start = [], -digit * digit_bits  # Where each key begins, from the top of the word.
        for key in self.hero.operands:
            bits = key.shape.element_type.bits
            if -bits < start < digit_bits:
                value, shift = elements.at(key, point), self.word.bits - start - bits
                value = (value >> -shift if shift < 0 else value).cast(self.word)
                parts.append(value << shift if shift > 0 else value)
            start += bits
        leading = functools.reduce(operator.or_, parts) & -1 << self.position_bits
        position = evaluate(elements.function, point[self.rows.dimension], self.word)
        word: Value = leading ^ (position ^ -1 << self.word.bits - 1)
        return word

    def decode(self, word: Value) -> Value:
        return (word & (1 << self.position_bits) - 1).cast(self.hero.shape.element_type)


class Values(Coding):
    """For `sort-values`: a word is the element itself, with its bits turned so as to compare as an integer."""

    def __init__(self, kernel: Kernel, words: WordFormat) -> None:
        super().__init__(kernel, words)
        self.type = self.hero.shape.element_type

    def _turned(self, bits: Value) -> Value:
        """Its own inverse."""
        if self.type.is_float:
            return total_order_key(bits)
        return bits ^ -1 << self.type.bits - 1 if self.type.kind == "u" else bits

    def encode(self, elements: Elements, point: Point, digit: int = 0, lost: Pointer | None = None) -> Value:
        value = elements.at(self.hero.operands[0], point)
        bits = value.cast(self.type.signed) if self.type is PRED else value.bitcast(self.type.signed)
        if lost is not None:
            is_zero, is_nan = _classes(value)
            canonical = select(is_nan, float("nan"), select(is_zero, 0.0, value)).bitcast(bits.type)
            with elements.function.when((canonical != bits).any(), unlikely=True):
                lost.store(elements.function.constant(True, PRED))
            bits = canonical
        word = self._turned(bits).cast(self.word)
        return ~word if self.hero["descending"] else word

    def decode(self, word: Value) -> Value:
        bits = self._turned((~word if self.hero["descending"] else word).cast(self.type.signed))
        return bits != 0 if self.type is PRED else bits.bitcast(self.type)

    def restore(self, row: Index, lanes: int) -> None:
        """The zeros, and the NaNs, are each a block of the result. Copies them there as they come in the operand."""
        function, rows, count = self.kernel.function, self.rows, self.hero["count"]
        elements, result = self.kernel.elements(), self.kernel.result()

        def sorted_at(position: Index) -> Value:
            return result.load(rows.point(row, position))

        def given_at(position: Index) -> Value:
            return elements.at(self.hero.operands[0], rows.point(row, position))

        with function.loop(0, 2) as kind:
            cursor = Variable(kind.like(count))
            with _members(kind, sorted_at, count, min(lanes, floor_power_of_two(count))) as (position, _, done):
                cursor.set(position)
                done.when(function.constant(True, PRED))
            with function.when(cursor.get() < count), _members(kind, given_at, rows.length, lanes) as (_, value, done):
                place = cursor.get()
                result.store(rows.point(row, bound(place, 0, count - 1)), value)
                cursor.set(place + 1)
                done.when(place + 1 == count)


@contextmanager
def _members(
    kind: Value, element_at: Callable[[Index], Value], length: int, lanes: int
) -> Iterator[tuple[Value, Value, Exit]]:
    """A loop over the zeros of a row, if the kind is 0, or else its NaNs. Yields each one's position and value."""
    function, cursor = kind.function, Variable(kind.like(0))
    with function.forever() as done:
        unseen = cursor.get()
        done.when(unseen >= length)
        cursor.set(unseen + lanes)
        start = minimum(unseen, length - lanes)
        values = element_at(bound(start, 0, length - lanes) + lane_index(lanes)).spread(lanes)
        (held := function.stack(values.type, lanes)).store(values)
        with each_bit(mask_bits(select(kind == 0, *_classes(values))) & kind.like(-1) << unseen - start) as lane:
            yield start + lane, (held + lane).load(), done


def _classes(value: Value) -> tuple[Value, Value]:
    """Whether a float is a zero, and whether it is a NaN."""
    wide = widen(value)
    return wide == 0.0, wide != wide
