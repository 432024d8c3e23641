import concurrent.futures
import gc
import os
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

import xlacore as xc


def test_a_cached_call_enters_no_python():
    f, x = jax.jit(lambda a, b: (a + b, a * 2)), jnp.ones(3)
    y = np.ones(3, np.float32)
    f(x, y)
    files = []
    sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_filename) if event == "call" else None)
    f(x, y)
    sys.setprofile(None)
    assert not [file for file in files if file.startswith(os.path.dirname(xc.__file__))]


def test_cost_and_memory_analysis():
    a, b = jnp.ones((64, 32)), jnp.ones((32, 32))
    compiled = jax.jit(lambda a, b: jnp.exp(a @ b) @ b, donate_argnums=0).lower(a, b).compile()
    costs, memory = compiled.cost_analysis(), compiled.memory_analysis()
    assert (costs["flops"], costs["transcendentals"]) == (2 * 2 * 64 * 32 * 32, 64 * 32)
    assert costs["bytes accessed"] >= 2 * (2 * a.nbytes + b.nbytes)
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (a.nbytes + b.nbytes, a.nbytes)
    assert memory.alias_size_in_bytes == a.nbytes
    assert memory.temp_size_in_bytes >= a.nbytes
    assert memory.generated_code_size_in_bytes > 0
    assert "exponential" in compiled.as_text()


def test_fast_math_is_an_option_and_an_unknown_one_fails():
    def divide(x):
        return x / 3

    x = np.arange(1000, dtype=np.float32)
    fast = jax.jit(divide, compiler_options={"xla_cpu_enable_fast_math": True})
    np.testing.assert_array_equal(jax.jit(divide)(x), x / np.float32(3))
    np.testing.assert_array_equal(fast(x), x * np.float32(1 / 3))
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'fast'"):
        jax.jit(divide, compiler_options={"fast": True})(x)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_, np.complex64, jnp.bfloat16, np.float16])
def test_large_constants_keep_their_values(dtype):
    table = np.random.default_rng(0).integers(0, 3, (600, 500)).astype(dtype)
    np.testing.assert_array_equal(jax.jit(lambda i: jnp.asarray(table)[i])(np.array([0, 599])), table[[0, 599]])


def sharded_total(x):
    mesh = jax.sharding.Mesh(jax.devices(), "i")
    return jax.shard_map(lambda a: jax.lax.psum(a, "i"), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())(x * 2)


@pytest.mark.parametrize("is_same_build", [True, False])
@pytest.mark.parametrize(
    ("f", "devices", "expected"),
    [(lambda x: x[::-1] * 2, 1, [6, 4, 2, 0]), (sharded_total, 4, [12])],
    ids=["one", "four"],
)
def test_a_serialized_executable_loads_its_code_or_else_compiles(f, devices, expected, is_same_build, monkeypatch):
    x, passes = np.arange(4, dtype=np.float32), []
    serialized = serialize_executable.serialize(jax.jit(f).lower(x).compile())
    compiler = type(xc.Compiler.get_for_platform("cpu"))
    run_passes = compiler.run_hlo_passes
    monkeypatch.setattr(compiler, "run_hlo_passes", lambda *arguments: passes.append(1) or run_passes(*arguments))
    if not is_same_build:
        monkeypatch.setattr(xc.installation, "digest", lambda: "another")
    loaded = serialize_executable.deserialize_and_load(*serialized, execution_devices=jax.devices()[:devices])
    assert loaded(x).tolist() == expected
    assert bool(passes) != is_same_build


def test_threads_compile_and_call_at_once():
    step = jax.jit(lambda a: a + 1, donate_argnums=0)

    def work(size):
        x = jnp.zeros(size)
        for _ in range(200):
            x = step(x)
        return set(x.tolist())

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, [3, 3, 5000, 100_000])) == [{200}] * 4


def test_the_programs_own_clients_can_be_destroyed():
    f = jax.jit(lambda a: (a * 2).sum())
    x = jnp.ones(1 << 20)
    assert f(x) == 1 << 21
    xc.ClientLibrary.get_or_create_local_client("cpu")
    xc.ClientLibrary.destroy_local_instances()
    assert f(x) == 1 << 21


def spin(x):
    return jax.lax.while_loop(lambda v: v != 0, lambda v: v * 3, x)


def spin_after_an_effect(x):
    jax.debug.callback(lambda: None, ordered=True)
    return spin(x)


@pytest.mark.parametrize("raised", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize(
    ("f", "shape"), [(jax.jit(spin), ()), (jax.jit(spin_after_an_effect), ()), (jax.pmap(spin), 4)]
)
def test_a_signals_exception_stops_a_loop_and_comes_out_as_itself(f, shape, raised):
    def handler(*_):
        raise raised

    zero = np.zeros(shape, np.int32)
    f(zero)
    before = signal.signal(signal.SIGUSR1, handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    try:
        with pytest.raises(raised):
            f(zero + 1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    np.testing.assert_array_equal(f(zero), zero)
    jax.effects_barrier()


def test_a_compile_leaves_no_cycles_for_the_collector():
    def compile_one(size):
        jax.jit(lambda a: (a @ a).sum(0))(np.ones((size, size), np.float32))

    compile_one(29)
    gc.collect()
    compile_one(30)
    assert gc.collect() == 0


def test_a_compile_error_names_the_users_line():
    def unknown(x):
        return jax.ffi.ffi_call("nobody's", x)(x * np.arange(100_000, dtype=np.float32))

    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"\(at .*:{unknown.__code__.co_firstlineno + 1}\)"):
        jax.jit(unknown)(jnp.ones(100_000))
