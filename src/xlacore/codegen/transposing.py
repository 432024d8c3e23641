"""Transposes a register tile: as many vectors as each has lanes."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, U8


def store_transposed(rows: Sequence[Value], corner: Pointer, pitch: int, count: int | None = None) -> None:
    """Writes the tile's columns, or the first `count` of them, `pitch` elements apart."""
    rows = [row.cast(U8) if row.type is PRED else row for row in rows]  # Bytes shuffle faster than the bits of masks.
    for number, column in enumerate(transposed(rows)[:count]):
        (corner + number * pitch).store(column)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Their number is a power of two."""
    size = len(rows)
    result = list(rows)
    # Interleaving inside 128-bit groups first, and exchanging whole groups after, needs only the cheapest shuffles.
    group = min(size, max(2, 16 // rows[0].type.itemsize))
    for _ in range(group.bit_length() - 1):
        low = [start + k // 2 + k % 2 * size for start in range(0, size, group) for k in range(group)]
        high = [position + group // 2 for position in low]
        result = [
            result[start + k].shuffle(positions, result[start + k + group // 2])
            for start in range(0, size, group)
            for k in range(group // 2)
            for positions in (low, high)
        ]
    even = [start + k for start in range(0, 2 * size, 2 * group) for k in range(group)]
    odd = [position + group for position in even]
    for _ in range((size // group).bit_length() - 1):
        result = [
            result[start + k].shuffle(positions, result[start + k + group])
            for positions in (even, odd)
            for start in range(0, size, 2 * group)
            for k in range(group)
        ]
    return result
