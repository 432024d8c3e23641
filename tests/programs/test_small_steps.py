"""Small reads and updates in loops: their values against the interpreter, and that they stay small."""

import re

import numpy as np
import pytest
from support.arrays import assert_matches
from support.platforms import PROCESSORS, build, client_for, counted_loop, interpret, reducer

import xlacore as xc
from xlacore import ops

ADD, MAX = reducer(ops.add, "f32"), reducer(ops.max, "f32")
rng = np.random.default_rng(0)
ZERO = np.int32(0)


def whole(*sizes):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-4, 5, sizes).astype(np.float32)


def compiled(function, *arguments, cpu=None):
    """The executable, once it has given the interpreter's results."""
    computation = build(function, *map(xc.Shape.of, arguments))
    options = xc.DebugOptions(cpu=cpu, verify_passes=True)
    executable = client_for("cpu").compile(computation, debug_options=options)
    results, expected = executable(*arguments), interpret(function, *arguments)
    for actual, wanted in zip(*([x] if isinstance(x, np.ndarray) else x for x in (results, expected)), strict=True):
        assert_matches(actual, wanted)
    return executable


def positions(like, size, element_type="s32"):
    return ops.iota(like.builder, xc.Shape.array(element_type, [size]), 0)


def row(x, k):
    return ops.reshape(ops.dynamic_slice(x, [k, ZERO], [1, x.shape.dimensions[1]]), [x.shape.dimensions[1]])


def column(x, k):
    return ops.dynamic_slice(x, [ZERO, k], [x.shape.dimensions[0], 1])


def wrapped(k, size):
    return ops.select(k < 0, k + size, k)


def loop(start, test, step, body, *state):
    """The state after a loop whose counter goes from `start` by `step` while `test` holds."""
    shape = xc.Shape.tuple(start.shape if isinstance(start, xc.Op) else xc.Shape.of(start), *(x.shape for x in state))
    following = build(lambda s: [s[0] + step, *body(s[0], *(s[k + 1] for k in range(len(state))))], shape)
    final = ops.while_(build(lambda s: test(s[0]), shape), following, ops.tuple(start, *state))
    return [final[k + 1] for k in range(len(state))]


@pytest.mark.parametrize(
    ("start", "test", "step", "is_decided"),
    [
        (np.int8(0), lambda k: k < 40, 1, True),
        (np.int8(39), lambda k: k >= 0, -3, True),
        (np.int8(2), lambda k: (k < 40) & (k != 30), 2, True),
        (np.int8(-5), lambda k: k <= 20, 1, False),
        (np.int8(100), lambda k: k > 50, 10, False),  # It ends by wrapping around.
        (np.int8(100), lambda k: (k < 127) & (k != -106), 10, False),  # It wraps, and goes on below zero.
    ],
)
def test_a_counters_bounds_decide_its_tests_unless_it_could_wrap(start, test, step, is_decided):
    def count(x):
        return loop(start, test, step, lambda k, x: [x * 3 + ops.convert_element_type(wrapped(k, 40), "s32")], x)

    assert ("select(" not in compiled(count, np.int32(1)).hlo_text()) == is_decided


@pytest.mark.parametrize("narrow", ["s8", "u8", "s32"])
def test_a_round_trip_through_a_narrower_type_goes_only_if_every_value_fits(narrow):
    def count(x):
        return counted_loop(
            200, lambda k, x: [x * 3 + ops.convert_element_type(ops.convert_element_type(k, narrow), "s64")], x
        )

    compiled(count, np.int64(1))


@pytest.mark.parametrize("other_side_writes", [False, True])
def test_a_choice_between_versions_moves_into_the_updates(other_side_writes):
    def step(k, h, flags):
        first = ops.dynamic_update_slice(h, ops.dynamic_slice(flags, [k], [1]), [k])
        second = ops.dynamic_update_slice(first, ops.dynamic_slice(flags, [k], [2]) * 2, [k * 7])
        other = ops.dynamic_update_slice(h, np.float32([9]), [k + 1]) if other_side_writes else h
        return ops.select(ops.reshape(ops.dynamic_slice(flags, [k], [1]), []) > 0, second, other), flags

    executable = compiled(lambda h, flags: counted_loop(300, step, h, flags), whole(300), whole(300))
    assert "f32[300] select(" not in executable.hlo_text()


