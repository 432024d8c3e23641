"""Programs that reach each of the GPU's schedules, by family. Each case is its parameters' shapes and a function."""

import numpy as np
from support.platforms import Output, Program, build, reducer

import xlacore as xc
from xlacore import ops


def _first_largest(a, i, b, j):
    keeps = (a > b) | (a != a)
    return ops.select(keeps, a, b), ops.select(keeps | ((a == b) & (i < j)), i, j)


ADD, MAX = reducer(ops.add, "f32"), reducer(ops.max, "f32")


def _total(x, *axes):
    return ops.reduce(x, 0, reducer(ops.add, x.element_type), axes)


def _argmax(x, axis):
    positions = ops.iota(x.builder, xc.Shape.array("s32", x.shape.dimensions), axis)
    x = ops.select((x == 9) & (positions > 40), x.builder.constant(np.float32("nan")), x)
    return ops.reduce([x, positions], [-np.inf, 0], reducer(_first_largest, "f32", "s32"), [axis])[1]


def _centred(x):
    shifted = (x - ops.reduce(x, -np.inf, MAX, [x.shape.rank - 1])[..., None]) * x
    return shifted - _total(shifted, x.shape.rank - 1)[..., None]


def _running(x, axis, backward=False):
    size = x.shape.dimensions[axis]
    window = [size if d == axis else 1 for d in range(x.shape.rank)]
    padding = [(0, n - 1) if backward else (n - 1, 0) for n in window]
    return ops.reduce_window(x, 0, reducer(ops.add, x.element_type), window, None, padding)


def _scatter(function, element_type, numbers):
    def program(x, at, updates):
        return ops.scatter(x, at * 3 + 20, updates, reducer(function, element_type), numbers)

    return program


def _sorted_pair(comparator, axis):
    def program(x):
        positions = ops.iota(x.builder, xc.Shape.array("s32", x.shape.dimensions), axis)
        pair = ops.sort([x, positions], build(comparator, "f32[]", "f32[]", "s32[]", "s32[]"), axis, True)
        return pair[0] * 10_000 + pair[1].astype("f32")

    return program


def _pooled_gradient(x, source):
    at_least = reducer(lambda a, b: a >= b, "f32")
    return ops.select_and_scatter(x, at_least, [1, 3, 3, 1], [1, 2, 2, 1], "SAME", source, 0, ADD)


_ROWS, _WINDOWS = ops.ScatterDimensionNumbers([1], [0], [0], 1), ops.ScatterDimensionNumbers([1], [], [0], 1)

