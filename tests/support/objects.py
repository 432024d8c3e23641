"""Links objects into C programs, and runs them."""

import platform
import shutil
import subprocess
from typing import NamedTuple

import numpy as np

import xlacore as xc


class Toolchain(NamedTuple):
    triple: str | None
    compiler: list[str]
    runner: list[str]

    @property
    def is_installed(self):
        return all(shutil.which(command[0]) for command in (self.compiler, self.runner) if command)

    def run(self, folder, source, results, *flags, input=b""):
        """What a C program prints. It may include the header of each result, by the name that is its key."""
        for name, result in results.items():
            (folder / f"{name}.o").write_bytes(result.object_file_data)
            (folder / f"{name}.h").write_text(result.header)
        (folder / "main.c").write_text(source)
        objects = [f"{name}.o" for name in results]
        strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"]
        subprocess.run([*self.compiler, *strict, *flags, "main.c", *objects, "-lm"], cwd=folder, check=True)
        command = [*self.runner, folder / "a.out"]
        return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True, timeout=300).stdout


HOST = Toolchain(None, ["cc", "-std=c99"], [])
AARCH64 = Toolchain("aarch64-unknown-linux-gnu", ["aarch64-linux-gnu-gcc", "-std=c99", "-static"], ["qemu-aarch64"])
IS_X86 = platform.machine() == "x86_64"

# Buffers are aligned to their elements and no further, and scratch starts dirty.
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *place(size_t size, size_t offset) {
    char *block = memset(malloc(size + 128), 0xA5, size + 128);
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


def run_objects(folder, calls, toolchain=HOST, **options):
    """The results of each call, as flat tuples, from one C program.

    A call is a computation, its arguments' leaves, and arrays like its results' leaves.
    """
    instances = [xc.AotComputationInstance(call[0], f"program{number}") for number, call in enumerate(calls)]
    compiled = compile_objects(instances, triple=toolchain.triple, **options)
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
