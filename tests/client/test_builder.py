"""The builder, its operators, and the conveniences of `xlacore.ops`."""

import gc
import inspect
import pydoc
import re
import shutil
import weakref
import xml.etree.ElementTree

import numpy as np
import pytest
from jax import lax
from support.arrays import assert_matches
from support.platforms import build, client_for, interpret

import xlacore as xc
from xlacore import ops

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def builder():
    return xc.ComputationBuilder(client_for("interpreter"), "test")


def value_of(computation, *arguments):
    return client_for("interpreter").execute_and_transfer(computation, arguments)


def test_operators_follow_numpy():
    def functions(x, row, n):
        return [
            *(
                x + row,
                1 - x,
                x * 0.1,
                row / x,
                2**row,
                -x,
                abs(-x),
                np.float32(3) * x,
                X[0] + x,
                x * np.sqrt(4.0).item(),
            ),
            *(x < row, x >= 3, 3 == x, x != row, (x > 2) & (x < 9) | ~(x < 20)),  # noqa: SIM300
            *(n & 6, 1 | n, n ^ n, n << 2, -n >> 1, -256 >> (n & 7), n**2),
            *(x @ row, row @ row, x @ X[0].T, X[0].T @ x, row[:3] @ x, x[:, None] @ x.transpose((0, 2, 1))),
        ]

    arguments = X, np.float32([1, 2, 3, 4]), np.int16([3, 5, 12])
    assert_matches(interpret(functions, *arguments), tuple(functions(*arguments)))


def test_basic_slicing_follows_numpy():
    s = np.s_
    keys = [s[1], s[-1, 1:], s[..., ::2], s[:, ::-1], s[::-1, -1:0:-2, 3::-3], s[None, :, None, 0], s[1, 2, 3], s[()]]
    keys += [s[5:], s[:, 2:1], s[:, 0:2:-1], s[-9:9], s[0, ..., None], s[np.int8(1), :: 10**30]]
    assert_matches(interpret(lambda x: [x[key] for key in keys], X), tuple(X[key] for key in keys))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda x, n: x + n, "same element type"),
        (lambda x, n: n * 0.5, "cannot take the type u8"),
        (lambda x, n: n + 256, "does not fit in u8"),
        (lambda x, n: x + 1j, "cannot take the type f32"),
        (lambda x, n: x + np.float16(1), "same element type"),
        (lambda x, n: x + x[:2], "do not broadcast"),
        (lambda x, n: x + "1", "expected an op"),
        (lambda x, n: x[3], "within its dimension"),
        (lambda x, n: x[0, 0], "too many"),
        (lambda x, n: x[[0, 1]], "an index is"),
        (lambda x, n: x[n], "an index is"),
        (lambda x, n: bool(x), "no value"),
        (lambda x, n: ops.exp(1.0), "expected an op"),
        (lambda x, n: ops.add(1, 2), "must be an op"),
        (lambda x, n: ops.call(lambda: 1, x), "built Computation"),
        (lambda x, n: ops.pad(x, 0, [(1, 1)]), "3 integers"),
        (lambda x, n: ops.collapse(x, [0, 2]), "consecutive"),
        (lambda x, n: ops.infeed(x, "f32[]"), "builder first"),
        (lambda x, n: ops.outfeed(ops.create_token(x.builder)), "token"),
        (lambda x, n: ops.dot_general(x, x, ([0], [0])), "dimension_numbers is"),
        (lambda x, n: ops.add(x, x, 0), "list of integers"),
        (lambda x, n: ops.broadcast(x, 2), "list of integers"),
        (lambda x, n: ops.broadcast_in_dim(x, [3], 0), "list of integers"),
        (lambda x, n: ops.reduce(x, 0, build(ops.add, "f32[]", "f32[]"), 0), "list of integers"),
        (lambda x, n: ops.reduce_window(x, 0, build(ops.add, "f32[]", "f32[]"), 2, 1, "SAME"), "list of integers"),
        (lambda x, n: ops.sort(x, dimension=None), "no dimension None"),
        (lambda x, n: ops.conv_general_dilated(x, x, None, "SAME", dimension_numbers=3), "three layouts"),
        (lambda x, n: ops.conv(x, x), "one rank"),
        (lambda x, n: x.builder.parameter(0, "f32[]"), "already"),
        (lambda x, n: x.builder.constant("text"), "not supported"),
        (lambda x, n: x.builder.constant([[1], [2, 3]]), "cannot read list"),
        (lambda x, n: x + x.builder.create_sub_builder("other").constant(1.0), "belongs to the builder 'other'"),
        (lambda x, n: ops.tuple(x, x.builder.create_sub_builder("other").constant(1.0)), "belongs to"),
        (lambda x, n: x.builder.build(x.builder.create_sub_builder("other").constant(1.0)), "belongs to"),
    ],
)
def test_a_bad_op_raises_and_leaves_the_builder_usable(builder, bad, message):
    x, n = builder.parameter(0, "f32[3]"), builder.parameter(1, "u8[3]")
    with pytest.raises(xc.InvalidArgumentError, match=message):
        bad(x, n)
    assert value_of(builder.build(x + 1), np.zeros(3, np.float32), np.zeros(3, np.uint8)).tolist() == [1, 1, 1]


