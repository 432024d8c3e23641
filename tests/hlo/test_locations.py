"""Source locations, from each front door to profiles and errors."""

import itertools
import json
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.clients import open_client
from support.platforms import build, client_for, counted_loop, reducer
from support.random_programs import random_program

import xlacore as xc
import xlacore.jax
from xlacore import ops
from xlacore.formats.graphviz import print_graph
from xlacore.formats.hlo_text import parse_hlo
from xlacore.formats.stablehlo import parse_stablehlo
from xlacore.hlo.locations import Location, locations_of, summarize
from xlacore.hlo.outline import outline_of
from xlacore.service import toolchain

X = np.linspace(1, 2, 64 * 64, dtype=np.float32).reshape(64, 64)


def here(offset=0):
    return Location(__file__, sys._getframe(1).f_lineno + offset)


def lines_in(function, *offsets):
    return {Location(__file__, function.__code__.co_firstlineno + offset) for offset in offsets}


def kernel_sources(computation, *arguments, client=None):
    profile = xc.ExecutionProfile(per_kernel=True)
    (client or client_for("cpu")).execute(computation, arguments, profile=profile)
    return [set(kernel.locations) for kernel in profile.kernels]


def assert_same_sets(actual, expected):
    assert sorted(map(sorted, actual)) == sorted(map(sorted, expected))


def optimized(computation, platform="cpu"):
    return xc.Compiler.get_for_platform(platform).run_hlo_passes(xc.HloModule("test", computation.hlo))


def two_sines(first, second, definitions=""):
    """The second has the same text around its values, so it is read by the short way."""
    return f"""
func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {{
  %0 = stablehlo.sine %x : tensor<64x64xf32> {first}
  %1 = stablehlo.sine %0 : tensor<64x64xf32> {second}
  return %1 : tensor<64x64xf32>
}}
{definitions}"""


def test_an_op_has_the_line_that_added_it():
    b = xc.ComputationBuilder(client_for("cpu"), "lines")
    x = b.parameter(0, "f32[4]")
    y, first = x * 2, here()
    z, second = ops.exp(y)[1:], here()
    assert (y.instruction.location, z.instruction.location) == (first, second)
    assert y.instruction.operands[1].location == first and z.instruction.operands[0].location == second
    assert str(first) == f"{__file__}:{first.line}"


@pytest.mark.parametrize(
    ("location", "definitions", "expected"),
    [
        ("", "", []),
        ("loc(unknown)", "", []),
        ('loc("name")', "", []),
        ('loc("a.py":3:1)', "", ["a.py:3"]),
        ('loc("a.py":3:1 to 4:9)', "", ["a.py:3"]),
        ('loc("name"("a.py":3:1))', "", ["a.py:3"]),
        ('loc("C:\\\\my \\22(files\\22\\\\\\C3\\A9.py":3:1)', "", ['C:\\my "(files"\\é.py:3']),
        ('loc(callsite("a.py":3:1 at "b.py":4:1))', "", ["a.py:3"]),
        ('loc(callsite("name" at callsite("b.py":4:1 at "c.py":5:1)))', "", ["b.py:4"]),
        ('loc(fused["a.py":3:1, unknown, "b.py":4:1, "a.py":3:7])', "", ["a.py:3", "b.py:4"]),
        ('loc(fused<"x.py">[callsite("a.py":3:1 at "c.py":5:1), "b.py":4:1])', "", ["a.py:3", "b.py:4"]),
        ("loc(#loc2)", '#loc1 = loc("a.py":3:1 to :5)\n#loc2 = loc("f"(#loc1))\n', ["a.py:3"]),
        ("loc(#loc2)", '#loc1 = loc("a.py":3:1)\r\n#loc2 = loc("f"(#loc1))\r\n', ["a.py:3"]),
        ("loc(#mine)", '#mine = loc(callsite("f"(#loc1)\n at "b.py":4:1)) #loc1 = loc("a.py":3:1)', ["a.py:3"]),
        ("loc(#loc1)", '#loc1 = loc(callsite("f"("a.py":3:1)\n at "b.py":4:1))', ["a.py:3"]),
        ("loc(#loc9)", "", []),
        ("loc(#loc1)", "#loc1 = loc(fused[#loc2, #loc2])\n#loc2 = loc(fused[#loc1, #loc1])", []),
    ],
)
def test_every_form_of_mlir_location(location, definitions, expected):
    entry = parse_stablehlo(two_sines(location, location, definitions)).entry
    for instruction in entry.instructions[1:]:
        assert list(map(str, locations_of(instruction))) == expected
        assert str(instruction.location) == (expected or ["None"])[0]