@pytest.mark.parametrize("index_type", ["int32", "uint8"])
@pytest.mark.parametrize("mask_dimension", [0, 1])
def test_a_choice_for_each_item_moves_into_a_batched_scatter(index_type, mask_dimension):
    def update(h, indices, values, flags):
        numbers = xc.ops.ScatterDimensionNumbers([], [1], [1], 1, [0], [0])
        mask = ops.broadcast_in_dim(flags > 0, h.shape.dimensions, [mask_dimension])
        return ops.select(mask, h, ops.scatter(h, indices, values, ADD, numbers))

    indices = np.array([[0], [255], [7], [7], [200], [3]], index_type)
    executable = compiled(update, whole(6, 300), indices, whole(6), whole((6, 300)[mask_dimension]))
    assert ("f32[6,300] select(" in executable.hlo_text()) == (mask_dimension == 1)


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize("direction", ["LT", "LE", "GT", "GE"])
def test_masked_sums_and_updates_skip_idle_vectors(direction, cpu):
    def masked(a, limit):
        mask, x = ops.compare(positions(a, 75), limit, direction), row(a, limit)
        product = ops.select(mask, x, 0) @ ops.select(mask, ops.reshape(column(a, limit), [75]), 0)
        largest = ops.reduce(ops.select(mask, x, -np.inf), -99, MAX, [0])
        updated = ops.dynamic_update_slice(a, ops.reshape(ops.select(mask, x * 2 + 1, x), [1, 75]), [limit, ZERO])
        return product, largest, updated

    a = whole(75, 75)
    executable = compiled(masked, a, ZERO, cpu=cpu)
    for limit in map(np.int32, [-(2**31), -1, 1, 15, 16, 17, 31, 32, 63, 64, 74, 75, 2**31 - 1]):
        for actual, expected in zip(executable(a, limit), interpret(masked, a, limit), strict=True):
            assert_matches(actual, expected)


def test_one_masked_factor_does_not_hide_the_others_nan():
    def product(x, y, limit):
        return ops.select(positions(x, 100) < limit, x, 0) @ y

    y = whole(100)
    y[90] = np.nan
    compiled(product, whole(100), y, np.int32(5))


@pytest.mark.parametrize("shift", [0, 1])
def test_an_update_reads_in_place_only_what_it_replaces(shift):
    def step(k, a):
        old = ops.dynamic_slice(a, [k, ZERO], [2, 40])
        return [ops.dynamic_update_slice(a, old + (old[:, ::-1] if shift else old), [k, ZERO])]

    executable = compiled(lambda a: counted_loop(12, step, a), whole(50, 40))
    assert executable.hlo_text().count(" fusion(") == 1 + shift


@pytest.mark.parametrize("reads_all", [False, True])
def test_an_array_that_loops_walk_by_columns_is_transposed(reads_all):
    def inner(k, a, b):
        return ops.dynamic_update_slice(a, ops.max(column(a, k) - column(b, k), -9), [ZERO, k + 1]), b

    def outer(_, a, b):
        a, _ = counted_loop(28, inner, a, b)
        return ops.dynamic_update_slice(a * 2 if reads_all else a, a[:, 3:4], [ZERO, ZERO]), b

    executable = compiled(lambda a, b: counted_loop(3, outer, a, b), whole(50, 30), whole(50, 30))
    assert (
        "f32[1,50] dynamic-slice(" in executable.hlo_text() and "f32[50,1] dynamic-slice(" not in executable.hlo_text()
    )


def test_every_branch_has_its_loops_transposed():
    def branch(offset):
        def step(k, a):
            return [ops.dynamic_update_slice(a, column(a, k) + offset, [ZERO, k + 1])]

        return build(lambda a: counted_loop(28, step, a)[0], "f32[50,30]")

    executable = compiled(lambda k, a: ops.conditional(k, [branch(1), branch(2)], [a, a]), np.int32(1), whole(50, 30))
    assert "f32[50,1] dynamic-slice(" not in executable.hlo_text()


