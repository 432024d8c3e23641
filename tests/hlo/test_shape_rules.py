"""Each constraint refuses a program that breaks it, with the op's name and the rule."""

import re

import pytest

import xlacore as xc
from xlacore.element_type import F32, S32
from xlacore.hlo.compose import binary_computation, parameter
from xlacore.hlo.cost import computation_cost
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.verifier import verify


def apply(opcode, shapes, **attributes):
    return make(opcode, *(parameter(n, shape) for n, shape in enumerate(shapes.split())), **attributes)


def computation(opcode, shapes, **attributes):
    root = apply(opcode, shapes, **attributes)
    return HloComputation.reaching(opcode, root.operands, root)


ADD, LESS = binary_computation("add", F32), computation("compare", "f32[] f32[]", direction="LT")
NEGATE, FINITE = computation("negate", "f32[]"), computation("is-finite", "f32[]")
DRAW = computation("rng", "f32[] f32[]", shape="f32[]", distribution="uniform")
WINDOW = {"window_dimensions": [2], "window_strides": [1], "padding_low": [0], "padding_high": [0]}

# For each op: valid operands and attributes, their result, and changes that each break one rule.
# fmt: off
RULES = {
    "add": ("f32[2] f32[2]", {}, "f32[2]", [
        ("f32[2]", "takes 2"), ("f32[2] s32[2]", "same element type"), ("f32[2] f32[3]", "same dimensions"),
        ("(f32[]) (f32[])", "must be an array"), ("f32[] token[]", "must be an array"), ({"k": 1}, "no attribute k")]),
    "sine": ("c64[]", {}, "c64[]", [("s32[]", "floating-point or complex")]),
    "complex": ("f64[] f64[]", {}, "c128[]", [("f16[] f16[]", "f32 or f64")]),
    "compare": ("s32[2] s32[2]", {"direction": "LT"}, "pred[2]", [
        ({"direction": "<"}, "one of"), ({"direction": 3}, "must be a string"),
        ({"total_order": True}, "needs floats")]),
    "select": ("pred[2] f32[2] f32[2]", {}, "f32[2]", [
        ("s8[2] f32[2] f32[2]", "pred type"), ("pred[] f32[2] f32[2]", "same dim"),
        ("pred[] f32[] f64[]", "same element")]),
    "convert": ("f32[2]", {"element_type": "u8"}, "u8[2]", [({"element_type": "token"}, "cannot convert")]),
    "bitcast-convert": ("u8[3,4]", {"element_type": "f32"}, "f32[3]", [
        ("u8[3]", "last dimension must be 4"), ("u8[]", "last dimension"), ({"element_type": "f6e2m3fn"}, "6 bits"),
        ({"element_type": "c64"}, "each other")]),
    "reduce-precision": ("f32[]", {"exponent_bits": 1, "mantissa_bits": 0}, "f32[]", [
        ({"exponent_bits": 0}, "at least 1"), ({"mantissa_bits": -1}, "negative")]),
    "iota": ("", {"shape": "s32[2,3]{0,1}", "dimension": 1}, "s32[2,3]", [
        ({"dimension": 2}, "a dimension of"), ({"shape": "pred[2,3]"}, "type"), ({"dimension": 1.0}, "an integer")]),
    "broadcast": ("f32[2,3]", {"sizes": [2, 4, 3], "dimensions": [0, 2]}, "f32[2,4,3]", [
        ({"dimensions": [2, 0]}, "sorted"), ({"dimensions": [0, 3]}, "distinct"), ({"dimensions": [0, 1]}, "sizes of"),
        ({"sizes": [2, -1, 3]}, "negative"), ({"sizes": [2, 1 << 70, 3]}, "64 bits")]),
    "reshape": ("f32[2,3]", {"sizes": [6]}, "f32[6]", [({"sizes": [5]}, "6 elements"),
        ({"sizes": [-2, -3]}, "negative")]),
    "transpose": ("f32[2,3]", {"dimensions": [1, 0]}, "f32[3,2]", [({"dimensions": [0, 0]}, "reorder all 2")]),
    "reverse": ("f32[2]", {"dimensions": [0]}, "f32[2]", [({"dimensions": [-1]}, "distinct dimensions")]),
    "slice": ("f32[5]", {"starts": [0], "limits": [5], "strides": [2]}, "f32[3]", [
        ({"starts": [-1]}, "0 <= start"), ({"limits": [6]}, "limit <= size"), ({"strides": [0]}, "positive"),
        ({"starts": []}, "1 entries")]),
    "pad": ("f32[3] f32[]", {"low": [-1], "high": [2], "interior": [1]}, "f32[6]", [
        ("f32[3] f32[1]", "must be f32[]"), ({"interior": [-1]}, "negative"), ({"low": [-8]}, "crop more"),
        ({"low": [-(1 << 62)], "high": [1 << 62]}, "overflows")]),
    "concatenate": ("f32[2,3] f32[0,3]", {"dimension": 0}, "f32[2,3]", [
        ("", "at least one"), ({"dimension": 1}, "differ only"), ("f32[2] f32[]", "differ only"),
        ("f32[2] f16[2]", "same element"), ({"dimension": 2}, "a dimension of")]),
    "dynamic-slice": ("f32[4,4] u8[] u8[]", {"sizes": [2, 4]}, "f32[2,4]", [
        ("f32[4,4] u8[]", "2 start"), ("f32[4,4] u8[] s8[]", "one type"), ("f32[4,4] f32[] f32[]", "integer"),
        ("f32[4,4] u8[1] u8[1]", "scalar"), ({"sizes": [5, 1]}, "fit inside")]),
    "dynamic-update-slice": ("f32[4] f32[2] s32[]", {}, "f32[4]", [
        ("f32[4] f32[5] s32[]", "fit inside"), ("f32[4] f32[] s32[]", "fit inside"),
        ("f32[4] f64[2] s32[]", "same element")]),
    "gather": ("f32[2,5,6] s32[2,7,1]", {
        "offset_dims": [2], "collapsed_slice_dims": [1], "start_index_map": [1], "index_vector_dim": 2,
        "slice_sizes": [1, 1, 4], "operand_batching_dims": [0], "start_indices_batching_dims": [0]}, "f32[2,7,4]", [
        ("f32[2,5,6] f32[2,7,1]", "integer"), ("f32[2,5,6] s32[3,7,1]", "equal sizes"),
        ("f32[2,5,6] s32[2,7,2]", "2 entries"), ({"index_vector_dim": 4}, "index_vector_dim"),
        ({"offset_dims": [3]}, "offset_dims must be distinct"), ({"offset_dims": []}, "an entry for each"),
        ({"collapsed_slice_dims": [0]}, "with operand_batching_dims"),
        ({"start_index_map": [0]}, "with operand_batching_dims"),
        ({"start_indices_batching_dims": [2]}, "cannot hold"), ({"slice_sizes": [1, 1, 7]}, "fit inside"),
        ({"slice_sizes": [1, 2, 4]}, "must be 1"), ({"slice_sizes": [1, 0, 4]}, "must be 1")]),
    "scatter": ("f32[5,6] s32[7,1] f32[7,4]", {
        "to_apply": ADD, "update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0],
        "index_vector_dim": 1}, "f32[5,6]", [
        ("f32[5,6] s32[7,1]", "an update for each"), ("f32[5,6] s32[7,1] f32[8,4]", "indices' sizes"),
        ("f32[5,6] s32[7,1] f32[7]", "indices' sizes"), ("f32[5,6] s32[7,1] f32[7,7]", "fit inside"),
        ("f32[5,6] s32[7,1] f64[7,4]", "same element"), ({"to_apply": LESS}, "give f32[]"),
        ({"scatter_dims_to_operand_dims": [2]}, "distinct")]),
    "reduce": ("f32[2,3] f32[]", {"dimensions": [1], "to_apply": ADD}, "f32[2]", [
        ("f32[2,3]", "initial value for each"), ("f32[2,3] f32[2]", "must be f32[]"),
        ({"dimensions": [1, 1]}, "distinct"),
        ({"to_apply": binary_computation("add", S32)}, "must take (f32[], f32[])"),
        ({"to_apply": DRAW}, "side effects"), ("f32[2,3] f32[2,4] f32[] f32[]", "same dimensions"),
        ({"to_apply": "add"}, "must be a computation")]),
    "reduce-window": ("f32[4] f32[]", {"to_apply": ADD, **WINDOW, "base_dilations": [2], "window_dilations": [3]},
        "f32[4]", [({"window_dimensions": [0]}, "sizes must be positive"),
        ({"window_strides": [0]}, "strides must be positive"), ({"base_dilations": [0]}, "positive"),
        ({"padding_low": []}, "1 entries"), ({"window_dilations": [1 << 62]}, "overflows")]),
    "select-and-scatter": ("f32[4] f32[3] f32[]", {"select": LESS, "scatter": ADD, **WINDOW}, "f32[4]", [
        ("f32[4] f32[4] f32[]", "each of (3,) windows"), ({"select": ADD}, "give pred[]"),
        ({"scatter": LESS}, "give f32[]")]),
    "map": ("f32[3] f32[3]", {"to_apply": LESS}, "pred[3]", [
        ("f32[3] f32[2]", "same dimensions"), ("f32[3]", "must take (f32[])"),
        ({"to_apply": computation("tuple", "f32[] f32[]")}, "give a scalar")]),
    "sort": ("f32[3]", {"dimension": 0, "to_apply": LESS}, "f32[3]", [
        ({"dimension": 1}, "a dimension of"), ({"to_apply": ADD}, "give pred[]"),
        ("f32[3] s32[3]", "comparator must take")]),
    "topk": ("f32[2,3]", {"k": 2}, "(f32[2,2], s32[2,2])", [
        ({"k": 4}, "k must be"), ("f32[]", "k must be"), ("c64[3]", "type"), ("f32[4294967296]", "fit in s32")]),
    "dot": ("s8[2,3,4] s8[2,4,5]", {
        "element_type": "s32", "lhs_contracting_dims": [2], "rhs_contracting_dims": [1], "lhs_batch_dims": [0],
        "rhs_batch_dims": [0]}, "s32[2,3,5]", [
        ("s8[2,3,4] u8[2,4,5]", "same element"), ({"rhs_contracting_dims": [2]}, "contracting dimensions (2,) of"),
        ({"rhs_batch_dims": []}, "batch dimensions"), ({"lhs_batch_dims": [2]}, "distinct"),
        ({"precision": "LOW"}, "one of")]),
    "convolution": ("f32[2,4,9] f32[6,2,3]", {
        "element_type": "f32", "input_dimensions": [0, 1, 2], "kernel_dimensions": [0, 1, 2],
        "output_dimensions": [2, 0, 1],
        "window_strides": [2], "padding_low": [0], "padding_high": [0], "lhs_dilation": [1], "rhs_dilation": [1],
        "window_reversal": [0], "feature_group_count": 2}, "f32[6,4,2]", [
        ("f32[2,4,9] f32[6,2]", "one rank"), ("f32[2,4,9] f32[5,2,3]", "divide the 5 output"),
        ("f32[2,4,9] f32[6,2,0]", "positive"), ({"feature_group_count": 1}, "times the 2 input"),
        ({"batch_group_count": 2}, "one of them 1"),
        ({"feature_group_count": 1, "batch_group_count": 3}, "divide the batch"),
        ({"output_dimensions": [0, 0, 1]}, "distinct"), ({"window_reversal": [2]}, "0 and 1"),
        ({"lhs_dilation": [1, 1]}, "1 entries")]),
    "cholesky": ("f32[2,3,3]", {"lower": True}, "f32[2,3,3]", [
        ("f32[2,3]", "square"), ("f32[3]", "rank 2"), ("s32[3,3]", "type"), ({"lower": "yes"}, "a bool")]),
    "triangular-solve": ("f32[3,3] f32[3,2]", {
        "left_side": True, "lower": True, "unit_diagonal": False, "transpose_a": "ADJOINT"}, "f32[3,2]", [
        ({"left_side": False}, "as many columns"), ("f32[1,3,3] f32[3,2]", "batch"), ({"transpose_a": "T"}, "one of")]),
    "householder-multiply": ("f32[4,5] f32[4,3] f32[2]", {}, "f32[4,5]", [("f32[3,5] f32[4,3] f32[2]", "k <= m")]),
    "householder-product": ("f32[4,3] f32[2]", {}, "f32[4,3]", [("f32[3,4] f32[2]", "m >= n"),
        ("f32[4,3] f32[]", "m >= n")]),
    "hessenberg": ("f32[2,3,3]", {}, "(f32[2,3,3], f32[2,2])", [("f32[2,3]", "square"), ("f32[0,0]", "empty")]),
    "tridiagonal": ("c64[3,3]", {"lower": True}, "(c64[3,3], f32[3], f32[2], c64[2])", [("s32[3,3]", "type")]),
    "tridiagonal-solve": ("f32[3,2] f32[3] f32[3] f32[3]", {}, "f32[3,2]", [
        ("f32[3,2] f32[3] f32[3] f32[2]", "each diagonal"), ("f32[3] f32[3] f32[3] f32[3]", "rank 2")]),
    "csr-dot": ("f32[5] s32[5] s64[3] f32[4,6]", {}, "f32[2,6]", [("f32[5] s32[4] s32[3] f32[4]", "a column for each"),
        ("f32[5] s32[5] s32[0] f32[4]", "last entry"), ("f32[5] s32[5] s32[3] f64[4]", "same element type"),
        ("f32[5] f32[5] s32[3] f32[4]", "integer"), ("f32[5] s32[5] s32[3] f32[]", "vector or a matrix")]),
    "ragged-dot": ("f32[7,3] f32[2,3,5] s32[2]", {
        "element_type": "f32", "lhs_contracting_dims": [1], "rhs_contracting_dims": [1], "lhs_ragged_dims": [0],
        "rhs_group_dims": [0]}, "f32[7,5]", [
        ("f32[7,3] f32[2,3,5] s32[3]", "3 groups"), ("f32[7,3] f32[2,3,5] s32[1,2]", "must be a vector"),
        ({"lhs_ragged_dims": [1]}, "just where rows"), ({"lhs_ragged_dims": []}, "one dimension"),
        ({"rhs_group_dims": [1]}, "distinct"), ({"lhs_ragged_dims": [2]}, "rank 2")]),
    "fft": ("c64[2,3]", {"fft_type": "IRFFT", "fft_length": [5]}, "f32[2,5]", [
        ({"fft_length": [6]}, "last dimensions (4,)"), ({"fft_length": []}, "1 to 3"), ({"fft_type": "RFFT"},
        "f32 or f64")]),
    "batch-norm-training": ("f32[2,3] f32[3] f32[3]", {"epsilon": 0.1, "feature_index": 1},
        "(f32[2,3], f32[3], f32[3])", [({"feature_index": 0}, "scale must be f32[2]"),
        ({"feature_index": 2}, "a dimension of"), ({"epsilon": "1"}, "a float")]),
    "rng": ("s32[] s32[]", {"shape": "s32[3]", "distribution": "uniform"}, "s32[3]", [
        ({"distribution": "normal"}, "floating-point"), ({"shape": "f32[3]"}, "must be f32[]")]),
    "rng-bit-generator": ("u64[3]", {"shape": "u8[3]", "algorithm": "PHILOX"}, "(u64[3], u8[3])", [
        ({"algorithm": "THREE_FRY"}, "must be u64[2]"), ({"shape": "pred[3]"}, "type")]),
    "get-tuple-element": ("(f32[],s8[2])", {"index": 1}, "s8[2]", [({"index": -1}, "name an element"),
        ("f32[2]", "a tuple")]),
    "call": ("f32[] f32[]", {"to_apply": LESS}, "pred[]", [("f32[]", "must take (f32[])")]),
    "while": ("f32[]", {"condition": FINITE, "body": NEGATE}, "f32[]", [
        ({"condition": NEGATE}, "give pred[]"), ({"body": FINITE}, "give f32[]"), ("f64[]", "must take (f64[])")]),
    "conditional": ("pred[] f32[] f32[]", {"branches": [NEGATE, NEGATE]}, "f32[]", [
        ("u32[] f32[] f32[]", "selector must be"), ("s32[] f32[]", "an operand for each"),
        ({"branches": []}, "at least one"), ({"branches": [NEGATE, FINITE]}, "branch 1 must")]),
}
# fmt: on


