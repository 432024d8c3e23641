"""Objects and their headers, linked into real C programs."""

import contextlib
import pathlib
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.arrays import assert_matches
from support.contractions import random_convolution, random_dot
from support.objects import AARCH64, HOST, IS_X86, Toolchain, compile_objects, run_objects
from support.platforms import build, client_for

import xlacore as xc
from xlacore import ops

pytestmark = pytest.mark.skipif(not HOST.is_installed, reason="needs a C compiler")
needs_qemu = pytest.mark.skipif(not AARCH64.is_installed, reason="needs qemu-user and gcc-aarch64-linux-gnu")
needs_x86 = pytest.mark.skipif(not IS_X86, reason="runs x86-64 code")
TOOLCHAINS = [pytest.param(HOST, id="host"), pytest.param(AARCH64, id="aarch64", marks=needs_qemu)]


def compiled(function, *shapes, name="predict", instance=None, **options):
    (result,) = compile_objects(
        [xc.AotComputationInstance(build(function, *shapes), name, **instance or {})], **options
    )
    return result


def scalar(x, value):
    return x.builder.constant(x.shape.dtype.type(value))


def mixed_program():
    """Constants, a product, math, a reduction, a sort, half types, a remainder, a factorisation and a loop."""
    generator = np.random.default_rng(0)
    weights, bias = generator.standard_normal((70, 90), np.float32), generator.standard_normal(90, np.float32)
    x = generator.standard_normal((301, 70), np.float32)
    add, less = build(ops.add, "f32[]", "f32[]"), build(ops.lt, "f32[]", "f32[]")
    doubling = build(lambda v: v[0] < 1e6, "f32[40]"), build(lambda v: v * 2, "f32[40]")

    def function(x):
        hidden = ops.tanh(x @ x.builder.constant(weights) / 8 + x.builder.constant(bias))
        return [
            ops.reduce(ops.exp(hidden), scalar(x, 0), add, [1]),
            ops.sort(ops.reshape(x, [x.shape.size]), less),
            ops.convert_element_type(x, "bf16") * 3,
            ops.floor(ops.convert_element_type(x, "f16") / 0.3),
            ops.rem(ops.round(x * 100), 7),
            ops.cholesky(ops.transpose(x[:, :12], [1, 0]) @ x[:, :12]),
            ops.while_(*doubling, ops.abs(x[0, :40]) + 1),
        ]

    return build(function, xc.Shape.of(x)), [x]


def call_of(computation, arguments, platform, seed=0):
    expected = client_for(platform).compile(computation)(*arguments, seed=seed)
    return computation, arguments, expected if isinstance(expected, tuple) else (expected,)


def undefined_symbols(folder):
    return set(re.findall(r" U (\S+)", subprocess.check_output(["nm", "-u", *folder.glob("*.o")], text=True)))


def test_a_native_object_equals_the_jit(tmp_path):
    call = call_of(*mixed_program(), "cpu")
    assert_matches(run_objects(tmp_path, [call], cpu="native")[0], call[2])


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_baseline_objects_link_together_and_need_only_the_c_library(tmp_path, toolchain):
    generator = np.random.default_rng(4)
    cases = [draw(generator) for draw in (random_dot, random_convolution) for _ in range(15)]
    calls = [call_of(*mixed_program(), "interpreter")]
    calls += [call_of(build(c.function, *map(xc.Shape.of, c.arguments)), c.arguments, "interpreter") for c in cases]
    mixed, *products = run_objects(tmp_path, calls, toolchain)
    assert_matches(mixed[1:5], calls[0][2][1:5])
    assert_matches(mixed, calls[0][2], ulps=16, scaled=True)
    for (result,), (_, _, (expected,)), case in zip(products, calls[1:], cases, strict=True):
        np.testing.assert_array_equal(result, expected, case.name)
    assert undefined_symbols(tmp_path) <= {"memcpy", "memmove", "memset"}


