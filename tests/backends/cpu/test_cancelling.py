"""Programs that would take many minutes in their kernels stop when they are cancelled."""

import time

import numpy as np
import pytest
from support.computations import assert_works
from support.platforms import build, client_for, counted_loop, reducer

import xlacore as xc
from xlacore import ops

pytestmark = pytest.mark.resources


def waves(x, *sizes):
    return ops.sin(ops.iota(x.builder, xc.Shape.array(np.float32, sizes), len(sizes) - 1) * x)


def sum_of_sines(x):
    terms = ops.sin(waves(x, 1 << 17)[:, None] * waves(x, 1 << 20))
    return ops.reduce(terms, 0, reducer(ops.add, np.float32), [1])


def long_product(x):
    factor = ops.broadcast(waves(x, 1 << 19), [2048])
    return factor @ ops.transpose(factor, [1, 0])


def many_products(x):
    factor = waves(x, 600, 600)
    for _ in range(1500):
        factor = factor @ factor
    return factor


def many_solves(x):
    def step(_, a, b):
        return [a, ops.triangular_solve(a, b, left_side=True, lower=True)]

    return counted_loop(1 << 30, step, waves(x, 4000, 4000), waves(x, 4000, 1))[1]


@pytest.mark.parametrize("function", [sum_of_sines, long_product, many_products, many_solves])
def test_a_cancel_stops_long_kernels(function):
    client, computation = client_for("cpu"), build(function, "f32[]")
    handle = client.execute_async(computation, [np.float32(0.1)])
    with pytest.raises(xc.DeadlineExceededError):
        client.wait_for_execution(handle, timeout=0.05)
    client.cancel_execution(handle)
    began = time.monotonic()
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(handle)
    assert time.monotonic() - began < 0.5
    assert_works(client)


def test_a_kernel_that_looks_for_cancels_still_covers_everything():
    x = np.arange(20_001, dtype=np.int32)
    computation = build(
        lambda x: ops.reduce(ops.rem(x[:, None] ^ x, 7), 0, reducer(ops.add, np.int32), [1]), "s32[20001]"
    )
    result = client_for("cpu").compile(computation)(x)
    np.testing.assert_array_equal(result[::97], ((x[::97, None] ^ x) % 7).sum(axis=1))
    assert result.min() > 0
