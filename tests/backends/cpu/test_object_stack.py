"""The stack that objects really use, beside what their headers state."""

import re

import numpy as np
import pytest
from support.objects import AARCH64, HOST, IS_X86, compile_objects
from support.platforms import build, client_for

import xlacore as xc
from xlacore import ops

pytestmark = pytest.mark.skipif(not HOST.is_installed, reason="needs a C compiler")
needs_qemu = pytest.mark.skipif(not AARCH64.is_installed, reason="needs qemu-user and gcc-aarch64-linux-gnu")

# Runs each entry on a painted stack, and prints how much of it each dirtied. Then the first result's bytes follow.
DRIVER = r"""
#define _XOPEN_SOURCE 600
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include "predict.h"

enum { ROOM = 1 << 20, PAINT = 0xA5 };
static void *arguments[PREDICT_ARGUMENT_COUNT], *results[PREDICT_RESULT_COUNT], *scratch;
static struct { xlacore_task task; void *closure; int64_t count; } section;
static size_t most_by_a_task;

static void *block(size_t size) {
    void *memory;
    if (posix_memalign(&memory, 64, size + 64)) exit(1);
    return memset(memory, PAINT, size + 64);
}

static size_t stack_used(void (*function)(void)) {
    unsigned char *stack = block(ROOM);
    ucontext_t *contexts = block(2 * sizeof *contexts);
    getcontext(contexts + 1);
    contexts[1].uc_stack.ss_sp = stack, contexts[1].uc_stack.ss_size = ROOM, contexts[1].uc_link = contexts;
    makecontext(contexts + 1, function, 0);
    swapcontext(contexts, contexts + 1);
    size_t clean = 0;
    while (stack[clean] == PAINT) clean++;
    return ROOM - clean;
}

static void whole_section(void) { section.task(section.closure, 0, section.count); }

static void run_section(void *elsewhere, xlacore_task task, void *closure, int64_t count) {
    section.task = task, section.closure = closure, section.count = count;
    size_t used = elsewhere ? stack_used(whole_section) : (whole_section(), 0);
    if (used > most_by_a_task) most_by_a_task = used;
}

#define CALL(entry, ...) if (entry((const void *const *)arguments, results, __VA_ARGS__)) exit(2)
static void serial(void) { CALL(predict, scratch); }
static void parallel(void) { CALL(predict_parallel, scratch, run_section, NULL); }

int main(void) {
    size_t sizes[] = PREDICT_ARGUMENT_BYTES, result_sizes[] = PREDICT_RESULT_BYTES;
    for (int i = 0; i < PREDICT_ARGUMENT_COUNT; i++)
        if (fread(arguments[i] = block(sizes[i]), 1, sizes[i], stdin) != sizes[i]) exit(1);
    for (int i = 0; i < PREDICT_RESULT_COUNT; i++) results[i] = block(result_sizes[i]);
    scratch = block(PREDICT_SCRATCH_BYTES);
    printf("%zu ", stack_used(serial));
    void *first = results[0];
    results[0] = block(result_sizes[0]);
    printf("%zu ", stack_used(parallel));
    CALL(predict_parallel, scratch, run_section, &section);
    printf("%zu\n", most_by_a_task);
    fwrite(first, 1, result_sizes[0], stdout);
    return memcmp(first, results[0], result_sizes[0]) || ((unsigned char *)scratch)[PREDICT_SCRATCH_BYTES] != PAINT;
}
"""


def scalars(function):
    return build(function, "f32[]", "f32[]")


def softmax(x):
    weights = ops.exp(x - ops.reduce(x, -np.inf, scalars(ops.max), [1])[:, None])
    return weights / ops.reduce(weights, 0, scalars(ops.add), [1])[:, None]


def many_small_arrays(large, *smalls):
    """All are in registers while the kernel runs, so they spill."""
    return [ops.exp(large), *smalls[::-1]]


PROGRAMS = {
    "product": (lambda a, b: a @ b, ["f32[512,512]"] * 2),
    "convolution": (lambda x, w: ops.conv(x, w, [1, 1], "SAME"), ["f32[1,64,28,28]", "f32[64,64,3,3]"]),
    "fft": (lambda x: ops.fft(x, "RFFT", [2 * 127 * 8]), ["f32[32,2032]"]),
    "rows sorted": (ops.sort, ["f32[8,30000]"]),
    "columns sorted": (lambda x: ops.sort(x, dimension=0), ["f64[200,64]"]),
    "long sort": (lambda x: ops.sort([x, -x]), ["f64[100000]"]),
    "top k": (lambda x: ops.top_k(x, 5), ["f32[2,400000]"]),
    "stages": (softmax, ["f32[16,12000]"]),
    "scan": (
        lambda x: ops.reduce_window(x, 0, scalars(ops.add), [30, 1], padding=[(29, 0), (0, 0)]),
        ["f32[30,8000]"],
    ),
    "window": (lambda x: ops.reduce_window(x, -np.inf, scalars(ops.max), [3, 3], [2, 2]), ["f32[300,300]"]),
    "spills": (many_small_arrays, ["f32[100]"] + ["f64[16]"] * 410),
}
TARGETS = [
    pytest.param(HOST, "native", id="native"),
    pytest.param(HOST, "x86-64", id="x86-64", marks=pytest.mark.skipif(not IS_X86, reason="runs x86-64 code")),
    pytest.param(AARCH64, None, id="aarch64", marks=needs_qemu),
]


def stated(header):
    return [
        int(re.search(rf"#define PREDICT_{kind}STACK_BYTES (\d+)", header)[1]) for kind in ("", "PARALLEL_", "TASK_")
    ]


@pytest.mark.parametrize(("toolchain", "cpu"), TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_serial_entry_fits_64_kib_and_the_header_is_near_the_truth(tmp_path, name, toolchain, cpu):
    function, shapes = PROGRAMS[name]
    computation, generator = build(function, *shapes), np.random.default_rng(0)
    arguments = [generator.standard_normal(s.dimensions).astype(s.dtype) for s in map(xc.Shape.parse, shapes)]
    (result,) = compile_objects([xc.AotComputationInstance(computation, "predict")], triple=toolchain.triple, cpu=cpu)
    data = b"".join(x.tobytes() for x in arguments)
    line, _, output = toolchain.run(tmp_path, DRIVER, {"predict": result}, input=data).partition(b"\n")

    used = list(map(int, line.split()))
    assert used[0] <= 48 * 1024 and (name != "spills" or used[1] > 48 * 1024)
    for real, bound in zip(used, stated(result.header), strict=True):
        # A bound allows for the C library, the deepest recursion of a sort, and buffers that this run left clean.
        assert real <= bound <= real + 32 * 1024, (used, stated(result.header))
    expected = client_for("cpu").compile(computation)(*arguments)
    expected = expected[0] if isinstance(expected, tuple) else expected
    np.testing.assert_allclose(np.frombuffer(output, expected.dtype), expected.ravel(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("triple", ["x86_64-apple-macos13", "arm64-apple-macos13"])
def test_frames_are_read_from_mach_o_too(triple):
    function, shapes = PROGRAMS["rows sorted"]
    (result,) = compile_objects([xc.AotComputationInstance(build(function, *shapes), "predict")], triple=triple)
    serial, parallel, task = stated(result.header)
    assert serial < 48 * 1024 < 4 * 30000 < task < parallel