def test_an_object_has_two_symbols_and_nothing_writable(tmp_path):
    (result,) = compile_objects([xc.AotComputationInstance(mixed_program()[0], "predict")])
    (tmp_path / "predict.o").write_bytes(result.object_file_data)
    exported = subprocess.check_output(["nm", "-g", "--defined-only", tmp_path / "predict.o"], text=True)
    assert exported.split()[2::3] == ["predict", "predict_parallel"]
    sections = subprocess.check_output(["size", "-A", tmp_path / "predict.o"], text=True)
    assert not re.search(r"^\.(bss|data|tbss|tdata) +[1-9]", sections, re.MULTILINE)
    subprocess.run(["cc", "-shared", "-Wl,-z,text", "predict.o"], cwd=tmp_path, check=True)


def test_the_seed_is_the_last_argument(tmp_path):
    computation = build(lambda high: ops.rng_uniform(scalar(high, 0), high, "f32[100]"), "f32[]")
    _, _, expected = call_of(computation, [np.float32(2)], "cpu", seed=12345)
    assert_matches(run_objects(tmp_path, [(computation, [np.float32(2), np.uint64(12345)], expected)])[0], expected)


def test_layouts_and_tuples(tmp_path):
    def function(pair):
        x, y = (ops.get_tuple_element(pair, number) for number in range(2))
        return ops.tuple(x + 1, ops.tuple(y))

    layouts = {"argument_layouts": ["(s32[2,3]{0,1}, u8[5])"], "result_layout": "(s32[2,3]{1,0}, (u8[5]))"}
    result = compiled(function, "(s32[2,3], u8[5])", instance=layouts)
    assert result.buffer_sizes == (24, 5, 24, 5)
    assert "[0]: s32[2,3]{0,1}, as int32_t" in result.header and "result[1][0]: u8[5]{0}, as uint8_t" in result.header
    source = """#include <stdio.h>
    #include "predict.h"
    int main(void) {
        int32_t x[] = {0, 3, 1, 4, 2, 5}, out[6];
        char y[] = "text", copy[PREDICT_RESULT_1_BYTES];
        int status = predict((const void *[]){x, y}, (void *[]){out, copy}, NULL);
        printf("%d %d%d%d%d%d%d %s", status, out[0], out[1], out[2], out[3], out[4], out[5], copy);
    }"""
    assert HOST.run(tmp_path, source, {"predict": result}) == b"0 123456 text"


def test_a_donated_state_can_be_its_own_result(tmp_path):
    step = compiled(lambda a, b: [ops.rev(b, [0]) * 2, a + 1], "s32[999]", "s32[999]", instance={"donate": [0, 1]})
    assert "Donated to results[0]" in step.header
    source = """#include <stdio.h>
    #include "predict.h"
    static int32_t a[999], b[999];
    static char scratch[PREDICT_SCRATCH_BYTES + 64] __attribute__((aligned(64)));
    int main(void) {
        for (int i = 0; i < 999; i++) a[i] = i, b[i] = 1000 + i;
        for (int i = 0; i < 2; i++) predict((const void *[]){a, b}, (void *[]){a, b}, scratch);
        fwrite(a, 4, 999, stdout), fwrite(b, 4, 999, stdout);
    }"""
    a, b = np.arange(999), np.arange(1000, 1999)
    for _ in range(2):
        a, b = b[::-1] * 2, a + 1
    np.testing.assert_array_equal(np.frombuffer(HOST.run(tmp_path, source, {"predict": step}), np.int32), [*a, *b])