@pytest.mark.parametrize(
    ("lhs", "rhs", "summed", "batch"),
    [
        ((30, 40), (40,), ([1], [0]), ([], [])),
        ((30, 40), (30, 1), ([0], [0]), ([], [])),
        ((5, 20, 3, 7), (7, 3, 20), ([1, 3], [2, 0]), ([2], [1])),
        ((3, 1, 33), (33, 6, 3), ([2], [0]), ([0], [2])),
    ],
)
def test_a_product_with_a_vector_takes_in_what_computes_its_matrix(lhs, rhs, summed, batch):
    def product(x, y):
        return ops.dot_general(x * 2 + x, y - 1, (summed, batch))

    assert " dot(" not in compiled(product, whole(*lhs), whole(*rhs)).hlo_text()


def element(x, k):
    return ops.reshape(ops.dynamic_slice(x, [k], [1]), [])


def scrambled(x):
    """Long enough to be worth computing ahead, and exact."""
    for k in range(6):
        x = (x * 5 + k) ^ (x >> 3)
    return x


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize(
    ("start", "test", "step"),
    [
        (np.int32(0), lambda k: k < 300, 1),
        (np.int32(299), lambda k: k >= 0, -2),
        (np.int32(-5), lambda k: k != 400, 3),  # Its reads are clamped at both ends.
        (np.int8(0), lambda k: k != -1, 1),  # It wraps.
        (np.uint32(3), lambda k: k > 7, 1),  # No step.
    ],
)
def test_work_that_needs_no_state_is_done_for_many_steps_at_once(start, test, step, cpu):
    def program(x, pairs, start):
        def body(k, total, rows, x, pairs):
            pair = ops.reshape(ops.dynamic_slice(pairs, [k, k * 0], [1, 2]), [2])
            (mixed,) = counted_loop(3, lambda j, y: [scrambled(ops.rev(y, [0]) + j)], pair + element(x, k))
            spread = ops.concatenate([mixed, ops.pad(mixed[1:], 7, [(1, 0, 0)])], 0)
            total = total * 3 + ops.reduce(spread, 1, reducer(ops.add, "s32"), [0])
            return [total, rows + scrambled(element(x, k)) * total, x, pairs]

        return loop(start, test, step, body, x[0], x[:5], x, pairs)[:2]

    arguments = rng.integers(-99, 99, 300, np.int32), rng.integers(-99, 99, (300, 2), np.int32), start
    assert "s32[128]" in compiled(program, *arguments, cpu=cpu).hlo_text()


def test_a_short_loop_computes_nothing_ahead():
    def program(x):
        return counted_loop(40, lambda k, total, x: [total * 3 + scrambled(element(x, k)), x], x[0], x)[0]

    assert "[128]" not in compiled(program, rng.integers(-99, 99, 40, np.int32)).hlo_text()


@pytest.mark.parametrize(("start", "step", "back"), [(1, 1, 1), (0, 1, 1), (0, 2, 1), (120, -1, -1), (-3, 1, 2)])
def test_a_step_takes_what_the_last_one_wrote_from_a_register(start, step, back):
    def program(x, start):
        def body(k, x):
            new = (element(x, k) + element(x, k - back)) / 9
            return [ops.dynamic_update_slice(x, ops.reshape(new, [1]), [k])]

        return loop(start, lambda k: (k < 130) & (k > -9), step, body, x)

    assert " switch(" in compiled(program, rng.standard_normal(100), np.int32(start)).hlo_text()


def test_each_loop_fills_its_own_zeros():
    def program(x):
        zeros = ops.broadcast(x.builder.constant(np.float32(0)), x.shape.dimensions)
        for _ in range(3):
            filled, _ = counted_loop(90, lambda k, y, x: [ops.dynamic_update_slice(y, x, [k, ZERO]), x], zeros, x[:1])
            x = filled + x[:1]
        return x

    x = whole(100, 100)
    fills = re.findall(r"f32\[100,100\] fusion\(\), computation=%broadcast", compiled(program, x).hlo_text())
    assert len(fills) == 3
