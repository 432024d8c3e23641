"""Masks as integers, and the lanes that they choose."""

from __future__ import annotations

from xlacore.codegen.values import Value, mangled
from xlacore.element_type import PRED, S64, U32, ElementType
from xlacore.integer_math import ceil_power_of_two


def mask_bits(mask: Value) -> Value:
    """A mask as an s64 with a bit for each lane."""
    integer = ElementType.of(f"u{max(ceil_power_of_two(mask.lanes), 8)}")
    if 1 < mask.lanes < integer.bits:
        nothing = mask.like(False).spread(mask.lanes)
        mask = mask.shuffle([min(lane, mask.lanes) for lane in range(integer.bits)], nothing)
    return (mask if mask.lanes == 1 else mask.bitcast(integer)).cast(S64)


def lowest_bit(bits: Value) -> Value:
    """The position of the lowest set bit of an s64 that has one."""
    return bits.function.intrinsic("llvm.cttz.i64", S64, 1, bits, bits.function.constant(True, PRED))


def compressed(vector: Value, mask: Value, rest: Value | None = None) -> Value:
    """The chosen lanes, moved to the front of `rest`. For AVX-512, and from 4 lanes to one register."""
    own = vector.type
    if own.bits < 32:
        moved = compressed((vector if own is PRED else vector.bitcast(own.unsigned)).cast(U32), mask)
        return moved != 0 if own is PRED else moved.cast(own.unsigned).bitcast(own)
    name = f"llvm.experimental.vector.compress.{mangled(own, vector.lanes)}"
    return vector.function.intrinsic(name, own, vector.lanes, vector, mask, vector if rest is None else rest)
