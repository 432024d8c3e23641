"""Calls of LAPACK from generated code, against the interpreter's SciPy wrappers and NumPy loops."""

import numpy as np
import pytest
from support.platforms import build, client_for, counted_loop, interpret, run
from support.processes import run_python

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu.linalg.selection import use_kernels
from xlacore.backends.cpu.targets import jit_machine
from xlacore.hlo.evaluator import Evaluator
from xlacore.passes.library_calls import use_lapack

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def normal(rng, dtype, *sizes):
    real, imag = rng.standard_normal((2, *sizes))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def leaves(value):
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, tuple) else [value]


def assert_agrees(function, *arguments):
    computation = build(function, *map(xc.Shape.of, arguments))
    executable = client_for("cpu").compile(computation)
    module = use_lapack(xc.HloModule("m", computation.hlo))
    assert " lapack(" in str(module)
    by_host = Evaluator().run(module.entry, arguments)
    results = leaves(executable(*arguments)), leaves(by_host), leaves(interpret(function, *arguments))
    for native, hosted, expected in zip(*results, strict=True):
        tolerance = 5000 * np.finfo(arguments[0].dtype).eps * np.nanmax(abs(expected), initial=1)
        np.testing.assert_allclose(native, expected, rtol=0, atol=tolerance)
        np.testing.assert_allclose(hosted, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "size"), [((), 1), ((), 3), ((2, 9), 5), ((2,), 19)])
def test_decompositions(rng, dtype, batch, size):
    def function(square, tall, wide):
        return [
            *(square.apply("eigh", lower=lower) for lower in (True, False)),
            *(square.apply("eig", left=left, right=right) for left in (True, False) for right in (True, False)),
            *(x.apply("pivoted-qr") for x in (tall, wide)),
            *(x.apply("svd", compute_uv=uv, full_matrices=full) for x in (tall, wide) for uv, full in modes),
        ]

    modes = [(True, True), (True, False), (False, False)]
    shapes = (size, size), (size + 2, size), (size, 2 * size)
    assert_agrees(function, *(normal(rng, dtype, *batch, *shape) for shape in shapes))


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_factorisations(rng, dtype):
    """The GPU leaves these to the host's LAPACK."""

    def function(positive, tall):
        solves = [
            ops.triangular_solve(positive, positive if left else tall, left_side=left, lower=lower, transpose_a=how)
            for left, lower, how in [(True, True, "NO_TRANSPOSE"), (False, True, "ADJOINT"), (True, False, "TRANSPOSE")]
        ]
        factors = [ops.cholesky(positive, lower=lower) for lower in (True, False)]
        return [
            *solves,
            *factors,
            ops.lu(tall),
            ops.qr(tall),
            ops.householder_product(ops.qr(tall)[0], ops.qr(tall)[1]),
        ]

    a = normal(rng, dtype, 2, 101, 101)
    assert_agrees(function, (a @ a.mT.conj() / 101 + np.eye(101)).astype(dtype), normal(rng, dtype, 2, 120, 101))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_decompositions_in_stages_keep_the_librarys_signs(rng, dtype):
    def function(square, *others):
        modes = [(True, True), (True, False), (False, False)]
        return [
            *(square.apply("eigh", lower=lower) for lower in (True, False)),
            *(x.apply("svd", compute_uv=uv, full_matrices=full) for x in others for uv, full in modes),
        ]

    arguments = [normal(rng, dtype, 3, *shape) for shape in [(30, 30), (70, 27), (28, 60), (29, 41)]]
    for x in arguments:
        x[1, 2, 2] = np.nan
    computation = build(function, *map(xc.Shape.of, arguments))
    executable = client_for("cpu").compile(computation)
    assert " linalg(" in executable.hlo_text()
    by_meanings = Evaluator().run(use_kernels(xc.HloModule("m", computation.hlo), jit_machine(None)).entry, arguments)
    for results in (executable(*arguments), by_meanings):
        for actual, expected in zip(leaves(results), leaves(interpret(function, *arguments)), strict=True):
            np.testing.assert_allclose(actual[::2], expected[::2], rtol=0, atol=5000 * np.finfo(dtype).eps)
            assert np.isnan(actual[1]).all()