def test_threads_of_the_callers_own(tmp_path):
    """Concurrent calls, and a parallel_for with ragged and empty ranges, all give the serial result."""
    result = compiled(lambda x: ops.sin(x @ x) @ x, "f32[150,150]", cpu="native")
    source = """#include <stdio.h>
    #include <string.h>
    #include "predict.h"
    static float x[150 * 150], y[4][150 * 150];
    static char scratch[4][PREDICT_SCRATCH_BYTES] __attribute__((aligned(64)));
    static void spread(void *sections, xlacore_task task, void *closure, int64_t count) {
        ++*(int *)sections;
        #pragma omp parallel for num_threads(3)
        for (int64_t i = 0; i < 1000; i++) task(closure, count * i / 1000, count * (i + 1) / 1000);
    }
    int main(void) {
        const void *arguments[] = {x};
        int sections = 0;
        for (int i = 0; i < 150 * 150; i++) x[i] = i % 97 / 50.f;
        #pragma omp parallel for num_threads(3)
        for (int i = 0; i < 3; i++) predict(arguments, (void *[]){y[i]}, scratch[i]);
        predict_parallel(arguments, (void *[]){y[3]}, scratch[3], spread, &sections);
        printf("%d %d %d", y[0][7] != 0, !memcmp(y[0], y[1], 3 * sizeof y[0]), sections);
        printf(" %d", predict(arguments, (void *[]){y[0]}, scratch[0] + 8) == XLACORE_BAD_SCRATCH);
    }"""
    assert HOST.run(tmp_path, source, {"predict": result}, "-fopenmp") == b"1 1 2 1"


@pytest.mark.parametrize("threads", [1, 3])
def test_the_example_of_a_lasting_openmp_team(tmp_path, threads):
    result = compiled(lambda x: ops.transpose(x + 1, [1, 0]) * x, "s32[501,501]")
    source = f"""#include <stdio.h>
    #include "predict.h"
    #include "{pathlib.Path(__file__).parents[3] / "examples/openmp_team.h"}"
    static _Alignas(64) char scratch[PREDICT_SCRATCH_BYTES + 1];
    static int x[501 * 501], y[501 * 501];
    int main(void) {{
        omp_set_num_threads({threads});
        for (int i = 0; i < 501 * 501; i++) x[i] = i % 1000;
        for (int call = 0; call < 20; call++)
            if (call_with_team(predict_parallel, (const void *[]){{x}}, (void *[]){{y}}, scratch)) return 1;
        fwrite(y, sizeof y, 1, stdout);
    }}"""
    x = (np.arange(501 * 501, dtype=np.int32) % 1000).reshape(501, 501)
    assert HOST.run(tmp_path, source, {"predict": result}, "-fopenmp", "-std=c11") == ((x + 1).T * x).tobytes()


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_the_callers_floating_point_mode_is_neither_used_nor_changed(tmp_path, toolchain):
    result = compiled(lambda x: x / 3, "f32[2]", triple=toolchain.triple)
    source = """#include <fenv.h>
    #include <stdio.h>
    #include "predict.h"
    int main(void) {
        volatile float tiny = 3e-39f, one = 1;
        float x[] = {3e-39f, 1}, y[4];
        fesetround(FE_DOWNWARD);
        predict((const void *[]){x}, (void *[]){y}, NULL);
        y[2] = tiny * one, y[3] = one / (one + 2);
        fwrite(y, 4, 4, stdout);
    }"""
    third = np.float32(1) / 3  # Linking with -ffast-math makes the program flush subnormals.
    output = toolchain.run(tmp_path, source, {"predict": result}, "-ffast-math", "-lm")
    assert_matches(np.frombuffer(output, np.float32), np.float32([np.float32(3e-39) / 3, third, 0, third - 2.0**-25]))


def test_a_custom_call_is_an_external_symbol(tmp_path):
    result = compiled(lambda x: ops.custom_call(x.builder, "halve", [x + 1], "s32[]") * 10, "s32[]")
    source = """#include <stdio.h>
    #include "predict.h"
    int halve(const void *const *operands, void *const *results) {
        int32_t x = *(const int32_t *)operands[0];
        *(int32_t *)results[0] = x / 2;
        return x % 2;
    }
    int main(void) {
        int32_t x[] = {7, 8}, y;
        int status = predict((const void *[]){x}, (void *[]){&y}, NULL);
        printf("%d %d", status, y);
        printf(" %d", predict((const void *[]){x + 1}, (void *[]){&y}, NULL) == XLACORE_CUSTOM_CALL_FAILED);
    }"""
    assert HOST.run(tmp_path, source, {"predict": result}, "-Wmissing-prototypes") == b"0 40 1"


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_is_cpp_too_whatever_the_program_calls_things(tmp_path):
    builder = xc.ComputationBuilder(client_for("interpreter"), '*/ "\n')
    x = builder.parameter(0, "f32[]", "*/ #error é\n??/ /* {0} \\")
    (result,) = compile_objects([xc.AotComputationInstance(builder.build(x * 2), "twice")])
    source = """#include "twice.h"
    #include "twice.h"
    int main() {
        float x = 2, y;
        const void *arguments[] = {&x};
        void *results[] = {&y};
        return twice(arguments, results, 0) + (y != 4);
    }"""
    HOST.run(tmp_path, source, {"twice": result})
    Toolchain(None, ["c++"], []).run(tmp_path, source, {"twice": result})


