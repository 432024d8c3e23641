"""Turns the user's triple, processor and features into a machine, or refuses them."""

from __future__ import annotations

import dataclasses
import re

from xlacore.backends.aot import AotCompilationOptions
from xlacore.backends.cpu.aot.probes import probed
from xlacore.backends.cpu.machine import Machine, named_machine, this_machine
from xlacore.backends.cpu.targets import X86_LEVELS
from xlacore.codegen.llvm import host_target
from xlacore.codegen.target import Target
from xlacore.errors import InvalidArgumentError

_LINUX = r"(?:[a-z]+-)?linux(?P<environment>-gnu|-musl|-android\d*)?"
_APPLE = r"apple-(?P<system>darwin|macosx?)(?P<version>\d{1,2}(?:\.\d{1,2}){0,2})?"
_HOSTED = re.compile(rf"(?P<architecture>x86_64|amd64|aarch64|arm64)-(?:{_LINUX}|{_APPLE})", re.ASCII)
_RISCV = re.compile(rf"riscv64(?:gc)?-(?:(?P<linux>{_LINUX})|(?:unknown-)?(?:none-)?elf)", re.ASCII)
_CORTEX_M = re.compile(r"(?:arm|thumb)(?P<version>v7em|v8m\.main|v8\.1m\.main)?-(?:unknown-)?none-eabihf")
_WASM = re.compile(r"wasm32(?:-unknown)?(?:-(?P<system>unknown|wasi|wasip[12]|emscripten))?")

_RV64GC = "+m,+a,+f,+d,+c"
_WASM_2 = "+simd128,+bulk-memory,+sign-ext,+nontrapping-fptoint,+mutable-globals"  # Of WebAssembly 2.0, what is used.
# The first processor of each version with hardware floats, in the least of its builds: with f32 alone.
_CORTEX_CPUS = {"v7em": ("cortex-m4", ""), "v8m.main": ("cortex-m33", ""), "v8.1m.main": ("cortex-m55", "-mve,-fp64")}
# XLA's names tell sizes of offset table and kinds of executable apart; one kind of code serves them all.
_RELOCATION_MODELS = {"static": "static"} | dict.fromkeys(
    ("pic", "pie", "small_pic", "big_pic", "small_pie", "big_pie"), "pic"
)


def object_machine(options: AotCompilationOptions) -> Machine:
    for name in ("triple", "cpu", "features", "relocation_model"):
        if not isinstance(getattr(options, name), str | None):
            raise InvalidArgumentError(f"{name} is a string or None; got {getattr(options, name)!r}")
    host = host_target()
    target = _baseline(options.triple or host.triple)
    relocation = _RELOCATION_MODELS.get((options.relocation_model or target.relocation).lower())
    if relocation is None:
        known = ", ".join(_RELOCATION_MODELS)
        raise InvalidArgumentError(f"the relocation model is one of {known}; got {options.relocation_model!r}")
    if options.cpu == "native":
        if target.architecture is not host.architecture:
            raise InvalidArgumentError(f"the cpu 'native' is this host's, which cannot run code for {target.triple}")
        target = dataclasses.replace(host, triple=target.triple)
    elif target.is_x86 and options.cpu in X86_LEVELS:
        target = Target(target.triple, options.cpu, X86_LEVELS[options.cpu])
    elif options.cpu and options.cpu != target.cpu:
        target = probed(target.triple, options.cpu, "")
    if features := [feature.strip() for feature in (options.features or "").split(",") if feature.strip()]:
        for feature in features:
            if not re.fullmatch(r"[+-][\w.-]+", feature, re.ASCII):
                raise InvalidArgumentError(f"features are listed as in '+avx2,-fma'; got {feature!r}")
        target = probed(target.triple, target.cpu, ",".join(filter(None, [target.feature_string, *features])))
    target = dataclasses.replace(target, relocation=relocation)
    return this_machine(target) if options.cpu == "native" else named_machine(target)


def _baseline(triple: str) -> Target:
    """The triple as LLVM spells it, with the processor that every machine of its kind is at least."""
    if parts := _HOSTED.fullmatch(triple):
        system = _linux(parts)
        if parts["system"]:  # Apple's linker wants a version.
            system = f"apple-{parts['system']}{parts['version']}" if parts["version"] else "apple-macosx11.0"
        if parts["architecture"] in ("x86_64", "amd64"):
            return Target(f"x86_64-{system}", "x86-64")
        return Target(f"arm64-{system}", "apple-m1") if parts["system"] else Target(f"aarch64-{system}", "generic")
    if parts := _RISCV.fullmatch(triple):
        system = _linux(parts) if parts["linux"] else "unknown-none-elf"
        return Target(f"riscv64-{system}", "generic-rv64", feature_string=_RV64GC)
    if parts := _CORTEX_M.fullmatch(triple):
        cpu, features = _CORTEX_CPUS[version := parts["version"] or "v7em"]
        return Target(f"thumb{version}-unknown-none-eabihf", cpu, feature_string=features, relocation="static")
    if parts := _WASM.fullmatch(triple):
        return Target(f"wasm32-unknown-{parts['system'] or 'unknown'}", "mvp", frozenset(), _WASM_2, "static")
    raise InvalidArgumentError(
        f"cannot compile for the triple {triple!r}. It must be like one of x86_64-linux-gnu, aarch64-linux-gnu, "
        "x86_64-apple-macos, arm64-apple-macos, riscv64-linux-gnu, thumbv7em-none-eabihf and wasm32-wasi"
    )


def _linux(parts: re.Match[str]) -> str:
    return f"unknown-linux{parts['environment'] or '-gnu'}"
