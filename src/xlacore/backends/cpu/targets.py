"""The processors that the JIT can generate code for."""

from __future__ import annotations

from xlacore.backends.cpu.machine import Machine, named_machine, this_machine
from xlacore.codegen.llvm import host_target
from xlacore.codegen.target import Target
from xlacore.errors import InvalidArgumentError

_V2 = frozenset({"sse4.1"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
# The features that emitters ask about, at each level of the x86-64 ABI.
X86_LEVELS = {"x86-64": frozenset[str](), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


def jit_machine(cpu: str | None) -> Machine:
    """The host; or a level of x86-64 that it can run, scheduled as an object would be but for the cores."""
    host = host_target()
    if cpu in (None, "native"):
        return this_machine(host)
    levels = [name for name, features in X86_LEVELS.items() if host.is_x86 and features <= host.features]
    if cpu not in levels:
        raise InvalidArgumentError(f"this processor runs code for {', '.join(['native', *levels])}; got {cpu!r}")
    return named_machine(Target(host.triple, cpu, X86_LEVELS[cpu]))._replace(cores=this_machine(host).cores)
