"""Reads what a caller hands in as an array."""

from __future__ import annotations

import contextlib
import itertools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore.errors import InvalidArgumentError, XlaError


def as_array(value: Any) -> NDArray[Any]:
    """An array-like as an ndarray, without a copy where it can be read in place."""
    if type(value) is np.ndarray:
        return value
    try:
        array: NDArray[Any] = _read(value)
    except XlaError:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"cannot read {type(value).__name__} as an array: {error}") from error
    refuse_masked(array)
    if isinstance(value, list):
        _refuse_masked_rows(value, array.ndim)
    return np.asarray(array)


def _read(value: Any) -> Any:
    if not hasattr(value, "__dlpack__"):
        return np.asanyarray(value)
    if hasattr(value, "__array__"):
        with contextlib.suppress(TypeError):  # PyTorch has no `__array__` for bf16.
            return np.asanyarray(value)
    from xlacore._ext.dlpack import import_array  # It needs only `element_type`, so it may serve `shape`.

    return import_array(value)


def refuse_masked(value: Any) -> None:
    """No value has a mask, so the elements that one hides would count."""
    # NumPy imports `ma` when it is first used, which takes milliseconds.
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise InvalidArgumentError("a masked array would lose its mask; pass array.filled(value), or array.data")


def _refuse_masked_rows(rows: list[Any], rank: int) -> None:
    """NumPy drops the masks of the arrays in a list. A masked scalar there becomes NaN or an error, and it says so."""
    for level in range(rank - 1):
        if level:
            rows = list(itertools.chain.from_iterable(row for row in rows if isinstance(row, list | tuple)))
        for row in rows:
            refuse_masked(row)
