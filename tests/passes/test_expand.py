"""Expansions mean what the ops that they replace mean, and their size does not grow with the data."""

import functools

import numpy as np
import pytest
from support import program_steps as steps
from support.arrays import ELEMENT_TYPES, assert_matches, sample
from support.platforms import build, client_for
from support.program_control import map_
from support.random_programs import structural_program

from xlacore import Shape, ops
from xlacore.element_type import C64, F32, F64
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.verifier import verify
from xlacore.passes.expand import expand

OPCODES = {"map", "rng", "rng-bit-generator", "cholesky", "triangular-solve", "lu", "qr", "householder-product"}
OPCODES |= {"householder-multiply", *(f"batch-norm-{kind}" for kind in ("inference", "training", "grad"))}


def expanded(computation):
    new = {}
    for old in computation.instructions:
        rebuilt = old.with_operands(new[operand] for operand in old.operands)
        new[old] = expand(rebuilt) if old.opcode in OPCODES else rebuilt
    return HloComputation.reaching("expanded", computation.parameters, new[computation.root], list(new.values()))


def run_expanded(computation, arguments):
    module = HloModule("expanded", expanded(computation.hlo))
    verify(module, allow_internal=True)
    return Evaluator(RunEnvironment(seed=1)).run(module.entry, arguments)


def check(function, *arguments):
    computation = build(function, *map(Shape.of, arguments))
    expected = Evaluator().run(computation.hlo, arguments)
    assert_matches(run_expanded(computation, arguments), expected, 200, scaled=True)


def dominant(element_type, *sizes):
    return sample(element_type, *sizes) / (4 * sizes[-1] + 1) + np.eye(sizes[-1], dtype=element_type.dtype) * 2


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
def test_random_cases(element_type):
    program = structural_program(
        element_type, [map_, steps.rng, steps.rng_bit_generator, steps.batch_norm, steps.solve]
    )
    program.assert_results(run_expanded(program.computation, program.arguments))


SIZES = [(C64, 0), (C64, 1), (C64, 3), (F32, 8), (C64, 12), (F64, 33), (C64, 70)]


@pytest.mark.parametrize(("element_type", "n"), [*SIZES, (F32, 515)], ids=str)
def test_cholesky_and_solves_ignore_the_other_triangle(element_type, n):
    a = np.where(np.tri(n, dtype=bool), dominant(element_type, 1 + (n < 100), n, n), np.nan)
    b = sample(element_type, len(a), n, 2)
    check(lambda a, b: [ops.cholesky(a), ops.triangular_solve(a, b)], a, b)
    if n < 100:
        check(
            lambda a, b: [ops.cholesky(a, False), ops.triangular_solve(a, b, False, False, True, "ADJOINT")], a.mT, b.mT
        )


@pytest.mark.parametrize("n", [3, 12, 70])
def test_only_the_matrix_that_is_not_positive_definite_fails(n):
    a = dominant(F32, 3, n, n)
    a[1, 1, 1], a[2, -1, -1] = -1, 0
    factors = run_expanded(build(ops.cholesky, Shape.of(a)), [a])
    assert np.isnan(factors).sum(axis=(1, 2)).tolist() == [0, n * n, n * n]


@pytest.mark.parametrize(("element_type", "n"), SIZES, ids=str)
@pytest.mark.parametrize(("taller", "wider"), [(0, 0), (5, 0), (0, 3)])
def test_lu_and_qr(element_type, n, taller, wider):
    a = sample(element_type, 2, n + taller, n + wider)
    check(ops.lu, a)
    check(lambda a: [(qr := ops.qr(a)), ops.householder_product(qr[0][..., :n], qr[1])], a)


@pytest.mark.parametrize(("element_type", "n"), SIZES, ids=str)
@pytest.mark.parametrize("adjoint", [False, True])
def test_multiplying_by_reflectors(element_type, n, adjoint):
    a, b = sample(element_type, 2, n + 5, n), sample(element_type, 2, n + 5, 3)
    check(lambda a, b: ops.householder_multiply(ops.qr(a)[0], ops.qr(a)[1], b, adjoint), a, b)


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_singular_and_badly_scaled_matrices(scale):
    a = np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]]) * np.float32(scale)
    check(lambda a: [ops.lu(a), ops.qr(a)], a)


@pytest.mark.parametrize("function", [ops.cholesky, ops.lu, ops.qr, lambda a: ops.triangular_solve(a, a)])
def test_code_size_does_not_grow_with_the_matrix(function):
    @functools.cache
    def size(n):
        return len(list(HloModule("m", expanded(build(function, f"f32[{n},{n}]").hlo)).instructions()))

    assert size(1024) == size(16384)


@pytest.mark.parametrize("n", [4, 70])
def test_generated_code_for_factorisations(n):
    """Objects, and hosts without SciPy, run these at every size."""
    a = dominant(F32, n, n)
    computation = build(
        lambda a: [ops.cholesky(a), ops.lu(a), ops.householder_product((qr := ops.qr(a))[0], qr[1])], Shape.of(a)
    )
    client = client_for("cpu")
    result = client.compile(client.load_module(HloModule("m", expanded(computation.hlo))))(a)
    assert_matches(result, Evaluator().run(computation.hlo, [a]), 200, scaled=True)
