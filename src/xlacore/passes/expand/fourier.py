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

from xlacore.element_type import F64, S64
from xlacore.errors import UnimplementedError
from xlacore.hlo import compose
from xlacore.hlo.fourier import MAX_KERNEL_LENGTH, MAX_RADIX, radices, roots_of_unity
from xlacore.hlo.ir import Instruction
from xlacore.hlo.term import Term
from xlacore.passes.expand.complex_parts import Parts, add, multiply
from xlacore.passes.expand.tracing import join

# Transforms fill the lanes of a vector side by side. Fewer than so many are split, if they are long enough.
_ENOUGH_LINES, _LEAST_SPLIT_LENGTH = 8, 64
_MAX_TWIDDLES = 1 << 14  # A larger table is the product of two.
_MAX_CONSTANT_ROOTS = 1 << 19  # More are computed when the program runs.
_MAX_CONVOLVED_LENGTH = 1 << 31  # The squares of its positions must fit in s64.


def expand_fft(fft: Instruction) -> Instruction:
    x, kind, lengths, sizes = Term(fft.operands[0]), fft["fft_type"], fft["fft_length"], fft.shape.dimensions
    is_inverse, last = kind.startswith("I"), x.shape.dimensions[-1]

    def along(z: Parts, length: int, inner: int) -> Term:
        return _transform(_in_lines(z, length, inner), is_inverse, 1 / length if is_inverse else 1)

    if kind == "RFFT":
        pairs = _of_real(x.reshape([x.shape.size // last, last]))
    else:
        z = Parts(x.apply("real"), x.apply("imag"))
        pairs = _paired(z) if kind == "IRFFT" else along(z, last, 1)
    inner = pairs.shape.dimensions[-2]
    for length in reversed(lengths[:-1]):
        pairs, inner = along(_parts(pairs), length, inner), inner * length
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


def _roots(like: Parts, order: int, powers: Callable[..., Any], *sizes: int) -> Parts:
    """exp(-2πi powers(*position) / order) at each position. It is aligned with the dimensions after the first."""
    own, aligned = like.real.element_type, [1, *sizes, *[1] * (like.real.shape.rank - 1 - len(sizes))]
    if math.prod(sizes) <= _MAX_CONSTANT_ROOTS:
        roots = roots_of_unity(powers(*np.indices(sizes)), order)
        real, imag = (Term(compose.constant(part.astype(own.dtype))) for part in (roots.real, roots.imag))
    else:
        turns = powers(*(Term(compose.iota(S64, sizes, d)) for d in range(len(sizes)))).apply("remainder", order)
        turns = turns - order * (2 * turns / order)  # Small angles lose least.
        angles = turns.astype(F64) * (-2 * math.pi / order)
        real, imag = angles.apply("cosine").astype(own), angles.apply("sine").astype(own)
    return _reshaped(Parts(real, imag), aligned)


def _transform(z: Parts, is_inverse: bool, scale: float = 1) -> Term:
    """Transforms along dimension 1, and gives pairs. The scale comes last, so that small values survive."""
    outer, length, *inner = sizes = z.real.shape.dimensions
    if length == 1:
        return _paired(_each(z, lambda part: part * scale))
    if radices(length) is None:
        return _as_convolution(z, is_inverse, scale)
    passes = math.ceil(math.log(length, MAX_KERNEL_LENGTH + 0.5))
    if not inner and outer < _ENOUGH_LINES and length >= _LEAST_SPLIT_LENGTH:
        passes = max(passes, 2)
    if passes == 1:
        return z.real.apply("dft", z.imag, inverse=is_inverse, scale=scale)
    first = _divisor_near(length, length ** (1 / passes))
    rest = length // first
    z = _reshaped(z, [outer, first, rest * math.prod(inner)])
    z = _parts(z.real.apply("dft", z.imag, inverse=is_inverse, scale=1, to_last=not inner))
    if inner:
        order = [0, 2, 1, *range(3, len(sizes) + 1)]
        z = _each(_reshaped(z, [outer, first, rest, *inner]), lambda part: part.transpose(order))
    return _transform(_twiddled(z, -1 if is_inverse else 1), is_inverse, scale).reshape([*sizes, 2])


def _divisor_near(number: int, wanted: float) -> int:
    divisors = [divisor for divisor in range(2, min(number, MAX_KERNEL_LENGTH) + 1) if number % divisor == 0]
    return min(divisors, key=lambda divisor: divisor / wanted if divisor >= wanted else 2 * wanted / divisor)


def _twiddled(z: Parts, sign: int) -> Parts:
    """Multiplies the element (j, k) of the dimensions 1 and 2 by the root of unity to the power ±jk."""
    outer, rows, columns, *inner = sizes = z.real.shape.dimensions
    order = rows * columns
    if order <= _MAX_TWIDDLES:
        return multiply(z, _roots(z, order, lambda j, k: sign * j * k, rows, columns))
    low = _divisor_near(rows, rows**0.5)
    z = _reshaped(z, [outer, rows // low, low, columns, *inner])
    z = multiply(z, _roots(z, order, lambda j, _, k: sign * low * j * k, rows // low, 1, columns))
    return _reshaped(multiply(z, _roots(z, order, lambda _, j, k: sign * j * k, 1, low, columns)), sizes)


def _as_convolution(z: Parts, is_inverse: bool, scale: float) -> Term:
    """As jk = (j² + k² - (k - j)²) / 2, the transform is a convolution with a chirp, which may be padded."""
    length, zero = z.real.shape.dimensions[1], compose.scalar(0, z.real.element_type)
    if length > _MAX_CONVOLVED_LENGTH:
        raise UnimplementedError(
            f"fft: a length with a prime factor above {MAX_RADIX} is at most {_MAX_CONVOLVED_LENGTH}; got {length}"
        )
    padded = min(_at_least(2 * length - 1, odd) for odd in (1, 3, 5, 7, 9, 15))
    chirp = _roots(z, 2 * length, lambda k: -k * k if is_inverse else k * k, length)

    def pad(part: Term, size: int = padded) -> Term:
        return Term(compose.pad_in_dim(part.instruction, zero, 1, 0, size - length))

    conjugate = _reshaped(Parts(chirp.real, -chirp.imag), [1, length])
    wrapped = _each(conjugate, lambda part: join([pad(part, padded - length + 1), part[:, :0:-1]], 1))
    spectrum = _reshaped(_parts(_transform(wrapped, False)), [1, padded, *chirp.real.shape.dimensions[2:]])
    z = multiply(_parts(_transform(_each(multiply(z, chirp), pad), False)), _each(spectrum, lambda part: part / padded))
    return _paired(multiply(_each(_parts(_transform(z, True, scale)), lambda part: part[:, :length]), chirp))


def _at_least(count: int, odd: int) -> int:
    return next(odd << shift for shift in itertools.count() if odd << shift >= count)


def _mirrored(z: Parts) -> Parts:
    """The conjugates, in reverse."""
    return Parts(z.real[:, ::-1], -z.imag[:, ::-1])


def _untangled(z: Parts, mirror: Parts, sign: int, length: int) -> Parts:
    """Joins the transforms of a real sequence's even and odd elements (sign -1), or takes them apart (sign 1)."""
    roots = _roots(z, length, lambda k: -sign * k, z.real.shape.dimensions[1])
    odd = multiply(Parts(z.real - mirror.real, z.imag - mirror.imag), roots)
    return add(add(z, mirror), odd.times_i() if sign > 0 else odd.over_i())


def _with_real_ends(z: Parts, length: int) -> Parts:
    """A real sequence's transform is real at the frequency 0 and at half the length, whatever is given there."""
    frequency = Term(compose.iota(S64, z.real.shape.dimensions[1:]))
    is_end = (frequency == 0) | (2 * frequency == length)
    return Parts(z.real, is_end.broadcast_to(z.imag.shape.dimensions).select(0, z.imag))


def _of_real(x: Term) -> Term:
    length = x.shape.dimensions[1]
    if length % 2:
        z = _parts(_transform(Parts(x, Term(compose.full(0, x.shape))), False)[:, : length // 2 + 1])
    else:
        half = _parts(_transform(Parts(x[:, 0::2], x[:, 1::2]), False))
        z = _each(half, lambda part: join([part, part[:, :1]], 1))
        mirror = _each(half, lambda part: join([part[:, :1], part[:, ::-1]], 1))
        z = _each(_untangled(z, Parts(mirror.real, -mirror.imag), -1, length), lambda part: part * 0.5)
    return _paired(_with_real_ends(z, length))


def _to_real(z: Parts, length: int) -> Term:
    if length % 2:
        z = _with_real_ends(z, length)
        mirror = _mirrored(z)
        whole = Parts(join([z.real, mirror.real[:, :-1]], 1), join([z.imag, mirror.imag[:, :-1]], 1))
        return _transform(whole, True, 1 / length)[..., 0]
    # Each half gets its own real end, since one array that both read would be stored.
    z, mirror = (_with_real_ends(_each(half, lambda part: part[:, :-1]), length) for half in (z, _mirrored(z)))
    return _transform(_untangled(z, mirror, 1, length), True, 1 / length)
