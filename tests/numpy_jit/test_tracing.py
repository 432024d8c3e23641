"""What is traced, what is fixed, and what is refused."""

import collections
import dataclasses
import inspect
import math
import pickle
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy import zeros
from support.numpy_cases import agree, assert_same
from support.platforms import hide_clients

import xlacore as xc

X = np.arange(6.0)
WEIGHTS, SCALE, STEPS, TRACES = np.ones(6), 2.0, 0, 0
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    rate: float
    name: str = "state"


def counted(function, **options):
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return xc.jit(traced, **options), traces


def test_arguments_and_results_are_trees():
    def function(state, *, table):
        return State(state.position * state.rate, state.rate / 2, state.name), {"p": Pair(table["a"][0].sum(), None)}

    state, table = xc.jit(function)(State(X, 3.0, "first"), table={"a": [X, 1]})
    assert_same([state.position, state.rate, state.name, table], [X * 3, 1.5, "first", {"p": Pair(X.sum(), None)}])


def test_a_new_number_compiles_nothing():
    def function(x, a, k):
        return x[k] * math.sqrt(a) + x * max(a, 1.5) ** 2 - np.exp(float(k)), k * 10**20

    jitted, traces = counted(function)
    for a, k in [(1.0, 0), (4.0, -1), (0.25, 3)]:
        assert_same(jitted(X.astype(np.float32), a, k), function(X.astype(np.float32), a, k), is_exact=False)
    assert len(traces) == 1


