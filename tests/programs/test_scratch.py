"""Barriers, and the orders and placements that keep scratch small."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.platforms import build, client_for, counted_loop, interpret, run

import xlacore as xc
from xlacore import ops
from xlacore.hlo.ir import HloModule
from xlacore.passes import placement


def compiled(computation):
    compiler = xc.Compiler.get_for_platform("cpu")
    optimized = compiler.run_hlo_passes(HloModule("test", computation.hlo))
    return optimized, compiler.run_backend(optimized).machine_code


def count(module, opcode):
    return sum(instruction.opcode == opcode for instruction in module.instructions())


def checkpointed_gradient(block, rows, width, hidden, blocks=24):
    def loss(weights, x):
        for pair in weights:
            x = jax.checkpoint(block)(x, *pair)
        return (x**2).sum()

    generator = np.random.default_rng(0)
    first, second = (generator.standard_normal(s, np.float32) / 99 for s in [(width, hidden), (hidden, width)])
    arguments = [(first, second)] * blocks, generator.standard_normal((rows, width), np.float32)
    return jax.jit(jax.grad(loss), keep_unused=True).lower(*arguments), arguments


def repeated(x, w, _):
    for _ in range(8):
        x = jnp.tanh(x @ w)
    return x


@pytest.mark.parametrize(
    ("block", "sizes"),
    [
        (lambda x, v, w: x + jax.nn.gelu(x @ v) @ w, (4096, 256, 1024)),
        (lambda x, v, w: x + jax.nn.gelu(x @ v) @ w, (1024, 512, 2048)),
        (repeated, (4096, 128, 128)),
    ],
)
def test_a_checkpointed_gradient_takes_no_more_scratch_than_jaxlib(block, sizes):
    lowered, _ = checkpointed_gradient(block, *sizes)
    _, code = compiled(client_for("cpu").load_stablehlo(lowered.as_text()))
    assert code.scratch_size <= lowered.compile().memory_analysis().temp_size_in_bytes


def test_values_survive_in_the_memory_of_results(monkeypatch):
    lowered, arguments = checkpointed_gradient(lambda x, v, w: x + jnp.tanh(x @ v) @ w, 64, 64, 128, blocks=6)
    computation = client_for("cpu").load_stablehlo(lowered.as_text())
    monkeypatch.setattr(placement, "_SEARCHED_BYTES", 1 << 40)
    alone = compiled(computation)[1].scratch_size
    monkeypatch.setattr(placement, "_SEARCHED_BYTES", 0)
    assert compiled(computation)[1].scratch_size < alone
    results = client_for("cpu").compile(computation)(*jax.tree.leaves(arguments))
    for actual, expected in zip(results, jax.tree.leaves(lowered.compile()(*arguments)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_barrier_keeps_work_from_being_shared():
    module, _ = compiled(build(lambda x: [x @ x, (y := ops.optimization_barrier(x)) @ y], "f32[64,64]"))
    assert (count(module, "barrier"), sum(i.opcode == "fusion" for i in module.entry.instructions)) == (0, 2)


def test_constants_invariants_and_movement_are_not_stored_for_a_barrier():
    def step(k, x, stack):
        layer = ops.dynamic_slice(stack, [k, 0, 0], [1, 64, 64])[0].transpose([1, 0])
        held = ops.optimization_barrier(ops.tuple(x, layer, ops.broadcast(x.builder.constant(np.float32(2)), [64, 64])))
        return [held[0] @ held[1] * held[2], stack]

    module, _ = compiled(build(lambda x, stack: counted_loop(9, step, x, stack)[0], "f32[64,64]", "f32[9,64,64]"))
    assert count(module, "fusion") == 1


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_any_value_passes_a_barrier(platform):
    def function(z, x):
        held = ops.optimization_barrier(ops.tuple(z * z, ops.tuple(x[:0], x, x), ops.create_token(x.builder)))
        return [held[0] + 1, held[1], ops.dynamic_update_slice(held[1][1], x[:20] + 1, [3]), x * 2]

    arguments = np.complex64([1j, 2] * 20), np.arange(100)
    np.testing.assert_equal(run(platform, function, *arguments), interpret(function, *arguments))
