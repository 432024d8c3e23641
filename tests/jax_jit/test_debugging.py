"""JAX's debugging options, in `xlacore.jax.jit`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.platforms import client_for

import xlacore as xc
import xlacore.jax

jit = functools.partial(xlacore.jax.jit, platform="cpu")
X = np.float32([1, 0, -1])


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.complex64])
def test_debug_nans_names_the_op_even_after_a_cached_call(dtype):
    f, x = jit(lambda x: x / x + 1), X.astype(dtype)
    assert np.isnan(f(x)[1]) and np.isnan(f(x)[1])
    with jax.debug_nans(True):
        assert f(x + 2).tolist() == [2, 2, 2]
        with pytest.raises(FloatingPointError, match=r"\(nan\) encountered in .*div"):
            f(x)
    assert np.isnan(f(x)[1])


def test_each_option_looks_for_its_own_value_and_only_in_the_results():
    inverse, hidden = jit(lambda x: {"y": 1 / x}), jit(lambda x: jnp.where(x > 0, jnp.log(x), 0))
    with jax.debug_nans(True):
        assert inverse(X)["y"][1] == np.inf and hidden(X).tolist() == [0, 0, 0]
        with pytest.raises(FloatingPointError, match="look at its arguments"):
            jit(lambda x: x)(X * np.nan)
    with jax.debug_infs(True), pytest.raises(FloatingPointError, match=r"\(inf\)"):
        inverse(X)


def test_a_checked_call_can_repeat_on_donated_data_with_keys_and_static_arguments():
    def step(x, key, op):
        return op(x), jax.random.split(key)[0]

    f = jit(step, static_argnames="op", donate_argnums=0, keep_on_device=True)
    data, key = client_for("cpu").transfer_to_server(X), jax.random.key(0)
    with jax.debug_nans(True):
        assert (f(data, key, op=jnp.abs)[0] == abs(X)).all()
        with pytest.raises(FloatingPointError, match="sqrt"):
            f(data, key, jnp.sqrt)
    assert (data == X).all()


@pytest.mark.parametrize("keep_on_device", [False, True])
def test_disable_jit_runs_the_python_on_values_of_the_same_types(keep_on_device):
    seen = []

    def function(x, scale):
        seen.append(x)
        return x.at[0].set(5) * scale

    f = jit(function, keep_on_device=keep_on_device)
    for x in (X, X.astype(float), X.astype(">f2"), client_for("cpu").transfer_to_server(X)):
        compiled = f(x, 2.0)
        f(x, 2.0)
        seen.clear()
        with jax.disable_jit():
            results = [f(x, 2.0), f(x, scale=2.0)]
        assert [value.tolist() for value in seen] == [X.tolist()] * 2
        for result in results:
            assert type(result) is (xc.GlobalData if keep_on_device else np.ndarray)
            np.testing.assert_array_equal(np.asarray(result), np.asarray(compiled), strict=True)


def test_a_masked_array_is_refused_even_after_a_cached_call():
    f = jit(jnp.sum)
    for x in (X, X.astype(float), X.astype(">f4")):
        assert f(x) == 0
        with pytest.raises(xc.InvalidArgumentError, match="mask"):
            f(np.ma.masked_less(x, 0))
