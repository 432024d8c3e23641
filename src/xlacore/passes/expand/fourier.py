"""Fourier transforms of any length, from the short ones that a kernel does (`dft`).

A long transform is a matrix of short ones along each side (Cooley and Tukey), a length with a large prime factor is a
convolution (Bluestein), and real numbers go as half as many complex ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.fourier import MAX_KERNEL_LENGTH, radices, roots_of_unity
from xlacore.hlo.ir import Instruction
from xlacore.hlo.term import Term
from xlacore.passes.expand.complex_parts import Parts, add, multiply
from xlacore.passes.expand.tracing import join

# Transforms fill the lanes of a vector side by side. Fewer than so many are split, if they are long enough.
_ENOUGH_LINES, _LEAST_SPLIT_LENGTH = 8, 64
_MAX_TWIDDLES = 1 << 14  # A larger table is the product of two.


def expand_fft(fft: Instruction) -> Instruction:
    x, kind, lengths, sizes = Term(fft.operands[0]), fft["fft_type"], fft["fft_length"], fft.shape.dimensions
    is_inverse, last = kind.startswith("I"), x.shape.dimensions[-1]
    if kind == "RFFT":
        pairs = _of_real(x.reshape([x.shape.size // last, last]))
    else:
        z = Parts(x.apply("real"), x.apply("imag"))
        z = _each(z, lambda part: part * (1 / math.prod(lengths))) if is_inverse else z
        pairs = _paired(z) if kind == "IRFFT" else _transform(_in_lines(z, last, 1), is_inverse)
    inner = pairs.shape.dimensions[-2]
    for length in reversed(lengths[:-1]):
        pairs = _transform(_in_lines(_parts(pairs), length, inner), is_inverse)
        inner *= length
    if kind == "IRFFT":
        return _to_real(_in_lines(_parts(pairs), last, 1), lengths[-1]).reshape(sizes).instruction
    return pairs.reshape([*sizes, 2]).bitcast(fft.shape.element_type).instruction


def _each(z: Parts, change: Callable[[Term], Term]) -> Parts:
    return Parts(change(z.real), change(z.imag))


def _reshaped(z: Parts, sizes: Sequence[int]) -> Parts:
    return _each(z, lambda part: part.reshape(sizes))


def _in_lines(z: Parts, length: int, inner: int) -> Parts:
    return _reshaped(z, [z.real.shape.size // (length * inner), length, *[inner] * (inner > 1)])


def _paired(z: Parts) -> Term:
    """The numbers as they lie in memory, with a last dimension of 2."""
    return join([z.real[..., None], z.imag[..., None]], z.real.shape.rank)


def _parts(pairs: Term) -> Parts:
    return Parts(pairs[..., 0], pairs[..., 1])


def _times(z: Parts, factors: NDArray[Any], conjugated: bool = False) -> Parts:
    """The product with constants, which are aligned with the dimensions after the first."""
    element_type, sizes = z.real.element_type, (*factors.shape, *[1] * (z.real.shape.rank - 1 - factors.ndim))
    parts = factors.real, -factors.imag if conjugated else factors.imag
    real, imag = (Term(compose.constant(part.astype(element_type.dtype))).reshape(sizes) for part in parts)
    return multiply(z, Parts(real, imag))


def _transform(z: Parts, is_inverse: bool) -> Term:
    """Transforms along dimension 1, without scaling, and gives pairs."""
    outer, length, *inner = sizes = z.real.shape.dimensions
    if length == 1:
        return _paired(z)
    if radices(length) is None:
        return _as_convolution(z, is_inverse)
    passes = math.ceil(math.log(length, MAX_KERNEL_LENGTH + 0.5))
    if not inner and outer < _ENOUGH_LINES and length >= _LEAST_SPLIT_LENGTH:
        passes = max(passes, 2)
    if passes == 1:
        return z.real.apply("dft", z.imag, inverse=is_inverse)
    first = _divisor_near(length, length ** (1 / passes))
    rest = length // first
    z = _reshaped(z, [outer, first, rest * math.prod(inner)])
    z = _parts(z.real.apply("dft", z.imag, inverse=is_inverse, to_last=not inner))
    if inner:
        z = _each(
            _reshaped(z, [outer, first, rest, *inner]), lambda x: x.transpose([0, 2, 1, *range(3, len(sizes) + 1)])
        )
    return _transform(_twiddled(z, is_inverse), is_inverse).reshape([*sizes, 2])


def _divisor_near(number: int, wanted: float) -> int:
    divisors = [divisor for divisor in range(2, min(number, MAX_KERNEL_LENGTH) + 1) if number % divisor == 0]
    return min(divisors, key=lambda divisor: divisor / wanted if divisor >= wanted else 2 * wanted / divisor)


def _twiddled(z: Parts, is_inverse: bool) -> Parts:
    """Multiplies the element (j, k) of the dimensions 1 and 2 by the root of unity to the power jk."""
    outer, rows, columns, *inner = sizes = z.real.shape.dimensions
    order, k = rows * columns, np.arange(columns)
    if order <= _MAX_TWIDDLES:
        return _times(z, roots_of_unity(np.outer(np.arange(rows), k), order), is_inverse)
    low = _divisor_near(rows, rows**0.5)
    z = _reshaped(z, [outer, rows // low, low, columns, *inner])
    z = _times(z, roots_of_unity(np.arange(0, rows, low)[:, None, None] * k, order), is_inverse)
    return _reshaped(_times(z, roots_of_unity(np.arange(low)[None, :, None] * k, order), is_inverse), sizes)


def _as_convolution(z: Parts, is_inverse: bool) -> Term:
    """As jk = (j² + k² - (k - j)²) / 2, the transform is a convolution with a chirp, which may be padded."""
    length = z.real.shape.dimensions[1]
    padded = min(_at_least(2 * length - 1, odd) for odd in (1, 3, 5))
    chirp = roots_of_unity(np.arange(length) ** 2, 2 * length)
    chirp = chirp.conj() if is_inverse else chirp
    spectrum = np.fft.fft(np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()) / padded
    zero = compose.scalar(0, z.real.element_type)
    z = _each(_times(z, chirp), lambda x: Term(compose.pad_in_dim(x.instruction, zero, 1, 0, padded - length)))
    z = _parts(_transform(_times(_parts(_transform(z, False)), spectrum), True))
    return _paired(_times(_each(z, lambda x: x[:, :length]), chirp))


def _at_least(count: int, odd: int) -> int:
    return next(odd << shift for shift in itertools.count() if odd << shift >= count)


def _mirrored(z: Parts) -> Parts:
    """The conjugates, in reverse."""
    return Parts(z.real[:, ::-1], -z.imag[:, ::-1])


def _untangled(z: Parts, mirror: Parts, sign: int, length: int) -> Parts:
    """Joins the transforms of a real sequence's even and odd elements (sign -1), or takes them apart (sign 1)."""
    roots = roots_of_unity(-sign * np.arange(z.real.shape.dimensions[1]), length)
    return add(add(z, mirror), _times(Parts(z.real - mirror.real, z.imag - mirror.imag), sign * 1j * roots))


def _of_real(x: Term) -> Term:
    length = x.shape.dimensions[1]
    if length % 2:
        return _transform(Parts(x, Term(compose.full(0, x.shape))), False)[:, : length // 2 + 1]
    z = _parts(_transform(Parts(x[:, 0::2] * 0.5, x[:, 1::2] * 0.5), False))
    z = _each(z, lambda part: join([part, part[:, :1]], 1))
    return _paired(_untangled(z, _mirrored(z), -1, length))


def _to_real(z: Parts, length: int) -> Term:
    """A real sequence's transform is real at the frequency 0 and at half the length, whatever is given there."""
    frequency = Term(compose.iota(S64, z.real.shape.dimensions, 1))
    z = Parts(z.real, ((frequency == 0) | (2 * frequency == length)).select(0, z.imag))
    mirror = _mirrored(z)
    if length % 2:
        whole = (join([a, b[:, :-1]], 1) for a, b in ((z.real, mirror.real), (z.imag, mirror.imag)))
        return _transform(Parts(next(whole), next(whole)), True)[..., 0]
    z, mirror = (_each(half, lambda part: part[:, :-1]) for half in (z, mirror))
    return _transform(_untangled(z, mirror, 1, length), True)
