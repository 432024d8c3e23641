"""Fourier transforms of every kind of length, against NumPy's in extended precision."""

import numpy as np
import pytest
from support.objects import run_objects
from support.platforms import PROCESSORS, build, client_for, run

import xlacore as xc
from xlacore import ops
from xlacore.hlo.fourier import radices, roots_of_unity

KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")


def argument_for(rng, kind, batch, lengths, dtype):
    sizes = (*batch, *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1])
    real, imag = rng.standard_normal((2, *sizes), dtype)
    return real if kind == "RFFT" else real + 1j * imag


def assert_is_transform(result, kind, x, lengths):
    wide = x.astype(np.result_type(x, np.longdouble))
    expected = getattr(np.fft, f"{kind.lower()}n")(wide, lengths, range(-len(lengths), 0))
    assert result.shape == expected.shape
    error = np.linalg.norm((result - expected).ravel()) / np.linalg.norm(expected.ravel())
    assert error < 3 * np.finfo(x.dtype).eps, (kind, x.shape, lengths)


def check(rng, batch, lengths, dtype=np.float32, cpu=None):
    arguments = [argument_for(rng, kind, batch, lengths, dtype) for kind in KINDS]
    computation = build(
        lambda *xs: [ops.fft(x, kind, lengths) for x, kind in zip(xs, KINDS, strict=True)], *map(xc.Shape.of, arguments)
    )
    executable = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu, verify_passes=True))
    assert " fft(" not in executable.hlo_text()
    for result, kind, x in zip(executable(*arguments), KINDS, arguments, strict=True):
        assert_is_transform(result, kind, x, lengths)


@pytest.mark.parametrize(
    ("batch", "lengths"),
    [
        *(((), [length]) for length in (1, 2, 3, 16, 127, 131, 1000, 4099, 1 << 16)),
        *(((19,), [length]) for length in (2, 5, 14, 33, 96, 262, 2048, 2 * 127 * 17)),
        ((2, 3), [1, 6]),
        ((3,), [6, 1]),
        ((2,), [20, 36]),
        ((), [137, 5]),
        ((), [4100, 3]),
        ((2,), [3, 10, 9]),
    ],
)
def test_every_kind_of_length(rng, batch, lengths):
    check(rng, batch, lengths)


@pytest.mark.parametrize("cpu", PROCESSORS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_width_and_precision(rng, cpu, dtype):
    check(rng, (3,), [2 * 11, 8 * 3 * 5], dtype, cpu)
    check(rng, (), [2 * 149], dtype, cpu)


def test_a_transform_in_three_passes(rng):
    x = argument_for(rng, "FFT", (), [5 << 20], np.float32)
    result = client_for("cpu").compile(build(lambda z: ops.fft(z, "FFT", [x.size]), xc.Shape.of(x)))(x)
    expected = np.fft.fft(x.astype(np.complex128))
    assert np.linalg.norm(result - expected) < 3 * np.finfo(np.float32).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("length", [64, 2 * 131])
def test_a_real_sequence_has_real_ends_and_lines_do_not_mix(rng, length):
    x = rng.standard_normal((5, length), np.float32)
    x[2, 7] = np.nan
    result = run("cpu", lambda x: ops.fft(x, "RFFT", [length]), x)
    assert np.isnan(result).any(axis=1).tolist() == [False, False, True, False, False]
    assert not np.delete(result, 2, 0)[:, [0, -1]].imag.any()


@pytest.mark.parametrize(("kind", "length"), [("RFFT", 3 << 19), ("IRFFT", 3 << 19), ("IFFT", (1 << 19) + 21)])
def test_roots_that_are_computed_when_the_program_runs(rng, kind, length):
    x = argument_for(rng, kind, (), [length], np.float32)
    executable = client_for("cpu").compile(build(lambda x: ops.fft(x, kind, [length]), xc.Shape.of(x)))
    assert "cosine" in executable.hlo_text()
    assert_is_transform(executable(x), kind, x, [length])


@pytest.mark.parametrize("length", [4096, 131])
def test_small_values_survive(rng, length):
    for kind in KINDS:
        x = argument_for(rng, kind, (), [length], np.float32) * np.float32(1e-35)
        assert_is_transform(run("cpu", lambda x, kind=kind: ops.fft(x, kind, [length]), x), kind, x, [length])
    assert run("cpu", lambda x: ops.fft(x, "RFFT", [4]), np.full(4, 2.0**-149, np.float32))[0] == 2.0**-147


def test_huge_lengths_cost_nothing_to_compile_or_refuse():
    executable = client_for("cpu").compile(build(lambda x: ops.fft(x, "RFFT", [1 << 40]), f"f32[{1 << 40}]"))
    assert executable.program_shape.result.dimensions == ((1 << 39) + 1,)
    with pytest.raises(xc.UnimplementedError, match="prime factor"):
        client_for("cpu").compile(build(lambda x: ops.fft(x, "FFT", [(1 << 40) + 15]), f"c64[{(1 << 40) + 15}]"))


def test_a_transform_compiles_ahead_of_time(rng, tmp_path):
    x = argument_for(rng, "RFFT", (3,), [400], np.float32)
    computation = build(lambda x: ops.fft(x, "RFFT", [400]), "f32[3,400]")
    ((result,),) = run_objects(tmp_path, [(computation, [x], [np.zeros((3, 201), np.complex64)])])
    assert_is_transform(result, "RFFT", x, [400])


def test_radices_and_roots():
    assert [radices(n) for n in (1, 16, 128, 1024, 90, 131)] == [
        [],
        [4, 4],
        [8, 4, 4],
        [8, 8, 4, 4],
        [2, 3, 3, 5],
        None,
    ]
    assert roots_of_unity(np.arange(-1, 5) * 25, 100).tolist() == [1j, 1, -1j, -1, 1j, 1]
