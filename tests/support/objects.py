"""Links objects into C programs, and runs them."""

import os
import pathlib
import platform
import shutil
import subprocess
from typing import NamedTuple

import numpy as np

import xlacore as xc
from xlacore.hlo.values import from_leaves, leaves_of


class Toolchain(NamedTuple):
    triple: str | None
    compiler: list[str]
    runner: list[str]
    cpu: str | None = None
    streams_are_files: bool = False  # Named `input` and `output`.

    @property
    def is_installed(self):
        return all(shutil.which(command[0]) for command in (self.compiler, self.runner) if command)

    def run(self, folder, source, results, *flags, input=b""):
        """What a C program prints. It may include the header of each result, by the name that is its key."""
        for name, result in results.items():
            (folder / f"{name}.o").write_bytes(result.object_file_data)
            (folder / f"{name}.h").write_text(result.header)
        (folder / "main.c").write_text(source + "\n")
        objects = [f"{name}.o" for name in results]
        strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"]
        subprocess.run([*self.compiler, *strict, "main.c", *objects, *flags], cwd=folder, check=True)
        command = [*self.runner, folder / "a.out"]
        if self.streams_are_files:
            (folder / "input").write_bytes(input)
        output = subprocess.run(command, input=input, stdout=subprocess.PIPE, cwd=folder, check=True, timeout=300)
        return (folder / "output").read_bytes() if self.streams_are_files else output.stdout


AARCH64 = Toolchain("aarch64-unknown-linux-gnu", ["aarch64-linux-gnu-gcc", "-std=c99", "-static"], ["qemu-aarch64"])
# In an emulated Python, `cc` is still the real machine's.
HOST = AARCH64 if "QEMU_LD_PREFIX" in os.environ else Toolchain(None, ["cc", "-std=c99"], [])
_HERE = pathlib.Path(__file__).parent
RISCV64 = Toolchain("riscv64-linux-gnu", ["riscv64-linux-gnu-gcc", "-std=c99", "-static"], ["qemu-riscv64"])
WASM32 = Toolchain(
    "wasm32-wasi",
    ["clang", "-std=c99", "--target=wasm32-wasi", "-Wl,--stack-first,-z,stack-size=1048576"],
    ["node", "--no-warnings", "--experimental-wasi-unstable-preview1", str(_HERE / "run_wasi.mjs")],
)


def _cortex_m(cpu, board):
    start = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0,-z,noexecstack", str(_HERE / "cortex_m_start.c")]
    clock = ["-D_POSIX_TIMERS", "-D_POSIX_MONOTONIC_CLOCK"]
    qemu = ["qemu-system-arm", "-M", board, "-display", "none", "-monitor", "none", "-serial", "none", "-semihosting"]
    compiler = ["arm-none-eabi-gcc", "-std=c99", f"-mcpu={cpu}", "-mfloat-abi=hard", *clock, *start]
    return Toolchain("thumbv7em-none-eabihf", compiler, [*qemu, "-kernel"], cpu, streams_are_files=True)


CORTEX_M4, CORTEX_M7 = _cortex_m("cortex-m4", "mps2-an386"), _cortex_m("cortex-m7", "mps2-an500")
IS_X86 = platform.machine() == "x86_64"

# Buffers are aligned to their elements and no further, and scratch starts dirty.
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *place(size_t size, size_t offset) {
    char *block = malloc(size + 128);
    if (!block) exit(5);
    memset(block, 0xA5, size + 128);
    return block + (-(size_t)block & 63) + offset;
}

static void call(int (*entry)(const void *const *, void *const *, void *), size_t scratch,
                 int arguments, int results, const size_t *sizes, const size_t *alignments) {
    void **buffers = malloc((arguments + results + 1) * sizeof *buffers);
    for (int i = 0; i < arguments + results; i++) {
        buffers[i] = place(sizes[i], alignments[i]);
        if (i < arguments && fread(buffers[i], 1, sizes[i], stdin) != sizes[i]) exit(1);
    }
    if (entry((const void *const *)buffers, buffers + arguments, place(scratch, 0))) exit(2);
    for (int i = arguments; i < arguments + results; i++) fwrite(buffers[i], 1, sizes[i], stdout);
}
"""


def compile_objects(instances, **options):
    client = xc.ClientLibrary.get_or_create_compile_only_client("cpu")
    return client.compile_ahead_of_time(instances, xc.AotCompilationOptions(**options))


def _in_row_major(computation, name):
    parameters, result = computation.hlo.program_shape.parameters, computation.hlo.root.shape
    return xc.AotComputationInstance(computation, name, [shape.row_major() for shape in parameters], result)


def run_objects(folder, calls, toolchain=HOST, **options):
    """The results of each call, as flat tuples, from one C program.

    A call is a computation, its arguments' leaves, and arrays like its results' leaves.
    """
    instances = [_in_row_major(call[0], f"program{number}") for number, call in enumerate(calls)]
    compiled = compile_objects(instances, **{"triple": toolchain.triple, "cpu": toolchain.cpu} | options)
    includes, lines = [], []
    for instance, result, (_, arguments, like) in zip(instances, compiled, calls, strict=True):
        name, macro = instance.entry_point_name, instance.entry_point_name.upper()
        columns = result.buffer_sizes, [np.asarray(x).real.itemsize for x in (*arguments, *like)]
        tables = ", ".join(f"(size_t[]){{{', '.join(map(str, column))}}}" for column in columns)
        includes.append(f'#include "{name}.h"')
        lines.append(f"call({name}, {macro}_SCRATCH_BYTES, {macro}_ARGUMENT_COUNT, {macro}_RESULT_COUNT, {tables});")
    source = "\n".join([*includes, _DRIVER, "int main(void) {", *lines, "return 0; }\n"])
    named = {instance.entry_point_name: result for instance, result in zip(instances, compiled, strict=True)}
    data = b"".join(np.asarray(x).tobytes() for _, arguments, _ in calls for x in arguments)
    output, offset, results = toolchain.run(folder, source, named, input=data), 0, []
    for _, _, like in calls:
        leaves = []
        for x in map(np.asarray, like):
            leaves.append(np.frombuffer(output, x.dtype, x.size, offset).reshape(x.shape))
            offset += x.nbytes
        results.append(tuple(leaves))
    return results


def check_as_objects(folder, programs, toolchain, **options):
    """Asserts that each `Program` agrees with the interpreter when it is called from C."""
    calls, expected = [], [program.expected() for program in programs]
    for program, results in zip(programs, expected, strict=True):
        seeds = [np.uint64(1)] * (" rng(" in program.computation.to_hlo_text())
        arguments = [leaf for argument in program.arguments for leaf in leaves_of(argument)]
        calls.append((program.computation, arguments + seeds, list(leaves_of(results))))
    for program, like, leaves in zip(programs, expected, run_objects(folder, calls, toolchain, **options), strict=True):
        program.assert_results(from_leaves(xc.Shape.of(like), iter(leaves)))
