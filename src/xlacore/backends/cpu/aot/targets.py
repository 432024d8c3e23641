"""Turns the user's triple, processor and features into a machine, or refuses them."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import subprocess
import sys

from xlacore.backends.aot import AotCompilationOptions
from xlacore.backends.cpu.machine import Machine, named_machine, this_machine
from xlacore.backends.cpu.targets import X86_LEVELS
from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.llvm import host_target
from xlacore.codegen.target import Target
from xlacore.errors import InternalError, InvalidArgumentError

_TRIPLE = re.compile(
    r"(?P<architecture>x86_64|amd64|aarch64|arm64)-(?:"
    r"(?:[a-z]+-)?linux(?P<environment>-gnu|-musl|-android\d*)?"
    r"|apple-(?P<system>darwin|macosx?)(?P<version>\d{1,2}(?:\.\d{1,2}){0,2})?)",
    re.ASCII,
)
# XLA's names tell sizes of offset table and kinds of executable apart; one kind of code serves them all.
_RELOCATION_MODELS = {"static": "static"} | dict.fromkeys(
    ("pic", "pie", "small_pic", "big_pic", "small_pie", "big_pie"), "pic"
)


def _sum_of_byte_products(widening: str) -> str:
    return (
        f"%a = {widening} <64 x i8> %x to <64 x i32>\n%b = sext <64 x i8> %y to <64 x i32>\n"
        "%c = mul <64 x i32> %a, %b\ncall i32 @llvm.vector.reduce.add.v64i32(<64 x i32> %c)"
    )


# LLVM does not say what a processor has, so it is asked for code. Each feature that emitters rely on has an
# operation here, with its operand's type, its result's, and what its code looks like only with that feature.
_BASELINE = "baseline"
_ANY_PROBE = {_BASELINE: ("<2 x double>", "fadd <2 x double> %x, %y", "<2 x double>", r"addpd|fadd.*\.2d")}
_X86_PROBES = {
    "sse4.1": ("<4 x i32>", "mul <4 x i32> %x, %y", "<4 x i32>", r"pmulld"),
    "avx": ("<8 x float>", "fadd <8 x float> %x, %y", "<8 x float>", r"vaddps.*ymm"),
    "avx2": ("<8 x i32>", "add <8 x i32> %x, %y", "<8 x i32>", r"vpaddd.*ymm"),
    "fma": ("float", "call float @llvm.fma.f32(float %x, float %y, float %x)", "float", r"vfmadd\d{3}ss"),
    "f16c": ("<4 x half>", "fpext <4 x half> %x to <4 x float>", "<4 x float>", r"vcvtph2ps"),
    "avx512f": ("<8 x i64>", "sub <8 x i64> %x, %y", "<8 x i64>", r"vpsubq.*zmm"),
    "avx512bw": ("<64 x i8>", "add <64 x i8> %x, %y", "<64 x i8>", r"vpaddb.*zmm"),
    "avx512dq": ("<8 x i64>", "sitofp <8 x i64> %x to <8 x double>", "<8 x double>", r"vcvtqq2pd"),
    "avx512bf16": ("<16 x float>", "fptrunc <16 x float> %x to <16 x bfloat>", "<16 x bfloat>", r"ps2bf16.*zmm"),
    "avx512vl": ("<4 x i64>", "ashr <4 x i64> %x, %y", "<4 x i64>", r"vpsravq.*ymm"),
    "avx512vnni": ("<64 x i8>", _sum_of_byte_products("zext"), "i32", r"vpdpbusd.*zmm"),
    "avxvnni": ("<64 x i8>", _sum_of_byte_products("zext"), "i32", r"vex.\s+vpdpbusd"),
}
_ARM_PROBES = {"dotprod": ("<64 x i8>", _sum_of_byte_products("sext"), "i32", r"sdot")}
_PROBE_SCRIPT = """
import json, sys
sys.path[:], triple, cpu, features, text = json.load(sys.stdin)
import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, codemodel="small")
print("ready", flush=True)
print(machine.emit_assembly(llvm.parse_assembly(text)))
"""


def object_machine(options: AotCompilationOptions) -> Machine:
    for name in ("triple", "cpu", "features", "relocation_model"):
        if not isinstance(getattr(options, name), str | None):
            raise InvalidArgumentError(f"{name} is a string or None; got {getattr(options, name)!r}")
    relocation = _RELOCATION_MODELS.get((options.relocation_model or "pic").lower())
    if relocation is None:
        known = ", ".join(_RELOCATION_MODELS)
        raise InvalidArgumentError(f"the relocation model is one of {known}; got {options.relocation_model!r}")
    host = host_target()
    target = _baseline(options.triple or host.triple)
    if options.cpu == "native":
        if target.is_x86 != host.is_x86:
            raise InvalidArgumentError(f"the cpu 'native' is this host's, which cannot run code for {target.triple}")
        target = dataclasses.replace(host, triple=target.triple)
    elif target.is_x86 and options.cpu in X86_LEVELS:
        target = Target(target.triple, options.cpu, X86_LEVELS[options.cpu])
    elif options.cpu:
        target = _probed(target.triple, options.cpu, "")
    if features := [feature.strip() for feature in (options.features or "").split(",") if feature.strip()]:
        for feature in features:
            if not re.fullmatch(r"[+-][\w.-]+", feature, re.ASCII):
                raise InvalidArgumentError(f"features are listed as in '+avx2,-fma'; got {feature!r}")
        target = _probed(target.triple, target.cpu, ",".join(filter(None, [target.feature_string, *features])))
    target = dataclasses.replace(target, relocation=relocation)
    return this_machine(target) if options.cpu == "native" else named_machine(target)


def _baseline(triple: str) -> Target:
    """The triple as LLVM spells it, with the processor that every machine of its kind is at least."""
    parts = _TRIPLE.fullmatch(triple)
    if parts is None:
        raise InvalidArgumentError(
            f"cannot compile for the triple {triple!r}: it must name x86-64 or AArch64, and Linux or macOS, "
            "as x86_64-unknown-linux-gnu, aarch64-unknown-linux-gnu and arm64-apple-macos do"
        )
    system = f"unknown-linux{parts['environment'] or '-gnu'}"
    if parts["system"]:  # Apple's linker wants a version.
        system = f"apple-{parts['system']}{parts['version']}" if parts["version"] else "apple-macosx11.0"
    if parts["architecture"] in ("x86_64", "amd64"):
        return Target(f"x86_64-{system}", "x86-64")
    return Target(f"arm64-{system}", "apple-m1") if parts["system"] else Target(f"aarch64-{system}", "generic")


@functools.lru_cache(maxsize=32)
def _probed(triple: str, cpu: str, features: str) -> Target:
    """Tries the names in another process, since LLVM ends its own on some wrong ones and only warns of others."""
    target = Target(triple, cpu, feature_string=features)
    probes = _ANY_PROBE | (_X86_PROBES if target.is_x86 else _ARM_PROBES)
    module = Module(target)
    for number, (operand, operation, result, _) in enumerate(probes.values()):
        function = module.function(f"probe{number}", [PointerTo()] * 2, prefix="")
        function.write(f"%x = load {operand}, ptr %p0\n%y = load {operand}, ptr %p1")
        steps, _, last = operation.rpartition("\n")
        function.write(f"{steps}\n%z = {last}\nstore {result} %z, ptr %p0")
    if not re.fullmatch(r"[\w.-]+", cpu, re.ASCII):
        raise InvalidArgumentError(f"{cpu!r} is not a recognized processor for {triple}")
    request = json.dumps([[*map(str, sys.path)], triple, cpu, features, module.text()])
    child = subprocess.run([sys.executable, "-c", _PROBE_SCRIPT], input=request, capture_output=True, text=True)
    if unknown := re.search(r"'.*' is not a recognized (processor|feature)", child.stderr):
        raise InvalidArgumentError(f"{unknown[0]} for {triple}")
    if "Available CPUs" in child.stderr:
        raise InvalidArgumentError(f"'help' is not a recognized processor or feature for {triple}")
    if not child.stdout and "LLVM ERROR" not in child.stderr:
        raise InternalError(f"cannot try the processor {cpu!r} with {sys.executable}: {child.stderr.strip()}")
    found = frozenset(feature for feature, (*_, code) in probes.items() if re.search(code, child.stdout))
    if child.returncode or _BASELINE not in found:
        chosen = f"{cpu!r} with the features {features!r}" if features else repr(cpu)
        raise InvalidArgumentError(f"the processor {chosen} lacks the 64-bit and vector instructions of {triple}")
    return dataclasses.replace(target, features=found - {_BASELINE})
