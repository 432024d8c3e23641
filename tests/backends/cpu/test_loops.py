"""One case for each way in which a loop nest can be scheduled, against NumPy, on each processor."""

import numpy as np
import pytest
from support.platforms import PROCESSORS, build, client_for, reducer

import xlacore as xc
from xlacore import ops

ADD = reducer(ops.add, "f32")
MAX = reducer(ops.max, "f32")
HORNER = reducer(lambda total, term: total * 0.5 + term, "f32")


def _first_largest(a, i, b, j):
    keeps = (a > b) | (a != a)
    return ops.select(keeps, a, b), ops.select(keeps | ((a == b) & (i < j)), i, j)


def total(x, *axes):
    return ops.reduce(x, 0, ADD, axes)


def argmax(x, axis, position="s32"):
    positions = ops.iota(x.builder, xc.Shape.array(position, x.shape.dimensions), axis)
    pair = ops.reduce([x, positions], [-np.inf, 0], reducer(_first_largest, "f32", position), [axis])
    return ops.get_tuple_element(pair, 1)


def centred(x):
    shifted = (x - ops.reduce(x, -np.inf, MAX, [x.shape.rank - 1])[..., None]) * x
    return shifted - total(shifted, x.shape.rank - 1)[..., None]


def numpy_centred(x):
    shifted = (x - x.max(-1, keepdims=True)) * x
    return shifted - shifted.sum(-1, keepdims=True)


def long_chain(x):
    for step in range(12):
        x = x * 0.75 + step
    return x


def horner(x):
    result = np.zeros(len(x), np.float32)
    for column in x.T:
        result = result * np.float32(0.5) + column
    return result


def same(function):
    return function, function


def transposed(*order):
    return lambda x: ops.transpose(x, order), lambda x: x.transpose(order)


def summed(*axes):
    return lambda x: total(x, *axes), lambda x: x.sum(axes)


CASES = {
    "tail of one lane": ((65,), lambda x: x.astype("s16"), lambda x: x.astype(np.int16)),
    "ragged tiles": ((200_003,), *same(lambda x: x * x + 1)),
    "interleaved chain": ((70_001,), *same(long_chain)),
    "reversed and strided": ((67, 131), *same(lambda x: x[::-1, ::-1][:, :66] + x[:, ::2])),
    "short inner axis": ((5003, 3), *same(lambda x: x * x[:, :1] - x[0])),
    "squares": ((301, 1030), *transposed(1, 0)),
    "squares beside a plain read": ((150, 150), lambda x: x + ops.transpose(x, (1, 0)), lambda x: x + x.T),
    "interleaved stores": ((3, 3, 1001), *transposed(0, 2, 1)),
    "short squares": ((50, 11, 13), *transposed(0, 2, 1)),
    "reversed axes": ((5, 18, 7, 19), *transposed(3, 2, 1, 0)),
    "split axis": (
        (33, 40),
        lambda x: ops.reshape(ops.broadcast_in_dim(x, (33, 40, 2), (0, 1)), (33, 80)),
        lambda x: x.repeat(2, 1),
    ),
    "padded rows": (
        (9, 21, 3),
        lambda x: ops.pad(x, 7, [(1, 0, 0), (2, 3, 0), (0, 0, 0)]),
        lambda x: np.pad(x, [(1, 0), (2, 3), (0, 0)], constant_values=7),
    ),
    "stacked": ((999, 1), lambda x: ops.concat_in_dim([x, x * 2, -x], 1), lambda x: np.hstack([x, x * 2, -x])),
    "assembled": (
        (40, 33),
        lambda x: ops.concat_in_dim([x + k for k in range(5)], 1),
        lambda x: np.hstack([x + k for k in range(5)]),
    ),
    "stacked columns": (
        (70, 1),
        lambda x: ops.concat_in_dim([x * k for k in range(11)], 1),
        lambda x: x * np.arange(11, dtype="f4"),
    ),
    "shifted and strided": (
        (9, 400),
        lambda x: ops.pad(x[:, ::3], 0, [(0, 0, 0), (5, 2, 0)]),
        lambda x: np.pad(x[:, ::3], [(0, 0), (5, 2)]),
    ),
    "sum of a transpose": ((5, 70, 33), lambda x: total(ops.transpose(x, (2, 1, 0)) * 2, 1), lambda x: 2 * x.T.sum(1)),
    "rows": ((37, 1000), *summed(1)),
    "short rows": ((1003, 12), *summed(1)),
    "columns": ((1001, 1030), *summed(0)),
    "narrow columns": ((20_011, 3), *summed(0)),
    "outer and inner axes": ((67, 5, 211), *summed(0, 2)),
    "everything": ((307, 401), *summed(0, 1)),
    "unknown reducer": ((45, 70), lambda x: ops.reduce(x, 0, HORNER, [1]), horner),
    "argmax of rows": ((19, 1001), lambda x: argmax(x, 1), lambda x: x.argmax(1).astype(np.int32)),
    "argmax of columns": ((101, 67), lambda x: argmax(x, 0), lambda x: x.argmax(0).astype(np.int32)),
    "stages over ragged tiles": ((1009, 37), centred, numpy_centred),
    "stages over an inner block": ((3, 67, 1500), centred, numpy_centred),
}


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_every_schedule(cpu):
    # Small whole numbers, so that sums are exact in any order and argmax meets ties.
    generator = np.random.default_rng(0)
    arguments = [generator.integers(-9, 10, sizes).astype(np.float32) for sizes, _, _ in CASES.values()]
    functions = [function for _, function, _ in CASES.values()]
    computation = build(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], *map(xc.Shape.of, arguments))
    results = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))(*arguments)
    for (name, (_, _, reference)), argument, result in zip(CASES.items(), arguments, results, strict=True):
        np.testing.assert_array_equal(result, reference(argument), err_msg=name, strict=True)


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize(("dtype", "sizes"), [(np.complex64, (37, 61)), (np.complex128, (64, 16))])
def test_complex_numbers_are_transposed_in_register_tiles(dtype, sizes, cpu):
    z = np.random.default_rng(0).standard_normal((*sizes, 2)).view(np.complex128)[..., 0].astype(dtype)
    computation = build(lambda z: [z.transpose([1, 0]) + 1, z.transpose([1, 0]).apply("imag")], xc.Shape.of(z))
    moved, imag = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))(z)
    assert (moved == z.T + 1).all() and (imag == z.T.imag).all()
    assert "gathers" not in xc.Compiler.get_for_platform("cpu").show(xc.HloModule("m", computation.hlo), "schedule")


