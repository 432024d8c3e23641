"""A GPU's memory and its kernels, simulated. The kernels are the LLVM IR that became PTX, compiled for the host."""

import ctypes
import functools
import itertools
import os
import re
import subprocess
import tempfile
import threading
from ctypes import c_char_p, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from support.gpu import ptx

from xlacore.backends.cpu.linking import LoadedCode
from xlacore.codegen import llvm
from xlacore.integer_math import ceil_div

# Whether kernels run from their PTX instead, which is closer to a GPU and slower to load.
RUNS_PTX = os.environ.get("XLACORE_SIMULATE") == "ptx"

_DEVICE_BIT, _OFFSET_BITS = 1 << 62, 40
_POISON = 0xCD
_INTRINSICS = {
    "llvm.nvvm.read.ptx.sreg.tid.x": "sim_thread",
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "sim_block",
    "llvm.nvvm.barrier.cta.sync.aligned.all": "sim_barrier",
    "llvm.nvvm.shfl.sync.bfly.i32": "sim_shuffle",
}
_TYPE = r"(?P<type><\d+ x \w+>|\w+)"
_POINTER = r"ptr (?P<pointer>[%@][\w.]+|inttoptr \([^)]*\))"
_ACCESSES = (
    re.compile(rf"^%\S+ = load {_TYPE}, {_POINTER}, align (?P<alignment>\d+)", re.M),
    re.compile(rf"^store {_TYPE} .*, {_POINTER}, align (?P<alignment>\d+)", re.M),
    re.compile(rf"^%\S+ = atomicrmw \w+ {_POINTER}, {_TYPE}(?P<alignment>)", re.M),
)
_KERNEL = re.compile(r'define ptx_kernel void @(\w+)\(([^)]*)\) #0 "nvvm.maxntid"="(\d+)" \{(.*?)\n\}', re.S)
_TO_BFLOAT = re.compile(r"= fptrunc float (\S+) to bfloat")
# The host may have no library routine for this, which the GPU does in one instruction.
_BFLOAT_ROUNDING = """
define internal i16 @to_bfloat(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %bias = add i32 %odd, 32767
  %sum = add i32 %bits, %bias
  %shifted = lshr i32 %sum, 16
  %rounded = trunc i32 %shifted to i16
  %nan = fcmp uno float %x, %x
  %result = select i1 %nan, i16 32767, i16 %rounded
  ret i16 %result
}
"""

_running, _building = threading.Lock(), threading.Lock()
_numbers = itertools.count(1)
_allocations = {}


class Fault(Exception):
    """Something that a real GPU would refuse, or get wrong."""


def _machine():
    with _building:  # Threads that each built their own would mix up the coroutines.
        return _built_machine()


@functools.cache
def _built_machine():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-lm", "-o", path], check=True
        )
        machine = ctypes.CDLL(str(path))
    machine.sim_map.argtypes = c_uint64, c_void_p, c_uint64
    machine.sim_launch.argtypes = c_void_p, c_int64, c_char_p, c_int, c_int, c_int, c_int
    machine.sim_launch.restype = c_char_p
    return machine


def _split(address):
    return divmod(address ^ _DEVICE_BIT, 1 << _OFFSET_BITS)


def allocate(size, ordinal):
    """An address that the host cannot read."""
    number = next(_numbers)
    _allocations[number] = np.empty(ceil_div(size, 16), np.complex128).view(np.uint8)[:size], ordinal
    address = _DEVICE_BIT | number << _OFFSET_BITS
    renew(address, size)
    return address


def renew(address, size):
    """Makes the start of an allocation hold rubbish, and puts the rest out of the kernels' bounds."""
    number, _ = _split(address)
    memory, _ = _allocations[number]
    memory[:size] = _POISON
    _machine().sim_map(number, memory.ctypes.data, size)


def free(address):
    _machine().sim_map(_split(address)[0], None, 0)
    del _allocations[_split(address)[0]]


def ordinal_of(address):
    return _allocations[_split(address)[0]][1]


def memory_at(address, size):
    number, offset = _split(address)
    if number not in _allocations or offset + size > _allocations[number][0].size:
        raise Fault(f"{size} bytes at {address:#x} are not in any allocation")
    return _allocations[number][0][offset : offset + size]