@pytest.mark.parametrize(
    ("triple", "magic", "offset", "machine"),
    [
        ("x86_64-linux-gnu", b"\x7fELF", 18, 62),
        ("aarch64-unknown-linux-musl", b"\x7fELF", 18, 183),
        ("arm64-apple-macos", b"\xcf\xfa\xed\xfe", 4, 12),
        ("aarch64-apple-darwin23.1.0", b"\xcf\xfa\xed\xfe", 4, 12),
        ("x86_64-apple-darwin", b"\xcf\xfa\xed\xfe", 4, 7),
    ],
)
def test_each_triple_gets_its_format_and_the_constants(triple, magic, offset, machine):
    weights = np.arange(4000, dtype=np.float32).reshape(40, 100)
    data = compiled(lambda x: x @ x.builder.constant(weights), "f32[3,40]", triple=triple).object_file_data
    assert (data[:4], *struct.unpack_from("<H", data, offset)) == (magic, machine)
    assert weights.tobytes() in data


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, "mulps", "ymm"),
        ({"cpu": "haswell"}, "vfmadd.*ymm", "zmm"),
        ({"cpu": "skylake-avx512"}, "vfmadd.*zmm", "mulps"),
        ({"cpu": "x86-64-v3", "features": "-fma"}, "vmulps.*ymm", "fma"),
        ({"features": "+avx2, +fma"}, "vfmadd.*ymm", "zmm"),
    ],
)
def test_the_processor_and_features_decide_the_code(tmp_path, options, present, absent):
    debug_options = xc.DebugOptions(dump_to=tmp_path)
    compiled(lambda x: x @ x, "f32[40,40]", triple="x86_64-linux-gnu", debug_options=debug_options, **options)
    assembly = (tmp_path / "predict.s").read_text()
    assert re.search(present, assembly) and not re.search(absent, assembly)


@needs_x86
def test_a_static_object_uses_absolute_addresses(tmp_path):
    result = compiled(lambda x: x + x.builder.constant(np.arange(99.0)), "f64[99]", relocation_model="static")
    source = """#include "predict.h"
    int main(void) {
        double x[99] = {0}, y[99];
        return predict((const void *[]){x}, (void *[]){y}, 0) + (y[98] != 98);
    }"""
    HOST.run(tmp_path, source, {"predict": result}, "-no-pie")
    assert "R_X86_64_32" in subprocess.check_output(["readelf", "-r", tmp_path / "predict.o"], text=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"triple": "sparc-sun-solaris"}, "sparc-sun-solaris"),
        ({"triple": 'x86_64-linux"\n'}, "triple"),
        ({"triple": "x86_64-linux", "cpu": "pentium9"}, "'pentium9' is not a recognized processor"),
        ({"triple": "x86_64-linux", "cpu": "i486"}, "i486"),
        ({"triple": "aarch64-linux", "cpu": "haswell"}, "'haswell' is not a recognized processor"),
        ({"triple": "aarch64-linux" if IS_X86 else "x86_64-linux", "cpu": "native"}, "native"),
        ({"triple": "aarch64-linux", "features": "-neon"}, "-neon"),
        ({"triple": "thumbv7em-none-eabihf", "cpu": "cortex-m3"}, "lacks the hardware floats"),
        ({"triple": "thumbv6m-none-eabi"}, "thumbv7em-none-eabihf"),
        ({"triple": "riscv64-linux-gnu", "features": "-d"}, "double-precision"),
        ({"features": "+warp"}, r"'\+warp' is not a recognized feature"),
        ({"features": "avx2"}, "avx2"),
        ({"cpu": "help"}, "help"),
        ({"cpu": 7}, "cpu is a string"),
        ({"relocation_model": "roaming"}, "roaming"),
        *(({"name": name}, "C identifier") for name in ["", "3d", "my-model", "é", "a\n", "int", "class", "main"]),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(xc.InvalidArgumentError, match=message):
        compiled(lambda x: x + 1, "f32[]", **options)


