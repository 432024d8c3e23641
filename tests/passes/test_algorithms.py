"""What the passes recognise in comparators and windows, and what they must leave alone."""

import math

import pytest
from support.movement_cases import binary, comparator, scalar_function
from support.platforms import build, client_for

from xlacore import ops


def kernels(function, *shapes):
    text = client_for("cpu").compile(build(function, *shapes)).hlo_text()
    return {kind for kind in ("sort", "order", "sort-values", "scan", "reduce-window") if f" {kind}(" in text}


def total(a, b, direction="LT"):
    return ops.compare(a, b, direction, total_order=True)


def mapped(key):
    return lambda a, b: total(key(a), key(b))


@pytest.mark.parametrize(
    ("less", "kernel"),
    [
        (lambda a, b: a < b, "sort-values"),
        (lambda a, b: total(b, a, "GE"), "sort-values"),
        (mapped(lambda x: ops.select(x != x, math.nan, ops.select(x == 0.0, 0.0, x))), "sort-values"),
        (mapped(lambda x: ops.select(x != x, -math.nan, ops.select(x == 0.0, 0.0, x))), "order"),
        (mapped(lambda x: ops.select(x != x, math.nan, ops.select(x == 7.0, 0.0, x))), "order"),
        (mapped(lambda x: ops.select(x == 0.0, 0.0, x)), "order"),
        (mapped(ops.floor), "order"),
        (lambda a, b: a + 1.0 < b + 2.0, "sort"),
        (lambda a, b: a - b < b - a, "sort"),
        (lambda a, b: a != b, "sort"),
        (lambda a, b: total(a, b) | (total(-a, -b, "EQ") & (a > b)), "sort"),
        (lambda a, b: total(a, b, "LE") | (total(a, b, "EQ") & (a > b)), "sort"),
    ],
)
def test_comparators(less, kernel):
    assert kernels(lambda x: ops.sort(x, binary(less, "f32")), "f32[5]") == {kernel}


def test_a_comparison_of_different_operands_is_no_key():
    less = scalar_function(lambda a, _, __, d: a < d, *["f32"] * 4)
    assert kernels(lambda x, y: ops.sort([x, y], less), "f32[5]", "f32[5]") == {"sort"}


def test_an_unused_payload_is_not_sorted():
    less = comparator(["f32", "s32"])
    assert kernels(lambda *xs: ops.get_tuple_element(ops.sort(xs, less), 0), "f32[5]", "s32[5]") == {"sort-values"}


@pytest.mark.parametrize("padding", [(9999, 0), (0, 9999), (5000, 4999)])
def test_long_windows_are_linear_whatever_their_initial_value(padding):
    def function(x, initial):
        return ops.reduce_window(x, initial, binary(ops.add, "f32"), [10_000], None, [padding])

    assert kernels(function, "f32[10000]", "f32[]") == {"scan"}
