"""The Fourier transform, and the short ones that passes make of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlacore.element_type import C64, C128, F32, F64
from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, convert
from xlacore.hlo.ops.attributes import FLAG, FLOAT, INTS, STRING
from xlacore.hlo.ops.rules import require, require_array, require_choice, require_same_dimensions
from xlacore.shape import Shape, array_shape

_TRANSFORMS = {"FFT": "fftn", "IFFT": "ifftn", "RFFT": "rfftn", "IRFFT": "irfftn"}


def _infer_fft(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_choice(attributes, "fft_type", tuple(_TRANSFORMS))
    shape, kind, lengths = require_array(shapes[0]), attributes["fft_type"], attributes["fft_length"]
    types = {"RFFT": {F32: C64, F64: C128}, "IRFFT": {C64: F32, C128: F64}}.get(kind, {C64: C64, C128: C128})
    require(shape.element_type in types, "{} takes {} or {}; got {}", kind, *types, shape)
    require(
        1 <= len(lengths) <= min(shape.rank, 3) and min(lengths) >= 0,
        "fft_length must hold 1 to 3 sizes, and no more than {} has; got {}",
        *(shape, lengths),
    )
    halved = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
    given, made = halved if kind == "IRFFT" else lengths, halved if kind == "RFFT" else lengths
    require(
        shape.dimensions[-len(given) :] == given,
        "{} of length {} needs last dimensions {}; got {}",
        kind,
        lengths,
        given,
        shape,
    )
    return array_shape(types[shape.element_type], shape.dimensions[: -len(made)] + made)


@np.errstate(all="ignore")
def _evaluate_fft(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    shape, lengths = instruction.shape, instruction["fft_length"]
    if not shape.size:
        return np.empty(shape.dimensions, shape.dtype)
    transform = getattr(np.fft, _TRANSFORMS[instruction["fft_type"]])
    return convert(transform(operands[0], lengths, range(-len(lengths), 0)), shape.element_type)


def _fft_cost(instruction: Instruction) -> Cost:
    levels = sum(max(length - 1, 0).bit_length() for length in instruction["fft_length"])
    return Cost(flops=5 * levels * instruction.operands[0].shape.size)


def _infer_dft(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_same_dimensions(shapes)
    outer, length, *inner = shapes[0].dimensions
    return shapes[0].with_dimensions(
        [outer, *inner, length, 2] if attributes["to_last"] else [outer, length, *inner, 2]
    )


@np.errstate(all="ignore")
def _evaluate_dft(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    z = np.stack(operands, axis=-1, dtype=np.float64).view(np.complex128)
    z = np.fft.ifft(z, axis=1, norm="forward") if instruction["inverse"] else np.fft.fft(z, axis=1)
    z = np.moveaxis(z, 1, -2) if instruction["to_last"] else z
    return convert(np.concatenate([z.real, z.imag], axis=-1) * instruction["scale"], instruction.shape.element_type)


DEFINITIONS = (
    OpDefinition(
        "fft", _infer_fft, _evaluate_fft, {"fft_type": STRING, "fft_length": INTS}, 1, _fft_cost, on_host=True
    ),
    # dft[real, imag]: `scale` times the Fourier sums along dimension 1, whose length `hlo.fourier` allows, with their
    # two parts in a last dimension. With `to_last`, the transformed dimension moves to just before that.
    OpDefinition(
        "dft", _infer_dft, _evaluate_dft, {"inverse": FLAG, "scale": FLOAT, "to_last": FLAG}, 2, internal=True
    ),
)