def _after(effect):
    def function(x):
        effect(x)
        return x

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.infeed(x.builder, "f32[]"), "infeed"),
        (_after(ops.outfeed), "outfeed"),
        (_after(lambda x: ops.send(x, client_for("interpreter").create_channel_handle())), "send"),
        (ops.cross_replica_sum, "all-reduce"),
        (lambda x: x.reshape([2, 2]).apply("eigh", lower=True), "eigh needs a library"),
        (lambda x: ops.custom_call(x.builder, "lapack_sgtsv_ffi", [x], x.shape), "'lapack_sgtsv_ffi' needs a library"),
        (lambda x: ops.custom_call(x.builder, "aot_in_python", [x], x.shape), "'aot_in_python' needs Python"),
    ],
)
def test_what_cannot_stand_alone_is_refused_by_name(function, message):
    xc.register_custom_call("aot_in_python", np.negative)
    with pytest.raises(xc.UnimplementedError, match=message):
        compiled(function, "f32[4]")


@pytest.mark.parametrize("target", ["f(); g", "memcpy", "predict"])
def test_a_custom_call_needs_a_name_of_its_own(target):
    with pytest.raises(xc.InvalidArgumentError, match=re.escape(target)):
        compiled(lambda x: ops.custom_call(x.builder, target, [x], x.shape), "f32[4]")


def test_there_is_no_metadata():
    with pytest.raises(xc.UnimplementedError, match="metadata"):
        xc.ClientLibrary.get_or_create_compile_only_client("cpu").compile_ahead_of_time([], metadata=True)


@pytest.mark.parametrize(
    ("call", "compiles"),
    [("x, n, y, 0", True), ("x, y, 0", False), ("n, x, y, 0", False), ("x, n, (const uint16_t *)y, 0", False)],
)
def test_the_typed_function_has_its_call_checked(tmp_path, call, compiles):
    result = compiled(lambda x, n: ops.convert_element_type(ops.real(x), "f16") * n[0], "c64[1]", "f16[1]")
    source = f"""#include "predict.h"
    int main(void) {{
        float x[] = {{2, 7}};
        uint16_t n[] = {{0x4200}}, y[1];
        return predict_call({call}) + (y[0] != 0x4600);
    }}"""
    with contextlib.nullcontext() if compiles else pytest.raises(subprocess.CalledProcessError, match="main.c"):
        HOST.run(tmp_path, source, {"predict": result})


def test_the_kalman_example_builds_with_cmake_and_steers_to_the_origin(tmp_path):
    pytest.importorskip("jax")
    cmake, command = (Path(sys.executable).with_name(name) for name in ("cmake", "xlacore"))
    package = subprocess.check_output([command, "--cmake-dir"], text=True).strip()
    settings = {"xlacore_DIR": package, "XLACORE_EXECUTABLE": command, "Python_EXECUTABLE": sys.executable}
    source = Path(__file__).parents[3] / "examples" / "kalman"
    subprocess.run([cmake, "-S", source, "-B", tmp_path, *(f"-D{k}={v}" for k, v in settings.items())], check=True)
    subprocess.run([cmake, "--build", tmp_path], check=True)
    output = subprocess.check_output(tmp_path / "kalman", text=True)
    assert re.search(r"0\.0\d+ at last\nlatency: median \d+ ns, 99\.9th percentile \d+ ns", output)