def test_numbers_keep_pythons_errors():
    jitted = xc.jit(lambda x, n: x + 600 // n)
    assert jitted(np.uint8([1]), 3) == 201
    with pytest.raises(ZeroDivisionError):
        jitted(np.uint8([1]), 0)
    with pytest.raises(OverflowError):
        jitted(np.uint8([1]), 2)


def test_an_integer_that_a_shape_or_a_range_needs_joins_the_signature():
    def function(x, n, steps, scale):
        result = zeros(n + 1)
        for k in range(steps):
            result[:n] += x[:n] * scale * k
        return result if scale > 0 else -result

    jitted, traces = counted(function)
    for arguments, count in [((2, 3, 1.0), 1), ((2, 3, 2.0), 1), ((3, 3, 2.0), 2), ((2, 3, -1.0), 3), ((2, 3, 5.0), 3)]:
        assert_same(jitted(X, *arguments), function(X, *arguments))
        assert len(traces) == count


def test_static_arguments_and_methods():
    class Model:
        bias = 3

        @xc.jit(static_argnums=0, static_argnames=("self", "names"))
        def apply(self, x, names=()):
            return x + self.bias + len(names)

    assert_same(Model().apply(X, names=("a", "b")), X + 5)
    with pytest.raises(xc.InvalidArgumentError, match="Model cannot be traced.*static_argnums"):
        xc.jit(lambda model: 1)(Model())


def scaled(x):
    return x * WEIGHTS * SCALE


def test_globals_and_closures_are_read_afresh(monkeypatch):
    offset, table = 1.0, np.zeros(6)
    jitted, traces = counted(lambda x: scaled(x) + offset + table)
    assert_same(jitted(X), X * 2 + 1)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    monkeypatch.setitem(globals(), "WEIGHTS", X.copy())
    offset, table[:] = 5.0, 2
    assert_same(jitted(X), X * X * 3 + 7)
    assert len(traces) == 1
    table = np.ones((2, 1))
    monkeypatch.setitem(globals(), "scaled", lambda x: -x)
    assert_same(jitted(X), 6 - X + np.zeros((2, 1)))


def test_a_closed_over_array_is_changed_in_place():
    total = np.zeros(6)

    @xc.jit
    def accumulate(x):
        nonlocal total
        total += x
        return x.sum()

    assert [accumulate(X), accumulate(X), accumulate(total)] == [15, 15, 60]
    assert_same(total, X * 4)


def test_a_global_that_is_assigned_is_not_used():
    @xc.jit
    def counts_traces(x):
        global TRACES
        TRACES += 1
        return x * 2

    @xc.jit
    def counts_steps(x):
        global STEPS
        STEPS += 1
        return x * STEPS

    counts_traces(X), counts_traces(X)
    assert TRACES == 1
    with pytest.raises(xc.TracingError, match="would happen only once"):
        counts_steps(X)


def test_random_numbers_follow_their_generator():
    def function(x, rng, sigma):
        noise = np.random.normal(0, sigma, x.shape)
        noise[0] = x.sum()
        return noise + rng.integers(0, 1000, len(x)) + np.random.rand() + random.random()

    def three_calls(function):
        np.random.seed(1), random.seed(2)
        rng = np.random.default_rng(3)
        return [function(X, rng, sigma) for sigma in (1.0, 2.0, 3.0)]

    jitted, traces = counted(function)
    assert_same(three_calls(jitted), three_calls(function))
    assert len(traces) == 1
    fresh = xc.jit(lambda x: x + np.random.default_rng().random(6))
    assert (fresh(X) != fresh(X)).all()


class Noisy:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def legacy(self):
        return np.random.rand()


@pytest.mark.parametrize("draw", [lambda noisy: noisy.rng.random(), lambda noisy: noisy.legacy()])
def test_random_numbers_are_never_frozen(draw):
    noisy = Noisy()
    with pytest.raises(xc.TracingError, match="same in every call"):
        xc.jit(lambda x: x + draw(noisy))(X)


def test_python_sees_the_types_that_it_would():
    def function(x, n):
        total = x.sum()
        kinds = isinstance(x, np.ndarray), isinstance(n, int), isinstance(total, float), np.isscalar(total)
        return kinds, x.dtype == np.float64, np.float32(total), float(total), int(total), x.astype(int), np.ndim(n)

    agree(function, [X, 3])


def test_what_is_constant_may_decide_shapes_and_branches():
    def function(x):
        primes = np.arange(2, 30)
        for k in range(2, 6):
            primes = primes[(primes == k) | (primes % k != 0)]
        return x[: len(np.unique(primes // 10))] * (primes.sum() if primes[0] == 2 else 0)

    agree(function, [X])


def test_a_mask_selects_for_arithmetic_reductions_and_assignment():
    def function(points, labels, z):
        centres = np.array([points[labels == k].mean(axis=0) for k in range(3)])
        points[labels > 0] = points[labels > 0] ** 2 + centres[0]
        points[:, points[0] > 1] = -1
        z[z > 2] = 1 / z[z > 2]
        return centres, z[z < 2].max(), z[z < 0].sum()

    agree(function, [np.arange(12.0).reshape(6, 2), np.array([0, 1, 2, 2, 0, 1]), X], is_exact=False)


@pytest.mark.parametrize("index", [6, -7, np.array([0, 9]), np.uint64(2**63)])
def test_an_index_out_of_range_raises_and_leaves_later_writes_undone(index):
    def function(x, k):
        x[0] = 50
        x[k] += 1
        x[1] = 60

    agree(function, [X, index if type(index) is not np.uint64 else np.array([index // 2])])
    with pytest.raises(IndexError, match="is out of bounds for axis 0 with size 6"):
        xc.jit(lambda x, k: x[k])(X, index)


def test_a_singular_matrix_raises():
    solve = xc.jit(lambda a, b: np.linalg.solve(a, b))
    assert_same(solve(np.eye(2) * 2, np.ones(2)), np.full(2, 0.5))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        solve(np.ones((2, 2)), np.ones(2))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: len(x[x > 0]), "np.where"),
        (lambda x: x[x > 0] + x[x > 1], "np.where"),
        (lambda x: np.nonzero(x), "np.where"),
        (lambda x: np.unique(x), "np.where"),
        (lambda x: x[: x.argmax()], "np.where"),
        (lambda x: np.zeros(x.argmax()), "docs/numpy.md"),
        (lambda x: [x for _ in range(x.argmax())], "fori_loop"),
        (lambda x: np.unwrap(x), "docs/numpy.md"),
        (lambda x: x.tolist(), "docs/numpy.md"),
        (lambda x: np.sum(x, unknown=1), "unknown"),
    ],
)
def test_what_cannot_compile_says_where_and_what_to_write(function, advice):
    with pytest.raises((xc.TracingError, TypeError), match=advice) as caught:
        xc.jit(function)(X)
    assert caught.type is TypeError or f"{__file__}:{inspect.getsourcelines(function)[1]}:" in str(caught.value)


def test_a_long_python_loop_is_mentioned_once():
    @xc.jit
    def long(x):
        for _ in range(5100):
            x + 1
        return x

    with pytest.warns(xc.UnrollingWarning, match="fori_loop") as caught:
        long(X)
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        long(X[:3])


def test_an_array_cannot_outlive_its_trace():
    kept = []
    xc.jit(lambda x: kept.append(x + 1))(X)
    for use in (lambda: kept[0] + 1, lambda: xc.jit(lambda x: x + kept[0])(X)):
        with pytest.raises(xc.TracingError, match="has ended"):
            use()


def test_a_jitted_function_inside_another_is_traced_with_it(monkeypatch):
    inner = xc.jit(scaled)
    inner(X)
    outer = xc.jit(lambda x: inner(x) + inner(np.ones(6)))
    outer(X)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_same(outer(X), X * 5 + 5)


def test_threads_trace_and_call_at_once():
    jitted, barrier = xc.jit(lambda x, n: np.ones(n) * x.sum()), threading.Barrier(4)

    def work(n):
        barrier.wait()
        return [jitted(X * k, n) for k in range(20)]

    with ThreadPoolExecutor(4) as threads:
        for n, results in enumerate(threads.map(work, range(4))):
            assert_same(results, [np.ones(n) * 15 * k for k in range(20)])


@xc.jit
def smooth(u, weight):
    """Smooths."""
    u[1:-1] = (u[:-2] + u[2:]) * (weight / 2)
    return np.abs(np.diff(u)).max()


def test_it_keeps_its_name_and_survives_a_pickle_and_a_new_client(monkeypatch):
    hide_clients(monkeypatch)
    smooth.clear_cache()
    assert smooth.__doc__ == "Smooths." and pickle.loads(pickle.dumps(smooth)) is smooth
    before = smooth(X**2, 1.0)
    xc.ClientLibrary.destroy_local_instances()
    assert smooth(X**2, 1.0) == before


def test_lower_gives_the_results_and_then_the_changed_arguments():
    client = xc.ClientLibrary.get_or_create_local_client()
    executable = client.compile(client.load_snapshot(smooth.lower(X, 1.0).snapshot()))
    expected = X**2
    largest = smooth.__wrapped__(expected, 3.0)
    assert_same(list(executable(X**2, np.float64(3))), [np.array(largest), expected])


@pytest.mark.parametrize("options", [{"platform": "interpreter"}, {"fast_math": True}])
def test_options(options):
    agree(smooth.__wrapped__, [X**2, 1.0], jitted=xc.jit(**options)(smooth.__wrapped__))


@pytest.mark.parametrize("make", [lambda: X.astype(">f8"), lambda: np.broadcast_to(X, (2, 6)), lambda: np.array(2.0)])
def test_unusual_arrays(make):
    assert_same(xc.jit(lambda x: x * 2)(make()), make() * 2)


def test_a_read_only_argument_is_not_written():
    smooth(x := X.copy(), 1.0)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        smooth(x, 1.0)
