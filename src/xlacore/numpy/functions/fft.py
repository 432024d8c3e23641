"""`np.fft`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xlacore.numpy.array import as_array, cast, inexact, new, term
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.shaping import fixed

_MOST_AXES = 3  # That one op transforms.


def _resized(x: Any, axis: int, length: int) -> Any:
    cut = x[(*[slice(None)] * axis, slice(length))]
    return np.pad(cut, [(0, length - cut.shape[d] if d == axis else 0) for d in range(x.ndim)])


def _transform(kind: str, x: Any, axes: Sequence[int], lengths: Sequence[int]) -> Any:
    """Unscaled if forward, and divided by the length if not. Only the last axis is a real one."""
    for number, (axis, length) in enumerate(zip(axes, lengths, strict=True), 1):
        x = _resized(x, axis, length // 2 + 1 if kind == "IRFFT" and number == len(axes) else length)
    last = range(-len(axes), 0)
    return np.moveaxis(
        new(term(np.moveaxis(x, axes, last)).apply("fft", fft_type=kind, fft_length=lengths)), last, axes
    )


def _along_axes(kind: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    x, s, axes = as_array(a), fixed(s), fixed(axes)
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    axes = [normalize_axis_index(d, x.ndim) for d in (range(-len(s or x.shape), 0) if axes is None else axes)]
    lengths = [x.shape[d] for d in axes]
    if kind == "IRFFT":
        lengths[-1] = 2 * (lengths[-1] - 1)
    if s is not None:
        lengths = [
            own if n is None else x.shape[d] if n == -1 else n for n, own, d in zip(s, lengths, axes, strict=True)
        ]
    if min(lengths, default=1) < 1:
        raise ValueError(f"Invalid number of FFT data points ({min(lengths)}) specified.")
    if kind == "RFFT" and x.dtype.kind == "c":
        raise TypeError("a real transform takes no complex numbers")
    own = np.result_type(inexact(x.dtype), np.float32 if kind == "RFFT" else np.complex64)
    result = new(cast(term(x), own))
    is_together = len(set(axes)) == len(axes) <= _MOST_AXES
    groups = [slice(None)] * bool(axes) if is_together else [slice(k, k + 1) for k in range(len(axes))]
    kinds = [*[kind.replace("R", "")] * (len(groups) - 1), kind]
    for each, group in list(zip(kinds, groups, strict=False))[:: 1 if kind == "IRFFT" else -1]:
        result = _transform(each, result, axes[group], lengths[group])
    if norm in ("ortho", "forward"):
        scale = math.prod(lengths) ** (0.5 if norm == "ortho" else 1)
        result = result * (scale if kind.startswith("I") else 1 / scale)
    return result.astype(np.float16) if kind == "IRFFT" and x.dtype == np.float16 else result


def _along_two(kind: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return _along_axes(kind, a, s, axes, norm)


def _along_one(kind: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _along_axes(kind, a, [n], [axis], norm)


for _kind in ("FFT", "IFFT", "RFFT", "IRFFT"):
    for _suffix, _function in (("", _along_one), ("2", _along_two), ("n", _along_axes)):
        lowers(getattr(np.fft, _kind.lower() + _suffix))(functools.partial(_function, _kind))


def _shift(direction: int, x: Any, axes: Any = None) -> Any:
    a = as_array(x)
    axes = list(range(a.ndim)) if axes is None else np.atleast_1d(fixed(axes)).tolist()
    return np.roll(a, [direction * (a.shape[d] // 2) for d in axes], axes) if axes else a.copy()


lowers(np.fft.fftshift)(functools.partial(_shift, 1))
lowers(np.fft.ifftshift)(functools.partial(_shift, -1))


def _frequencies(function: Any, n: Any, d: Any = 1.0) -> Any:
    count = fixed(n)
    return new(term(np.rint(function(count) * count))) * (1.0 / (count * d))


lowers(np.fft.fftfreq)(functools.partial(_frequencies, np.fft.fftfreq))
lowers(np.fft.rfftfreq)(functools.partial(_frequencies, np.fft.rfftfreq))