def test_aliases_that_nest_and_fuse_without_end_are_read_quickly():
    chain = [f'#loc{k} = loc(fused["a.py":{k}:1, #loc{k + 1}, #loc{k + 2}])' for k in range(1, 5000)]
    root = parse_stablehlo(two_sines("", "loc(#loc1)", "\n".join(chain))).entry.root
    assert root.location == ("a.py", 1) and root.operands[0].location is None


def model(x):
    y = jnp.tanh(x @ x)
    y = jnp.where(y > 0.5, y, 0)
    return y @ y


@pytest.mark.parametrize("door", ["stablehlo", "hlo", "jit"])
def test_the_kernels_of_a_jax_program_have_the_users_lines(door):
    client, lowered = client_for("cpu"), jax.jit(model).lower(X)
    if door == "jit":
        computation = xlacore.jax.jit(model).lower(X)
    else:
        computation = getattr(client, f"load_{door}")(lowered.as_text(door, debug_info=True))
    assert_same_sets(kernel_sources(computation, X), [lines_in(model, 1, 2), lines_in(model, 3)])


def test_lines_survive_the_extraction_of_large_constants_and_are_never_xlacores_own():
    weights = np.ones((64, 4096), np.float32)
    computation, line = xlacore.jax.jit(lambda x: x @ weights).lower(X), here()
    assert kernel_sources(computation, X) == [{line}]
    computation, line = xlacore.jax.jit(jnp.sin).lower(X), here()
    assert kernel_sources(computation, X) == [{line}]


def test_older_hlo_metadata():
    entry = parse_hlo("""ENTRY main {
        x = f32[4] parameter(0)
        y = f32[4] sine(x), metadata={op_name="source_line=9" source_file="my \\"a\\".py" source_line=3}
        ROOT z = f32[4] cosine(y), metadata={op_name="cos" stack_frame_id=7}
    }""").entry
    assert [i.location for i in entry.instructions] == [None, ('my "a".py', 3), None]


def test_equal_kernels_keep_their_own_lines():
    def twice(x, y):
        x = ops.exp(x @ x)
        y = ops.exp(y @ y)
        return x, y

    computation = build(twice, "f32[64,64]", "f32[64,64]")
    fusions = [i for i in optimized(computation).instructions() if i.opcode == "fusion"]
    assert fusions[0]["computation"] is fusions[1]["computation"]
    assert [set(locations_of(fusion)) for fusion in fusions] == [lines_in(twice, 1), lines_in(twice, 2)]
    assert_same_sets(kernel_sources(computation, X, X), [lines_in(twice, 1), lines_in(twice, 2)])


def test_equal_loop_bodies_name_the_lines_of_both():
    def twice(x):
        (x,) = counted_loop(20, lambda _, s: [s @ s], x)
        (x,) = counted_loop(20, lambda _, s: [s @ s], x)
        return x

    assert kernel_sources(build(twice, "f32[64,64]"), X) == [lines_in(twice, 1, 2)] * 2


@pytest.mark.parametrize("size", [3, 80], ids=["expanded", "kernel"])
def test_an_expansion_takes_the_line_of_its_op_each_time(size):
    matrix = np.tile(np.eye(size, dtype=np.float32), (20, 1, 1))
    first, line = build(lambda x: ops.cholesky(x), xc.Shape.of(matrix)), here()
    assert set().union(*kernel_sources(first, matrix)) == {line}
    second, line = build(lambda x: ops.cholesky(x), xc.Shape.of(matrix)), here()
    assert set().union(*kernel_sources(second, matrix)) == {line}


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_no_pass_loses_a_kernels_lines(platform):
    for seed in range(25, 45):
        for kernel in optimized(random_program(seed, 25).computation, platform).instructions():
            if kernel.opcode in ("fusion", "loop", "switch") or kernel.definition.on_host:
                assert kernel.location is not None, f"seed {seed}: {kernel}"


@pytest.mark.parametrize("place", ["memory", "disk"])
def test_an_equal_program_hits_the_cache_and_shows_its_own_lines(place, tmp_path, monkeypatch):
    monkeypatch.delenv("XLACORE_COLD_COMPILES")
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(tmp_path) if place == "disk" else "")
    monkeypatch.setattr(toolchain, "_LEAST_SECONDS_FOR_DISK", 0)
    cases = [
        ('loc("a.py":1:1)', 'loc("a.py":2:1)', (("a.py", 1), ("a.py", 2))),
        ("", "", ()),
        ('loc("b.py":7:1)', 'loc("b.py":7:1)', (("b.py", 7),)),
    ]
    with open_client("cpu") as shared:
        for number, (first, second, expected) in enumerate(cases * 2):  # The second time, the text is not parsed.
            with open_client("cpu") as fresh:
                client, profile = fresh if place == "disk" else shared, xc.ExecutionProfile(per_kernel=True)
                computation = client.load_stablehlo(two_sines(first, second))
                client.execute(computation, [X], profile=profile)
                assert profile.compilation_cache_hit == (number > 0) and profile.kernels[0].locations == expected
                text = client.compile(computation).hlo_text()
                assert [name in text for name in ("a.py:1,2", "b.py:7")] == [number % 3 == 0, number % 3 == 2]


