"""PTX and its header. The header is compiled as C, over a driver API that calls back into pycuda or its stand-in."""

import ctypes
import pathlib
import shutil
import subprocess
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np
import pytest
from support.arrays import assert_matches
from support.platforms import build, client_for, counted_loop

import xlacore as xc
from xlacore import ops
from xlacore.backends.cuda.runtime.driver import open_gpu

# It has no copy from the host, which a captured graph would make from memory that has gone.
CUDA_H = """
#include <stddef.h>
typedef int CUresult;
typedef unsigned long long CUdeviceptr;
typedef void *CUmodule, *CUstream;
typedef const char *CUfunction;
#define CUDA_SUCCESS 0
#define CU_LAUNCH_PARAM_END ((void *)0)
#define CU_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define CU_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)
CUdeviceptr constants_address;
CUresult (*launch)(const char *, unsigned, unsigned, void *, size_t);
CUresult (*download)(void *, CUdeviceptr, size_t), (*synchronize)(void);
#define cuModuleGetFunction(function, module, name) ((void)module, *(function) = name, 0)
#define cuModuleGetGlobal(address, size, module, name) (*(address) = constants_address, 0)
#define cuLaunchKernel(f, blocks, y, z, threads, ty, tz, shared, stream, parameters, extra) \\
    ((void)stream, launch(f, blocks, threads, extra[1], *(size_t *)extra[3]))
#define cuMemcpyDtoHAsync(to, from, size, stream) download(to, from, size)
#define cuStreamSynchronize(stream) synchronize()
"""
MAIN_C = """
#include "predict.h"
#include "predict.h"
int run(const CUdeviceptr *buffers) { return predict(0, 0, buffers, buffers + 2, buffers[5], 7); }
"""


def compile_for(computation, name="predict", **options):
    instance = xc.AotComputationInstance(computation, name)
    client = xc.ClientLibrary.get_or_create_compile_only_client("cuda")
    return client.compile_ahead_of_time([instance], xc.AotCompilationOptions(**options))[0]


def everything(x, n):
    """A product too large to inline, constants, random numbers, and each kind of control flow."""
    shape = x.shape
    branches = [build(lambda x: x[::-1] + 1, shape), build(lambda x: x * 2, shape)]
    step = build(lambda x: ops.conditional(x[0, 0].astype("s32") & 1, branches, [x, x]), shape)
    grown = ops.while_(build(lambda x: x[0, 1] < 20, shape), step, ops.abs(x) + 1)
    weights = x.builder.constant(np.arange(200 * 110, dtype=np.float32).reshape(200, 110) % 3)
    (total,) = counted_loop(2**24 + 5, lambda k, n: (n * 3 + k,), n)
    return [
        ops.conditional(n > 0, grown, branches[0], x, branches[1]) @ weights,
        total,
        ops.rng_uniform(x[0, 0], 99, "f32[5]"),
    ]


def test_the_header_carries_out_the_plan(tmp_path, monkeypatch):
    monkeypatch.setattr("xlacore.backends.cuda.aot._WORDS_PER_WRITE", 4)
    monkeypatch.setattr("xlacore.backends.cuda.kernels.kernel.KERNEL_SECONDS", 2e-5)  # The product is then in parts.
    computation = build(everything, "f32[200,200]", "s32[]")
    result = compile_for(computation, cpu="sm_80")
    assert ".target sm_80" in result.ptx and result.buffer_sizes == (160_000, 4, 88_000, 4, 20)
    assert "part++" in result.header
    assert f"PREDICT_SCRATCH_BYTES {result.scratch_size}" in result.header
    (tmp_path / "mock").mkdir()
    for name, text in {
        "predict.h": result.header,
        "predict.ptx": result.ptx,
        "main.c": MAIN_C,
        "mock/cuda.h": CUDA_H,
    }.items():
        (tmp_path / name).write_text(text)
    strict = ["-Wall", "-Wextra", "-Werror", "main.c"]
    commands = [["cc", "-std=c99", "-pedantic", "-Imock", *strict, "-shared", "-fPIC", "-o", "main.so"]]
    if shutil.which("ptxas"):
        commands.append(["ptxas", "-O0", "-arch=sm_80", "predict.ptx"])
    if pathlib.Path("/usr/local/cuda/include/cuda.h").exists():
        commands += [
            [compiler, "-isystem", "/usr/local/cuda/include", "-fsyntax-only", *strict] for compiler in ("cc", "c++")
        ]
    for command in commands:
        subprocess.run(command, cwd=tmp_path, check=True)

    arguments = np.arange(40_000, dtype=np.float32).reshape(200, 200) % 7, np.int32(3)
    results = run_from_c(ctypes.CDLL(str(tmp_path / "main.so")), result, arguments, computation.hlo.root.shape.elements)
    assert_matches(results, client_for("cpu").compile(computation)(*arguments, seed=7))


def run_from_c(library, compiled, arguments, result_shapes):
    gpu, devices = open_gpu(0), client_for("cuda").stub.devices
    buffers = [devices.put(np.asarray(argument), xc.Shape.of(argument), 0) for argument in arguments]
    buffers += [gpu.memory.allocate(size) for size in (*compiled.buffer_sizes[len(arguments) :], compiled.scratch_size)]

    def memory(address, size):
        return np.ctypeslib.as_array(ctypes.cast(address, POINTER(ctypes.c_uint8)), (size,))

    def launch(name, blocks, threads, address, size):
        function = module.get_function(name.decode()).prepare("P" * (size // 8))
        function.prepared_async_call(
            (blocks, 1), (threads, 1, 1), gpu.stream, *memory(address, size).view("u8").tolist()
        )

    callbacks = {
        "launch": ((c_char_p, c_uint, c_uint, c_void_p, c_size_t), launch),
        "download": (
            (c_void_p, c_uint64, c_size_t),
            lambda to, at, size: gpu.cuda.memcpy_dtoh_async(memory(to, size), at, gpu.stream),
        ),
        "synchronize": ((), gpu.stream.synchronize),
    }
    kept = {name: CFUNCTYPE(c_int, *types)(lambda *xs, f=f: f(*xs) or 0) for name, (types, f) in callbacks.items()}
    for name, callback in kept.items():
        c_void_p.in_dll(library, name).value = ctypes.cast(callback, c_void_p).value
    with gpu.owning():
        module = gpu.cuda.module_from_buffer(compiled.object_file_data + b"\0")
        c_uint64.in_dll(library, "constants_address").value = module.get_global("xlacore_constants")[0]
        assert library.run((c_uint64 * len(buffers))(*[buffer.address for buffer in buffers])) == 0
        gpu.stream.synchronize()
        module = None
    return tuple(
        [devices.get(b, shape, shape) for b, shape in zip(buffers[len(arguments) :], result_shapes, strict=False)]
    )


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda x: ops.fft(x, "RFFT", [8]), {}, xc.UnimplementedError, "fft"),
        (lambda x: x + ops.infeed(x.builder, x.shape), {}, xc.UnimplementedError, "infeed"),
        (ops.neg, {"cpu": "sm_9000"}, xc.InvalidArgumentError, "sm_9000"),
        (ops.neg, {"triple": "x86_64-linux-gnu"}, xc.InvalidArgumentError, "x86_64"),
        (ops.neg, {"name": "a b"}, xc.InvalidArgumentError, "C identifier"),
    ],
)
def test_what_cannot_stand_alone_is_refused(function, options, error, message):
    with pytest.raises(error, match=message):
        compile_for(build(function, "f32[8]"), **options)
