"""Attention and its gradient, a block at a time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.machines import AVX512, optimized
from support.platforms import client_for

import xlacore as xc
from xlacore.backends.cpu import passes
from xlacore.hlo.ir import HloModule
from xlacore.passes.row_blocks import block_wide_products, loops


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def scores(q, k):
    return q.swapaxes(1, 2) @ k.swapaxes(1, 2).mT


def normalised_last(q, k, v):
    """The sums of the rows leave the loop too."""
    weights = jnp.exp(scores(q, k) - scores(q, k).max(-1, keepdims=True))
    return weights @ v.swapaxes(1, 2) / weights.sum(-1, keepdims=True)


def merged_heads(q, k, v):
    """The batch and the heads become one dimension, so only the queries can be sliced."""
    weights = jax.nn.softmax(scores(q, k).reshape(-1, q.shape[1], q.shape[1]))
    return weights @ v.swapaxes(1, 2).reshape(len(weights), q.shape[1], -1)


def over_queries(q, k, v):
    return jax.nn.softmax(scores(q, k), axis=-2) @ v.swapaxes(1, 2)


def two_layers(q, k, v):
    return causal(causal(q, k, v), k, q)


def gradient(function):
    return jax.grad(lambda *arguments: jnp.sin(function(*arguments)).sum(), (0, 1, 2))


def lowered(function, *arguments):
    return client_for("cpu").load_stablehlo(jax.jit(function, keep_unused=True).lower(*arguments).as_text())


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(passes, "block_wide_products", functools.partial(block_wide_products, least_bytes=30_000))
    monkeypatch.setattr(loops, "_BLOCK_BYTES", 12_000)


@pytest.mark.parametrize("differentiate", [lambda function: function, gradient])
@pytest.mark.parametrize("function", [causal, normalised_last, merged_heads, over_queries, two_layers])
def test_blocks_give_the_same_results(function, differentiate, small_blocks):
    function, arguments = differentiate(function), np.random.default_rng(0).standard_normal((3, 2, 101, 2, 4), "f4")
    computation = lowered(function, *arguments)
    assert max(i.shape.size for i in optimized(AVX512, computation).instructions() if i.shape.is_array) < 2 * 101 * 101
    results = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(verify_passes=True))(*arguments)
    np.testing.assert_allclose(results, client_for("interpreter").compile(_again(computation))(*arguments), atol=1e-4)


def _again(computation):
    return client_for("interpreter").load_snapshot(computation.snapshot())


def test_scores_that_are_a_result_are_not_blocked(small_blocks):
    def function(q, k, v):
        weights = jax.nn.softmax(scores(q, k))
        return weights, weights @ v.swapaxes(1, 2)

    module = optimized(AVX512, lowered(function, *np.zeros((3, 2, 101, 2, 4), "f4")))
    assert "loop" not in {instruction.opcode for instruction in module.instructions()}


@pytest.mark.parametrize(("function", "heads"), [(causal, 12), (gradient(causal), 1)])
def test_attention_over_8192_tokens_needs_little_scratch(function, heads):
    computation = lowered(function, *[jax.ShapeDtypeStruct((1, 8192, heads, 64), np.float32)] * 3)
    executable = xc.Compiler.get_for_platform("cpu").compile(HloModule("attention", computation.hlo))
    assert executable.scratch_size < 64 << 20
