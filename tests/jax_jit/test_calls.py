"""`xlacore.jax.jit` as a stand-in for `jax.jit`: signatures, trees, options and callbacks."""

import copy
import functools
import gc
import pickle
import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from support.platforms import client_for

import xlacore as xc
import xlacore.jax

jit = functools.partial(xlacore.jax.jit, platform="cpu")
X = np.arange(4, dtype=np.float32)


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.traces += 1
        return function(*args, **kwargs)

    wrapper.traces = 0
    return wrapper


def test_each_signature_is_traced_once_whatever_holds_its_values():
    function = counted(lambda x: x * 2)
    jitted = jit(function)
    swapped, stored = X.astype(">f4"), client_for("cpu").transfer_to_server(X)
    for x in (X, X, jnp.asarray(X), X.astype(float), X[::-1].copy()[::-1], swapped, stored):
        result = jitted(x)
        assert (type(result), result.dtype, result.tolist()) == (np.ndarray, np.float32, [0, 2, 4, 6])
    assert function.traces == 1
    jitted(X[:2])
    assert function.traces == 2


@pytest.mark.parametrize("x64", [False, True])
def test_dtypes_follow_jax(x64, jitted=jit(lambda x, y: (x, x * y))):  # noqa: B008 (one cache for both settings)
    halves = X.astype(np.float16)
    with jax.enable_x64(x64):
        for x in (2, 2.5, True, 1j, np.float64(2), np.int64(2), np.arange(4), jnp.asarray(2.5), jnp.float32(2.5)):
            for actual, expected in zip(jitted(x, halves), jax.jit(jitted.__wrapped__)(x, halves), strict=True):
                np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def test_a_call_like_the_last_one_still_sees_every_difference():
    jitted = jit(lambda x, y=0: jax.tree.leaves(x)[0] * np.float16(2) + y + jnp.zeros((), float).itemsize)
    one = np.ones((), np.float32)
    for x, keywords, expected in [
        (1.0, {}, np.float16(6)),
        (one, {"y": 1}, np.float32(7)),
        ((one,), {}, np.float32(6)),
    ]:
        assert jitted(one) == 6
        np.testing.assert_array_equal(jitted(x, **keywords), expected, strict=True)
    for x in (1.0, one, 1.0, np.ones(()), np.ones((), int), np.ones(()), 1):
        np.testing.assert_array_equal(jitted(x), np.asarray(jax.jit(jitted.__wrapped__)(x)), strict=True)
    with jax.enable_x64():
        assert jitted(one) == 10
    assert jitted(one) == 6


def test_what_jax_refuses_is_refused():
    jitted = jit(lambda x: x + 1)
    jitted(1)
    with pytest.raises(OverflowError):
        jitted(1 << 40)
    with pytest.raises(TypeError):
        jitted("text")
    with pytest.raises(ValueError, match="hashable"):
        jit(lambda x, n: x, static_argnums=1)(X, [])
    with pytest.raises(xc.UnimplementedError, match="my_kernel"):
        jit(jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((4,), np.float32)))(X)


class Pair(NamedTuple):
    first: object
    second: object


def test_trees_keywords_and_unused_arguments():
    def function(pair, unused, *, extra):
        return {"same": pair.first, "both": Pair(pair.second + extra["a"], None), "constant": (3,), "empty": ()}

    arguments = (Pair(X, 1.0), [X, jax.random.key(0)])
    result = jit(function)(*arguments, extra={"a": X})
    jax.tree.map(np.testing.assert_array_equal, result, jax.jit(function)(*arguments, extra={"a": X}))
    assert not np.shares_memory(result["same"], X)
    assert jit(lambda: None)() is None
    assert jit(lambda x: (x,))(X)[0].tolist() == X.tolist()
    client, computation = client_for("cpu"), jit(function).lower(*arguments, extra={"a": X})
    assert list(map(str, client.get_computation_shape(computation).parameters)) == [
        "f32[4]",
        "f32[]",
        "f32[4]",
        "u32[2]",
        "f32[4]",
    ]
    assert client.compile(computation)(X, np.float32(1), X, np.zeros(2, np.uint32), X)[0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "mode"}])
def test_static_arguments(option):
    function = counted(lambda x, mode="a": x + len(str(mode)))
    jitted = jit(function, **option)
    assert [jitted(0, mode) for mode in (1, True, 1.0, "ab", 1)] == [1, 4, 3, 2, 1]
    assert function.traces == 4
    assert (jitted(0), jitted(0, mode="abc"), jitted(x=1, mode=None)) == (1, 3, 5)


def test_under_a_transformation_it_calls_the_function():
    square = jit(lambda x: x * x)
    assert square(3.0) == 9
    assert jax.grad(square)(3.0) == 6
    assert jax.vmap(square)(X).tolist() == jit(square)(X).tolist() == [0, 1, 4, 9]
    assert jax.grad(lambda y: jit(lambda x: x * y)(2.0))(3.0) == 2


