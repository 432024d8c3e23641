"""What is recognised as associative, and near misses that must not be."""

import ml_dtypes
import numpy as np
import pytest
from support.platforms import reducer

from xlacore import ops
from xlacore.hlo.associativity import is_associative


def argmax(a, i, b, j):
    keeps = (a > b) | (a != a) | ((a == b) & (i < j))
    return [ops.select(keeps, a, b), ops.select(keeps, i, j)]


def log_add_exp(a, b):
    return ops.max(a, b) + ops.log1p(ops.exp(-abs(a - b)))


def complex_maximum(a, b):
    return ops.select(
        ops.select(ops.real(a) == ops.real(b), ops.imag(a) > ops.imag(b), ops.real(a) > ops.real(b)), a, b
    )


def squared_often(a, b):
    for _ in range(60):
        a = a * a
    return a + b


@pytest.mark.parametrize(
    ("function", "types", "expected"),
    [
        (lambda a, b: a + b + a * b, ["f32"], True),
        (lambda a, b: a + b + 1, ["s32"], True),
        (lambda a, b: a + b + 2.0**23 - 2.0**23, ["f32"], False),
        (lambda a, b: a + b * b, ["s32"], False),
        (lambda a, b: a - b, ["f32"], False),
        (squared_often, ["f32"], False),
        (lambda a, b: squared_often(a * 0 + 3, b), ["s32"], False),
        (lambda a, b, c, d: [a * c - b * d, a * d + b * c], ["f32", "f32"], True),
        (lambda a, b: ops.select(a > b, a, b), ["u8"], True),
        (lambda a, b: ops.select(a > b, a, b), ["f32"], False),  # A NaN makes it forget what came before.
        (argmax, ["f32", "s32"], True),
        (argmax, [ml_dtypes.bfloat16, "u32"], True),
        (lambda a, i, b, j: [ops.select(a > j, a, b), j], ["s32", "s32"], False),
        (lambda a, b: ops.min(a + b, 10**6), ["s32"], False),
        *((log_add_exp, [t], True) for t in (ml_dtypes.bfloat16, np.float16, np.float32, np.float64)),
        (lambda a, b: ops.min(log_add_exp(a, b), 100.0), ["f32"], False),
        (lambda a, b: log_add_exp(a, b + b), ["f32"], False),
        (complex_maximum, ["c64"], True),
        (lambda a, b: ops.select(ops.real(a) > ops.imag(b), a, b), ["c64"], False),
        (lambda a, b: ops.log(ops.exp(a) + ops.exp(b)), ["c128"], True),
        (lambda a, b: a + ops.log1p(ops.exp(b - a)), ["c64"], False),  # Its branch follows the first operand's.
    ],
)
def test_recognition(function, types, expected):
    assert is_associative(reducer(function, *types).hlo) == expected