def test_scalars_keep_their_value_in_each_type():
    results = interpret(
        lambda x, n: [x * -0.0, x * 0.0, x * 1e39, n + (2**64 - 2), ops.select(x > 0, 1, 2.5)], X[0, 0, 0], np.uint64(1)
    )
    assert_matches(results, (*np.float32([-0.0, 0.0, np.inf]), np.uint64(2**64 - 1), np.float32(1)))


def test_constants_are_copied(builder):
    source = X.copy()
    root = ops.tuple(builder.constant((source.T, (np.arange(2, dtype=">i2"),))), *map(builder.constant, (1, 1.5, True)))
    source[:] = 0
    assert_matches(value_of(builder.build(root)), ((X.T, (np.int16([0, 1]),)), np.int32(1), np.float32(1.5), np.True_))


def test_versions_keep_their_meaning(builder):
    x = builder.parameter(0, "s32[]", "x")
    doubled = x * 2
    first = builder.build()
    caller = build(lambda y: ops.call(first, y) + 1, "s32[]")
    builder.set_return_value(doubled + builder.parameter(1, "s32[]"))
    ops.neg(x)
    second = builder.build()
    assert (second.handle, second.version) == (first.handle, first.version + 1)
    assert builder.build().version == second.version
    three = np.int32(3)
    assert [value_of(first, three), value_of(caller, three), value_of(second, three, three)] == [6, 7, 9]


def test_build_needs_a_root_and_every_parameter(builder):
    with pytest.raises(xc.InvalidArgumentError, match="nothing to build"):
        builder.build()
    late = builder.parameter(1, "f32[]")
    with pytest.raises(xc.InvalidArgumentError, match="without gaps"):
        builder.build()
    builder.parameter(0, "s8[2]", "unused")
    assert str(builder.client.get_computation_shape(builder.build(late))) == "(unused: s8[2], p1: f32[]) -> f32[]"


def test_constants_can_be_computed(builder):
    known = ops.sqrt(builder.constant(np.float32([4, 9]))) + 1
    assert builder.is_constant(known)
    assert builder.compute_constant(known).tolist() == [3, 4]
    replica = build(lambda x: ops.replica_id(x.builder), "f32[2]")
    varying = [known + builder.parameter(0, "f32[]"), ops.rng_uniform(known[0], 5, "f32[]"), ops.call(replica, known)]
    for op in [*varying, ops.infeed(builder, "f32[]"), ops.custom_call("f", [known], "f32[]")]:
        assert not builder.is_constant(op)
        with pytest.raises(xc.InvalidArgumentError, match="not constant"):
            builder.compute_constant(op)


def test_effects_run_in_order_without_the_root(builder, capsys):
    first, second = ops.infeed(builder, "s32[]"), ops.infeed(builder, "s32[]")
    first - second
    ops.trace("second", second)
    ops.outfeed(second)
    ops.call(build(lambda x: ops.outfeed(x * 10), "s32[]"), first)
    ops.outfeed(first)
    client = builder.client
    for value in (5, 3):
        client.transfer_to_infeed(np.int32(value))
    assert value_of(builder.build(first - second)) == 2
    assert [client.transfer_from_outfeed("s32[]") for _ in range(3)] == [3, 50, 5]
    assert capsys.readouterr().err == "second: 3\n"


def test_a_long_chain_builds_and_is_freed_without_the_collector():
    gc.disable()
    try:
        builder = xc.ComputationBuilder(client_for("interpreter"), "chain")
        x = builder.parameter(0, "s32[]")
        for _ in range(20_000):
            x = -x
        computation = builder.build()
        assert value_of(computation, np.int32(4)) == 4
        tracked = weakref.ref(builder.client.computation_tracker.resolve(computation.handle))
        del builder, x, computation
        assert tracked() is None
    finally:
        gc.enable()


