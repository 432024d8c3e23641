"""An argmax is recognised by what it does, however its positions are spelt."""

import pytest
from support.platforms import build

from xlacore import ops
from xlacore.hlo.extremes import finds_extreme


def first_largest(a, i, b, j):
    keeps = (a > b) | ((a == b) & (i < j))
    return ops.select(keeps, a, b), ops.select(keeps, i, j)


@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize("as_vector", [False, True])
def test_positions_must_count_along_the_reduced_dimension(counted, as_vector):
    def argmax(x):
        vector = ops.broadcast_in_dim(ops.iota(x.builder, "s32[20]"), [20, 20], [counted])
        positions = vector if as_vector else ops.iota(x.builder, "s32[20,20]", counted)
        return ops.reduce([x, positions], [0, 0], build(first_largest, *["s32[]"] * 4), [1])

    assert finds_extreme(build(argmax, "s32[20,20]").hlo.root) == (counted == 1)