def test_argmax_finds_the_first_nan():
    x = np.zeros((3, 500), np.float32)
    x[0, [70, 133, 499]] = x[1, [499]] = x[2, [3, 2]] = np.nan
    executable = client_for("cpu").compile(build(lambda x: argmax(x, 1), "f32[3,500]"))
    assert executable(x).tolist() == [70, 499, 2]


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize(
    ("sizes", "axis", "position"),
    [((200_003,), 0, "s32"), ((3, 70_001), 1, "s64"), ((30_011, 5), 0, "u64"), ((9, 300), 1, "s64")],
)
def test_a_long_argmax_finds_the_first_extreme_in_any_part(sizes, axis, position, cpu):
    computation = build(lambda x: argmax(x, axis, position), xc.Shape.array("f32", sizes))
    executable = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))
    rng = np.random.default_rng(0)
    ties, last = rng.integers(0, 9999, sizes).astype(np.float32), np.zeros(sizes, np.float32)
    last.swapaxes(0, axis)[-1] = 1
    for x in (ties, last, np.where(ties < 3, np.nan, ties), np.full_like(ties, -np.inf)):
        np.testing.assert_array_equal(executable(x), x.argmax(axis))


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_short_tables_and_rows_are_looked_up(dtype, cpu):
    rng, lengths = np.random.default_rng(0), (2, 5, 16, 17, 33, 64, 97, 128)
    arguments = [
        x
        for n in lengths
        for x in (rng.integers(0, 999, (37, n)).astype(dtype), rng.integers(-1, n + 1, (37, n), np.int32))
    ]

    def lookups(*xs):
        in_rows, in_one = (
            ops.GatherDimensionNumbers([], [1], [1], 2, [0], [0]),
            ops.GatherDimensionNumbers([], [0], [0], 2),
        )
        return [
            (ops.gather(x, i, in_rows, [1, 1]), ops.gather(x[-1], i, in_one, [1]))
            for x, i in zip(xs[::2], xs[1::2], strict=True)
        ]

    computation = build(lambda *xs: [x for pair in lookups(*xs) for x in pair], *map(xc.Shape.of, arguments))
    results = iter(client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))(*arguments))
    for x, i in zip(arguments[::2], arguments[1::2], strict=True):
        clamped = i.clip(0, x.shape[1] - 1)
        np.testing.assert_array_equal(next(results), np.take_along_axis(x, clamped, 1))
        np.testing.assert_array_equal(next(results), x[-1][clamped])


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize("columns", [11, 40, 50])
def test_short_rows_in_a_loop_go_through_a_function_side_by_side(columns, cpu):
    def step(count, x):
        return ops.tuple(count + 1, ops.tanh(x + x[0]))

    def steps(x):
        state = ops.tuple(x.builder.constant(np.int32(0)), x)
        condition = build(lambda state: state[0] < 20, state.shape)
        return ops.while_(condition, build(lambda state: step(state[0], state[1]), state.shape), state)[1]

    x = np.random.default_rng(0).standard_normal((32, columns), np.float32)
    executable = client_for("cpu").compile(build(steps, xc.Shape.of(x)), debug_options=xc.DebugOptions(cpu=cpu))
    assert "is_repeated" in executable.hlo_text()
    expected = x.astype(np.float64)
    for _ in range(20):
        expected = np.tanh(expected + expected[0])
    np.testing.assert_allclose(executable(x), expected, atol=1e-4)


