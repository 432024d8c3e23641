"""Random numbers, as integer arithmetic on each element's position."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.element_type import F32, F64, U32, U64, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.random import (
    PHILOX_KEY_STEPS,
    PHILOX_MULTIPLIERS,
    THREEFRY_PARITY,
    THREEFRY_ROTATIONS,
    paired_dimension,
)
from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_div
from xlacore.passes.expand.tracing import as_call, join
from xlacore.shape import Shape


def _words(x: Term) -> list[Term]:
    """The low and the high half of a u64."""
    return [x.astype(U32), (x >> 32).astype(U32)]


def _joined(low: Term, high: Term) -> Term:
    return low.astype(U64) | high.astype(U64) << 32


def _positions(sizes: Sequence[int], element_type: ElementType = U64) -> Term:
    return Term(compose.iota(element_type, [math.prod(sizes)])).reshape(sizes)


def _threefry(key: Sequence[Term], counter: Sequence[Term]) -> list[Term]:
    schedule = [*key, key[0] ^ key[1] ^ THREEFRY_PARITY]
    x, y = counter[0] + key[0], counter[1] + key[1]
    for injection in range(5):
        for rotation in THREEFRY_ROTATIONS[injection % 2]:
            x = x + y
            y = x ^ (y << rotation | y >> 32 - rotation)
        x, y = x + schedule[(injection + 1) % 3], y + (schedule[(injection + 2) % 3] + (injection + 1))
    return [x, y]


def _philox(key: Sequence[Term], counter: Sequence[Term]) -> Sequence[Term]:
    for _ in range(10):
        (low0, high0), (low1, high1) = (_words(counter[2 * k].astype(U64) * PHILOX_MULTIPLIERS[k]) for k in range(2))
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [word + step for word, step in zip(key, PHILOX_KEY_STEPS, strict=True)]
    return counter


def _threefry_bits(state: Term, shape: Shape) -> tuple[list[Term], Term]:
    key, start = _words(state[0]), state[1]
    if shape.element_type.bits == 64:
        return [start + shape.size], _joined(*_threefry(key, _words(start + _positions(shape.dimensions))))
    sizes = shape.dimensions or (1,)
    paired = paired_dimension(sizes)
    before, pairs, after = math.prod(sizes[:paired]), (sizes[paired] + 1) // 2, math.prod(sizes[paired + 1 :])
    words = _threefry(key, _words(start + _positions((before, pairs, 1, after))))
    return [start + before * pairs * after], join(words, 2).reshape((before, 2 * pairs, after))[:, : sizes[paired]]


def _philox_bits(state: Term, shape: Shape) -> tuple[list[Term], Term]:
    def advanced(steps: Term | int) -> list[Term]:
        low = state[1] + steps
        return [low, state[2 % state.shape.size] + (low < state[1]).astype(U64)]

    per_block = 2 if shape.element_type.bits == 64 else 4
    count = ceil_div(shape.size, per_block)
    low, high = advanced(_positions((count, 1)))
    words = _philox(_words(state[0]), _words(low) + _words(high))
    if per_block == 2:
        words = [_joined(*words[:2]), _joined(*words[2:])]
    return advanced(count), join(words, 1).reshape([count * per_block])[: shape.size]


def _bit_generator(state: Term, shape: Shape, algorithm: str) -> list[Term]:
    counter, words = (_threefry_bits if algorithm == "THREE_FRY" else _philox_bits)(state, shape)
    bits = words.astype(shape.element_type.unsigned).bitcast(shape.element_type).reshape(shape.dimensions)
    return [join([state[:1], *(word[None] for word in counter[: state.shape.size - 1])], 0), bits]


def _uniform_integers(words: Sequence[Term], low: Term, high: Term) -> Term:
    span = (low < high).select(high.astype(U64) - low.astype(U64), 1)
    if low.element_type.bits == 64:
        scaled = _joined(*words).apply("remainder", span)
    else:  # The top 64 bits of a 96-bit product, which needs no division.
        scaled = (words[1].astype(U64) * span + (words[0].astype(U64) * span >> 32)) >> 32
    return (scaled + low.astype(U64)).astype(low.element_type)


def _draw(state: Term, a: Term, b: Term, shape: Shape, distribution: str) -> Term:
    key = _threefry(_words(state[0]), _words(state[1]))
    if shape.size <= 1 << 32:
        counter = [_positions(shape.dimensions, U32), Term(compose.scalar(0, U32))]
    else:
        counter = _words(_positions(shape.dimensions))
    words = _threefry(key, counter)
    if not shape.element_type.is_float:
        return _uniform_integers(words, a, b)
    working = F64 if shape.element_type is F64 else F32
    digits = 53 if working is F64 else 24
    top = (_joined(*words) if working is F64 else words[1]) >> working.bits - digits
    unit: Term = top.astype(working.signed).astype(working) * 2.0**-digits
    if distribution == "normal":
        inverse = (2 * unit - 1 + 2.0**-digits).apply("erf-inv")
        return (a.astype(working) + b.astype(working) * (math.sqrt(2) * inverse)).astype(shape.element_type)
    values = (a.astype(working) * (1 - unit) + b.astype(working) * unit).astype(shape.element_type)
    return ((a <= values) & (values < b)).select(values, a)  # Rounding can reach the upper bound.


def _rng(instruction: Instruction) -> Instruction:
    a, b = map(Term, instruction.operands)
    return _draw(Term(make("rng-state")), a, b, instruction.shape, instruction["distribution"]).instruction


EXPANSIONS = {"rng": _rng, "rng-bit-generator": as_call(_bit_generator)}
