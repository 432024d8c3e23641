"""JAX functions of a batch of rows of four, and their exports with symbolic sizes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context

FUNCTIONS = {
    "layer": lambda x: jax.nn.softmax(x @ np.arange(12, dtype="f4").reshape(4, 3) / 9 + 1),
    "mean": lambda x: (x - x.mean(0)) / x.shape[0],
    "reshapes": lambda x: jnp.concatenate([x.reshape(2, -1), jnp.tile(x[:, :1].T, (2, 3))], axis=1),
    "slices": lambda x: (x[1:], x[::-2], x[-1], jnp.pad(x, ((x.shape[0], 1), (0, 0)))),
    "traced start": lambda x: lax.dynamic_slice(x, (x.argmax() // 4, 1), (x.shape[0] // 2, 2)),
    "gather and scatter": lambda x: (x[:, x[0].argsort()], x.at[x[:, 0].argsort(), 1].add(jnp.arange(x.shape[0]))),
    "windows": lambda x: (jnp.cumsum(x, 0), lax.reduce_window(x, -jnp.inf, lax.max, (3, 1), (2, 1), "SAME")),
    "convolution": lambda x: lax.conv(x.T[None], np.ones((2, 4, 3), "f4"), (2,), "SAME"),
    "top k": lambda x: (*lax.top_k(x, 2), *lax.top_k(x.T, x.shape[0]), *lax.approx_max_k(x.T, x.shape[0])),
    "scan": lambda x: lax.scan(lambda c, row: (c + row, c * row), x[0], x),
    "loop": lambda x: lax.fori_loop(0, 3, lambda _, y: y[::-1] + jnp.ones_like(x), x),
    "branch": lambda x: lax.cond(x[0, 0] > 0, lambda: jnp.eye(x.shape[0]), lambda: x @ x.T),
    "random": lambda x: jax.random.bits(jax.random.key(1), x.shape),
    "linear algebra": lambda x: jnp.linalg.solve(jnp.linalg.cholesky(x @ x.T + jnp.eye(x.shape[0])), x),
    "gradient": jax.grad(lambda x: jnp.tanh(x[:-1] * x[1:]).sum()),
}  # fmt: skip


def exported(function, *sizes, **options):
    scope = export.SymbolicScope(["b >= 2"])
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(each, scope=scope), np.float32) for each in sizes]
    return export.export(jax.jit(function), **options)(*specs)


def texts():
    """Each function's export, without source locations."""
    with make_ir_context():
        return [str(ir.Module.parse(exported(each, "b, 4").mlir_module())) for each in FUNCTIONS.values()]
