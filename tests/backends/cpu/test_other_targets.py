"""Objects for RISC-V, Cortex-M and WebAssembly, run under qemu or Node against the interpreter."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.arrays import assert_matches, edge_values
from support.elementwise_cases import elementwise_program
from support.objects import (
    CORTEX_M4,
    CORTEX_M7,
    RISCV64,
    WASM32,
    check_as_objects,
    compile_objects,
    run_objects,
)
from support.platforms import Output, Program, build, client_for
from support.random_programs import random_program
from support.sweeps import any_bits

import xlacore as xc
from xlacore import ElementType, ops

KALMAN = Path(__file__).parents[3] / "examples" / "kalman"
TOOLCHAINS = {"riscv64": RISCV64, "cortex-m4": CORTEX_M4, "cortex-m7": CORTEX_M7, "wasm32": WASM32}
# memcpy, the compiler's integer and soft-float arithmetic, and what WebAssembly's linker defines.
RUNTIME = r"memcpy|__aeabi_\w+|__multi3|__stack_pointer|__indirect_function_table"


@pytest.fixture(params=TOOLCHAINS)
def toolchain(request):
    if not (found := TOOLCHAINS[request.param]).is_installed:
        pytest.skip(f"needs {found.compiler[0]} and {found.runner[0]}")
    return found


@pytest.fixture(scope="module")
def controller():
    return client_for("interpreter").load_stablehlo(subprocess.check_output([sys.executable, KALMAN / "controller.py"]))


def compiled_for(toolchain, computation, name="predict"):
    instance = xc.AotComputationInstance(computation, name)
    return compile_objects([instance], triple=toolchain.triple, cpu=toolchain.cpu)[0]


def test_the_kalman_example(tmp_path, toolchain, controller):
    arguments = [np.float64([1, -2, 0.3, 0]), np.eye(4) + 0.1, np.float64([1.1, -2.2])]
    outputs = [Output(name, ulps=16, scaled=True) for name in ("mean", "covariance", "force")]
    check_as_objects(tmp_path, [Program(controller, arguments, outputs)], toolchain)
    result = compiled_for(toolchain, controller, "controller")
    output = toolchain.run(tmp_path, (KALMAN / "main.c").read_text(), {"controller": result}, "-std=c11", "-lm")
    assert re.search(rb"5\.000 at first, 0\.0\d+ at last", output)


def test_random_programs_need_only_the_compilers_runtime(tmp_path, toolchain):
    # The last seeds have a wide mask, and bytes that are read as words.
    programs = [random_program(seed, 1 + seed % 12, [20, 300, 3000][seed % 3]) for seed in (*range(16), 100, 107)]
    check_as_objects(tmp_path, [*programs, elementwise_program(ElementType.F32)], toolchain)
    listed = subprocess.check_output(["llvm-nm", "-u", *tmp_path.glob("*.o")], text=True)
    assert not [name for name in re.findall(r" U (\S+)", listed) if not re.fullmatch(RUNTIME, name)]


def test_roots_and_rounding_of_doubles_are_exact(tmp_path, toolchain):
    squares = np.square(np.random.default_rng(0).integers(1 << 26, size=99).astype(float))
    x = np.concatenate(
        [edge_values(ElementType.F64), any_bits(np.dtype("f8"), 3000, np.random.default_rng(0)), squares]
    )
    computation = build(lambda x: [ops.sqrt(x), ops.floor(x), ops.max(x, -x)], xc.Shape.of(x))
    expected = client_for("interpreter").compile(computation)(x)
    assert_matches(run_objects(tmp_path, [(computation, [x], expected)], toolchain)[0], expected)


def test_donation_custom_calls_and_threads_take_the_targets_own_pointers(tmp_path, toolchain):
    def function(a, b):
        return [ops.rev(b, [0]) + ops.custom_call(a.builder, "sum", [a[1], b[2]], "s32[]"), a + 1]

    instance = xc.AotComputationInstance(build(function, *["s32[60000]"] * 2), "predict", donate=[0, 1])
    (result,) = compile_objects([instance], triple=toolchain.triple, cpu=toolchain.cpu)
    source = """#include <stdio.h>
    #include "predict.h"
    static int32_t a[60000], b[60000];
    static char scratch[PREDICT_SCRATCH_BYTES + 64] __attribute__((aligned(64)));
    int sum(const void *const *operands, void *const *results) {
        *(int32_t *)results[0] = *(const int32_t *)operands[0] + *(const int32_t *)operands[1];
        return 0;
    }
    static void halves(void *sections, xlacore_task task, void *closure, int64_t count) {
        ++*(int *)sections, task(closure, count / 2, count), task(closure, 0, count / 2);
    }
    int main(void) {
        int sections = 0;
        for (int i = 0; i < 60000; i++) a[i] = i, b[i] = 3 * i;
        if (predict_parallel((const void *[]){a, b}, (void *[]){a, b}, scratch, halves, &sections)) return 1;
        fwrite(a, 4, 60000, stdout), fwrite(b, 4, 60000, stdout);
        return !sections;
    }"""
    a = np.arange(60000, dtype=np.int32)
    assert toolchain.run(tmp_path, source, {"predict": result}) == np.stack([3 * a[::-1] + 7, a + 1]).tobytes()


STACKS = {
    "product": (lambda x: ops.tanh(x @ ops.transpose(x, [1, 0])), "f32[40,90]"),
    "sort": (ops.sort, "f32[3,3000]"),
    "fft": (lambda x: ops.fft(x, "RFFT", [360]), "f32[4,360]"),
}


@pytest.mark.parametrize("name", STACKS)
def test_the_header_bounds_the_stack(tmp_path, toolchain, name):
    result = compiled_for(toolchain, build(*STACKS[name]))
    source = """#include <stdio.h>
    #include "predict.h"
    enum { ROOM = 60000 };
    static float x[9000], y[9000];
    static char scratch[PREDICT_SCRATCH_BYTES + 64] __attribute__((aligned(64)));
    /* Paints the stack below its caller, and says how much of an earlier painting is gone. */
    __attribute__((noinline)) static int painted(void) {
        volatile unsigned char room[ROOM], *volatile stack = room;
        int clean = 0;
        while (clean < ROOM && stack[clean] == 0xA5) clean++;
        for (int i = 0; i < ROOM; i++) stack[i] = 0xA5;
        return ROOM - clean;
    }
    int main(void) {
        for (int i = 0; i < 9000; i++) x[i] = i * 7919 % 1000;
        painted();
        int status = predict((const void *[]){x}, (void *[]){y}, scratch), used = painted();
        printf("%d %d", used, PREDICT_STACK_BYTES);
        return status;
    }"""
    used, bound = map(int, toolchain.run(tmp_path, source, {"predict": result}).split())
    assert 0 < used <= bound <= used + 16 * 1024


@pytest.mark.parametrize(
    ("toolchain", "round_down"),
    [("riscv64", "fsrmi 2"), ("cortex-m4", "mov r0, #0x1800000; vmsr fpscr, r0")],  # That one flushes to zero too.
    indirect=["toolchain"],
)
def test_the_callers_floating_point_mode_is_neither_used_nor_changed(tmp_path, toolchain, round_down):
    result = compiled_for(toolchain, build(lambda x: x / 3, "f32[2]"))
    source = f"""#include <stdio.h>
    #include "predict.h"
    __attribute__((noinline)) static void round_down(void) {{ __asm__ volatile("{round_down}"); }}
    int main(void) {{
        volatile float one = 1;
        float x[] = {{3e-39f, 1}}, y[3];
        round_down();
        predict_call(x, y, NULL);
        y[2] = one / (one + 2);
        fwrite(y, 4, 3, stdout);
    }}"""
    third, output = np.float32(1) / 3, toolchain.run(tmp_path, source, {"predict": result})
    assert_matches(np.frombuffer(output, np.float32), np.float32([np.float32(3e-39) / 3, third, third - 2.0**-25]))


def test_a_buffer_must_fit_the_address_space():
    with pytest.raises(xc.ResourceExhaustedError, match="cannot address"):
        compiled_for(WASM32, build(lambda x: x + 1, "f32[600000000]"))