def test_streamed_results_may_lie_anywhere():
    x = np.arange(5_000_003, dtype=np.float32)
    executable = client_for("cpu").compile(build(lambda x: x + 1, xc.Shape.of(x)))
    np.testing.assert_array_equal(executable(x), x + 1)
    np.testing.assert_array_equal(executable(x, out=np.empty(x.size + 1, np.float32)[1:]), x + 1)


def test_positions_beyond_32_bits():
    size = 2**32 + 1000

    def program(scale):
        positions = ops.iota(scale.builder, f"s64[{size}]")
        return ops.reduce(ops.select(positions >= 2**32 - 5, positions * scale, 0), 0, reducer(ops.add, "s64"), [0])

    assert client_for("cpu").compile(build(program, "s64[]"))(np.int64(3)) == 3 * sum(range(2**32 - 5, size))


@pytest.mark.resources
def test_arrays_of_more_than_2_to_the_32_elements():
    x = np.zeros((2**16 + 1, 2**16), np.uint8)  # Untouched pages cost nothing.
    x[-1, -70:] = np.arange(70)
    numbers = ops.GatherDimensionNumbers([], [0], [0], 1)

    def program(x, row, indices):
        flat = ops.reshape(x, [x.shape.size])
        return ops.dynamic_slice(x, [row, 2**16 - 70], [1, 70]), ops.gather(flat, indices, numbers, [1]), x[-40:, -1]

    indices = x.size - np.arange(1, 41)[:, None]
    executable = client_for("cpu").compile(build(program, xc.Shape.of(x), "s32[]", "s64[40,1]"))
    window, picked, column = executable(x, np.int32(2**16), indices)
    assert (window[0].tolist(), picked.tolist(), column[-2:].tolist()) == ([*range(70)], [*range(69, 29, -1)], [0, 69])


def test_a_reducer_may_loop_and_branch():
    state = "(s32[], s32[])"
    unfinished = build(lambda s: ops.get_tuple_element(s, 1) != 0, state)
    step = build(
        lambda s: (ops.get_tuple_element(s, 1), ops.rem(*(ops.get_tuple_element(s, k) for k in (0, 1)))), state
    )
    divisor = reducer(lambda a, b: ops.get_tuple_element(ops.while_(unfinished, step, ops.tuple(a, b)), 0), "s32")
    x = np.random.default_rng(0).integers(1, 9, (5, 45), np.int32) * np.arange(1, 46, dtype=np.int32)
    executable = client_for("cpu").compile(build(lambda x: ops.reduce(x, 0, divisor, [0]), "s32[5,45]"))
    np.testing.assert_array_equal(executable(x), np.gcd.reduce(x))


@pytest.mark.parametrize("use", [lambda x, f: ops.reduce(x, 1, f(ops.add), [1]), lambda x, f: ops.sort(x, f(ops.lt))])
def test_an_endless_loop_inside_a_reducer_can_be_cancelled(use):
    positive, step = build(lambda x: x > 0, "f32[]"), build(lambda x: ops.sqrt(x) + 1, "f32[]")

    def endless(combine):
        return reducer(lambda a, b: combine(ops.while_(positive, step, a), b), "f32")

    client = client_for("cpu")
    running = client.execute_async(build(lambda x: use(x, endless), "f32[999,70]"), [np.ones((999, 70), np.float32)])
    with pytest.raises(xc.DeadlineExceededError):
        client.wait_for_execution(running, timeout=0.05)
    client.cancel_execution(running)
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(running, timeout=30)