CASES = {
    "loops": [
        ("f32[70003]", lambda x: x * x + 1),
        ("s8[40,1001] f64[1001]", lambda x, y: x.astype("f64") * y > 2),
        ("f16[67,132]", lambda x: x[::-1, ::-1][:, :66] + x[:, ::2]),
        ("f32[9,21,4]", lambda x: ops.pad(x, 7, [(1, 0, 0), (2, 3, 1), (4, 0, 0)])),
        (
            "f32[30,64] s32[99]",
            lambda x, at: ops.gather(x, at * 4, ops.GatherDimensionNumbers([1], [0], [0], 1), [1, 64]),
        ),
        ("f32[50,40] f32[7,24] s32[]", lambda x, y, at: ops.dynamic_update_slice(x, y + 1, [at + 9, at + 12])),
    ],
    "transposes": [
        ("f32[101,70]", lambda x: ops.transpose(x, (1, 0))),
        ("f64[50,50]", lambda x: x + ops.transpose(x, (1, 0))),
        ("u8[3,18,7,19]", lambda x: ops.transpose(x, (0, 2, 3, 1))),
        ("pred[5,18,7,19]", lambda x: ops.transpose(x, (3, 2, 1, 0))),
        ("f32[40,45] s32[]", lambda x, at: ops.transpose(ops.dynamic_slice(x, [at, at], [33, 35]), (1, 0))),
        ("f32[40,45]", lambda x: ops.pad(ops.transpose(x, (1, 0)), 1, [(2, 1, 0), (1, 3, 0)])[::-1]),
    ],
    "reductions": [
        ("f32[37,1000]", lambda x: _total(x, 1)),
        ("f64[1003,12]", lambda x: _total(x, 1)),
        ("f32[700,100]", lambda x: _total(x, 0)),
        ("s16[9011,3]", lambda x: _total(x, 0)),
        ("bf16[17,5,211]", lambda x: _total(x, 0, 2)),
        ("s64[107,301]", lambda x: _total(x, 0, 1)),
        ("pred[9,300]", lambda x: ops.reduce(x, False, reducer(ops.xor, "pred"), [1])),
        ("f32[45,70]", lambda x: ops.reduce(x, 0, reducer(lambda a, b: ops.select(b != 0, b, a), "f32"), [1])),
        ("f32[19,1004]", lambda x: _argmax(x, 1)),
        ("f32[101,68]", lambda x: _argmax(x, 0)),
    ],
    "stages": [
        ("f32[209,37]", _centred),
        ("f32[3,7,1500]", _centred),
        ("f32[300,5,70]", lambda x: _total(x, 0) * _total(x * x, 0)),
        ("f32[70,30,40]", lambda x: x - _total(x, 1)[:, None]),
        ("f32[90,1000]", lambda x: _total(x, 0) - _total(x * x, 0)),
    ],
    "scans and windows": [
        ("s64[20001]", lambda x: _running(x, 0)),
        ("f32[3,4500]", lambda x: _running(x, 1, backward=True)),
        ("s32[2,300,37]", lambda x: _running(x, 1)),
        ("f32[500,13]", lambda x: _running(x, 1)),
        ("f32[2,15,14,8]", lambda x: -ops.reduce_window(x, -np.inf, MAX, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")),
        ("f32[2,15,14,3] f32[2,8,7,3]", _pooled_gradient),
    ],
    "sorts": [
        ("f32[9001]", ops.sort),
        ("f32[2,4100]", _sorted_pair(lambda a, b, *_: a > b, 1)),
        ("f32[37,45]", _sorted_pair(lambda a, b, *_: a < b, 0)),
        ("f32[2500]", _sorted_pair(lambda a, b, *_: a - b < 0, 0)),
        ("f16[3,5000]", lambda x: ops.top_k(x, 5)[1]),
    ],
    "scatters": [
        ("f32[40,5] s32[2500] f32[2500,5]", _scatter(lambda old, new: old * 0.5 + new, "f32", _ROWS)),
        ("f32[40,300] s8[20] f32[20,300]", _scatter(lambda old, new: old * 0.5 + new, "f32", _ROWS)),
        ("f32[40] s64[200] f32[200,4]", _scatter(lambda old, new: old * 0.5 + new, "f32", _WINDOWS)),
        ("s32[40] s32[999] s32[999,4]", _scatter(ops.add, "s32", _WINDOWS)),
        ("u64[40,3] s32[999] u64[999,3]", _scatter(ops.max, "u64", _ROWS)),
    ],
    "dots": [
        ("s32[33,70] s32[70,36]", lambda x, y: x @ y),
        ("f32[40,600] f32[600]", lambda x, y: x @ y),
        ("f32[50,8,8] f32[50,8,8]", lambda x, y: x @ y),
        (
            "f32[2,8,9,9] f32[8,1,3,3]",
            lambda x, w: ops.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=8),
        ),
    ],
}


def arguments_for(shapes):
    generator = np.random.default_rng(0)
    shapes = list(map(xc.Shape.parse, shapes))
    return [np.asarray(generator.integers(-9, 10, shape.dimensions)).astype(shape.dtype) for shape in shapes]


def program_of(family):
    shapes = [shape for given, _ in CASES[family] for shape in given.split()]

    def together(*parameters):
        rest = iter(parameters)
        return [function(*(next(rest) for _ in given.split())) for given, function in CASES[family]]

    return Program(build(together, *shapes), arguments_for(shapes), [Output(given) for given, _ in CASES[family]])
