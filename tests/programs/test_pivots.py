"""Factorisations with subnormal and huge pivots, at sizes on both sides of the hand-over to LAPACK."""

import itertools

import numpy as np
import pytest
from support.platforms import run

from xlacore import ops

pytestmark = [
    pytest.mark.parametrize(("platform", "size"), [("interpreter", 6), ("cpu", 6), ("cpu", 65), ("cuda", 65)]),
    pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128]),
]


def wide(x):
    return x.astype(np.clongdouble)


def extremes(dtype):
    limits, phase = np.finfo(dtype), 1 + 1j if np.dtype(dtype).kind == "c" else 1
    return np.array([limits.smallest_subnormal * 2, limits.tiny / 64, limits.max * 0.6], dtype) * phase


def with_corners(size, dtype, corners):
    matrices = np.tile(np.eye(size, dtype=dtype), (len(corners), 1, 1))
    matrices[:, :2, :2] = corners
    return matrices


def test_lu(platform, size, dtype):
    cases = []
    for p in extremes(dtype):
        cases += [
            ([[p, 1], [-p, 1]], [[p, 1], [-1, 2]], 0),
            ([[p / 2, 1], [-p, 1]], [[-p, 1], [-0.5, 1.5]], 1),
            ([[0, 1], [p, 3]], [[p, 3], [0, 1]], 1),
        ]
    corners, expected, swaps = zip(*cases, strict=True)
    factors, pivots = run(platform, ops.lu, with_corners(size, dtype, corners))
    np.testing.assert_allclose(wide(factors), with_corners(size, dtype, expected), rtol=4 * np.finfo(dtype).eps)
    assert pivots.tolist() == [[swap, *range(1, size)] for swap in swaps]


def test_lu_of_a_dense_matrix_with_one_subnormal_column(platform, size, dtype):
    real, imag = np.random.default_rng(0).standard_normal((2, size + 3, size))
    a = (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)
    a[:, 2] *= np.finfo(dtype).tiny / 16
    factors, pivots = run(platform, ops.lu, a)
    for step, row in enumerate(pivots):
        a[[step, row]] = a[[row, step]]
    product = (np.tril(wide(factors), -1) + np.eye(size + 3, size)) @ np.triu(wide(factors)[:size])
    assert (abs(product - a).max(0) < 100 * np.finfo(dtype).eps * abs(wide(a)).max(0)).all()


def test_triangular_solves(platform, size, dtype):
    def solves(a, *sides):
        return [ops.triangular_solve(a, b, *way[:2], transpose_a=way[2]) for way, b in zip(ways, sides, strict=True)]

    ways = list(itertools.product([True, False], [True, False], ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]))
    a = with_corners(size, dtype, [[[p, 0], [0, 1]] for p in extremes(dtype)])
    a[:, 2, 4], a[:, 5, 3] = 3, 2 - 1j if np.dtype(dtype).kind == "c" else 2
    x, expected, sides = np.random.default_rng(0).integers(-1, 2, (3, size, 3)).astype(dtype), [], []
    for left, lower, how in ways:
        triangle = (np.tril if lower else np.triu)(a)
        triangle = {"NO_TRANSPOSE": triangle, "TRANSPOSE": triangle.mT, "ADJOINT": triangle.mT.conj()}[how]
        expected.append(x if left else x.mT)
        sides.append((triangle @ x if left else x.mT @ triangle).astype(dtype))
    np.testing.assert_allclose(*map(flat, (run(platform, solves, a, *sides), expected)), atol=4 * np.finfo(dtype).eps)


def flat(arrays):
    return np.concatenate([x.ravel() for x in arrays])


def test_qr_is_orthogonal(platform, size, dtype):
    def q_and_r(a):
        factors = ops.qr(a)
        return ops.householder_product(factors[0], factors[1]), factors[0]

    scale = 0.8 if np.dtype(dtype).kind == "c" else 1  # So that a column's length is finite.
    a = with_corners(size, dtype, [[[p * scale, 1], [-p * scale, 3]] for p in extremes(dtype)])
    (q, r), limits = map(wide, run(platform, q_and_r, a)), np.finfo(dtype)
    assert abs(q.mT.conj() @ q - np.eye(size)).max() < 8 * limits.eps
    assert (abs(q @ np.triu(r) - a).max(1) <= 8 * limits.eps * abs(wide(a)).max(1) + limits.smallest_subnormal).all()


def test_cholesky(platform, size, dtype):
    a = with_corners(size, dtype, [[[p, p / 2], [p / 2, p]] for p in extremes(dtype).real[1:]])
    factor = wide(run(platform, ops.cholesky, a))
    np.testing.assert_allclose(factor @ factor.mT.conj(), a, rtol=100 * np.finfo(dtype).eps)