def test_lines_change_neither_the_fingerprint_nor_the_code():
    lowered = jax.jit(lambda x: jnp.linalg.cholesky(model(x))).lower(X)
    plain, located = (parse_stablehlo(lowered.as_text(debug_info=flag)) for flag in (False, True))
    assert outline_of(plain.entry).fingerprint == outline_of(located.entry).fingerprint
    show = xc.Compiler.get_for_platform("cpu").show
    assert show(plain, "llvm") == show(located, "llvm")


def test_snapshots_and_saved_executables_keep_lines():
    computation, line = build(lambda x: ops.exp(x), "f32[64,64]"), here()
    assert pickle.loads(pickle.dumps(computation)).hlo.root.location == line
    client, profile = client_for("cpu"), xc.ExecutionProfile(per_kernel=True)
    client.load_executable(client.compile(computation).to_bytes()).run([X], profile=profile)
    assert profile.kernels[0].locations == (line,) and str(line) in profile.kernel_table()


def test_compile_errors_name_the_line():
    def refusal(computation):
        with pytest.raises(xc.UnimplementedError) as caught:
            client_for("cpu").compile(computation)
        return str(caught.value)

    call, line = build(lambda x: ops.custom_call("nobody's", [x], x.shape), "f32[4]"), here()
    assert refusal(call).endswith(f"(at {line})")
    wide = reducer(lambda a, b: ops.sort(ops.broadcast(a + b, [100]))[0], "f32")
    reduction, line = build(lambda x: ops.reduce(x, 0, wide, [0]), "f32[64,64]"), here()
    assert refusal(reduction).endswith(f"(at {line})")
    with pytest.raises(xc.UnimplementedError, match=r"^line 4, .* not supported \(at a.py:3\)$"):
        parse_stablehlo(two_sines("", 'loc("a.py":3:1)').replace("sine %0", "unheard_of %0"))

    def unknown(x):
        return jax.ffi.ffi_call("nobody's", x)(x)

    with pytest.raises(xc.UnimplementedError, match=rf"\(at .*:{unknown.__code__.co_firstlineno + 1}\)$"):
        xlacore.jax.jit(unknown)(X)


def test_a_files_name_stays_text():
    module = parse_stablehlo(two_sines("", 'loc("a\\0A}\\22\\1B.py":3:1)'))
    fused = xc.Compiler.get_for_platform("cpu").run_hlo_passes(module)
    assert '// a\\n}"\\x1b.py:3\n' in str(fused)
    assert 'a\\\\n}\\"\\\\x1b.py:3"' in print_graph(fused)
    assert summarize([Location("a.py", k) for k in range(10, 0, -1)], 3) == "a.py:8,9,10 and 7 more"


def saved_trace(tmp_path):
    def steps(x):
        (x,) = counted_loop(20, lambda _, s: [ops.tanh(s @ s)], x)
        return ops.sort(x)

    profile = xc.ExecutionProfile(per_kernel=True)
    client_for("cpu").execute(build(steps, "f32[64,64]"), [X], profile=profile)
    profile.save_trace(tmp_path / "trace.json")
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    return profile, slices, list(map(str, sorted(lines_in(steps, 1, 2))))


def test_a_trace_has_each_call_in_order(tmp_path):
    profile, slices, (loop, sort) = saved_trace(tmp_path)
    assert [event["args"]["source"] for event in slices] == [loop] * 20 + [sort]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    assert slices[0]["ts"] == 0 and slices[-1]["ts"] + slices[-1]["dur"] <= profile.compute_time_ns / 1e3
    for kernel in profile.kernels:
        assert round(1e3 * sum(event["dur"] for event in slices if event["name"] == kernel.name)) == kernel.time_ns
    with pytest.raises(xc.FailedPreconditionError, match="per_kernel"):
        xc.ExecutionProfile().save_trace(tmp_path / "trace.json")


def test_a_trace_of_too_many_calls_has_the_first_and_the_totals(tmp_path, monkeypatch):
    monkeypatch.setattr("xlacore.backends.cpu.executable.MOST_TIMED_CALLS", 5)
    _, slices, _ = saved_trace(tmp_path)
    assert [event["tid"] for event in slices] == [1] * 5 + [2] * 2
    assert sorted(event["args"]["calls"] for event in slices[5:]) == [1, 20]