def _size_of(llvm_type):
    lanes, scalar = re.fullmatch(r"(?:<(\d+) x )?(\w+)>?", llvm_type).groups()
    return int(lanes or 1) * ({"float": 4, "double": 8}.get(scalar) or int(scalar[1:]) // 8)


def _for_host(text, kernels):
    """The module with the machine's routines in place of the GPU's, and one entry that calls a kernel by number."""
    names = itertools.count()

    def check(kind, access):
        size, name = _size_of(access["type"]), f"%checked{next(names)}"
        arguments = f"ptr {access['pointer']}, i64 {size}, i64 {access['alignment'] or size}, i32 {kind}"
        call = f"{name} = call ptr @sim_access({arguments})"
        return f"{call}\n" + access[0].replace(f"ptr {access['pointer']},", f"ptr {name},")

    text = re.sub(r"addrspacecast \(ptr addrspace\(3\) @\w+ to ptr\)", f"inttoptr (i64 {_DEVICE_BIT} to ptr)", text)
    for kind, pattern in enumerate(_ACCESSES):
        text = pattern.sub(functools.partial(check, kind), text)
    for intrinsic, routine in _INTRINSICS.items():
        text = text.replace(intrinsic, routine)
    text = _TO_BFLOAT.sub(r"= call i16 @to_bfloat(float \1)", text).replace("bitcast bfloat", "bitcast i16")
    text = re.sub(r"^@\w+_shared = .*|^target triple.*| syncscope\(\S+\)", "", text, flags=re.M)
    cases = " ".join(f"i64 {kernel.number}, label %k{kernel.number}" for kernel in kernels)
    lines = ["define void @dispatch(i64 %number, ptr %words) {", f"switch i64 %number, label %none [{cases}]"]
    for kernel in kernels:
        words = [f"%k{kernel.number}.{k}" for k in range(kernel.parameters)]
        lines.append(f"k{kernel.number}:")
        for k, word in enumerate(words):
            lines += [f"{word}.at = getelementptr i64, ptr %words, i64 {k}", f"{word} = load i64, ptr {word}.at"]
        lines += [f"call void @{kernel.name}({', '.join(f'i64 {word}' for word in words)})", "ret void"]
    head = f'target triple = "{llvm.host_target().triple}"\ndeclare ptr @sim_access(ptr, i64, i64, i32)'
    return "\n".join([head, text.replace("ptx_kernel", "internal"), _BFLOAT_ROUNDING, *lines, "none:\nret void\n}"])


class Kernel:
    def __init__(self, number, definition, text):
        self.number, self.name, self.most_threads = number, definition[1], int(definition[3])
        self.parameters = definition[2].count("i64")
        self.cooperates = "nvvm.barrier" in definition[4] or "nvvm.shfl" in definition[4]
        shared = re.search(rf"^@{self.name}_shared = .*\[(\d+) x i8\]", text, re.M)
        self.shared_bytes = int(shared[1]) if shared else 0
        self.code = None

    def check_launch(self, grid, block, words):
        if set(grid[1:]) | set(block[1:]) != {1} or not (
            0 < grid[0] < 2**31 and 0 < block[0] <= self.most_threads <= 1024
        ):
            raise Fault(f"{self.name} cannot be launched over {grid} blocks of {block}")
        if len(words) != 8 * self.parameters or self.shared_bytes > 48 << 10:
            raise Fault(f"{self.name} got {len(words)} bytes for {self.parameters} words, or shares too much memory")

    def run(self, blocks, threads, words):
        if self.code is None:
            raise Fault(f"{self.name} runs after its module was unloaded")
        with _running:
            reason = _machine().sim_launch(
                self.code.address, self.number, words, blocks, threads, self.shared_bytes, self.cooperates
            )
        if reason:
            raise Fault(f"{self.name}: {reason.decode()}")


def load_kernels(text, assembly=None):
    """The kernels of a module of LLVM IR for NVPTX, by name."""
    kernels = [Kernel(number, definition, text) for number, definition in enumerate(_KERNEL.finditer(text))]
    if RUNS_PTX and assembly:
        code = ptx.load(assembly, _machine())
    else:
        routines = ("sim_access", *_INTRINSICS.values())
        imports = {name: ctypes.cast(getattr(_machine(), name), c_void_p).value for name in routines}
        code = LoadedCode([llvm.emit_object(_for_host(text, kernels), llvm.host_target(), 0)], "dispatch", imports)
    for kernel in kernels:
        kernel.code = code
    return {kernel.name: kernel for kernel in kernels}
