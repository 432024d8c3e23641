"""Large constants that are held outside a StableHLO text, in which they would take several times their size."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.formats.foreign import Meanings
from xlacore.hlo import compose
from xlacore.literal import Array

TARGET = "xlacore_constant"
LARGE_BYTES = 1 << 18


def meanings(arrays: Sequence[Array]) -> Meanings:
    """For the importer: what stands in the text for each of these arrays is a custom call with its index."""
    return {TARGET: lambda call: compose.constant(arrays[call.config.of(int, "index")])}
