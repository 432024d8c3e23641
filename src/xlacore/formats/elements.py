"""Arrays from the lists of numbers that both text formats write."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import PRED, ElementType
from xlacore.errors import InvalidArgumentError
from xlacore.shape import Shape

ELIDED = "this constant was elided when the program was printed, so its values are lost; export it again in full"
_PUNCTUATION = str.maketrans("[]{}(),", " " * 7)
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "-1": True}


def read_elements(text: str, shape: Shape, opening: str) -> NDArray[Any]:
    """Reads lists nested by `opening` brackets. One bare value, which fills the shape, comes back with rank 0."""
    words = text.translate(_PUNCTUATION).split()
    lists = text.count(opening)
    dimensions, count = (shape.dimensions, shape.size) if lists else ((), 1)
    expected_lists = sum(itertools.accumulate(dimensions[:-1], operator.mul, initial=1)) if dimensions else 0
    if len(words) != count * (1 + shape.element_type.is_complex) or lists != expected_lists:
        raise InvalidArgumentError(f"the constant's {len(words)} numbers in {lists} lists do not make up {shape}")
    try:
        values = _convert(words, shape.element_type.real)
    except (ValueError, KeyError, OverflowError) as error:
        raise InvalidArgumentError(f"a value of the constant is no {shape.element_type}: {error!s:.80}") from None
    return values.view(shape.dtype).reshape(dimensions)


def _convert(words: list[str], element_type: ElementType) -> NDArray[Any]:
    if element_type is PRED:
        return np.array([_TRUTH[word] for word in words], bool)
    hexadecimal = "0x" in "".join(words)
    if element_type.is_integer:
        integers = [int(word, 16 if "x" in word else 10) for word in words] if hexadecimal else list(map(int, words))
        if element_type.is_signed and max(integers, default=0) >> (element_type.bits - 1) == 1:
            # MLIR's integers have no sign: 255 is a valid i8.
            integers = [n - (1 << element_type.bits) if n >> (element_type.bits - 1) == 1 else n for n in integers]
        values = np.array(integers, element_type.dtype)
        if element_type.is_small and values.tolist() != integers:  # ml_dtypes wraps.
            raise OverflowError("{} to {} fit".format(*element_type.bounds))
        return values
    # A hexadecimal float is a bit pattern, which is how infinities and NaNs are written.
    patterns = {k: int(word, 16) for k, word in enumerate(words) if word.startswith("0x")} if hexadecimal else {}
    for k in patterns:
        words[k] = "0"
    with np.errstate(all="ignore"):
        values = np.array(list(map(float, words))).astype(element_type.dtype)
    if patterns:
        if max(patterns.values()) >> element_type.bits:
            raise OverflowError(f"{max(patterns.values()):#x} has more than {element_type.bits} bits")
        unsigned = element_type.storage.dtype
        values.view(unsigned)[list(patterns)] = np.array(list(patterns.values()), unsigned)
    return values