@pytest.mark.parametrize("opcode", RULES)
def test_rules(opcode):
    shapes, attributes, result, changes = RULES[opcode]
    assert apply(opcode, shapes, **attributes).shape == xc.Shape.parse(result)
    for change, message in changes:
        given = (change, attributes) if isinstance(change, str) else (shapes, attributes | change)
        with pytest.raises(xc.InvalidArgumentError, match=f"^{opcode}: .*{re.escape(message)}"):
            apply(opcode, given[0], **given[1])
    for name in attributes.keys() - {"feature_group_count"}:
        with pytest.raises(xc.InvalidArgumentError):
            apply(opcode, shapes, **{key: value for key, value in attributes.items() if key != name})


def test_an_unknown_op_is_named():
    with pytest.raises(xc.UnimplementedError, match="'frobnicate'"):
        make("frobnicate")


def test_the_verifier_names_what_is_wrong_and_where():
    x = parameter(0, "f32[2]")
    good = make("negate", x)
    lying = Instruction(good.definition, (x,), {}, xc.Shape.parse("f32[9]"))
    state = make("rng-state")
    verify(HloModule("m", HloComputation("f", [x, good], good)))
    verify(HloModule("m", HloComputation("f", [state], state)), allow_internal=True)
    for instructions, root, message in (
        ([x, lying], lying, r"f, instruction 1: negate: its operands give f32\[2\]"),
        ([good, x], good, "does not come before"),
        ([x, good, good], good, "twice"),
        ([x], good, "root"),
        ([state], state, "only the compiler"),
    ):
        with pytest.raises(xc.InvalidArgumentError, match=message):
            verify(HloModule("m", HloComputation("f", instructions, root)))


@pytest.mark.parametrize(
    ("opcode", "cost"),
    [
        ("add", (2, 0)),
        ("sine", (0, 1)),
        ("transpose", (0, 0)),
        ("dot", (2 * 2 * 3 * 4 * 5, 0)),
        ("convolution", (2 * 48 * 6, 0)),
        ("reduce", (4, 0)),
        ("map", (3, 0)),
        ("while", (2, 0)),
        ("conditional", (1, 0)),
    ],
)
def test_costs(opcode, cost):
    assert computation_cost(computation(opcode, RULES[opcode][0], **RULES[opcode][1])) == cost


def test_shared_callees_are_counted_without_being_walked_again():
    callee, x = NEGATE, parameter(0, "f32[]")
    for _ in range(60):
        callee = HloComputation.reaching("twice", [x], make("call", make("call", x, to_apply=callee), to_apply=callee))
    assert computation_cost(callee).flops == 1 << 60
