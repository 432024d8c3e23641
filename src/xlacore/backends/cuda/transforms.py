"""Fourier transforms, in the forms that cuFFT is given."""

from __future__ import annotations

import math

from xlacore.backends.cuda.plan import Fft
from xlacore.element_type import S32
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_div
from xlacore.passes.expand.matrices import conjugate


def as_forward_fft(fft: Instruction) -> Instruction | None:
    """An inverse transform as a forward one. cuFFT's own would overwrite its input, and read what NumPy ignores."""
    if fft["fft_type"] in ("FFT", "RFFT"):
        return None
    x, lengths, last = Term(fft.operands[0]), fft["fft_length"], fft.shape.rank - 1
    if fft["fft_type"] == "IRFFT":
        # Each frequency but the first and the middle one stands for its mirror image too.
        frequency = Term(compose.iota(S32, x.shape.dimensions, last))
        weight = ((frequency > 0) & (frequency < ceil_div(lengths[-1], 2))).astype(x.element_type.real) + 1
        x = (x.apply("real") * weight).apply("complex", x.apply("imag") * weight)
        zero = compose.scalar(0, x.element_type)
        x = Term(compose.pad_in_dim(x.instruction, zero, last, 0, lengths[-1] - x.shape.dimensions[-1]))
    y, count = Term(make("fft", conjugate(x).instruction, fft_type="FFT", fft_length=lengths)), math.prod(lengths)
    real = y.apply("real") / count
    return (real if fft["fft_type"] == "IRFFT" else real.apply("complex", -y.apply("imag") / count)).instruction


def fft_of(fft: Instruction) -> Fft | None:
    """The library's transform for the op, if it has one."""
    shape, lengths = fft.operands[0].shape, fft["fft_length"]
    if fft["fft_type"] not in ("FFT", "RFFT") or not 0 < shape.size < 2**31 or lengths[-1] == 1:
        return None
    return Fft(tuple([n for n in lengths if n > 1]), shape.size // math.prod(lengths), shape.element_type)