def test_a_method():
    class Scaler:
        @functools.partial(jit, static_argnums=0)
        def apply(self, x):
            """Triples."""
            return 3 * x

    assert (Scaler().apply(2), Scaler.apply.__doc__) == (6, "Triples.")


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("keep_on_device", [False, True])
def test_typed_keys_go_in_and_come_out(implementation, keep_on_device):
    def function(key):
        keys = jax.random.split(key, 3)
        return keys, jax.random.bits(keys[0], (5,))

    key = jax.random.key(7, impl=implementation)
    (keys, bits), (expected_keys, expected_bits) = jit(function, keep_on_device=keep_on_device)(key), function(key)
    assert keys.dtype == key.dtype
    assert (keys == expected_keys).all()
    np.testing.assert_array_equal(bits, expected_bits)


@pytest.mark.parametrize("donation", [{"donate_argnums": 0}, {"donate_argnames": "state"}])
def test_state_stays_on_the_device_and_is_donated(donation):
    step = jit(lambda state, x: ({"w": state["w"] + x}, x.sum()), **donation, keep_on_device=True)
    first, _ = step({"w": X}, X)
    address = np.asarray(first["w"]).ctypes.data
    second, total = step(first, X)
    assert isinstance(total, xc.GlobalData)
    assert (np.asarray(second["w"]).tolist(), X.tolist()) == ([0, 3, 6, 9], [0, 1, 2, 3])
    assert np.asarray(second["w"]).ctypes.data == address
    with pytest.raises(xc.InvalidArgumentError, match="donated"):
        step(first, X)


def test_large_closed_over_arrays_skip_the_text_and_are_kept_once():
    table = np.random.default_rng(0).random((400, 256), np.float32)
    on_device, original = jnp.asarray(table) + 1, table.copy()
    inner = jax.jit(lambda i: jnp.asarray(table)[i] + on_device[i])
    jitted = jit(
        lambda rows: jax.lax.map(lambda i: jax.lax.cond(i > 0, inner, lambda i: jnp.take(table, i, 0), i), rows)
    )
    rows = np.array([0, 5, 7])
    expected = np.where(rows[:, None] > 0, table[rows] + (table[rows] + 1), table[rows])
    np.testing.assert_array_equal(jitted(rows), expected)
    literals = {
        i["literal"].ctypes.data
        for count in (2, 3)
        for i in xc.HloModule("m", jitted.lower(rows[:count]).hlo).instructions()
        if i.opcode == "constant" and i.shape.size == table.size
    }
    assert len(literals) == 2
    table[:] = 0  # As in JAX, what was compiled keeps the values that it saw.
    np.testing.assert_array_equal(jitted(rows)[0], original[0])


def test_callbacks_run_in_order_inside_loops(capsys):
    spec = jax.ShapeDtypeStruct((), np.float32)

    def record(x):
        print("io", x)
        return np.float32(x + 1)

    def step(total, x):
        jax.debug.print("before {}", x)
        y = io_callback(record, spec, x, ordered=True)
        jax.lax.cond(x > 0, lambda: jax.debug.print("positive", ordered=True), lambda: None)
        io_callback(lambda: print("after"), None)
        return total + jax.pure_callback(lambda a, b: {"sum": a + b}, {"sum": spec}, x, y)["sum"], None

    jitted = jit(lambda xs: jax.lax.scan(step, 0.0, xs)[0])
    for _ in range(2):
        assert jitted(X[:2]) == 4
        assert capsys.readouterr().out == "before 0.0\nio 0.0\nafter\nbefore 1.0\nio 1.0\npositive\nafter\n"


def test_a_callback_lives_with_its_computation_and_its_exception_comes_back():
    def fail(x):
        raise KeyError("from the callback")

    computation = jit(lambda x: jax.pure_callback(fail, x, x)).lower(X)
    jax.clear_caches()
    gc.collect()
    client = client_for("cpu")
    with pytest.raises(KeyError, match="from the callback"):
        client.execute(computation, [X])
    with pytest.raises(xc.FailedPreconditionError, match="not saved"):
        client.execute(client.load_hlo(computation.to_hlo_text()), [X])


def test_it_outlives_its_client():
    code = (
        "import xlacore as xc; f = xc.jax.jit(lambda x: x + 1, platform='interpreter'); f(1);"
        "xc.ClientLibrary.destroy_local_instances(); print(f(2))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3\n"


def test_without_jax_the_error_names_the_extra():
    code = "import sys; sys.modules['jax'] = None; import xlacore.jax"
    assert (
        "pip install 'xlacore[jax]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_a_jitted_function_can_be_copied_and_pickled():
    jitted = jit(jnp.repeat, static_argnums=np.int64(1))
    assert jitted(X[:2], 2).tolist() == [0, 0, 1, 1]
    for again in (copy.deepcopy(jitted), pickle.loads(pickle.dumps(jitted))):
        assert again(X[:2], 2).tolist() == [0, 0, 1, 1]
