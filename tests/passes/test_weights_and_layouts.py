"""Weights that are packed once, and the layout between convolutions."""

import re

import ml_dtypes
import numpy as np
import pytest
from support.arrays import assert_matches
from support.machines import AVX2, AVX512, NEON, optimized, schedules_on
from support.platforms import build, client_for, interpret

import xlacore as xc
from xlacore import ops
from xlacore.hlo.large_constants import Rearrangement, viewed

ROWS = (([1], [1]), ([], []))  # A dot of rows with rows.
NHWC = ("NHWC", "HWIO", "NHWC")


def whole(*sizes, dtype=np.float32):
    return np.random.default_rng(sizes).integers(-2, 3, sizes).astype(dtype)


def checked(function, *arguments):
    computation = build(function, *map(xc.Shape.of, arguments))
    expected = interpret(function, *arguments)
    for options in (xc.DebugOptions(), xc.DebugOptions(verify_passes=True)):
        assert_matches(client_for("cpu").compile(computation, debug_options=options)(*arguments), expected)
    return computation


def large_constants(machine, computation):
    constants = [i for i in optimized(machine, computation).instructions() if i.opcode == "constant"]
    return {i.shape.dimensions for i in constants if i.shape.size > 1000}


def held(x, array):
    return x.builder.constant(array)


