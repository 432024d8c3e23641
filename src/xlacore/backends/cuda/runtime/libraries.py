"""cuBLAS and cuFFT, through ctypes. Each call goes inside `with gpu, gpu.lock:`."""

from __future__ import annotations

import ctypes
import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from xlacore.backends.cuda.plan import Fft, Gemm
from xlacore.backends.cuda.runtime.driver import Gpu, any_gpu
from xlacore.element_type import BF16, C64, C128, F16, F32, F64
from xlacore.errors import InternalError, ResourceExhaustedError

_DATA_TYPES = {F32: 0, F64: 1, F16: 2, BF16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_GEMM_DEFAULT = -1
_WORKSPACE_BYTES = 32 << 20  # What NVIDIA recommends for Hopper. Without one, cuBLAS would allocate inside graphs.
_FORWARD = -1
_TRANSFORMS = {F32: (0x2A, "R2C"), C64: (0x29, "C2C"), F64: (0x6A, "D2Z"), C128: (0x69, "Z2Z")}
_OUT_OF_MEMORY = {"cublas": 3, "cufft": 2}
_STARTING_BYTES = 256 << 20  # With this much free, a library that fails to start does not lack memory.
NAMES = {"cublas": "cuBLAS", "cufft": "cuFFT"}
lacking: set[str] = set()  # Those that were not usable when last wanted.


@functools.cache
def _library(name: str) -> Any:
    pathfinder = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError):  # The first is the base of pathfinder's own errors.
        return None


def is_found(name: str) -> bool:
    return _library(name) is not None


def is_usable(name: str) -> bool:
    """Whether it is found, and starts. One that was built for another driver or a newer GPU loads all the same."""
    usable = is_found(name) and _starts(any_gpu(), name)
    (lacking.discard if usable else lacking.add)(name)
    return usable


@functools.cache
def _starts(gpu: Gpu, name: str) -> bool:
    def start() -> None:
        if name == "cublas":
            gpu.extra(Blas)
        else:
            _starting(gpu, lambda: FftPlan(Fft((8,), 1, C64)).close())

    with gpu.owning():
        try:
            gpu.memory.making_room(start)
        except InternalError as error:
            warnings.warn(f"{NAMES[name]} cannot start, so slower code stands in: {error}", RuntimeWarning, 1)
            return False
    return True


def _starting(gpu: Gpu, start: Callable[[], None]) -> None:
    """The libraries give the same status for a full device as for a broken installation, so this tells them apart."""
    try:
        start()
    except InternalError:
        gpu.memory.new_block(_STARTING_BYTES).free()  # Makes room, or raises that there is none.
        start()


def _call(library: str, function: str, *arguments: Any) -> None:
    """A Python integer is passed as a C int, so everything wider must come wrapped."""
    if status := getattr(_library(library), library + function)(*arguments):
        kind = ResourceExhaustedError if status == _OUT_OF_MEMORY[library] else InternalError
        raise kind(f"{library}{function} failed with status {status}")


class Blas:
    """A device's cuBLAS handle. Its atomics are off by default, and it has one stream, so its results repeat."""

    def __init__(self, gpu: Gpu) -> None:
        self._workspace = gpu.memory.new_block(_WORKSPACE_BYTES)
        self._handle, self._stream = c_void_p(), None
        try:
            _starting(gpu, lambda: _call("cublas", "Create_v2", byref(self._handle)))
        except BaseException:
            self._workspace.free()  # While its context is current.
            raise
        _call("cublas", "SetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def run(self, gemm: Gemm, addresses: Sequence[int], stream: Any) -> None:
        if stream is not self._stream:  # Setting the stream forgets the workspace.
            _call("cublas", "SetStream_v2", self._handle, c_void_p(stream.handle))
            _call("cublas", "SetWorkspace_v2", self._handle, c_void_p(int(self._workspace)), c_size_t(_WORKSPACE_BYTES))
            self._stream = stream
        is_double, uses_tf32 = gemm.operand_type is F64, gemm.allows_tf32 and gemm.operand_type is F32
        one, zero = ((c_double if is_double else c_float)(number) for number in (1, 0))
        lhs, rhs, result = map(c_void_p, addresses)
        operand_type = _DATA_TYPES[gemm.operand_type]
        _call(
            "cublas", "GemmStridedBatchedEx", self._handle, *map(int, gemm.transposed), gemm.m, gemm.n, gemm.k,
            byref(one),
            rhs, operand_type, gemm.leading[0], c_longlong(gemm.strides[0]),
            lhs, operand_type, gemm.leading[1], c_longlong(gemm.strides[1]),
            byref(zero),
            result, _DATA_TYPES[gemm.result_type], gemm.m, c_longlong(gemm.m * gemm.n),
            gemm.batch,
            _COMPUTE_64F if is_double else _COMPUTE_32F_FAST_TF32 if uses_tf32 else _COMPUTE_32F,
            _GEMM_DEFAULT,
        )  # fmt: skip


class FftPlan:
    def __init__(self, fft: Fft) -> None:
        self._handle, self._is_complex = c_int(), fft.operand_type.is_complex
        kind, self._name = _TRANSFORMS[fft.operand_type]
        lengths = (c_int * len(fft.lengths))(*fft.lengths)
        # With no embedding given, both arrays are dense and the strides and distances are ignored.
        _call("cufft", "PlanMany", byref(self._handle), len(lengths), lengths, None, 1, 0, None, 1, 0, kind, fft.batch)

    def run(self, addresses: Sequence[int], stream: Any) -> None:
        _call("cufft", "SetStream", self._handle, c_void_p(stream.handle))
        _call("cufft", f"Exec{self._name}", self._handle, *map(c_void_p, addresses), *[_FORWARD] * self._is_complex)

    def close(self) -> None:
        _call("cufft", "Destroy", self._handle)
