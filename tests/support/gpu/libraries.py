"""cuBLAS and cuFFT for the simulated driver. Arguments arrive as C passes them, typed as in the headers."""

import ctypes
import itertools
import math
import traceback
import types
from ctypes import POINTER, c_int, c_longlong, c_size_t, c_void_p

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from support.gpu import driver, machine

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
# The types of A and B, of C, and of the computation, that cublasGemmEx documents.
_GEMM_TYPES = {(0, 0, 68), (0, 0, 77), (1, 1, 70), (2, 2, 68), (2, 0, 68), (14, 14, 68), (14, 0, 68)}
_FFT_TYPES = {
    0x2A: (np.float32, np.complex64),
    0x29: (np.complex64,) * 2,
    0x6A: (np.float64, np.complex128),
    0x69: (np.complex128,) * 2,
}

_functions = {}
_objects = {}
_handles = itertools.count(1)


def _exported(*argtypes, name=None):
    def define(function):
        def guarded(*arguments):
            try:
                function(*arguments)
            except Exception:
                traceback.print_exc()
                return 7
            return 0

        # Called as a function of a library is: with no types known to the caller.
        callback = ctypes.CFUNCTYPE(c_int, *argtypes)(guarded)
        untyped = ctypes.CDLL(None)._FuncPtr(ctypes.cast(callback, c_void_p).value)
        untyped.callback = callback
        _functions[name or function.__name__] = untyped

    return define


def _new(handle, offset=0, **fields):
    assert not any(
        stream.recorded is not None for stream in driver.streams.values() if stream.ordinal == driver.current()
    )
    handle[0] = next(_handles) + offset
    _objects[handle[0]] = types.SimpleNamespace(**fields)


@_exported(POINTER(c_void_p))
def cublasCreate_v2(handle):
    _new(handle, 1 << 40, workspace=None)


@_exported(c_void_p, c_int)
def cublasSetMathMode(handle, mode):
    assert handle in _objects and mode in (0, 16)


@_exported(c_void_p, c_void_p)
def cublasSetStream_v2(handle, stream):
    _objects[handle].stream, _objects[handle].workspace = driver.streams[stream], None


@_exported(c_void_p, c_void_p, c_size_t)
def cublasSetWorkspace_v2(handle, address, size):
    assert address % 256 == 0
    _objects[handle].workspace = machine.memory_at(address, size)


def _matrices(address, data_type, leading, stride, count, rows, columns):
    assert leading >= rows and address % 16 == 0
    dtype = np.dtype(_DTYPES[data_type])
    elements = (count - 1) * stride + (columns - 1) * leading + rows
    bits = machine.memory_at(address, elements * dtype.itemsize).view(f"u{dtype.itemsize}")
    return as_strided(bits, (count, rows, columns), [step * dtype.itemsize for step in (stride, 1, leading)]).view(
        dtype
    )


_MATRIX = c_void_p, c_int, c_int, c_longlong


@_exported(c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int, c_int)
def cublasGemmStridedBatchedEx(handle, transposes_a, transposes_b, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute_type, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    blas, scalar = _objects[handle], ctypes.c_double if compute_type == 70 else ctypes.c_float
    assert (a[1], c[1], compute_type) in _GEMM_TYPES and a[1] == b[1] and algorithm == -1 and blas.workspace is not None
    assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0)
    driver.calls["tf32 gemm" if compute_type == 77 else "gemm"] += 1

    def multiply():
        left = _matrices(*a, count, k, m).swapaxes(1, 2) if transposes_a else _matrices(*a, count, m, k)
        right = _matrices(*b, count, n, k).swapaxes(1, 2) if transposes_b else _matrices(*b, count, k, n)
        with np.errstate(all="ignore"):
            _matrices(*c, count, m, n)[...] = left.astype(np.float64) @ right.astype(np.float64)

    blas.stream.add(multiply, may_record=True)


@_exported(POINTER(c_int), c_int, POINTER(c_int), c_void_p, c_int, c_int, c_void_p, c_int, c_int, c_int, c_int)
def cufftPlanMany(plan, rank, lengths, in_embedding, _, __, out_embedding, ___, ____, kind, batch):
    assert 1 <= rank <= 3 and in_embedding is None and out_embedding is None and batch > 0
    _new(plan, sizes=(batch, *lengths[:rank]), kind=kind)


@_exported(c_int, c_void_p)
def cufftSetStream(plan, stream):
    _objects[plan].stream = driver.streams[stream]


@_exported(c_int)
def cufftDestroy(plan):
    del _objects[plan]


def _define_transform(name, kind, *direction):
    @_exported(c_int, c_void_p, c_void_p, *direction, name=f"cufftExec{name}")
    def execute(handle, source, destination, sign=-1):
        plan, (given, made) = _objects[handle], _FFT_TYPES[kind]
        assert plan.kind == kind and sign == -1 and source % 16 == destination % 16 == 0
        driver.calls["fft"] += 1

        def transform():
            assert handle in _objects
            x = (
                machine.memory_at(source, math.prod(plan.sizes) * np.dtype(given).itemsize)
                .view(given)
                .reshape(plan.sizes)
            )
            with np.errstate(all="ignore"):
                y = (np.fft.fftn if direction else np.fft.rfftn)(x, axes=range(1, x.ndim)).astype(made)
            machine.memory_at(destination, y.nbytes).view(made)[:] = y.ravel()

        plan.stream.add(transform, may_record=True)


_define_transform("R2C", 0x2A)
_define_transform("D2Z", 0x6A)
_define_transform("C2C", 0x29, c_int)
_define_transform("Z2Z", 0x69, c_int)

LIBRARY = types.SimpleNamespace(**_functions)
