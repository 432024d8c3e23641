"""Masks as integers, and the lanes that they choose."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from xlacore.codegen.flow import Variable
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, mangled
from xlacore.element_type import PRED, S32, S64, U8, U32, U64, ElementType
from xlacore.integer_math import ceil_power_of_two

_NEON_BYTES = 16


def mask_bits(mask: Value) -> Value:
    """A mask as an s64 with a bit for each lane."""
    if mask.lanes > mask.function.target.mask_lanes:
        half = mask.lanes // 2
        return mask_bits(mask.shuffle(range(half))) | mask_bits(mask.shuffle(range(half, mask.lanes))) << half
    integer = ElementType.of(f"u{max(ceil_power_of_two(mask.lanes), 8)}")
    if 1 < mask.lanes < integer.bits:
        nothing = mask.like(False).spread(mask.lanes)
        mask = mask.shuffle([min(lane, mask.lanes) for lane in range(integer.bits)], nothing)
    return (mask if mask.lanes == 1 else mask.bitcast(integer)).cast(S64)


def lowest_bit(bits: Value) -> Value:
    """The position of the lowest set bit of an s64 that has one."""
    return bits.function.intrinsic("llvm.cttz.i64", S64, 1, bits, bits.function.constant(True, PRED))


@contextmanager
def each_bit(bits: Value) -> Iterator[Value]:
    """A loop over the positions of the set bits of an s64, from the lowest."""
    pending = Variable(bits)
    with bits.function.forever() as done:
        left = pending.get()
        done.when(left == 0)
        pending.set(left & left - 1)
        yield lowest_bit(left)


def can_compress(target: Target, lanes: int) -> bool:
    """Whether `compressed` takes that many lanes, of a type with which they fit a register."""
    return "avx2" in target.features and lanes >= 4


def can_partition(target: Target) -> bool:
    return "avx2" in target.features or target.is_aarch64


def compressed(vector: Value, mask: Value) -> Value:
    """The chosen lanes, moved to the front."""
    own, has_avx512 = vector.type, vector.function.target.has_avx512
    moved_bits = 32 if has_avx512 else 256 // vector.lanes
    if own.bits < moved_bits:
        wide = (vector if own is PRED else vector.bitcast(own.unsigned)).cast(U32 if moved_bits == 32 else U64)
        moved = compressed(wide, mask)
        return moved != 0 if own is PRED else moved.cast(own.unsigned).bitcast(own)
    return _compress(vector, mask, vector) if has_avx512 else partitioned(vector, ~mask)


def partitioned(vector: Value, goes_last: Value) -> Value:
    """A whole register with some lanes moved behind the others, which keep their order. Needs `can_partition`."""
    function, lanes = vector.function, vector.lanes
    if function.target.is_aarch64:
        table = function.table(f".partitions.{lanes}", _orders(lanes, _NEON_BYTES), U8)
        order = (table + mask_bits(goes_last) * _NEON_BYTES).load(_NEON_BYTES)
        moved = function.intrinsic("llvm.aarch64.neon.tbl1.v16i8", U8, _NEON_BYTES, vector.bitcast(U8), order)
        return moved.bitcast(vector.type)
    if function.target.has_avx512:
        return _compress(vector, ~goes_last, _compress(vector, goes_last, vector).shuffle(range(lanes - 1, -1, -1)))
    entry = (function.table(f".partitions.{lanes}", _partitions(lanes), U32) + mask_bits(goes_last)).load().bitcast(S32)
    order = entry >> function.constants(range(0, 32, 4), S32)
    return function.intrinsic("llvm.x86.avx2.permd", S32, 8, vector.bitcast(S32), order).bitcast(vector.type)


def _compress(vector: Value, mask: Value, rest: Value) -> Value:
    name = f"llvm.experimental.vector.compress.{mangled(vector.type, vector.lanes)}"
    return vector.function.intrinsic(name, vector.type, vector.lanes, vector, mask, rest)


@functools.cache
def _partitions(lanes: int) -> list[int]:
    """For each mask, the eight 32-bit parts of a register in their new order, a nibble each."""
    return [sum(part << 4 * place for place, part in enumerate(order)) for order in _orders(lanes, 8)]


@functools.cache
def _orders(lanes: int, parts: int) -> list[list[int]]:
    """For each mask, so many equal parts of a register, with those of its lanes last."""
    return [sorted(range(parts), key=lambda part: mask >> part * lanes // parts & 1) for mask in range(1 << lanes)]
