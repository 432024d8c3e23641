"""Real JAX programs give what they give under `jax.jit`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import optax
import pytest
from jax import lax

import xlacore as xc
import xlacore.jax
from xlacore.passes.library_calls import use_lapack


def assert_agrees(function, *arguments, tolerance=1e-4):
    def compare(actual, expected):
        np.testing.assert_allclose(actual, np.asarray(expected), tolerance, tolerance, strict=True)

    actual = xlacore.jax.jit(function, platform="cpu")(*arguments)
    jax.tree.map(compare, actual, jax.jit(function)(*arguments))
    return actual


def normal(*sizes, dtype=np.float32):
    parts = np.random.default_rng(sum(sizes)).standard_normal((2, *sizes))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.LayerNorm()(x.reshape(len(x), -1, 4))
        x = nn.Dropout(0.2, deterministic=False)(x + nn.MultiHeadAttention(2, use_bias=False)(x))
        return nn.Dense(3)(x.mean(1))


def test_a_flax_and_optax_training_step():
    network, optimizer = Network(), optax.chain(optax.clip_by_global_norm(1), optax.adamw(1e-2))
    x, labels, key = normal(5, 6, 6, 2), np.array([0, 2, 1, 1, 0]), jax.random.key(0)

    def step(weights, state, key):
        def loss(weights):
            logits = network.apply(weights, x, rngs={"dropout": key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradients = jax.value_and_grad(loss)(weights)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, value

    weights = jax.tree.map(lambda leaf: normal(*leaf.shape) / 2, jax.eval_shape(network.init, key, x))
    assert_agrees(step, weights, optimizer.init(weights), key)


def test_transformations_and_random_numbers():
    def function(x, key):
        def rollout(w):
            return lax.scan(lambda h, row: (jnp.tanh(w @ h + row), h), x[0], x)[1].sum()

        keys = jax.random.split(key, 3)
        samples = jax.vmap(lambda k: jax.random.normal(k, (4,)))(keys), jax.random.permutation(key, 9)
        special = lax.lgamma(x), lax.digamma(x + 9), lax.erf_inv(x / 9), jnp.exp2(x), jnp.log2(abs(x))
        return jax.grad(rollout)(x), samples, special, lax.approx_max_k(x, 2), lax.approx_min_k(x, 3, 0)

    assert_agrees(function, normal(5, 5), jax.random.key(3))


@pytest.mark.parametrize(("size", "dtype"), [(3, np.float32), (70, np.float32), (65, np.complex128)])
def test_factorisations_expanded_and_in_kernels(size, dtype):
    def function(a, tall):
        positive = a @ a.mT.conj() / size + jnp.eye(size)
        solves = [
            lax.linalg.triangular_solve(
                positive + jnp.triu(a, 1) / size,
                a,
                left_side=left,
                lower=lower,
                transpose_a=flip,
                conjugate_a=conjugate,
                unit_diagonal=left,
            )
            for left, lower, flip, conjugate in [
                (True, True, False, False),
                (False, True, True, True),
                (True, False, True, False),
            ]
        ]
        failed = jnp.linalg.cholesky(positive * jnp.array([1, -1])[:, None, None])
        return failed, jnp.linalg.solve(positive, a), jax.scipy.linalg.lu(tall), jnp.linalg.qr(tall, "complete"), solves

    with jax.enable_x64(dtype == np.complex128):
        arguments = normal(2, size, size, dtype=dtype), normal(size + 2, size, dtype=dtype)
        assert_agrees(function, *arguments, tolerance=1e-4 if dtype == np.float32 else 1e-11)
        optimized = xc.Compiler.get_for_platform("cpu").show(
            xc.HloModule("m", xlacore.jax.jit(jnp.linalg.cholesky).lower(arguments[0]).hlo), "optimized"
        )
    assert (" linalg(" in optimized) == (size > 3)


def test_without_scipy_large_factorisations_are_expanded(monkeypatch):
    module = xc.HloModule("m", xlacore.jax.jit(jnp.linalg.inv).lower(normal(99, 99)).hlo)
    assert use_lapack(module) is not module
    monkeypatch.setattr("xlacore.passes.library_calls.has_lapack", lambda: False)
    assert use_lapack(module) is module


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_decompositions_on_lapack(dtype):
    def function(a, wide):
        spoilt = a.at[1, 2, 0].set(np.nan)
        return (
            (
                jnp.linalg.eigh(a),
                jnp.linalg.eigvalsh(a, "U", symmetrize_input=False),
                lax.linalg.eig(a),
                jnp.linalg.eig(a),
                jnp.linalg.svd(a),
                jnp.linalg.svdvals(a),
                jnp.linalg.eigvals(spoilt),
            ),
            (jnp.linalg.svd(wide), jnp.linalg.svd(wide.T, False), jnp.linalg.svdvals(spoilt), jnp.linalg.svd(a[:0])),
            (jax.scipy.linalg.qr(wide, pivoting=True), jax.scipy.linalg.qr_multiply(wide.T, wide)),
            jax.grad(lambda m: jnp.linalg.eigh(m)[0].max())(a[0]),
        )

    assert_agrees(function, normal(2, 4, 4, dtype=dtype), normal(3, 5, dtype=dtype))