PRODUCTS = {
    "plain": (lambda x: x @ held(x, whole(70, 192)), (50, 70)),
    "transposed": (lambda x: x @ ops.transpose(held(x, whole(96, 70)), [1, 0]), (2, 25, 70)),
    "on the left": (lambda x: ops.transpose(ops.dot_general(held(x, whole(96, 70)), x, ROWS) * 2, [1, 0]), (50, 70)),
    "reshaped": (lambda x: x @ ops.reshape(held(x, whole(70, 2, 96)), [70, 192]), (50, 70)),
    "one panel": (lambda x: x @ ops.transpose(held(x, whole(23, 70)), [1, 0]), (50, 70)),
    "bytes": (lambda x: x @ ops.convert_element_type(held(x, whole(70, 192, dtype="i1")), "f32"), (1, 70)),
    "bf16": (lambda x: x @ ops.convert_element_type(held(x, whole(70, 96, dtype=ml_dtypes.bfloat16)), "f32"), (1, 70)),
    "batched": (
        lambda x: ops.dot_general(x, held(x, whole(5, 96, 3, 7)), (([2, 1], [0, 3]), ([0], [2]))),
        (3, 7, 5, 9),
    ),
    "heads": (lambda x: ops.transpose(ops.reshape(x @ held(x, whole(70, 192)) + 1, [50, 4, 48]), [1, 0, 2]), (50, 70)),
    "convolution": (
        lambda x: ops.conv_general_dilated(x, held(x, whole(3, 3, 5, 384)), [1, 1], "SAME", None, None, NHWC, 2),
        (1, 9, 9, 10),
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_constant_weights_are_read_where_they_lie(name):
    function, sizes = PRODUCTS[name]
    computation = checked(function, whole(*sizes))
    for machine in (AVX512, AVX2, NEON):
        ((schedule, *_),) = schedules_on(machine, computation)
        assert f"{'lhs' if name == 'on the left' else 'rhs'} is read in place" in str(schedule)
        assert len(large_constants(machine, computation)) == 1


def in_groups(x, dtype, sizes, scale_sizes):
    weights = np.random.default_rng(sizes).integers(0, 16, sizes, np.uint8).astype(dtype)
    return (ops.convert_element_type(held(x, weights), "f32") - 3) * held(x, whole(*scale_sizes))


QUANTISED = {
    "plain": lambda x, t: x @ ops.reshape(in_groups(x, t, (3, 32, 50), (3, 1, 50)), [96, 50]),
    "by rows": lambda x, t: ops.reshape(in_groups(x, t, (50, 3, 32), (50, 3, 1)), [50, 96]) @ x,
    "two sums": lambda x, t: ops.dot_general(
        ops.reshape(x, [12, 8]),
        ops.transpose(in_groups(x, t, (5, 12, 10, 8), (10, 1)), [3, 0, 2, 1]),
        (([1, 0], [0, 3]), ([], [])),
    ),
}


@pytest.mark.parametrize(("dtype", "halves"), [(ml_dtypes.int4, 2), (ml_dtypes.uint4, 2), (np.int8, 1)])
@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_weights_are_read_at_their_own_width(name, dtype, halves):
    computation = checked(lambda x: QUANTISED[name](x, dtype), whole(96))
    assert [np.prod(sizes) for sizes in large_constants(AVX512, computation)] == [50 * 96 // halves]
    assert len(schedules_on(AVX512, computation)) == 1


def test_an_odd_number_of_four_bit_terms():
    checked(lambda x: x @ in_groups(x, ml_dtypes.int4, (97, 50), (50,)), whole(97))


def test_a_constant_with_another_use_is_not_held_twice():
    def function(x):
        table = held(x, whole(128, 70))
        return x @ ops.transpose(table, [1, 0]) @ table

    assert large_constants(AVX512, checked(function, whole(50, 70))) == {(128, 70)}


def test_cached_code_packs_the_constants_of_each_program():
    x = whole(50, 70)
    for weights in (whole(192, 70), -whole(192, 70)):
        checked(lambda x, weights=weights: x @ ops.transpose(held(x, weights), [1, 0]), x)


def test_programs_share_a_packed_constant():
    weights, packing = whole(70, 128), Rearrangement((70, 2, 64), (1, 0, 2))
    packed = viewed(weights, [packing])
    assert viewed(weights[:], [packing]) is packed and packed.ctypes.data % 64 == 0
    assert_matches(viewed(-weights, [packing]), -packed)


def test_an_invariant_is_packed_outside_all_loops():
    def repeated(step):
        def loop(x, w):
            state = ops.tuple(x.builder.constant(np.int32(0)), x, w)
            body = build(lambda s: ops.tuple(s[0] + 1, step(s[1], s[2]), s[2]), state.shape)
            return ops.while_(build(lambda s: s[0] < 5, state.shape), body, state)[1]

        return loop

    function = repeated(repeated(lambda x, w: ops.sign(ops.dot_general(x, w, ROWS) + x @ w)))
    module = optimized(AVX512, checked(function, whole(40, 128), whole(128, 128)))
    packings = [[i.shape.dimensions for i in c.instructions if i.opcode == "fusion"] for c in module.computations]
    assert [each for each in packings if (2, 128, 64) in each] == [packings[-1]]


def test_features_stay_last_between_convolutions():
    def function(x, v, w, u, bias):
        def convolved(x, w, groups=1):
            return ops.conv_general_dilated(x, w, [1, 1], "SAME", feature_group_count=groups)

        add, zero = build(ops.add, "f32[]", "f32[]"), np.float32(0)
        y = ops.max(convolved(x, v) + bias[:, None, None], 0)
        y = ops.reduce_window(y, zero, add, [1, 1, 2, 3], [1, 1, 2, 1], "SAME")
        y = y + ops.sign(convolved(y, w, 24) - ops.reduce(y, zero, add, [0, 2])[:, None, :])
        y = ops.pad(ops.concatenate([y, y[:, 3:9]], 1), zero, [(0, 0, 0), (1, 1, 0), (0, 2, 1), (0, 0, 0)])
        across = ops.reduce_window(y, zero, add, [1, 3, 1, 1], [1, 1, 1, 1], "SAME")
        return [ops.reduce(convolved(y, u), zero, add, [2]), across]

    arguments = whole(2, 3, 10, 7), whole(24, 3, 3, 3), whole(24, 1, 3, 3), whole(20, 32, 1, 1), whole(24)
    text = str(optimized(AVX512, checked(function, *arguments)))
    assert sorted(re.findall(r"f32\[([\d,]+)\] convolution", text)) == ["2,10,7,24", "2,11,7,20", "2,5,7,24"]
