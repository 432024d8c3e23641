"""Kernels that make one pass over a large array: chains of stencils, and sums over both rows and columns."""

import numpy as np
import pytest
from support.machines import MACHINES, run_on, schedules_on
from support.platforms import build, client_for, counted_loop, reducer
from support.processes import run_python
from support.shared_pass_programs import FAMILIES

import xlacore as xc
from xlacore import ops
from xlacore.hlo.ir import HloModule

ADD = reducer(ops.add, "f32")
rng = np.random.default_rng(0)


def whole(*sizes):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-2, 3, sizes).astype(np.float32)


def built(function, *arguments):
    return build(function, *map(xc.Shape.of, arguments))


def scratch(computation):
    return xc.Compiler.get_for_platform("cpu").compile(HloModule("test", computation.hlo)).scratch_size


def box(x):
    return sum(x[i : i - 2 or None, j : j - 2 or None] for i in range(3) for j in range(3))


@pytest.mark.parametrize("family", FAMILIES)
def test_random_ones_stay_within_their_buffers(family):
    source = f"""
        from support.platforms import PROCESSORS
        from support.shared_pass_programs import FAMILIES

        for seed in range(24):
            FAMILIES[{family!r}](seed).check("cpu", cpu=PROCESSORS[seed % len(PROCESSORS)], verify_passes=True)
    """
    run_python(source, timeout=None, XLACORE_GUARD="1")


@pytest.mark.parametrize("machine", ["avx512", "avx2"])
def test_a_chain_of_stencils_stores_no_whole_intermediate(machine):
    x = whole(1030, 1100)
    computation = built(lambda x: box(box(ops.pad(box(x), 1, [(1, 1, 0)] * 2))), x)
    ((default, *others),) = schedules_on(MACHINES[machine], computation)
    assert "overlapped tiles" in str(default) and default.sections[0].tasks >= 32
    for number in {0, len(others)}:
        result = run_on(MACHINES[machine], computation, [x], number)
        np.testing.assert_array_equal(result, box(box(np.pad(box(x), 1, constant_values=1))))


def test_a_cheap_stencil_is_computed_again_by_the_next():
    def laplacian(x):
        return x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]

    def fluxes(x):
        smooth = laplacian(x)
        steps = smooth[1:] - smooth[:-1]
        return steps[1:] * steps[:-1]

    x = whole(400, 400)
    ((default, *_),) = schedules_on(MACHINES["avx512"], computation := built(fluxes, x))
    assert len(default.nests) == 1
    np.testing.assert_array_equal(client_for("cpu").compile(computation)(x), fluxes(x))


def test_a_stencil_of_a_transpose_is_not_tiled():
    x = whole(1100, 1100)
    computation = built(lambda x: box(ops.transpose(box(x), [1, 0])), x)
    assert not any(default.extents for default, *_ in schedules_on(MACHINES["avx512"], computation))


@pytest.mark.parametrize("rows", [2048, 2063])
@pytest.mark.parametrize(
    "function",
    [lambda a, u, v: [(a @ v) @ a], lambda a, u, v: [u @ a, a @ v], lambda a, u, v: [a @ v, a @ (v + 1)]],
    ids=["dependent", "both sides", "one side"],
)
def test_products_of_one_matrix_with_vectors_share_a_pass(function, rows):
    arguments = whole(rows, 520), whole(rows), whole(520)
    computation = built(function, *arguments)
    cycles = sorted(default.cycles for default, *_ in schedules_on(MACHINES["avx512"], computation))
    assert sum(cycles[:-1]) < cycles[-1] / 10
    for result, expected in zip(client_for("cpu").compile(computation)(*arguments), function(*arguments), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_sums_of_columns_have_the_same_bits_for_any_tile():
    x = rng.standard_normal((2063, 520), np.float32)
    both = built(lambda x: [ops.reduce(x, 0, ADD, [0]), ops.reduce(x, 0, ADD, [1])], x)
    assert any(default.block_rows for default, *_ in schedules_on(MACHINES["avx512"], both))
    alone = client_for("cpu").compile(built(lambda x: ops.reduce(x, 0, ADD, [0]), x))(x)
    for machine in ("avx512", "small cache"):
        np.testing.assert_array_equal(run_on(MACHINES[machine], both, [x])[0], alone)


def test_a_loop_does_not_store_the_transpose_that_a_vector_multiplies():
    a, v = whole(300, 300), whole(300)
    computation = built(lambda a, v: counted_loop(2, lambda _, a, v: [a, ops.transpose(a, [1, 0]) @ v], a, v)[1], a, v)
    assert scratch(computation) < a.nbytes / 10
    np.testing.assert_array_equal(client_for("cpu").compile(computation)(a, v), a.T @ (a.T @ v))


@pytest.mark.parametrize("sizes", [(1 << 18,), (250_007,), (2000, 130)])
def test_sums_join_the_kernel_that_computes_their_terms(sizes):
    """As in the gradient of a chain of elementwise layers, which then stores no layer."""

    def layers(x, total):
        sums = []
        for k in range(3, 9):
            x = x * k / (x * x + 1)
            sums.append(total(x * x))
        return [x, *sums]

    x = rng.standard_normal(sizes, np.float32)
    computation = built(lambda x: layers(x, lambda y: ops.reduce(y, 0, ADD, range(len(sizes)))), x)
    assert scratch(computation) < x.nbytes / 10
    last, *sums = client_for("cpu").compile(computation)(x)
    expected, *exact = layers(x, lambda y: y.sum(dtype=np.float64))
    np.testing.assert_array_equal(last, expected)
    np.testing.assert_allclose(sums, exact, rtol=1e-6)
