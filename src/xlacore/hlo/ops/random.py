"""Random numbers, from the counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.element_type import F32, F64, U64, ElementType
from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, convert
from xlacore.hlo.ops.attributes import SHAPE, STRING
from xlacore.hlo.ops.rules import FLOATING, ORDERED, require, require_array, require_choice, require_scalar_of
from xlacore.hlo.ops.special import erf_inv
from xlacore.integer_math import ceil_div
from xlacore.shape import Dimensions, Shape, array_shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
THREEFRY_PARITY = 0x1BD11BDA
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ALGORITHMS = ("DEFAULT", "THREE_FRY", "PHILOX")  # The default is Philox, as on XLA's CPU.

_STATE = array_shape(U64, (2,))
_WORD = (1 << 32) - 1


def _threefry(key: int, counters: Array) -> Array:
    """Threefry-2x32 with 20 rounds: u32[n, 2] for u64[n]."""
    keys = (key & _WORD, key >> 32, THREEFRY_PARITY ^ key & _WORD ^ key >> 32)
    x: Array = counters.astype(np.uint32) + keys[0]
    y: Array = (counters >> 32).astype(np.uint32) + keys[1]
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[1 - group % 2]:
            x += y
            y = (y << rotation | y >> 32 - rotation) ^ x
        x += keys[group % 3]
        y += keys[(group + 1) % 3] + group & _WORD
    return np.stack([x, y], axis=1)


def _philox(key: int, start: int, count: int) -> Array:
    """Philox-4x32 with 10 rounds: u32[count, 4] for consecutive 128-bit counters."""
    low = np.arange(count, dtype=np.uint64) + start % (1 << 64)
    high = (low < start % (1 << 64)).astype(np.uint64) + (start >> 64)
    words = [low & _WORD, low >> 32, high & _WORD, high >> 32]
    for number in range(10):
        keys = [(key >> 32 * half) + number * PHILOX_KEY_STEPS[half] & _WORD for half in range(2)]
        first, second = words[0] * PHILOX_MULTIPLIERS[0], words[2] * PHILOX_MULTIPLIERS[1]
        words = [second >> 32 ^ words[1] ^ keys[0], second & _WORD, first >> 32 ^ words[3] ^ keys[1], first & _WORD]
    return np.stack(words, axis=1).astype(np.uint32)


def paired_dimension(sizes: Dimensions) -> int:
    """The dimension along which XLA lays each Threefry block's two words: the first even one, or the largest."""
    return next((d for d, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))


def _infer_bit_generator(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_choice(attributes, "algorithm", ALGORITHMS)
    states = [_STATE] if attributes["algorithm"] == "THREE_FRY" else [_STATE, array_shape(U64, (3,))]
    require(shapes[0] in states, "the state must be {}; got {}", " or ".join(map(str, states)), shapes[0])
    shape = require_array(attributes["shape"], "iuf", "the shape")
    require(shape.element_type.bits != 6, "there are no random words of 6 bits; got {}", shape)
    return Shape.tuple(shapes[0], shape.row_major())


def _evaluate_bit_generator(_: object, instruction: Instruction, operands: Sequence[Array]) -> tuple[Array, Array]:
    shape, state = instruction.shape.elements[1], operands[0].tolist()
    key, wide = state[0], shape.element_type.bits == 64
    if instruction["algorithm"] != "THREE_FRY":
        counter = state[1] | state[2 % len(state)] << 64  # A state of two words lends its key as the high one.
        count = ceil_div(shape.size * (1 + wide), 4)
        words = _philox(key, counter, count).ravel()[: shape.size * (1 + wide)]
    elif wide:
        counter, count = state[1], shape.size
        words = _threefry(key, np.arange(count, dtype=np.uint64) + counter)
    else:
        sizes = shape.dimensions or (1,)
        paired = paired_dimension(sizes)
        before, pairs, after = math.prod(sizes[:paired]), (sizes[paired] + 1) // 2, math.prod(sizes[paired + 1 :])
        counter, count = state[1], before * pairs * after
        blocks = _threefry(key, np.arange(count, dtype=np.uint64) + counter).reshape(before, pairs, after, 2)
        words = blocks.swapaxes(2, 3).reshape(before, 2 * pairs, after)[:, : sizes[paired]]
    bits = words.ravel().view(np.uint64) if wide else words.ravel().astype(shape.element_type.unsigned.dtype)
    high, low = divmod((counter + count) % (1 << 128), 1 << 64)
    return np.array([key, low, high][: len(state)], np.uint64), bits.view(shape.dtype).reshape(shape.dimensions)


def _evaluate_state(evaluator: Evaluator, *_: object) -> Array:
    environment = evaluator.environment
    environment.draws += 1
    return np.array([environment.seed % (1 << 64), environment.draws - 1], np.uint64)


def _infer_rng(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_choice(attributes, "distribution", ("uniform", "normal"))
    shape = require_array(
        attributes["shape"], FLOATING if attributes["distribution"] == "normal" else ORDERED, "the shape"
    )
    for bound in shapes:
        require_scalar_of(shape, bound, "each parameter of the distribution")
    return shape.row_major()


@np.errstate(all="ignore")
def _evaluate_rng(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Array:
    """Each draw has its own key, and each element one block of 64 bits under it."""
    shape, state = instruction.shape, _evaluate_state(evaluator)
    key = _threefry(int(state[0]), state[1:]).view(np.uint64).item()
    bits = _threefry(key, np.arange(shape.size, dtype=np.uint64)).view(np.uint64).ravel()
    if not shape.element_type.is_float:
        values = _uniform_integers(bits, int(operands[0]), int(operands[1]), shape.element_type)
    else:
        working = F64 if shape.element_type is F64 else F32
        digits = 53 if working is F64 else 24
        unit = (bits >> 64 - digits).astype(working.dtype) * 2.0**-digits
        a, b = (convert(x, working) for x in operands)
        if instruction["distribution"] == "normal":
            inverse = convert(erf_inv((2 * unit - 1 + 2.0**-digits).astype(np.float64)), working)
            values = a + b * (math.sqrt(2) * inverse)
        else:
            values = convert(convert(a * (1 - unit) + b * unit, shape.element_type), working)
            values = np.where((a <= values) & (values < b), values, a)
    return convert(values, shape.element_type).reshape(shape.dimensions)


def _uniform_integers(bits: Array, low: int, high: int, element_type: ElementType) -> Any:
    span = max(high - low, 1)
    scaled = bits % span if element_type.bits == 64 else ((bits >> 32) * span + ((bits & _WORD) * span >> 32)) >> 32
    return scaled + low % (1 << 64)


DEFINITIONS = (
    OpDefinition(
        "rng",
        _infer_rng,
        _evaluate_rng,
        {"shape": SHAPE, "distribution": STRING},
        2,
        lambda i: Cost(transcendentals=i.shape.size),
        effectful=True,
    ),
    OpDefinition(
        "rng-bit-generator",
        _infer_bit_generator,
        _evaluate_bit_generator,
        {"shape": SHAPE, "algorithm": STRING},
        1,
        lambda i: Cost(transcendentals=i["shape"].size),
    ),
    OpDefinition("rng-state", lambda *_: _STATE, _evaluate_state, arity=0, effectful=True, internal=True),
)
