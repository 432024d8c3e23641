"""The workloads that NumPy or Numba can express, written as their users would.

Numba gets explicit loops, with `prange` where iterations are independent, and no fast-math flags.
"""

import math

import numpy as np
from numba import njit, prange
from scipy.special import erf


def numpy_gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def numpy_adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v * v + 0.001 * g * g
    return p - 1e-3 * m / (np.sqrt(v) + 1e-8), m, v


def numpy_black_scholes(s, k, t):
    s, k, t = np.abs(s) + 1, np.abs(k) + 1, np.abs(t) + 0.1
    d1 = (np.log(s / k) + 0.065 * t) / (0.3 * np.sqrt(t))
    first, second = (0.5 + 0.5 * erf(d * 0.5**0.5) for d in (d1, d1 - 0.3 * np.sqrt(t)))
    return s * first - k * np.exp(-0.02 * t) * second


def numpy_softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def numpy_layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def numpy_nbody_forces(position, mass):
    delta = position[None] - position[:, None]
    inverse = 1 / np.sqrt((delta * delta).sum(-1) + 0.01)
    return (delta * (mass * mass * inverse**3)[..., None]).sum(1)


def numpy_heat(u):
    u = u.copy()
    for _ in range(100):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def numpy_segment_sum(x, segments):
    sums = np.zeros((1000, x.shape[1]), x.dtype)
    np.add.at(sums, segments, x)
    return sums


NUMPY = {
    "heat": numpy_heat,
    "gelu": numpy_gelu,
    "adam": numpy_adam,
    "black_scholes": numpy_black_scholes,
    "softmax": numpy_softmax,
    "layer_norm": numpy_layer_norm,
    "column_sum": lambda x: x.sum(0),
    "argmax": lambda x: x.argmax(-1),
    "nbody_forces": numpy_nbody_forces,
    "transpose": lambda x: np.ascontiguousarray(x.T),
    "nchw_to_nhwc": lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)),
    "embedding": lambda table, rows: table[rows],
    "segment_sum": numpy_segment_sum,
    "cumsum": np.cumsum,
    "sort": np.sort,
    "argsort_rows": lambda x: np.argsort(x, kind="stable"),
    **dict.fromkeys(("matmul_1024", "matmul_f64_300", "batched_matmul_8", "matvec"), np.matmul),
}

f32 = np.float32


@njit
def lorenz_rate(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


@njit
def numba_lorenz_rk4(state):
    path, h = np.empty((20_000, 3)), 1e-4
    x, y, z = state
    for step in range(len(path)):
        a = lorenz_rate(x, y, z)
        b = lorenz_rate(x + h / 2 * a[0], y + h / 2 * a[1], z + h / 2 * a[2])
        c = lorenz_rate(x + h / 2 * b[0], y + h / 2 * b[1], z + h / 2 * b[2])
        d = lorenz_rate(x + h * c[0], y + h * c[1], z + h * c[2])
        x += h / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
        y += h / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
        z += h / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
        path[step] = x, y, z
    return path


@njit
def numba_kalman_filter(a, observations):
    a, noise = 0.9 * np.eye(4) + 0.01 * a, 0.1 * np.eye(4)
    mean, cov, means = np.zeros(4), np.eye(4), np.empty((len(observations), 4))
    for step, y in enumerate(observations):
        mean, cov = a @ mean, a @ cov @ a.T + noise
        gain = cov[:, 0] / (cov[0, 0] + 1.0)
        mean, cov = mean + gain * (y - mean[0]), cov - np.outer(gain, cov[0])
        means[step] = mean
    return means


@njit
def numba_heat(u):
    u, new = u.copy(), u.copy()
    for _ in range(100):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = f32(0.25) * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, new = new, u
    return u


@njit(parallel=True, error_model="numpy")
def numba_gelu(x):
    result = np.empty_like(x)
    for i in prange(len(x)):
        inner = f32(math.sqrt(2 / math.pi)) * (x[i] + f32(0.044715) * x[i] * x[i] * x[i])
        result[i] = f32(0.5) * x[i] * (f32(1) + np.tanh(inner))
    return result


@njit(parallel=True, error_model="numpy")
def numba_adam(p, g, m, v):
    new_p, new_m, new_v = np.empty_like(p), np.empty_like(m), np.empty_like(v)
    for i in prange(len(p)):
        new_m[i] = f32(0.9) * m[i] + f32(0.1) * g[i]
        new_v[i] = f32(0.999) * v[i] * v[i] + f32(0.001) * g[i] * g[i]
        new_p[i] = p[i] - f32(1e-3) * new_m[i] / (np.sqrt(new_v[i]) + f32(1e-8))
    return new_p, new_m, new_v


@njit(parallel=True, error_model="numpy")
def numba_softmax(x):
    result = np.empty_like(x)
    for i in prange(len(x)):
        largest, total = x[i].max(), f32(0)
        for j in range(x.shape[1]):
            result[i, j] = np.exp(x[i, j] - largest)
            total += result[i, j]
        result[i] /= total
    return result


@njit(parallel=True, error_model="numpy")
def numba_nbody_forces(position, mass):
    forces = np.empty_like(position)
    for i in prange(len(position)):
        fx = fy = fz = f32(0)
        for j in range(len(position)):
            x, y, z = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1], position[j, 2] - position[i, 2]
            inverse = f32(1) / np.sqrt(x * x + y * y + z * z + f32(0.01))
            weight = mass[j] * mass[j] * inverse * inverse * inverse
            fx, fy, fz = fx + x * weight, fy + y * weight, fz + z * weight
        forces[i] = fx, fy, fz
    return forces


@njit
def numba_segment_sum(x, segments):
    sums = np.zeros((1000, x.shape[1]), x.dtype)
    for row, segment in enumerate(segments):
        for column in range(x.shape[1]):
            sums[segment, column] += x[row, column]
    return sums


NUMBA = {
    "lorenz_rk4": numba_lorenz_rk4,
    "kalman_filter": numba_kalman_filter,
    "heat": numba_heat,
    "gelu": numba_gelu,
    "adam": numba_adam,
    "softmax": numba_softmax,
    "nbody_forces": numba_nbody_forces,
    "segment_sum": numba_segment_sum,
}
