"""What only some of JAX's functions, or its lowerings for other devices, emit."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from support.platforms import client_for

import xlacore.jax

NOT_YET_STABLE = ("cpu_csr_sparse_dense_ffi", "tridiagonal_solve_perturbed_ffi")
A = np.random.default_rng(0).standard_normal((2, 5, 5), np.float32) + 4 * np.eye(5, dtype=np.float32)


def assert_agree(actual, expected):
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert x.dtype == y.dtype
        np.testing.assert_allclose(np.asarray(x, complex), np.asarray(y, complex), 1e-4, 1e-4)


def from_each_text(function, *arguments, platform="cpu"):
    """The results of the function's StableHLO, as lowered, as exported and in the generic form, and of its HLO."""
    client, jitted = client_for("cpu"), jax.jit(function)
    lowered = jitted.trace(*arguments).lower(lowering_platforms=(platform,))
    unchecked = list(map(jax.export.DisabledSafetyCheck.custom_call, NOT_YET_STABLE))
    exported = jax.export.export(jitted, platforms=[platform], disabled_checks=unchecked)(*arguments)
    generic = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)
    programs = [*map(client.load_stablehlo, (lowered.as_text(), exported.mlir_module(), generic))]
    programs.append(client.load_hlo(lowered.as_text("hlo")))
    programs += [client.load_hlo(programs[0].to_hlo_text()), client.load_snapshot(programs[0].snapshot())]
    return [client.compile(program)(*arguments) for program in programs]


def reductions(a):
    bands = a[:, 0], a[:, 1], a[:, 2]
    solves = [lax.linalg.tridiagonal_solve(*bands, a, perturb_singular=perturb) for perturb in (False, True)]
    forms = lax.linalg.hessenberg(a), lax.linalg.tridiagonal(a), lax.linalg.tridiagonal(a, lower=False)
    return solves, forms, lax.linalg.schur(a), lax.linalg.schur(a, compute_schur_vectors=False)


def users_of_schur(a):
    return jax.scipy.linalg.sqrtm(a[0]), jax.scipy.linalg.solve_sylvester(a[0], a[1], a[0].T)


def bcsr_products(a):
    matrix = sparse.BCSR.fromdense(jnp.triu(a[0]), nse=20)
    return matrix @ a[1], matrix @ a[1, 0]


def small_types(a):
    x, y, q = a[0].astype(jnp.float8_e4m3fn), a[1].astype(jnp.float8_e5m2), a[0].astype(jnp.int4)
    mixed = lax.dot(x, y, preferred_element_type=jnp.float32)
    return (
        mixed,
        x * x + 1.5,
        jnp.argmax(y, 0),
        jnp.sort(x),
        q + np.arange(5).astype(jnp.int4),
        q[:, :2].view(jnp.uint8),
    )


def dot_algorithms(a):
    names = ("F16_F16_F16", "BF16_BF16_F32", "BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "F32_F32_F32")
    return [lax.dot(jnp.round(a[0]), a[1].astype(jnp.float8_e4m3fn).astype(a.dtype), precision=name) for name in names]


@pytest.mark.parametrize("function", [reductions, users_of_schur, bcsr_products, small_types, dot_algorithms])
def test_every_door_agrees_with_jaxlib(function):
    expected = jax.jit(function)(A)
    for actual in (xlacore.jax.jit(function)(A), *from_each_text(function, A)):
        assert_agree(actual, expected)


def test_a_bcsr_product_of_integers():
    def function(x):
        return sparse.BCSR((jnp.array([5, 6, 7]), jnp.array([0, 2, 1]), jnp.array([0, 2, 3])), shape=(2, 3)) @ x

    assert xlacore.jax.jit(function)(np.int32([1, 2, 3])).tolist() == [23, 14]


@pytest.mark.parametrize(("platform", "length"), [("interpreter", 50), ("cpu", 5), ("cpu", 200_000)])
def test_complex_cumulative_windows_take_linear_time(platform, length):
    def function(x):
        return [f(x, reverse=reverse) for reverse in (False, True) for f in (lax.cummax, lax.cummin, lax.cumlogsumexp)]

    real, imag = np.random.default_rng(0).uniform(-1, 1, (2, length))
    x, expected = np.round(real, 2) + 1j * imag, []
    for step in (1, -1):
        totals = (
            np.maximum.accumulate(x[::step]),
            np.minimum.accumulate(x[::step]),
            np.log(np.cumsum(np.exp(x[::step]))),
        )
        expected += [total[::step] for total in totals]
    with jax.enable_x64():
        assert_agree(xlacore.jax.jit(function, platform=platform)(x), expected)


def test_a_cumulative_sum_for_gpus():
    for actual in from_each_text(lambda a: lax.cumsum(a, 1), A, platform="cuda"):
        assert_agree(actual, np.cumsum(A, 1))


def test_a_ragged_dot_for_tpus():
    arguments = A[0], A, np.int32([3, 1])
    for actual in from_each_text(lax.ragged_dot, *arguments, platform="tpu"):
        assert_agree(actual, lax.ragged_dot(*arguments))


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("transpose", [True, False])
def test_q_is_applied_without_being_built(left, transpose):
    def function(a, b):
        factors, taus = jnp.linalg.qr(a, mode="raw")
        return lax.linalg.ormqr(factors.mT, taus, b if left else b.mT, left=left, transpose=transpose)

    a, b = np.random.default_rng(0).standard_normal((2, 100_000, 6), np.float32).view(np.complex64) / 16
    assert_agree(xlacore.jax.jit(function)(a, b), jax.jit(function)(a, b))
