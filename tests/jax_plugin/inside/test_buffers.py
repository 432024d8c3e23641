import gc
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import make_single_device_sharding

from xlacore.element_type import TOKEN, ElementType

increment = jax.jit(lambda x: x + 1, donate_argnums=0)


def aligned(count):
    memory = np.zeros(count + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:count]


def bytes_in_use():
    gc.collect()
    return jax.devices()[0].memory_stats()["bytes_in_use"]


def test_the_devices_are_xlacore_under_both_names():
    assert [device.id for device in jax.devices()] == [0, 1, 2, 3]
    assert jax.devices("xlacore") == jax.devices("cpu")
    assert "xlacore" in jax.devices()[0].device_kind


def is_in_jax(element_type):
    """JAX cannot compute with one bit, nor transfer six."""
    return element_type is not TOKEN and element_type.bits not in (1, 6) and hasattr(jnp, element_type.dtype.name)


@pytest.mark.parametrize("element_type", list(filter(is_in_jax, ElementType)), ids=str)
def test_every_element_type_goes_there_and_back(element_type):
    x = np.arange(6).reshape(2, 3).astype(element_type.dtype)
    with jax.enable_x64():
        y = np.asarray(jnp.transpose(jax.device_put(x)))
    assert y.dtype == x.dtype
    assert y.tobytes() == x.T.tobytes()


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::-1, ::2], lambda x: x[:0], lambda x: np.broadcast_to(x[0], (3, 90))]
)
def test_strided_arrays_are_read_rightly(view):
    x = view(np.arange(70 * 90, dtype=np.float32).reshape(70, 90))
    np.testing.assert_array_equal(jax.device_put(x), x)


def test_numpy_and_dlpack_view_the_buffer_and_outlive_it():
    x = jnp.arange(10_000.0)
    views = [np.asarray(x), np.from_dlpack(x)]
    assert [view.ctypes.data for view in views] == [x.unsafe_buffer_pointer()] * 2
    x.delete()
    assert x.is_deleted()
    jnp.zeros(10_000).block_until_ready()  # It would take the freed block.
    np.testing.assert_array_equal(views, [np.arange(10_000.0)] * 2)


@pytest.mark.parametrize("lend", [jax.device_put, jnp.from_dlpack])
def test_borrowed_memory_is_never_written_and_is_given_back(lend):
    x = aligned(10_000)
    references = sys.getrefcount(x)
    y = lend(x)
    assert y.unsafe_buffer_pointer() == x.ctypes.data or os.environ.get("XLACORE_GUARD") == "1"
    np.testing.assert_array_equal(increment(y), 1)
    np.testing.assert_array_equal(x, 0)
    del y
    gc.collect()
    assert sys.getrefcount(x) == references


@pytest.mark.parametrize(("offset", "copy"), [(0, True), (1, None), (4, True)])
def test_dlpack_copies_on_request_or_when_the_memory_is_not_aligned(offset, copy):
    x = aligned(101).view(np.uint8)[offset : offset + 400].view(np.float32)
    x[:] = range(100)
    y = jnp.from_dlpack(x, copy=copy)
    x[:] = 0
    np.testing.assert_array_equal(y + 1, np.arange(100) + 1)


def test_dlpack_refuses_to_view_memory_that_is_not_aligned():
    with pytest.raises(ValueError, match="requires a copy"):
        jnp.from_dlpack(aligned(9)[1:], copy=False)


def test_donation_reuses_the_memory():
    x = jnp.arange(1000.0)
    address, y = x.unsafe_buffer_pointer(), x
    for _ in range(3):
        y = increment(y)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(y, np.arange(1000.0) + 3)


def test_donation_spares_what_numpy_views():
    x = jnp.arange(1000.0)
    view = np.asarray(x)
    np.testing.assert_array_equal(increment(x), np.arange(1000.0) + 1)
    np.testing.assert_array_equal(view, np.arange(1000.0))


@pytest.mark.parametrize("donated", [(0,), (1,), (0, 1)])
def test_a_donated_array_cannot_be_passed_twice(donated):
    x = jnp.arange(4.0)
    with pytest.raises(Exception, match="Attempt to"):
        jax.jit(lambda a, b: (a + b, a - b), donate_argnums=donated)(x, x)


def test_results_and_parameters_take_layouts():
    column_major = Format(Layout((1, 0)), make_single_device_sharding(jax.devices()[0]))
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    y = jax.jit(lambda a: a * 2, out_shardings=column_major)(x)
    assert y.format.layout.major_to_minor == (1, 0)
    np.testing.assert_array_equal(y, x * 2)
    np.testing.assert_array_equal(jax.jit(lambda a: a + 1)(y), x * 2 + 1)


def test_arrays_move_between_devices_and_memories():
    place = make_single_device_sharding(jax.devices()[2], memory_kind="pinned_host")
    y = jax.device_put(jnp.arange(5), place)
    assert y.sharding == place
    np.testing.assert_array_equal(y, range(5))
    assert (jax.device_put(jnp.arange(5), jax.devices()[3]) + 1).devices() == {jax.devices()[3]}


def test_arrays_of_strings_can_be_put_on_a_device():
    words = np.array(["one", "two"], np.dtypes.StringDType())
    np.testing.assert_array_equal(jax.device_get(jax.device_put(words, jax.devices()[1])), words)


def test_statistics_follow_large_and_small_arrays():
    jnp.ones(1 << 20), jnp.ones(100)
    before = bytes_in_use()
    arrays = [jnp.ones(1 << 20), jnp.ones(100)]
    assert bytes_in_use() - before == sum(array.nbytes for array in arrays)
    del arrays
    assert bytes_in_use() == before


def test_too_large_an_array_is_an_error():
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jnp.zeros((1 << 22, 1 << 22)).block_until_ready()
