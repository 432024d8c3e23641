import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback


def test_each_callback_of_a_program_gets_its_own_function():
    @jax.jit
    def f(x):
        return [jax.pure_callback(function, x, x) for function in (np.sin, np.cos, np.exp)]

    x = np.float32([0.5, 1.5])
    np.testing.assert_array_equal(f(x), [np.sin(x), np.cos(x), np.exp(x)])


def test_ordered_effects_keep_their_order_across_loops_and_calls():
    seen = []

    def note(value):
        io_callback(lambda v: seen.append(int(v)), None, value, ordered=True)

    @jax.jit
    def f(start):
        note(start)
        jax.lax.fori_loop(1, 3, lambda i, _: note(start + i), None)

    f(0), f(10)
    jax.effects_barrier()
    assert seen == [0, 1, 2, 10, 11, 12]


def test_a_callback_may_keep_its_operands_and_call_jax():
    kept = []

    def keep(x):
        kept.append(x)
        return jnp.sum(x * 2)

    def body(x, _):
        return x + 1, io_callback(keep, jax.ShapeDtypeStruct((), x.dtype), x)

    _, sums = jax.lax.scan(body, jnp.zeros(10_000), length=3)
    np.testing.assert_array_equal(sums, [0, 20_000, 40_000])
    assert [float(x[0]) for x in kept] == [0, 1, 2]


def test_a_callbacks_exception_comes_back_with_its_text():
    def fail(_):
        raise KeyError("no such thing")

    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyError: 'no such thing'"):
        jax.jit(lambda x: jax.pure_callback(fail, x, x))(1.0)


def test_a_program_with_callbacks_still_reuses_donated_memory():
    def step(x):
        jax.debug.callback(lambda _: None, x[0])
        return x.at[3].set(7)

    x = jnp.zeros(1000)
    address = x.unsafe_buffer_pointer()
    y = jax.jit(step, donate_argnums=0)(x)
    assert (y.unsafe_buffer_pointer(), y[3], x.is_deleted()) == (address, 7, True)


def test_checkify_reports_the_failed_check():
    error, _ = jax.jit(checkify.checkify(lambda x, i: x[i], checkify.index_checks))(jnp.arange(3), 5)
    assert "index 5 is out of bounds" in error.get()


@pytest.mark.parametrize("x", [np.arange(100, dtype=np.float32), np.complex64([1, 2j])])
def test_an_ordered_callback_returns_arrays_too_large_for_registers(x):
    np.testing.assert_array_equal(jax.jit(lambda a: io_callback(lambda v: v + v, a, a, ordered=True))(x), x + x)


def test_a_callback_takes_and_gives_empty_arrays_and_other_layouts():
    def flip(nothing, matrix):
        return matrix.T, nothing, np.int32(nothing.size)

    empty, matrix = np.zeros((0, 2), np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)
    results = jax.jit(lambda *xs: io_callback(flip, flip(empty, matrix), *xs, ordered=True))(empty, matrix)
    for result, expected in zip(results, flip(empty, matrix), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
