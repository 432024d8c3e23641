"""Programs for tests of saved executables and the cache, each with something that code must find again on loading."""

import numpy as np
from support.computations import build

from xlacore import ops

X = np.linspace(-1, 1, 64 * 80, dtype=np.float32).reshape(64, 80)


def weights(seed, shape=(80, 48)):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def layer(client, w):
    return build(client, lambda x: ops.tanh(x @ x.builder.constant(w)), "f32[64,80]", name="layer")


def layer_text(w):
    """As JAX prints `tanh(x @ w)`."""
    return f"""
    module @layer {{
      func.func public @main(%x: tensor<64x80xf32>) -> tensor<64x48xf32> {{
        %w = stablehlo.constant dense<"0x{w.tobytes().hex().upper()}"> : tensor<80x48xf32>
        %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
            : (tensor<64x80xf32>, tensor<80x48xf32>) -> tensor<64x48xf32>
        %1 = stablehlo.tanh %0 : tensor<64x48xf32>
        return %1 : tensor<64x48xf32>
      }}
    }}"""


def assert_is_layer(result, w):
    np.testing.assert_allclose(result, np.tanh(X.astype(float) @ w), atol=2e-5)


def assorted(client):
    """It needs shared routines, LAPACK, a host op with a callee, the custom call "negate", and a large constant."""
    add = build(client, lambda a, b: a + b, "f32[]", "f32[]")
    less = build(client, lambda a, b: a < b, "f32[]", "f32[]")

    def function(x):
        gram = ops.transpose(x, [1, 0]) @ x + x.builder.constant(np.eye(80, dtype=np.float32))
        row = ops.custom_call("negate", [x[0]], "f32[80]")
        values = gram.apply("eigh", lower=True)[0]
        return ops.tuple(ops.sort(ops.reshape(-x, [X.size]), less), values, ops.all_reduce(row, add))

    return build(client, function, "f32[64,80]", name="assorted")


def assert_is_assorted(results):
    ordered, values, row = results
    np.testing.assert_array_equal(ordered, np.sort(-X, axis=None))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(X.T.astype(float) @ X + np.eye(80)), atol=1e-3)
    np.testing.assert_array_equal(row, -X[0])
