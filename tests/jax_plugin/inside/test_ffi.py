import ctypes
import gc
import os
import pathlib
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) * 100


@pytest.fixture(scope="module", autouse=True)
def library(tmp_path_factory):
    source, path = pathlib.Path(__file__).with_name("handlers.c"), tmp_path_factory.mktemp("ffi") / "handlers.so"
    compiler, headers = os.environ.get("CC", "cc"), jax.ffi.include_dir()
    subprocess.run([compiler, "-shared", "-fPIC", "-pthread", f"-I{headers}", source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))

    def capsule(name):
        return jax.ffi.pycapsule(getattr(library, name))

    for name in ("describe", "add_places", "mark_if_aliased", "fail_on_another_thread"):
        jax.ffi.register_ffi_target(name, capsule(name))
    jax.ffi.register_ffi_type("counter", {"type_id": capsule("counter_id"), "type_info": capsule("counter_info")})
    jax.ffi.register_ffi_target("count", {"instantiate": capsule("make_counter"), "execute": capsule("count")})
    return library


def test_attributes_keep_their_types():
    facts = jax.ffi.ffi_call("describe", jnp.zeros(10))(
        jnp.zeros((2, 7), jnp.bfloat16),
        scale=np.float32(0.1),
        sizes=np.int32([4, 5, -6]),
        text='a"\n',
        more={"flag": True},
    )
    np.testing.assert_array_equal(facts, np.float32([1, 0.1, 1, 3, -6, 3, ord('"'), 1, 1, 7]))


@pytest.mark.parametrize("major_to_minor", [(0, 1, 2), (2, 0, 1)])
def test_buffers_have_the_layouts_that_were_asked_for(major_to_minor):
    call = jax.ffi.ffi_call("add_places", X, input_layouts=[major_to_minor], output_layouts=major_to_minor)
    places = np.arange(24).reshape(np.take(X.shape, major_to_minor)).transpose(np.argsort(major_to_minor))
    np.testing.assert_array_equal(call(X), X + places)


def test_an_aliased_result_starts_as_the_operand_and_leaves_the_caller_its_array():
    x = jnp.float32([5, 6, 7])
    y = jax.ffi.ffi_call("mark_if_aliased", x, input_output_aliases={0: 0})(x)
    assert (x.tolist(), y.tolist()) == ([5, 6, 7], [1, 6, 7])


def test_an_error_comes_back_with_its_code():
    with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT: not today"):
        jax.ffi.ffi_call("fail_on_another_thread", X)(X)


def test_state_lives_as_long_as_its_executable(library):
    live = ctypes.c_int.in_dll(library, "live_counters")
    f = jax.jit(lambda: jax.ffi.ffi_call("count", jnp.int32(0), has_side_effect=True)())
    assert [f(), f(), f(), live.value] == [1, 2, 3, 1]
    del f
    jax.clear_caches()
    gc.collect()
    assert live.value == 0


def test_a_control_dependency_changes_no_value():
    def f(x):
        early, late = x + 1, x * 2
        jax.ffi.ffi_call("control_dep", (), has_side_effect=True)(early, late)
        return early + late

    np.testing.assert_array_equal(jax.jit(f)(X), 3 * X + 1)


def test_an_unknown_target_is_named():
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_target"):
        jax.ffi.ffi_call("no_such_target", X)(X)


def test_a_buffer_callback_writes_in_place():
    def double(_, out, x):
        np.asarray(out)[...] = np.asarray(x) * 2

    np.testing.assert_array_equal(buffer_callback(double, jax.ShapeDtypeStruct(X.shape, X.dtype))(X), X * 2)
