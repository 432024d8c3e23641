"""Factorisations that are large enough to take steps of tasks give the same bits however those are run."""

import numpy as np
import pytest
from support.arrays import assert_matches
from support.objects import compile_objects, run_objects
from support.platforms import build, client_for

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu import compiler
from xlacore.backends.cpu.targets import jit_machine
from xlacore.hlo.evaluator import Evaluator

A = np.random.default_rng(0).standard_normal((400, 400)) / 20 + 3 * np.eye(400)


def everything(a):
    factors, taus = ops.qr(a)[0], ops.qr(a)[1]
    solves = [ops.triangular_solve(a, a, lower=lower) for lower in (True, False)]
    reflected = ops.householder_product(factors, taus), ops.householder_multiply(factors, taus, a, adjoint=True)
    return [ops.cholesky(a), ops.lu(a)[0], ops.lu(a[:, :4])[0], *solves, *reflected, ops.hessenberg(a)[0]]


COMPUTATION = build(everything, xc.Shape.of(A))


@pytest.fixture(scope="module")
def expected():
    return client_for("cpu").compile(COMPUTATION)(A)


def test_the_cores_change_nothing(expected, monkeypatch):
    monkeypatch.setattr(compiler, "jit_machine", lambda cpu: jit_machine(cpu)._replace(cores=64))
    monkeypatch.setenv("XLACORE_COLD_COMPILES", "1")
    assert_matches(client_for("cpu").compile(build(everything, xc.Shape.of(A)))(A), expected)


def test_an_object_gives_the_same(expected, tmp_path):
    assert_matches(run_objects(tmp_path, [(COMPUTATION, [A], expected)], cpu="native")[0], expected)


def test_an_object_for_arm_needs_no_library_for_its_atomics():
    (result,) = compile_objects([xc.AotComputationInstance(COMPUTATION, "factor")], triple="aarch64-linux-gnu")
    assert b"__aarch64" not in result.object_file_data and b"__atomic" not in result.object_file_data


def test_the_lowered_ops_mean_the_same():
    a = A[:21, :21] + 1j * A[21:42, :21]
    computation = build(everything, xc.Shape.of(a))
    lowered = xc.Compiler.get_for_platform("cpu").run_hlo_passes(xc.HloModule("m", computation.hlo))
    assert_matches(Evaluator().run(lowered.entry, [a]), Evaluator().run(computation.hlo, [a]), 200, scaled=True)
