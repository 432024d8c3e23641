"""Gathers and scatters with indices that advance by equal steps: which become movement, and that none changes."""

import numpy as np
import pytest
from support.movement_cases import Case, binary, scalar_function
from support.platforms import build, client_for

from xlacore import ops

X = np.random.default_rng(0).standard_normal((300, 7), np.float32)


def arange(x, count, dtype="s32"):
    return ops.iota(x.builder, f"{dtype}[{count}]", 0)


def wrapped(i):
    return ops.select(i < 0, i + 300, i)


def grid(x, rows, columns):
    return (ops.iota(x.builder, f"s32[{rows},{columns}]", d) for d in range(2))


def digits(x, rows, columns, step):
    i, j = grid(x, rows, columns)
    return ops.reshape(i * step + j, [rows, columns, 1])


@pytest.mark.parametrize(("step", "iotas"), [(300, 1), (301, 2)])
def test_a_flat_position_is_one_iota(step, iotas):
    computation = build(lambda x: x + digits(x, 400, 300, step), "s32[]")
    executable = client_for("cpu").compile(computation)
    assert executable.hlo_text().count(" iota(") == iotas
    np.testing.assert_array_equal(executable(np.int32(1))[..., 0], np.arange(400)[:, None] * step + np.arange(300) + 1)


# Indices into 300 rows; and whether a gather, and a scatter, with them are movement.
INDICES = {
    "shifted": (lambda x: arange(x, 100) + 200, True, True),
    "strided": (lambda x: 1 + 3 * arange(x, 100, "u64"), True, True),
    "sparse": (lambda x: 9 * arange(x, 33), True, False),
    "backwards": (lambda x: 299 - 2 * arange(x, 150), True, True),
    "reversed": (lambda x: ops.rev(arange(x, 300), [0]), True, True),
    "negative": (lambda x: wrapped(-arange(x, 100) - 1), True, True),
    "limited": (lambda x: ops.min(ops.max(arange(x, 100), 0), 299), True, True),
    "constant": (lambda x: x.builder.constant(np.arange(250, 50, -2, np.uint8)), True, True),
    "repeated": (lambda x: arange(x, 100) * 0 + 5, True, False),
    "digits": (lambda x: digits(x, 20, 10, 10), True, True),
    "overlapping": (lambda x: digits(x, 20, 10, 3), False, False),
    "partly negative": (lambda x: wrapped(arange(x, 100) - 1), False, False),
    "past the end": (lambda x: arange(x, 100) + 201, False, False),
    "before the start": (lambda x: arange(x, 100) - 1, False, False),
    "overflowing": (lambda x: (arange(x, 100, "s8") * 2).astype("s32"), False, False),
    "squares": (lambda x: x.builder.constant(np.arange(17) ** 2), False, False),
    "saturating": (lambda x: ops.min(arange(x, 100), 70), False, False),
}


def check(function, opcode, is_movement, *arguments):
    case = Case(opcode, function, arguments)
    assert (f" {opcode}(" not in case.compile().hlo_text()) == is_movement
    case.check()


@pytest.mark.parametrize("name", INDICES)
def test_rows(name):
    make_indices, gathers, scatters = INDICES[name]

    def taken(x, indices):
        batch = max(indices.shape.rank - 1, 1)
        return ops.gather(x, indices, ops.GatherDimensionNumbers([batch], [0], [0], batch), [1, 7])

    def added(x, source):
        indices = make_indices(x)
        batch = max(indices.shape.rank - 1, 1)
        numbers = ops.ScatterDimensionNumbers([batch], [0], [0], batch)
        updates = taken(source, ops.rev(indices, [0]))
        return ops.scatter(x, indices, updates, binary(lambda old, new: old * 2 + new, "f32"), numbers)

    check(lambda x: taken(x, make_indices(x)), "gather", gathers, X)
    check(added, "scatter", scatters, X, X + 1)


def test_transposed_points_of_several_arrays():
    def function(x, tags, updates):
        i, j = (ops.reshape(part, [4, 150, 1]) for part in grid(x, 4, 150))
        indices = ops.concat_in_dim([6 - i, 2 * j], 2)
        combine = scalar_function(lambda a, s, b, t: [a - b, s * t], "f32", "s8", "f32", "s8")
        numbers = ops.ScatterDimensionNumbers([], [0, 1], [1, 0], 2)
        return ops.scatter([x, tags], indices, [updates, (updates * 9).astype("s8")], combine, numbers)

    check(function, "scatter", True, X, (X * 9).astype(np.int8), X.ravel()[:600].reshape(4, 150))


def test_an_update_of_everything_is_the_update():
    def function(x, updates):
        numbers = ops.ScatterDimensionNumbers([0, 1], [], [], 0)
        return ops.scatter(x, np.zeros(0, np.int32), updates, binary(lambda _, new: new, "f32"), numbers)

    check(function, "scatter", True, X, X + 1)


@pytest.mark.parametrize("column", [0, 1])
def test_a_window_that_spans_a_dimension_is_still_dropped_if_it_moves(column):
    def function(x, updates):
        rows = ops.reshape(arange(x, 100), [100, 1])
        indices = ops.concat_in_dim([rows, rows * 0 + column], 1)
        return ops.scatter(
            x, indices, updates, binary(ops.add, "f32"), ops.ScatterDimensionNumbers([1], [0], [0, 1], 1)
        )

    check(function, "scatter", not column, X, X[:100])


@pytest.mark.parametrize("steps", [(3, 1), (1, -1), (-2, 1), (-1, -1)])
def test_overlapping_frames_are_taken_whole(steps):
    def function(x):
        i, j = (ops.reshape(part, [3, 40, 1]) for part in grid(x, 3, 40))
        indices = ops.concat_in_dim([100 + steps[0] * i + steps[1] * j, 2 * i], 2)
        return ops.gather(x, indices, ops.GatherDimensionNumbers([0], [0], [0, 1], 2), [1, 2])

    case = Case("frames", function, (X,))
    assert "slice_sizes={40,2}" in case.compile().hlo_text()
    case.check()
