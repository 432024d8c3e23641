"""`fma` rounds once, with or without an instruction for it."""

from fractions import Fraction

import numpy as np
import pytest
from support.arrays import assert_matches, edge_values, types_of
from support.lanes import TARGETS, Kernel
from support.platforms import interpret

from xlacore import ops
from xlacore.codegen.math.fused import fused_multiply_add


@np.errstate(all="ignore")
def hard_operands(element_type, count=4000):
    """Every triple of edge values, random bits, sums that cancel, and near ties, from subnormal sizes up."""
    generator, dtype, unsigned = np.random.default_rng(0), element_type.dtype, element_type.unsigned.dtype
    edges = np.reshape(np.meshgrid(*[edge_values(element_type)] * 3), (3, -1))
    a, b, c = generator.integers(0, 256, (3, count * dtype.itemsize), np.uint8).view(dtype)
    tiny = generator.integers(0, 9, count).astype(unsigned).view(dtype)
    one = np.ones(count, dtype).view(unsigned)
    near_one = [(one + generator.integers(-3, 4, count).astype(unsigned)).view(dtype) for _ in range(2)]
    half_place = ((c.view(unsigned) + 1).view(dtype) - c) / dtype.type(2)
    cases = [
        (a, b, c),
        (a, b, -(a * b)),
        (a, near_one[0], -a),
        (half_place * near_one[0], near_one[1], c),
        (tiny, near_one[0] / dtype.type(2), tiny[::-1]),
        (near_one[0] * dtype.type(1.5), a, tiny),
    ]
    return np.concatenate([edges, *map(np.stack, cases)], axis=1)


@pytest.mark.parametrize("element_type", types_of("f"), ids=str)
@np.errstate(all="ignore")
def test_every_target_gives_the_nearest_float(element_type):
    operands = hard_operands(element_type)
    expected = interpret(ops.fma, *operands)
    for target in TARGETS.values():
        (result,) = Kernel(lambda *values: [fused_multiply_add(*values)], [element_type] * 3, target, 4)(*operands)
        assert_matches(result, expected, inputs=operands)
    bits = expected.view(element_type.unsigned.dtype)
    rows = np.stack([*operands, expected, *(x.view(expected.dtype) for x in (bits - 1, bits + 1))], 1).astype(float)
    for row in rows[np.isfinite(rows).all(axis=1)][::7].tolist():
        a, b, c, *candidates = map(Fraction, row)
        assert min(candidates, key=lambda candidate: abs(a * b + c - candidate)) == candidates[0]
