"""Independent kernels that run at the same time, and the memory that they must not share."""

import random
from unittest import mock

import numpy as np
import pytest
from support.machines import AVX512, run_on
from support.platforms import build, client_for, counted_loop, reducer

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu import concurrent_calls, program

ADD = reducer(ops.add, "s32")


@pytest.fixture
def set_sizes():
    """How many kernels each concurrent call has. They run last first, which shows up one that needs another."""
    sizes = []

    def call(context, calls):
        sizes.append(len(calls))
        concurrent_calls.call_concurrently(context, calls[::-1])

    with mock.patch.object(program, "call_concurrently", call):
        yield sizes


def test_short_sorts_run_side_by_side(set_sizes):
    arrays = [np.random.default_rng(n).standard_normal(4000 + 100 * n, np.float32) for n in range(4)]
    less = reducer(lambda a, b: a < b, "f32")
    computation = build(lambda *xs: [ops.sort([x], less) for x in xs], *map(xc.Shape.of, arrays))
    for result, array in zip(run_on(AVX512, computation, arrays), arrays, strict=True):
        np.testing.assert_array_equal(result, np.sort(array))
    assert set_sizes == [4]


@pytest.mark.parametrize("seed", range(12))
def test_kernels_that_share_operands_and_update_in_place(seed, set_sizes, monkeypatch):
    monkeypatch.setattr(program, "LEAST_CONCURRENT_CYCLES", 0)
    monkeypatch.setattr(program, "LEAST_SAVED_CYCLES", 0)
    choose = random.Random(seed)

    def steps(*values):
        values = list(values)
        for _ in range(14):
            x, y = choose.choice(values), choose.choice(values)
            total = ops.reduce(y, 0, ADD, [0, 1])
            update = ops.dynamic_update_slice(x, y[:9], [total & 15, np.int32(0)])
            values.append(choose.choice((x * 3 + y, x @ y, ops.rev(x, [0]) - total, update, update)))
        return choose.sample(values, 3)

    def function(*values):
        return counted_loop(3, lambda _, *state: steps(*state), *steps(*values))

    arguments = list(np.random.default_rng(seed).integers(-9, 9, (3, 40, 40), np.int32))
    computation = build(function, *map(xc.Shape.of, arguments))
    expected = client_for("interpreter").compile(computation)(*arguments)
    np.testing.assert_array_equal(run_on(AVX512, computation, arguments), expected)
    assert set_sizes
