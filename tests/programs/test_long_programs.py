"""Programs that are long, deep or wide, against NumPy."""

import sys

import jax
import numpy as np
import pytest
from support.platforms import build, client_for, counted_loop, run
from support.processes import run_python

import xlacore as xc
import xlacore.jax
from xlacore import ops
from xlacore.hlo.ir import HloModule
from xlacore.limits import MAX_REGION_NESTING
from xlacore.passes.fusion import stages

PLATFORMS = ["interpreter", "cpu", "cuda"]


def riffled(x, rows, times):
    size = np.prod(x.shape) if isinstance(x, np.ndarray) else x.shape.size
    for _ in range(times):
        x = x.reshape((rows, size // rows)).transpose((1, 0)).reshape((size,))
    return x


@pytest.mark.parametrize("platform", PLATFORMS[1:])
@pytest.mark.parametrize("is_cut", [True, False])
@pytest.mark.parametrize(("size", "rows", "times"), [(60_000, 300, 8), (52, 2, 26), (52, 2, 45)])
def test_chains_of_transposes(platform, is_cut, size, rows, times, monkeypatch):
    if not is_cut:  # Storing values on the way is only for speed.
        monkeypatch.setattr(stages, "_MAX_DIVISIONS", 1000)
    x = np.arange(size, dtype=np.int32)
    results = run(platform, lambda x: [riffled(y, rows, times) for y in (x, ops.iota(x.builder, x.shape))], x)
    np.testing.assert_equal(results, [riffled(x, rows, times)] * 2)


@pytest.mark.parametrize("platform", PLATFORMS[1:])
def test_guards_stay_exact_far_outside_an_array(platform):
    def thinned(x):
        for _ in range(12):  # Each step takes the unused positions 256 times further out.
            x = ops.pad(x, -1, [(0, 255 * 64, 0)])[::256]
        return x

    np.testing.assert_equal(run(platform, thinned, np.arange(7, 71)), [7] + [-1] * 63)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("count", [500, 2500])
def test_a_row_of_many_appends(platform, count):
    def appended(x):
        rows = x[None]
        for k in range(1, count):
            rows = ops.concat_in_dim([rows, (x + k)[None]], 0)
        return rows[0]

    np.testing.assert_equal(run(platform, appended, np.float32([1, 2, 3])), [1, 2, 3])


def nested(wrap, depth):
    function = lambda x: x  # noqa: E731
    for _ in range(depth):
        function = wrap(function)
    return function


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: jax.jit(lambda x: inner(x) + 1),
        lambda inner: lambda x: jax.lax.cond(x >= 0, inner, abs, x + 1),
        lambda inner: lambda x: jax.lax.while_loop(lambda y: y < 70, inner, x + 1),
    ],
)
def test_jax_nests_70_deep(wrap):
    assert xlacore.jax.jit(nested(wrap, 70))(np.float32(0)) == 70


@pytest.mark.parametrize("platform", PLATFORMS)
def test_calls_nest_deeper_than_pythons_stack(platform):
    limit, client = sys.getrecursionlimit(), client_for(platform)
    depth = limit + 100
    function = "func.func @f{0}(%x: tensor<f32>) -> tensor<f32> {{ {1} return %z : tensor<f32> }}"
    one = "%one = stablehlo.constant dense<1.0> : tensor<f32> "
    step = "%y = call @f{0}(%x) : (tensor<f32>) -> tensor<f32> %z = stablehlo.add %y, %one : tensor<f32>"
    text = [function.format(k, one + step.format(k + 1)) for k in range(depth)]
    text.append(function.format(depth, "%z = stablehlo.abs %x : tensor<f32>"))
    deep = client.load_stablehlo("\n".join(text).replace("@f0", "@main"))
    assert client.get_computation_stats(deep).flop_count == depth + 1
    for computation in deep, client.load_hlo(deep.to_hlo_text()), client.load_snapshot(deep.snapshot()):
        assert client.compile(computation)(np.float32(0)) == depth
    np.testing.assert_equal(run(platform, lambda x: ops.map([x], deep), np.float32([0, 1])), [depth, depth + 1])
    assert sys.getrecursionlimit() == limit


def test_regions_nest_to_their_limit_and_no_further():
    source = f"""
        import pytest
        from support.platforms import build, client_for
        from xlacore import ops

        def around(inner, level):
            def function(x):
                if level % 2:
                    return ops.conditional(ops.real(x) >= 0, x + 1, inner, x, build(lambda y: y, "c64[]"))
                return ops.while_(build(lambda y: ops.real(y) < 257, "c64[]"), inner, x + 1)
            return build(function, "c64[]")

        computation = build(lambda x: x + 1, "c64[]")
        for level in range({MAX_REGION_NESTING}):
            computation = around(computation, level)
        for platform in "interpreter", "cpu":
            assert client_for(platform).compile(computation)(np.complex64(0)) == 257
        with pytest.raises(xc.InvalidArgumentError, match="nest at most 256"):
            around(computation, 0)
    """
    run_python(source)


def wide_switch(count):
    def function(selector, x, *weights):
        shape = xc.Shape.tuple(x.shape, x.shape)
        branches = [build(lambda pair, k=k: pair[0] * pair[1] + k, shape) for k in range(count)]
        return ops.conditional(selector, branches, [ops.tuple(x, weight) for weight in weights])

    return build(function, "s32[]", *["f32[3]"] * (count + 1))


def test_a_wide_switch_passes_each_branch_only_its_own_operands():
    computation, weights = wide_switch(300), np.arange(900, dtype=np.float32).reshape(300, 3)
    lowered = xc.Compiler.get_for_platform("cpu").run_hlo_passes(HloModule("wide", computation.hlo))
    assert sum(1 for _ in lowered.instructions()) < 20 * 300
    executable = client_for("cpu").compile(computation)
    for selector, taken in (0, 0), (171, 171), (300, 299), (-1, 299):
        np.testing.assert_equal(
            executable(np.int32(selector), weights[1], *weights), weights[1] * weights[taken] + taken
        )


@pytest.mark.parametrize("sizes", [(), (5,)])
@pytest.mark.parametrize("dtype", [np.int32, np.int8])
def test_a_loop_with_very_many_carries(sizes, dtype):
    state = np.random.default_rng(0).integers(-9, 9, (500, *sizes)).astype(dtype)

    def step(_, first, *others):
        (doubled,) = counted_loop(10, lambda _, x: [x + x + 1], first)
        return [x + y for x, y in zip([first, *others], [*others, doubled], strict=True)]

    expected = state
    for _ in range(11):
        expected = expected + np.concatenate([expected[1:], ((expected[:1].astype(int) + 1) * 1024 - 1).astype(dtype)])
    np.testing.assert_equal(run("cpu", lambda *xs: counted_loop(11, step, *xs), *state), tuple(expected))


def test_llvm_optimises_no_function_with_thousands_of_live_values():
    def step(_, *xs):
        return [x * 0.5 + k for k, x in enumerate(xs)]

    computation = build(lambda *xs: counted_loop(9, step, *xs), *["f32[]"] * 2100)
    text = xc.Compiler.get_for_platform("cpu").show(HloModule("carries", computation.hlo), "llvm")
    optimised = [function for function in text.split("\ndefine")[1:] if "optnone" not in function]
    assert 0 < max(function.count(" = load ") + function.count(" = phi ") for function in optimised) < 100
