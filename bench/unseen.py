"""A second set of programs in the same five families, which no schedule or threshold is tuned on.

They differ from the first in their sizes, axes and types, and include gradients. Keep it that way: if
one of them shows a gap, close it on other programs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import layer_norm, normal, with_indices


def van_der_pol(state):
    def rate(s):
        return jnp.stack([s[1], 3 * (1 - s[0] ** 2) * s[1] - s[0]])

    def step(s, _):
        s = s + 1e-3 * rate(s + 5e-4 * rate(s))
        return s, s[0]

    return lax.scan(step, state, length=15_001)[1]


def riccati(a, b):
    a = 0.8 * jnp.eye(6) + 0.02 * a

    def step(_, p):
        gain = (b.T @ p @ a) / (1 + b.T @ p @ b)
        return jnp.eye(6) + a.T @ p @ (a - b @ gain)

    return lax.fori_loop(0, 2000, step, jnp.eye(6))


def rnn_gradient(w, u, xs):
    def loss(w, u):
        return lax.scan(lambda h, x: (jnp.tanh(x @ w + h @ u), (h * h).sum()), jnp.zeros(47, xs.dtype), xs)[1].sum()

    return jax.grad(loss, (0, 1))(w, u)


def holt_winters_gradient(rates, series):
    def loss(rates):
        alpha, beta = jax.nn.sigmoid(rates)

        def step(carry, y):
            level, trend = carry
            error = y - level - trend
            return (level + trend + alpha * error, trend + alpha * beta * error), error**2

        return lax.scan(step, (0.0, 0.0), series)[1].mean()

    return jax.grad(loss)(rates)


def gray_scott(u, v):
    def laplacian(x):
        p = jnp.pad(x, 1, mode="wrap")
        return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * x

    def step(_, state):
        u, v = state
        reaction = u * v * v
        return u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), v + 0.08 * laplacian(v) + reaction - 0.1 * v

    return lax.fori_loop(0, 40, step, (1 - jnp.abs(u), jnp.abs(v)))


def power_iteration(a, x):
    return lax.fori_loop(0, 300, lambda _, x: (y := jnp.abs(a) @ x) / jnp.linalg.norm(y), jnp.abs(x))


def haversine(a, b):
    a, b = a[:, None], b[None]
    h = jnp.sin((a - b) / 2) ** 2
    return jnp.arcsin(jnp.sqrt(h[..., 0] + jnp.cos(a[..., 0]) * jnp.cos(b[..., 0]) * h[..., 1]))


def lion(p, g, m):
    return p - 1e-4 * (jnp.sign(0.5 * m + 0.25 * g) + 0.01 * p), 0.99 * m + 0.01 * g


def instance_norm_gradient(x, w):
    def loss(x):
        return (w * (x - x.mean((1, 2), keepdims=True)) * lax.rsqrt(x.var((1, 2), keepdims=True) + 1e-5)).sum()

    return jax.grad(loss)(x)


def mixture_density(x, means):
    return jax.nn.logsumexp(-0.5 * ((x[:, None] - means[None]) ** 2).sum(-1), axis=1)


def monte_carlo(seed):
    points = jax.random.uniform(jax.random.key(seed), (400_001, 2), np.float32)
    return jnp.exp(-(points**2).sum(-1)).mean()


def convolution(x, w, strides, layout, **options):
    return lax.conv_general_dilated(x, w, strides, "SAME", dimension_numbers=layout, **options)


NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def convolution_gradients(x, w):
    return jax.grad(lambda x, w: (convolution(x, w, (2, 2), NHWC) ** 2).sum(), (0, 1))(x, w)


def attention_gradient(q, k, v):
    def loss(q, k, v):
        return (jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k)), v) ** 2).sum()

    return jax.grad(loss, (0, 1, 2))(q, k, v)


def mixer(x, tokens, up, down):
    for i in range(up.shape[0]):
        x = x + jax.nn.gelu(layer_norm(x, 1, 0).swapaxes(1, 2) @ tokens[i]).swapaxes(1, 2)
        x = x + jax.nn.silu(layer_norm(x, 1, 0) @ up[i]) @ down[i]
    return x.mean(1)


def autoencoder_step(encoder, decoder, bias, x):
    def loss(weights):
        return ((jax.nn.sigmoid(jnp.tanh(x @ weights[0]) @ weights[1] + weights[2]) - x) ** 2).mean()

    weights = (encoder, decoder, bias)
    return [w - 0.5 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)]


def inverted_residual(x, expand, depthwise, project):
    y = jax.nn.relu6(convolution(x, expand, (1, 1), NHWC))
    y = jax.nn.relu6(convolution(y, depthwise, (1, 1), NHWC, feature_group_count=y.shape[-1]))
    return x + convolution(y * jax.nn.sigmoid(y.mean((1, 2), keepdims=True)), project, (1, 1), NHWC)


def integers(shape, bound, dtype=np.int32):
    return lambda rng: [rng.integers(0, bound, shape, dtype=dtype)]


f64 = np.float64
WORKLOADS = {
    "van_der_pol": ("loops", van_der_pol, normal((2,), dtype=f64)),
    "riccati": ("loops", riccati, normal((6, 6), (6, 1), dtype=f64)),
    "rnn_gradient": ("loops", rnn_gradient, normal((21, 47), (47, 47), (701, 21), scale=0.1)),
    "holt_winters_gradient": ("loops", holt_winters_gradient, normal((2,), (7001,), dtype=f64)),
    "gray_scott": ("loops", gray_scott, normal((199, 211), (199, 211), scale=0.1)),
    "power_iteration": ("loops", power_iteration, normal((90, 90), (90,))),
    "mish_gradient": ("fusion", jax.grad(lambda x: jax.nn.mish(x).sum()), normal((1_500_007,))),
    "lion_f64": ("fusion", lion, normal(*[(1201, 1103)] * 3, dtype=f64)),
    "haversine": ("fusion", haversine, normal((1101, 2), (903, 2), scale=0.3)),
    "log_softmax_middle": ("fusion", lambda x: jax.nn.log_softmax(x, 1), normal((33, 777, 101))),
    "instance_norm_gradient": ("fusion", instance_norm_gradient, normal((12, 37, 41, 72), (12, 37, 41, 72))),
    "mixture_density": ("fusion", mixture_density, normal((30_011, 5), (27, 5))),
    "outer_axes_max_f16": ("fusion", lambda x: jnp.abs(x).max((0, 2)), normal((211, 67, 301), dtype=np.float16)),
    "argmin_columns_f64": ("fusion", lambda x: x.argmin(0), normal((2003, 999), dtype=f64)),
    "monte_carlo": ("fusion", monte_carlo, lambda _: [np.uint32(3)]),
    "rotate_axes_s16": ("movement", lambda x: x.transpose(2, 0, 1), integers((171, 203, 149), 999, np.int16)),
    "rot90_f64": ("movement", jnp.rot90, normal((1283, 1721), dtype=f64)),
    "embedding_bag": ("movement", lambda t, i: t[i].sum(1), with_indices((30_011, 45), (9001, 7), 30_011)),
    "embedding_gradient": (
        "movement",
        lambda x, i: jax.grad(lambda t: (t[i] * x).sum())(jnp.zeros((5003, 51), x.dtype)),
        with_indices((40_009, 51), 40_009, 5003),
    ),
    "bincount": ("movement", lambda i: jnp.bincount(i, length=777), integers(1_000_003, 777)),
    "cummax_columns": ("movement", lambda x: lax.cummax(x, 0), normal((2999, 701))),
    "sort_columns_s32": ("movement", lambda x: jnp.sort(x, 0), integers((1501, 203), 10**9)),
    "top_5_f64": ("movement", lambda x: lax.top_k(x, 5), normal((1001, 1999), dtype=f64)),
    "matmul_transposed": ("dense", lambda a, b: a.T @ b.T, normal((613, 777), (901, 613))),
    "gram_f64": ("dense", lambda x: x.T @ x, normal((10_007, 53), dtype=f64)),
    "batched_matmul_5x7": ("dense", jnp.matmul, normal((20_011, 5, 7), (20_011, 7, 3))),
    "vecmat": ("dense", jnp.matmul, normal((3001,), (3001, 1499))),
    "conv_5x5_nchw": ("dense", lambda x, w: convolution(x, w, (1, 1), NCHW), normal((3, 24, 45, 51), (40, 24, 5, 5))),
    "strided_conv_gradients": ("dense", convolution_gradients, normal((6, 43, 43, 36), (3, 3, 36, 56), scale=0.1)),
    "attention_gradient": ("models", attention_gradient, normal(*[(6, 197, 48)] * 3, scale=0.3)),
    "mixer": ("models", mixer, normal((4, 49, 120), (3, 49, 49), (3, 120, 360), (3, 360, 120), scale=0.1)),
    "autoencoder_step": ("models", autoencoder_step, normal((500, 90), (90, 500), (500,), (301, 500), scale=0.1)),
    "inverted_residual": (
        "models",
        inverted_residual,
        normal((5, 29, 29, 40), (1, 1, 40, 168), (5, 5, 1, 168), (1, 1, 168, 40), scale=0.2),
    ),
}
