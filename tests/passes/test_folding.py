"""Folding is bounded by its work, though operands and results be small."""

import tracemalloc

import numpy as np
import pytest
from support.platforms import build, client_for, counted_loop, reducer

import xlacore as xc
from xlacore import ops
from xlacore.hlo.evaluator import Evaluator

HUGE = 10**7
ADD = reducer(ops.add, np.float32)


def long_loop(a, b):
    return counted_loop(HUGE, lambda _, total: [ops.max(total, total * 0.5)], a + b)[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.reduce_window(x, 0, ADD, [HUGE], None, [(0, HUGE - 4)]), [10]),
        (lambda x: ops.reduce_window(x, 0, ADD, [HUGE], None, [(HUGE - 1, 0)]), [1, 3, 6, 10]),
        (lambda x: ops.reduce_window(x, 0, ADD, [HUGE], None, "SAME"), [10] * 4),
        (lambda x: ops.reduce_window_with_general_padding(x, 0, ADD, [2], [HUGE], [HUGE], [HUGE], "VALID"), [3, 5, 7]),
        (
            lambda x: ops.select_and_scatter_with_general_padding(
                x, reducer(ops.ge, np.float32), [HUGE], [1], [(0, HUGE - 4)], x[:1], np.float32(0), ADD
            ),
            [0, 0, 0, 1],
        ),
        (lambda x: ops.pad(x, np.float32(7), [(-HUGE, -2 * HUGE, HUGE)]), [7, 2, 7, 7]),
        (lambda x: ops.conv(x[None, None], x[None, None, :2], [HUGE], [(HUGE, HUGE)])[0, 0], [0, 5, 0]),
        (lambda x: ops.reduce(x, 0, reducer(long_loop, np.float32), [0]), 10),
    ],
)
def test_little_is_evaluated(function, expected, monkeypatch):
    def counted(*arguments, **options):
        steps.append(None)
        assert len(steps) < 1000
        return real(*arguments, **options)

    builder, steps, real = xc.ComputationBuilder(client_for("cpu"), "constants"), [], Evaluator._run
    computation = builder.build(function(builder.constant(np.float32([1, 2, 3, 4]))))
    client_for("cpu").compile(build(lambda x: x + 1, "f32[4]"))  # Imports would count as memory.
    monkeypatch.setattr(Evaluator, "_run", counted)
    tracemalloc.start()
    try:
        executable = client_for("cpu").compile(computation)
        assert tracemalloc.get_traced_memory()[1] < HUGE
    finally:
        tracemalloc.stop()
    assert executable().tolist() == expected and executable._program().executable.machine_code.scratch_size < HUGE


def test_a_small_window_is_folded():
    builder = xc.ComputationBuilder(client_for("cpu"), "constants")
    computation = builder.build(ops.reduce_window(builder.constant(np.float32([1, 2, 3, 4])), 0, ADD, [2]))
    executable = client_for("cpu").compile(computation)
    assert "reduce-window" not in executable.hlo_text() and executable().tolist() == [3, 5, 7]
