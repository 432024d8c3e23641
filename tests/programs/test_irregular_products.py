"""The CSR product and the ragged dot, against their dense forms."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from support.platforms import PROCESSORS, Output, Program, build, client_for, run
from support.random_programs import OPTIONAL_PASSES

import xlacore as xc
from xlacore import ops

each_platform = pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda"])


def whole_numbers(dtype, *sizes):
    return np.random.default_rng(sizes).integers(-3, 4, sizes).astype(dtype)


@each_platform
@pytest.mark.parametrize(
    ("dtype", "rows", "width"),
    [
        (np.float32, 50, ()),
        (np.int64, 3, (1,)),
        (np.complex64, 9, (3,)),
        (np.float64, 40, (93,)),
        (np.float16, 7, (8,)),
    ],
)
def test_csr_dot(platform, dtype, rows, width):
    a, x = whole_numbers(np.int8, rows, 30), whole_numbers(dtype, 30, *width)
    a[1::4] = 0
    sparse = scipy.sparse.csr_array(a)
    scale = dtype(1 + 2j if x.dtype.kind == "c" else 1)
    result = run(platform, ops.csr_dot, sparse.data.astype(dtype) * scale, sparse.indices, sparse.indptr, x * scale)
    assert_array_equal(result, (a @ x * scale * scale).astype(dtype), strict=True)


@each_platform
def test_csr_dot_stays_inside_its_operands(platform):
    values, x = np.float32([np.nan, 1, 2, 4, np.nan]), np.float32([1, 10, 100])
    assert run(platform, ops.csr_dot, values, np.int32([0, -5, 99, 1, 0]), np.int32([1, 3, 2, 4]), x).tolist() == [
        201,
        0,
        40,
    ]
    assert run(platform, ops.csr_dot, values[1:4], np.uint8([0, 1, 2]), np.int64([-9, 1, 2**40]), x).tolist() == [
        1,
        420,
    ]
    assert run(platform, ops.csr_dot, values[:0], np.int32([]), np.int32([0, 0]), x).tolist() == [0]
    assert run(platform, ops.csr_dot, values, np.int32([0] * 5), np.int32([0, 5]), x[:0]).tolist() == [0]


def membership(sizes, length):
    """[..., group, position]"""
    ends = np.cumsum(np.maximum(sizes, 0), -1)[..., None]
    return (ends - np.maximum(sizes, 0)[..., None] <= np.arange(length)) & (np.arange(length) < ends)


@each_platform
@pytest.mark.parametrize("sizes", [[0, 33, 1, 0, 16], [5, -2, 7], [40, 99, 3], [50], []], ids=str)
def test_groups_of_rows(platform, sizes):
    lhs, rhs, sizes = whole_numbers(np.int8, 50, 7), whole_numbers(np.int8, len(sizes), 7, 5), np.int32(sizes)
    result = run(platform, lambda *xs: ops.ragged_dot(*xs, preferred_element_type="s32"), lhs, rhs, sizes)
    assert_array_equal(result, np.einsum("gm,mk,gkn->mn", membership(sizes, 50), lhs, rhs, dtype=np.int32), strict=True)


@each_platform
@pytest.mark.parametrize(
    ("formula", "ragged", "numbers"),
    [
        ("bpgm,pkmbf,kgnb->bpmfn", 2, ([1], [0], [3], [3], [1])),
        ("bpgm,pmbfk,kmnpb->gbfn", 1, ([0, 1, 4], [3, 1, 0], [2], [4], [])),
        ("gm,mfk,mkn->mfn", 0, ([2], [1], [0], [0], [])),
    ],
)
def test_every_kind_of_ragged_dimension(platform, formula, ragged, numbers):
    extents = {"b": 2, "p": 3, "g": 4, "m": 20, "k": 5, "f": 2, "n": 3}
    mask, *labels = formula.partition("->")[0].split(",")
    lhs, rhs = (whole_numbers(np.float32, *map(extents.get, each)) for each in labels)
    sizes = np.random.default_rng(0).multinomial(20, [0.1, 0, 0.6, 0.3], [extents[c] for c in mask[:-2]] or None)
    names = ("lhs_contracting_dims", "rhs_contracting_dims", "lhs_batch_dims", "rhs_batch_dims", "rhs_group_dims")
    attributes = dict(zip(names, numbers, strict=True), lhs_ragged_dims=[ragged], element_type="f32")
    computation = build(lambda x, *xs: x.apply("ragged-dot", *xs, **attributes), *map(xc.Shape.of, (lhs, rhs, sizes)))
    client = client_for(platform)
    result = client.compile(client.load_hlo(computation.to_hlo_text()))(lhs, rhs, sizes)
    assert_array_equal(result, np.einsum(formula, membership(sizes, 20), lhs, rhs), strict=True)


@pytest.mark.parametrize("skipped", [(), OPTIONAL_PASSES], ids=["optimised", "plain"])
def test_csr_dot_adds_in_order_on_every_processor(skipped):
    generator = np.random.default_rng(0)
    a = scipy.sparse.random_array((700, 90), density=0.3, format="csr", dtype=np.float32, rng=generator)
    arguments = [a.data, a.indices, a.indptr, generator.standard_normal((21, 90), np.float32)]

    def function(values, columns, starts, x):
        return [ops.csr_dot(-values, columns, starts, dense) * 2 for dense in (x.transpose([1, 0]), abs(x[0]))]

    program = Program(build(function, *map(xc.Shape.of, arguments)), arguments, [Output("matrix"), Output("vector")])
    program.disable_passes = skipped
    for cpu in PROCESSORS:
        program.check("cpu", cpu=cpu, verify_passes=True)
