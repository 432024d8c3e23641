"""Bad text gets an XlaError: a small seeded run of tests/fuzz/fuzz_text.py, and the stated limits."""

import random
import tracemalloc

import pytest
from support.texts import PARSERS, check, mutated, samples

import xlacore as xc
from xlacore.limits import MAX_INSTRUCTIONS


@pytest.mark.parametrize("kind", PARSERS)
def test_mutated_programs_are_refused_or_valid(kind):
    rng, texts = random.Random(0), samples(kind)
    accepted = [check(kind, mutated(rng.choice(texts), rng.choice(texts), rng)) for _ in range(1500)]
    assert 20 < sum(accepted) < 1400


@pytest.mark.parametrize("kind", PARSERS)
def test_a_file_that_is_cut_short_is_refused(kind):
    text = samples(kind)[0].rstrip()
    assert not any(check(kind, text[:end]) for end in range(0, len(text), 7))


def _function(body):
    return f"func.func @main(%x: tensor<i32>) {{\n{body}\nreturn\n}}"


def _doubling_aliases(count):
    return "#a0 = 1\n" + "".join(f"#a{k + 1} = [#a{k}, #a{k}]\n" for k in range(count))


def _chain(count):
    return "".join(f"func.func @f{k}() {{\ncall @f{k + 1}() : () -> ()\nreturn\n}}\n" for k in range(count))


@pytest.mark.parametrize(
    ("kind", "make_text", "message"),
    [
        ("stablehlo", lambda: _function('"stablehlo.case"(%x) ({' * 5000), "nest at most 256"),
        ("stablehlo", lambda: "module {" * 5000, "nest at most 256"),
        ("stablehlo", lambda: "module attributes {a = " + "[" * 5000, "nest at most 64"),
        ("stablehlo", lambda: "func.func @main(%x: " + "tuple<" * 5000, "nest at most 64"),
        ("stablehlo", lambda: _chain(1500).replace("@f0", "@main"), "no function @f1500"),
        ("stablehlo", lambda: _chain(2).replace("@f0", "@main").replace("@f2", "@main"), "recursion"),
        ("stablehlo", lambda: f"func.func @main(%x: tensor<{'1x' * 33}f32>)", "at most 32 dimensions"),
        ("stablehlo", lambda: "func.func @main(%x: tensor<4294967296x4294967296xf32>)", "overflows"),
        ("stablehlo", lambda: _function("%0:999999999 = stablehlo.abs %x : tensor<i32>"), "999999999 results"),
        ("stablehlo", lambda: _function("%0 = stablehlo.constant dense<[1]> : tensor<9999999999xi32>"), "make up"),
        (
            "stablehlo",
            lambda: _function("stablehlo.reverse %x, dims = dense<0> : tensor<9999999999xi64> : tensor<i32>"),
            "too large",
        ),
        (
            "stablehlo",
            lambda: _doubling_aliases(99) + _function("stablehlo.reverse %x, dims = #a99 : tensor<i32>"),
            "integers",
        ),
        ("hlo", lambda: "e { x = f32[9999999999,0] constant({}) }", "make up"),
        ("hlo", lambda: "e { x = " + "(" * 5000, "nest at most 64"),
        ("hlo", lambda: "e { x = f32[] constant(" + "{" * 5000, "never closed"),
        ("hlo", lambda: "e { x = f32[9999999999] constant({1}) }", "make up"),
        (
            "hlo",
            lambda: (
                "f0 { x = f32[] parameter(0) }"
                + "".join(f"f{k + 1} {{ x = f32[] parameter(0) y = f32[] map(x), to_apply=f{k} }}" for k in range(300))
            ),
            "nest at most 256",
        ),
    ],
)
def test_limits_are_enforced_without_large_allocations(kind, make_text, message):
    text = make_text()
    tracemalloc.start()
    try:
        with pytest.raises(xc.XlaError, match=message):
            PARSERS[kind](text)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("kind", "line"), [("stablehlo", "%0 = stablehlo.a\n"), ("hlo", "x = f32[] a\n")])
def test_an_oversized_program_is_refused_before_it_is_read(kind, line):
    with pytest.raises(xc.ResourceExhaustedError, match=r"line 1, .* at most 2,000,000 instructions"):
        PARSERS[kind](line * (MAX_INSTRUCTIONS + 1))
