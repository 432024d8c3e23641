"""Machines that the tests do not run on, and a way to run what is scheduled for them."""

from unittest import mock

from support.platforms import client_for

import xlacore as xc
from xlacore.backends.cpu import compiler
from xlacore.backends.cpu.kinds import schedules
from xlacore.backends.cpu.machine import Machine, named_machine
from xlacore.backends.cpu.targets import X86_LEVELS, jit_machine
from xlacore.codegen.target import Target
from xlacore.hlo.ir import HloModule
from xlacore.host import KIB, MIB, Caches

_X86 = "x86_64-unknown-linux-gnu"
AVX512 = named_machine(Target(_X86, "x86-64-v4", X86_LEVELS["x86-64-v4"]))._replace(cores=2)
AVX2 = named_machine(Target(_X86, "x86-64-v3", X86_LEVELS["x86-64-v3"]))._replace(cores=2)
NEON = named_machine(Target("aarch64-unknown-linux-gnu", "neoverse-n1"))
MANY_CORES = AVX512._replace(cores=64)
SMALL_CACHE = AVX512._replace(caches=Caches(8 * KIB, 64 * KIB, MIB))
MACHINES = {"avx512": AVX512, "avx2": AVX2, "neon": NEON, "64 cores": MANY_CORES, "small cache": SMALL_CACHE}


def runnable(machine: Machine):
    """The machine with this host's instructions."""
    return machine._replace(target=jit_machine(None).target)


def _as_if(machine):
    return mock.patch.object(compiler, "jit_machine", lambda _: machine)


def optimized(machine, computation):
    with _as_if(machine):
        return xc.Compiler.get_for_platform("cpu").run_hlo_passes(HloModule("test", computation.hlo))


def schedules_on(machine, computation):
    """For each kernel, its default schedule and then the alternatives."""
    fusions = [i for i in optimized(machine, computation).instructions() if i.opcode == "fusion"]
    return [list(schedules(fusion, machine)) for fusion in fusions]


def run_on(machine, computation, arguments, backend_config=0):
    """The results of code for the machine's caches and cores. Each kernel takes that alternative, or its last."""
    machine = runnable(machine)

    def configured(instruction):
        if instruction.opcode != "fusion":
            return instruction
        number = min(backend_config, len(list(schedules(instruction, machine))) - 1)
        return instruction.with_attributes(backend_config=number)

    run_passes = compiler.CpuCompiler.run_hlo_passes
    with (
        _as_if(machine),
        mock.patch.object(compiler.CpuCompiler, "run_hlo_passes", lambda *x: run_passes(*x).rewritten(configured)),
    ):
        options = xc.DebugOptions(verify_passes=True)  # Which also keeps the code out of the cache of programs.
        fresh = client_for("cpu").load_snapshot(computation.snapshot())  # Nor is it found by its identity.
        return client_for("cpu").compile(fresh, debug_options=options)(*arguments)