def test_a_decomposition_whose_sweeps_are_shared(rng):
    a = normal(rng, np.complex64, 2, 420, 401)
    values, u, vh = run("cpu", lambda x: x.apply("svd", compute_uv=True, full_matrices=False), a)
    np.testing.assert_allclose(u * values[:, None] @ vh, a, atol=1e-4)
    np.testing.assert_allclose([u.mT.conj() @ u, vh @ vh.mT.conj()], [[np.eye(401)] * 2] * 2, atol=1e-5)


def test_only_a_matrix_that_fails_gives_nan(rng):
    a = normal(rng, np.float32, 4, 6, 6)
    a[1, 2, 0], a[3, 0, 0] = np.nan, np.inf
    results = run(
        "cpu",
        lambda x: [x.apply("eig", left=False, right=True), x.apply("svd", compute_uv=True, full_matrices=False)],
        a,
    )
    for result in leaves(results):
        assert np.isnan(result[1::2]).all() and np.isfinite(result[::2]).all()


def test_a_decomposition_in_a_loop(rng):
    def function(a):
        return counted_loop(3, lambda _, x: [x + x.apply("eigh", lower=True)[0][None, :]], a)

    assert_agrees(function, normal(rng, np.float64, 4, 4))


@pytest.mark.parametrize(
    ("opcode", "attributes"), [("svd", {"compute_uv": True, "full_matrices": False}), ("eigh", {"lower": True})]
)
def test_a_workspace_past_32_bits_is_refused(opcode, attributes):
    with pytest.raises(xc.ResourceExhaustedError, match="too large for LAPACK"):
        client_for("cpu").compile(build(lambda x: x.apply(opcode, **attributes), "f32[50000,50000]"))


def test_users_cannot_name_a_routine():
    builder = xc.ComputationBuilder(client_for("cpu"), "sly")
    with pytest.raises(xc.XlaError, match="lapack"):
        call = builder.parameter(0, "f32[1,2,2]").apply("lapack", call="sgetrf 9 9 @0", shape="(f32[1,2,2])")
        client_for("cpu").compile(builder.build(call))


def test_scipy_imports_as_usual_after_its_routines_were_taken_alone():
    run_python("""
        import sys
        from xlacore.hlo.ops.lapack import has_lapack
        assert has_lapack() and "scipy.linalg" not in sys.modules
        import scipy.linalg.cython_lapack
        assert scipy.linalg.cython_lapack.__pyx_capi__ and scipy.linalg.det(2 * np.eye(3)) == 8
    """)


def test_the_library_runs_on_the_clients_threads_and_keeps_its_own_setting():
    script = """
        import ctypes, hashlib, os, time
        os.environ.update(XLACORE_NUM_THREADS="1", OPENBLAS_NUM_THREADS="%d")
        import scipy.linalg
        from support.platforms import build, client_for

        get_threads = ctypes.CDLL(scipy.linalg.cython_lapack.__file__).scipy_openblas_get_num_threads
        x, before = np.random.default_rng(0).standard_normal((500, 500)), get_threads()
        svd = build(lambda x: x.apply("svd", compute_uv=True, full_matrices=False), "f64[500,500]")
        executable = client_for("cpu").compile(svd)
        time.sleep(0.3)  # New threads of the library spin for a while.
        own, everyones = time.thread_time(), time.process_time()
        results = executable(x)
        own, everyones = time.thread_time() - own, time.process_time() - everyones
        assert everyones < 1.2 * own and get_threads() == before
        print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
    """
    assert run_python(script % 1).stdout == run_python(script % 2).stdout != ""
