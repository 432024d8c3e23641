"""Work that would keep one launch running for long is cut into parts."""

import numpy as np
import pytest
from support.arrays import assert_matches
from support.gpu.cases import ADD, CASES, arguments_for, program_of
from support.platforms import build, client_for, interpret, reducer, run

import xlacore as xc
from xlacore import ops
from xlacore.backends.cuda import contractions, planning
from xlacore.backends.cuda.plan import Batch, Parts, walk

SMOOTH = reducer(lambda total, term: total * 0.5 + term, "f32")
AT_LEAST = reducer(ops.ge, "f32")
ELEMENTS = ops.ScatterDimensionNumbers([], [0], [0], 1)


def plan_of(function, *shapes):
    return client_for("cuda").compile(build(function, *shapes))._program().executable.plan


def less_its_row(x):
    return x[:, :8] - ops.reduce(x, 0, SMOOTH, [1])[:, None]


def running(x):
    *rows, size = x.shape.dimensions
    return ops.reduce_window(x, 0, SMOOTH, [*[1] * len(rows), size], None, [*[(0, 0)] * len(rows), (size - 1, 0)])


def selection(x, source):
    window = [size - count + 1 for size, count in zip(x.shape.dimensions, source.shape.dimensions, strict=True)]
    return ops.select_and_scatter(x, AT_LEAST, window, [1, 1], "VALID", source, 0, SMOOTH)


@pytest.mark.parametrize(
    ("function", "shapes", "least_parts"),
    [
        (lambda x: x @ x, "s32[8192,8192]", 100),
        (lambda x: ops.reduce(x, 0, SMOOTH, [0]), f"f32[{1 << 26}]", 100),
        (less_its_row, f"f32[64,{1 << 22}]", 10),
        (lambda x: ops.reduce_window(x, 0, SMOOTH, [4090, 4090]), "f32[4096,4096]", 100),
        (running, f"f32[{1 << 26}]", 100),
        (selection, "f32[4096,4096] f32[3,3]", 100),
        (lambda x, at, new: ops.scatter(x, at, new, ADD, ELEMENTS), f"f32[8] s32[{1 << 26}] f32[{1 << 26}]", 10),
        (lambda x: x @ x, "f32[32768,32768]", 100),
    ],
    ids=["integer product", "reducer", "reducer among stages", "window", "scan", "selection", "scatter", "cuBLAS"],
)
def test_no_launch_is_long_and_the_host_can_stop_between_them(function, shapes, least_parts):
    steps = list(walk(plan_of(function, *shapes.split()).steps))
    batches = [step for step in steps if isinstance(step, Batch)]
    launches = [launch for batch in batches for launch in batch.steps]
    launches += [step.launch for step in steps if isinstance(step, Parts) for _ in range(step.count)]
    assert len(launches) >= least_parts
    assert max(launch.seconds for launch in launches) < 0.03 and all(batch.seconds <= 0.1 for batch in batches)


@pytest.fixture
def short_launches(monkeypatch):
    """A thread then takes about seven steps in a launch, and a launch has four blocks."""
    monkeypatch.setattr("xlacore.backends.cuda.kernels.kernel.KERNEL_SECONDS", 7e-8)
    monkeypatch.setattr("xlacore.backends.cuda.kernels.kernel._BUSY_THREADS", 1024)
    monkeypatch.setattr("xlacore.backends.cuda.kernels.kernel.GridKernel.busy_threads", 1024)


@pytest.mark.parametrize("family", CASES)
def test_every_schedule_in_parts(family, short_launches):
    program_of(family).check("cuda")


def test_parts_keep_the_order_of_terms_and_updates(short_launches):
    def program(x, source, at):
        updates = ops.reshape(x, [x.shape.size])
        return [
            ops.reduce(x, 1, SMOOTH, [0, 1]),
            less_its_row(x),
            running(x),
            ops.reduce_window(x, 0, SMOOTH, [3, 5]),
            selection(x[:9, :9], source),
            ops.scatter(updates[:30], at, updates, SMOOTH, ELEMENTS),
        ]

    generator = np.random.default_rng(0)
    x, source = (generator.standard_normal(sizes, np.float32) for sizes in ((70, 50), (5, 4)))
    arguments = x, source, generator.geometric(0.2, x.size).astype(np.int32) - 2
    assert sum(isinstance(step, Parts) for step in plan_of(program, *map(xc.Shape.of, arguments)).steps) >= 7
    assert_matches(run("cuda", program, *arguments), interpret(program, *arguments))


@pytest.mark.parametrize("seconds", [2e-8, 5e-9], ids=["batches", "columns"])
def test_products_in_parts(seconds, calls, monkeypatch):
    monkeypatch.setattr(contractions, "LIBRARY_PRODUCTS", 1)
    monkeypatch.setattr(planning, "KERNEL_SECONDS", seconds)
    shapes = "f32[3,300,20]", "f32[3,20,16]", "f16[3,20,304]", "f16[3,16,20]"

    def dots(a, b, c, d):
        return [a @ b, ops.dot_general(c, d, (([1], [2]), ([0], [0])), "DEFAULT", "f32")]

    assert_matches(run("cuda", dots, *arguments_for(shapes)), interpret(dots, *arguments_for(shapes)))
    assert calls["gemm"] == (4 if seconds > 1e-8 else 12)


def test_a_long_reduction_can_be_cancelled(client):
    def endless(x):
        return ops.reduce(x[:, None] + x, 0, SMOOTH, [0, 1])

    handle = client.execute_async(build(endless, "f32[1000000]"), [np.ones(1_000_000, np.float32)])
    with pytest.raises(xc.DeadlineExceededError):
        client.wait_for_execution(handle, timeout=0.1)
    client.cancel_execution(handle)
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(handle, timeout=10)
