"""The arithmetic of lengths and roots of unity, which the expansion of `fft` and its kernel share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The longest transform that one kernel does, with a vector of them in the second-level cache.
MAX_KERNEL_LENGTH = 2048
# A butterfly's work for each element grows with its radix. Past this, a convolution is more accurate and soon faster.
MAX_RADIX = 127


def radices(length: int) -> list[int] | None:
    """The radices of a transform's butterflies, or None if the length has too large a prime factor."""
    factors = []
    for radix in (8, 4, 2, *range(3, MAX_RADIX + 1, 2)):
        while length % radix == 0 and (radix != 8 or length % 32 != 16):  # Two fours beat an eight and a two.
            factors.append(radix)
            length //= radix
    return factors if length == 1 else None


def roots_of_unity(powers: NDArray[Any], order: int) -> NDArray[np.complex128]:
    """exp(-2πi powers / order), exact on the axes. Whole quarter turns come off in integers, before any rounding."""
    quarters, rest = np.divmod(4 * (powers % order) + order // 2, order)
    angles = 0.5 * np.pi * ((rest - order // 2) / order)
    return np.asarray(np.array([1, -1j, -1, 1j, 1])[quarters] * np.exp(-1j * angles))
