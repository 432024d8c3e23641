"""Finds what a named processor has. LLVM does not say, so it is asked for code."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import subprocess
import sys
from typing import NamedTuple

from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.target import Architecture, Target
from xlacore.errors import InternalError, InvalidArgumentError


class _Probe(NamedTuple):
    """An operation on `%x` and `%y`, and what its code looks like only with some feature."""

    operand: str
    operation: str
    result: str
    code: str


def _same_type(own: str, opcode: str, code: str) -> _Probe:
    return _Probe(own, f"{opcode} {own} %x, %y", own, code)


def _sum_of_byte_products(widening: str, code: str) -> _Probe:
    operation = (
        f"%a = {widening} <64 x i8> %x to <64 x i32>\n%b = sext <64 x i8> %y to <64 x i32>\n"
        "%c = mul <64 x i32> %a, %b\ncall i32 @llvm.vector.reduce.add.v64i32(<64 x i32> %c)"
    )
    return _Probe("<64 x i8>", operation, "i32", code)


_VECTORS = "64-bit and vector instructions"
# What every processor must have, in words and as a probe.
_REQUIRED = {
    Architecture.X86_64: (_VECTORS, _same_type("<2 x double>", "fadd", r"addpd")),
    Architecture.AARCH64: (_VECTORS, _same_type("<2 x double>", "fadd", r"fadd.*\.2d")),
    Architecture.RISCV64: ("double-precision instructions", _same_type("double", "fadd", r"fadd\.d")),
    Architecture.CORTEX_M: ("hardware floats", _same_type("float", "fadd", r"vadd\.f32")),
    Architecture.WASM32: ("instructions", _same_type("double", "fadd", r"f64\.add")),
}
# Each feature that emitters rely on.
_OPTIONAL = {
    Architecture.X86_64: {
        "sse4.1": _same_type("<4 x i32>", "mul", r"pmulld"),
        "avx": _same_type("<8 x float>", "fadd", r"vaddps.*ymm"),
        "avx2": _same_type("<8 x i32>", "add", r"vpaddd.*ymm"),
        "fma": _Probe("float", "call float @llvm.fma.f32(float %x, float %y, float %x)", "float", r"vfmadd\d{3}ss"),
        "f16c": _Probe("<4 x half>", "fpext <4 x half> %x to <4 x float>", "<4 x float>", r"vcvtph2ps"),
        "avx512f": _same_type("<8 x i64>", "sub", r"vpsubq.*zmm"),
        "avx512bw": _same_type("<64 x i8>", "add", r"vpaddb.*zmm"),
        "avx512dq": _Probe("<8 x i64>", "sitofp <8 x i64> %x to <8 x double>", "<8 x double>", r"vcvtqq2pd"),
        "avx512bf16": _Probe(
            "<16 x float>", "fptrunc <16 x float> %x to <16 x bfloat>", "<16 x bfloat>", r"ps2bf16.*zmm"
        ),
        "avx512vl": _same_type("<4 x i64>", "ashr", r"vpsravq.*ymm"),
        "avx512vnni": _sum_of_byte_products("zext", r"vpdpbusd.*zmm"),
        "avxvnni": _sum_of_byte_products("zext", r"vex.\s+vpdpbusd"),
    },
    Architecture.AARCH64: {"dotprod": _sum_of_byte_products("sext", r"sdot")},
    Architecture.RISCV64: {"v": _same_type("<4 x float>", "fadd", r"vfadd\.vv")},
    Architecture.CORTEX_M: {
        "fp64": _same_type("double", "fadd", r"vadd\.f64"),
        "fp-armv8": _Probe("float", "call float @llvm.floor.f32(float %x)", "float", r"vrintm"),
    },
    Architecture.WASM32: {},
}  # fmt: skip
_SCRIPT = """
import json, sys
sys.path[:], triple, cpu, features, text = json.load(sys.stdin)
import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, codemodel="small")
print("ready", flush=True)
print(machine.emit_assembly(llvm.parse_assembly(text)))
"""


@functools.lru_cache(maxsize=32)
def probed(triple: str, cpu: str, features: str) -> Target:
    """Tries the names in another process, since LLVM ends its own on some wrong ones and only warns of others."""
    if not re.fullmatch(r"[\w.-]+", cpu, re.ASCII):
        raise InvalidArgumentError(f"{cpu!r} is not a recognized processor for {triple}")
    target = Target(triple, cpu, feature_string=features)
    (needs, required), optional = _REQUIRED[target.architecture], _OPTIONAL[target.architecture]
    module = Module(target)
    for number, probe in enumerate([required, *optional.values()]):
        function = module.function(f"probe{number}", [PointerTo()] * 2, prefix="")
        function.write(f"%x = load {probe.operand}, ptr %p0\n%y = load {probe.operand}, ptr %p1")
        steps, _, last = probe.operation.rpartition("\n")
        function.write(f"{steps}\n%z = {last}\nstore {probe.result} %z, ptr %p0")
    request = json.dumps([[*map(str, sys.path)], triple, cpu, features, module.text()])
    child = subprocess.run([sys.executable, "-c", _SCRIPT], input=request, capture_output=True, text=True)
    if unknown := re.search(r"'.*' is not a recognized (processor|feature)", child.stderr):
        raise InvalidArgumentError(f"{unknown[0]} for {triple}")
    if "Available CPUs" in child.stderr:
        raise InvalidArgumentError(f"'help' is not a recognized processor or feature for {triple}")
    if not child.stdout and "LLVM ERROR" not in child.stderr:
        raise InternalError(f"cannot try the processor {cpu!r} with {sys.executable}: {child.stderr.strip()}")
    if child.returncode or not re.search(required.code, child.stdout):
        chosen = f"{cpu!r} with the features {features!r}" if features else repr(cpu)
        raise InvalidArgumentError(f"the processor {chosen} lacks the {needs} of {triple}")
    found = frozenset(feature for feature, probe in optional.items() if re.search(probe.code, child.stdout))
    return dataclasses.replace(target, features=found)
