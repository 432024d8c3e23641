"""Checks that memory stays flat over long use of JAX, under JAX_PLATFORMS=xlacore."""

import contextlib
import logging
import os

import jax
import jax.numpy as jnp
import numpy as np
import soak


def calls():
    values, scaled = np.ones(16, np.float32), jax.jit(lambda x: jnp.tanh(x) * 2)
    donating = jax.jit(lambda x: x + 1, donate_argnums=0)
    return lambda _: np.asarray(donating(scaled(values)))


def callbacks():
    def check(value):
        if value:
            raise ValueError("every other call fails")
        return value

    f = jax.jit(lambda x: jax.pure_callback(check, x, x))

    def step(index):
        with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):  # A cached call raises the second.
            f(index % 2)

    return step


def sharded_calls():
    spec = jax.P("i")
    mesh = jax.sharding.Mesh(jax.devices(), "i")
    total = jax.shard_map(lambda x: jax.lax.psum(x, "i") + x, mesh=mesh, in_specs=spec, out_specs=spec)
    f, values = jax.jit(lambda x: total(x * 2)), np.ones(8192, np.float32)
    return lambda _: f(values)


def compiles():
    def step(index):
        size = 1000 + index % 250  # The warm-up sees them all, and so fills the bounded caches of shapes and kernels.
        assert np.asarray(jax.jit(lambda x: jnp.tanh(x) * size)(np.full(size, 50, np.float32)))[-1] == size
        if index % 100 == 0:  # JAX's own caches hold thousands of entries.
            jax.clear_caches()

    return step


def known_compiles():
    """The same, from the stored code."""
    os.environ["XLACORE_COLD_COMPILES"] = ""
    return compiles()


if __name__ == "__main__":
    os.environ.update(XLACORE_CACHE_DIR="", XLACORE_COLD_COMPILES="1")
    jax.config.update("jax_num_cpu_devices", 2)
    logging.getLogger("jax._src.callback").disabled = True
    steps = {calls: 1_000_000, callbacks: 50_000, sharded_calls: 50_000, compiles: 3000, known_compiles: 3000}
    soak.main(steps, lambda scenario, count: soak.growth_of(scenario(), count))
