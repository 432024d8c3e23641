"""Loops and branches under `jit`, against the same functions as plain Python."""

import numpy as np
import pytest
from support.numpy_cases import agree

import xlacore as xc

X = np.arange(8.0)


def sums_from_a_python_zero(x, n):
    return xc.fori_loop(0, n, lambda i, total: total + x[i] * i, 0)


def keeps_single_precision(x, n):
    return xc.fori_loop(1, n, lambda i, y: y * 0.5 + i / 2, x.astype(np.float32))


def writes_what_it_closes_over(x, n):
    table, grid = np.zeros(9), np.ones((8, 8))

    def body(i, _):
        table[i + 1] = table[i] + x[i] + table[1]
        row = grid[i]
        row[1:] += table[i]
        grid[2:, i] *= 2
        x[i] = grid[i, i]

    xc.fori_loop(0, n, body, None)
    return table, grid


def changes_its_state_in_place(x, n):
    def body(i, state):
        state["x"][i] += state["last"]
        return {"x": state["x"], "last": state["x"][i]}

    return xc.fori_loop(0, n, body, {"x": x, "last": 1.0})


def swaps_buffers(x, n):
    def body(_, pair):
        old, new = pair
        new[1:-1] = old[:-2] + old[2:]
        return new, old

    return xc.fori_loop(0, n, body, (x * 1, np.zeros(8)))


def nests(x, n):
    out = np.zeros((8, 8))

    def outer(i, total):
        def inner(j, count):
            out[i, j] = x[i] - x[j]
            return count + 1

        return total + xc.fori_loop(0, i, inner, 0)

    return xc.fori_loop(0, n, outer, 0), out


def slides_a_window(x, n):
    return xc.fori_loop(1, n - 2, lambda i, total: total + x[i - 1 : i + 2], np.zeros(3))


def iterates_until_done(x, n):
    return xc.while_loop(lambda s: s[0].max() > 1 / (n + 1), lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def scans(x, n):
    rates = x[::-1] * n
    return xc.scan(lambda h, row: (h * row[0] + row[1], {"h": h, "both": np.stack(row)}), 1.0 * x[1], (x, rates))


def branches(x, n):
    def bump(y):
        x[0] += 1
        return y * 2, 1

    return xc.fori_loop(0, n, lambda i, s: xc.cond(x[i] % 3 == 0, bump, lambda y: (y - 1, s[1] + 1), s[0]), (x + 0, 0))


def leaves_the_range(x, n):
    def body(i, _):
        x[i * 2] = -1

    xc.fori_loop(0, n, body, None)


def would_never_end_after_its_error(x, n):
    return xc.while_loop(lambda i: x[i] > -1, lambda i: i + 1, n)


def fails_only_in_the_branch_taken(x, n):
    return xc.cond(x[n - 1] > 6, lambda: x[n], lambda: x[0])


@pytest.mark.parametrize("n", [0, 3, 8])
@pytest.mark.parametrize(
    "function",
    [
        *(keeps_single_precision, writes_what_it_closes_over, swaps_buffers, nests, slides_a_window, scans),
        *(iterates_until_done, branches, leaves_the_range, would_never_end_after_its_error),
        fails_only_in_the_branch_taken,
    ],
)
def test_it_agrees_with_plain_python(function, n):
    agree(function, [X, n])


@pytest.mark.parametrize("function", [sums_from_a_python_zero, changes_its_state_in_place])
def test_a_python_number_in_the_state_takes_the_type_that_a_step_gives_it(function):
    agree(function, [X.astype(np.float32), 5])


def test_the_count_is_traced():
    traces = []
    jitted = xc.jit(lambda x, n: traces.append(None) or sums_from_a_python_zero(x, n))
    assert [jitted(X, n) for n in (2, 4)] == [1, 14] and len(traces) == 1


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: xc.fori_loop(0, 3, lambda i, y: y[1:], x), r"float64\[8\] and float64\[7\]"),
        (lambda x: xc.fori_loop(0, 3, lambda i, y: (y, y), x), "structure"),
        (lambda x: xc.cond(x[0] > 0, lambda: x, lambda: x > 0), r"float64\[8\] and bool\[8\]"),
        (lambda x: xc.fori_loop(0, 3, lambda i, y: y + np.random.rand(), x), "before it"),
        (lambda x: xc.fori_loop(0, 3, lambda i, y: y + x[:i].sum(), x), "shape"),
        (lambda x: xc.fori_loop(0, 3, lambda i, y: y.__iadd__(1) * 2, x), "copy"),
    ],
)
def test_what_cannot_be_one_body_is_refused(function, problem):
    with pytest.raises(xc.TracingError, match=problem):
        xc.jit(function)(X.copy())