def test_conveniences():
    add = build(ops.add, "f32[]", "f32[]")

    def functions(x, starts):
        return [
            ops.collapse(x, [1, 2]),
            ops.slice_in_dim(x, 1, 4, 2, 2),
            ops.broadcast(x[0, 0], [2]),
            ops.add(x, x[0, :, 0], broadcast_dimensions=[1]),
            ops.dot(x[0], x[0, 0]),
            ops.reduce_all(x, 0, add),
            ops.dynamic_slice(x, starts, [1, 2, 2]),
            ops.dynamic_slice(x, [1, starts[1], 9], [1, 1, 1]),
            ops.clamp(2, x, 5),
            ops.sort(-x),
            ops.conj(ops.complex(x, x)),
            ops.call(add, x[0, 0, 1], 4),
        ]

    expected = (X.reshape(2, 12), X[..., 1::2], X[0, [0, 0]], X + X[0, :, :1], X[0] @ X[0, 0], X.sum(), X[:1, 1:, 2:])
    expected += (X[1:, 1:2, 3:], X.clip(2, 5), np.sort(-X), X - 1j * X, np.float32(6))
    assert_matches(interpret(functions, X, np.int8([0, 1, 2])), expected)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_named_padding_and_layouts_agree_with_jax(padding):
    generator = np.random.default_rng(0)
    x, kernel = (generator.integers(-3, 4, sizes).astype(np.float32) for sizes in ((2, 7, 8, 3), (4, 3, 3, 5)))
    options = (2, 3), padding, None, (1, 2), ("NHWC", "HWIO", "NCHW")
    result = interpret(lambda x, kernel: ops.conv_general_dilated(x, kernel, *options), x, kernel)
    assert_matches(result, np.asarray(lax.conv_general_dilated(x, kernel, *options)))
    window, most = ((1, 3, 2, 1), (1, 2, 3, 1), padding), build(ops.max, "f32[]", "f32[]")
    result = interpret(lambda x: ops.reduce_window(x, -np.inf, most, *window), x)
    assert_matches(result, np.asarray(lax.reduce_window(x, -np.inf, lax.max, *window)))


def test_every_function_is_documented_and_typed():
    functions = [value for value in vars(ops).values() if inspect.isfunction(value)]
    assert len(functions) > 130
    for function in functions:
        assert function.__doc__, function
        assert function.__annotations__["return"] == "Op", function


def test_a_call_needs_a_computation(builder):
    with pytest.raises(xc.InvalidArgumentError, match="call: needs a computation"):
        ops.call(builder)


@pytest.mark.parametrize("kind", [complex, np.complex128])
def test_equal_scalars_keep_the_signs_of_their_zeros(builder, kind):
    x = builder.parameter(0, "c128[]")
    scalars = [kind(complex(-4, 0.0)), kind(complex(-4, -0.0)), kind(complex(0.0, 4)), kind(complex(-0.0, 4))]
    chosen = value_of(builder.build(ops.tuple(*(ops.select(True, scalar, x) for scalar in scalars))), np.complex128(0))
    assert np.array(chosen).tobytes() == np.array(scalars).tobytes()


def test_help_lists_every_op():
    text = pydoc.render_doc(ops, renderer=pydoc.plaintext)
    assert len(ops.__all__) > 140 and not [name for name in ops.__all__ if not re.search(rf"\b{name}( = |\()", text)]


def test_reprs_are_short_whatever_the_program():
    client = xc.ClientLibrary.get_or_create_local_client("cpu")
    builder = xc.ComputationBuilder(client, "wide")
    computation = builder.build(ops.tuple(*(builder.parameter(number, "f32[2]") for number in range(100))))
    compiler = xc.ClientLibrary.get_or_create_compile_only_client("cpu")
    (result,) = compiler.compile_ahead_of_time([xc.AotComputationInstance(computation)])
    executable, snapshot = client.compile(computation), computation.snapshot()
    for each in (client, client.stub, compiler, computation, executable, executable.program_shape, snapshot, result):
        assert len(repr(each)) < 200 and type(each).__name__ in repr(each) and " at 0x" not in repr(each)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_notebook_draws_a_computation_that_is_small_enough():
    builder = xc.ComputationBuilder(xc.ClientLibrary.get_or_create_local_client("cpu"), "drawn")
    x = ops.tanh(builder.parameter(0, "f32[3]", "<script>"))
    texts = "".join(xml.etree.ElementTree.fromstring(builder.build(x)._repr_svg_()).itertext())
    assert "tanh" in texts and "<script>" in texts
    for _ in range(500):
        x = -x
    assert builder.build(x)._repr_svg_() is None
