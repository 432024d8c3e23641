"""Programs that would take many minutes in their kernels stop when they are cancelled."""

import time

import numpy as np
import pytest
from support.computations import assert_works
from support.platforms import build, client_for, counted_loop, reducer
from support.processes import run_python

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


def long_factorisation(x):
    return ops.hessenberg(ops.sin(waves(x, 7000)[:, None] * waves(x, 7000)))[1]


def sines(x, count=8):
    for _ in range(count):
        x = ops.sin(x)
    return x


def serial_reduction(x):
    return ops.reduce(waves(x, 1 << 31), 0, reducer(lambda a, b: a * 0.5 + b, np.float32), [0])


def serial_reduction_over_short_axes(x):
    terms = waves(x, 36)
    for _ in range(5):
        terms = terms[..., None] + waves(x, 36)
    return ops.reduce(terms, 0, reducer(lambda a, b: a * 0.5 + b, np.float32), range(6))


def few_long_rows(x):
    terms = waves(x, 64)[:, None] * waves(x, 64, 1 << 28)
    return ops.reduce(terms, 0, reducer(lambda a, b: a * 0.5 + b, np.float32), [1])


def wide_windows(x):
    return ops.reduce_window(waves(x, 4000, 4000), 0, reducer(lambda a, b: a * 0.5 + b, np.float32), [3950, 3950])


def serial_scan(x):
    size, step = 1 << 24, reducer(lambda a, b: sines(a + b), np.float32)
    return ops.reduce_window(waves(x, size), 0, step, [size], None, [(size - 1, 0)])


def crowded_scatter(x):
    at = ops.iota(x.builder, xc.Shape.array(np.int32, (1 << 24, 1)), 0) & 7
    numbers = ops.ScatterDimensionNumbers([], [0], [0], 1)
    return ops.scatter(waves(x, 8), at, waves(x, 1 << 24), reducer(lambda a, b: sines(a + b), np.float32), numbers)


def wide_selection(x):
    prefers, add = reducer(ops.ge, np.float32), reducer(ops.add, np.float32)
    return ops.select_and_scatter(
        waves(x, 1200, 1200), prefers, (600, 600), (1, 1), "VALID", waves(x, 601, 601), 0, add
    )


LONG_KERNELS = [sum_of_sines, long_product, many_products, many_solves, long_factorisation]
LONG_REDUCTIONS = [serial_reduction, serial_reduction_over_short_axes, few_long_rows]
LONG_MOVEMENTS = [wide_windows, serial_scan, crowded_scatter, wide_selection]


@pytest.mark.parametrize("function", LONG_KERNELS + LONG_REDUCTIONS + LONG_MOVEMENTS)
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


@pytest.mark.parametrize(
    ("program", "threads"),
    [
        ("ops.sort(noise(1 << 26))", 1),
        ("ops.sort(noise(1 << 19), reducer(lambda a, b: heavy(a - b) < 0, 'f32'))", 1),
        # Of two items, the calling thread's has nothing to do.
        ("scatter_rows(ops.select(iota(2, 1 << 22, 1, dimension=0) > 0, iota(2, 1 << 22, 1, dimension=2), -1))", 2),
    ],
    ids=["quicksort", "merge", "another thread's item"],
)
def test_signals_are_handled_all_through_a_long_run(program, threads):
    source = f"""
        import signal, time
        from support.platforms import build, client_for, reducer
        from xlacore import ops

        def heavy(x):
            for _ in range(8):
                x = ops.sin(x)
            return x

        def program(seed):
            def iota(*sizes, dimension=0):
                return ops.iota(seed.builder, xc.Shape.array("s32", sizes), dimension) + seed

            def noise(size):
                return (iota(size) * iota(size) * 1103515245 >> 8).astype("f32")

            def scatter_rows(at):
                numbers = ops.ScatterDimensionNumbers([], [1], [1], 2, [0], [0])
                step = reducer(lambda a, b: heavy(a + b), "f32")
                return ops.scatter(iota(2, 4).astype("f32"), at, iota(2, 1 << 22).astype("f32"), step, numbers)

            return {program}

        executable, times = client_for("cpu").compile(build(program, "s32[]")), []
        signal.signal(signal.SIGALRM, lambda *_: times.append(time.monotonic()))
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        times.append(time.monotonic())
        executable(np.int32(0))
        signal.setitimer(signal.ITIMER_REAL, 0)
        gaps = np.diff([*times, time.monotonic()])
        assert gaps.max() < max(gaps.sum() / 3, 0.15), (gaps.max(), gaps.sum())
    """
    run_python(source, XLACORE_NUM_THREADS=str(threads))


def test_long_tasks_that_look_for_cancels_keep_their_order():
    size = 5_000_003
    x = np.random.default_rng(0).integers(0, 1 << 30, size, np.int32)

    def program(x):
        alternating = ops.reduce(x, 0, reducer(lambda a, b: b - a, np.int32), [0])
        numbers = ops.ScatterDimensionNumbers([], [0], [0], 1)
        last = ops.scatter(x[:8], x & 7, x, reducer(lambda a, b: b, np.int32), numbers)
        return [alternating, last, ops.sort(x), ops.sort(x[:2_000_003], reducer(lambda a, b: a - b < 0, np.int32))]

    alternating, last, ordered, merged = client_for("cpu").compile(build(program, xc.Shape.of(x)))(x)
    assert alternating == (x[::2].sum() - x[1::2].sum()).astype(np.int32)
    assert last.tolist() == [x[x & 7 == k][-1] for k in range(8)]
    assert np.array_equal(ordered, np.sort(x)) and np.array_equal(merged, np.sort(x[:2_000_003]))


def test_a_kernel_that_looks_for_cancels_still_covers_everything():
    x = np.arange(20_001, dtype=np.int32)
    computation = build(
        lambda x: ops.reduce(ops.rem(x[:, None] ^ x, 7), 0, reducer(ops.add, np.int32), [1]), "s32[20001]"
    )
    result = client_for("cpu").compile(computation)(x)
    np.testing.assert_array_equal(result[::97], ((x[::97, None] ^ x) % 7).sum(axis=1))
    assert result.min() > 0
