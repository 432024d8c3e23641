"""Turns a program into objects for the JIT, while it is still being emitted.

A *unit* is code that is the same in every program: a kernel, named by its fusion's fingerprint, or a routine. LLVM
takes a millisecond to start on a module, so an object holds a batch of units. Objects are remembered by the names of
their units, and a program that finds a unit there links the whole object. Units are weak symbols, so two objects may
hold the same one.
"""

from __future__ import annotations

import collections
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from xlacore import disk_cache
from xlacore.backends.cpu.kernel import Kernel, KernelCall
from xlacore.backends.cpu.kinds import emit_kernel
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.stored_units import load_units, store_units
from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.codegen.parts import Part, split
from xlacore.codegen.subroutines import SubroutineModule
from xlacore.hlo.ir import Instruction
from xlacore.hlo.structure import fingerprint
from xlacore.host import default_threads
from xlacore.jobs import Jobs

# In units of `Function.effort`, of about 40 µs. A batch repays LLVM's start at the least, and batches grow with the
# program. LLVM cannot be stopped within one, and each is linked whole, so they stay short.
_LEAST_BATCH, _MOST_BATCH, _BATCH_SHARE = 60, 1000, 3
# A program of this share of a call's own cycles, with an entry of so few instructions, is not optimised. That halves
# its compile, and seldom adds more than a twentieth to the time of a call.
_TINY_SHARE, _TINY_SIZE = 0.2, 100
_REMEMBERED_UNITS = 2048  # About 4 MB: several large programs.
_LEAST_STORED_EFFORT = 2500  # A tenth of a second, of which storing the units takes a fiftieth.
_LINKAGE = "weak_odr hidden"

_threads = functools.cache(default_threads)


class _Object(NamedTuple):
    data: bytes
    routines: tuple[str, ...]  # Those that its units call.


class _Unit(NamedTuple):
    holder: _Object
    call: KernelCall | None  # None for a routine.


_remembered: collections.OrderedDict[tuple[Machine, str], _Unit] = collections.OrderedDict()


@dataclass(eq=False)
class _Batch:
    part: Part
    units: dict[str, KernelCall | None] = field(default_factory=dict)
    routines: dict[str, None] = field(default_factory=dict)


class ObjectBuilder:
    """Give it each kernel, and then the rest of the program. It is a context manager, which leaves no work running."""

    def __init__(self, machine: Machine, fast_math: bool, program_name: str) -> None:
        self._machine, self._target, self._fast_math = machine, machine.target, fast_math
        self._reuses_kernels = not disk_cache.is_cold()
        self._program_name = program_name
        self._jobs: Jobs[bytes] = Jobs(_threads())
        self._present: dict[str, KernelCall | None] = {}  # The units that the program's objects will hold.
        self._reused: dict[int, _Object] = {}
        # Routines are batched apart, so that a program which needs one is not given other programs' kernels.
        self._open: dict[str, _Batch] = {}
        self._started: list[_Batch] = []
        self._effort = 0

    def __enter__(self) -> ObjectBuilder:
        return self

    def __exit__(self, *_: object) -> None:
        self._jobs.abandon()

    @functools.cached_property
    def _stored(self) -> dict[str, _Unit]:
        """Read only once a unit is missing from memory."""
        return load_units(self._program_name, self._machine) if self._reuses_kernels else {}

    def kernel(self, fusion: Instruction) -> KernelCall:
        name = f"{fusion['kind'].replace('-', '_')}.{fingerprint(fusion)}{'.fast' * self._fast_math}"
        if name not in self._present and not (self._reuses_kernels and self._reuse(name)):
            module = SubroutineModule(self._target, self._fast_math, links_routines=True, namespace=name)
            emit_kernel(kernel := Kernel(module, fusion, linkage=_LINKAGE), self._machine)
            polls = any(subroutine.has_loop for subroutine in module.subroutines.values())
            self._add(name, module, kernel.call()._replace(may_leave=kernel.function.may_leave or polls))
        call = self._present[name]
        assert call is not None
        return call

    def finish(self, program: Module, cycles: float, call_cycles: int) -> list[bytes]:
        """The objects of the module, whose entry runs for so many cycles, and of every unit that it needs."""
        self._require(program)
        if (
            cycles <= _TINY_SHARE * call_cycles
            and not self._started
            and sum(f.size for f in program.functions.values()) <= _TINY_SIZE
        ):
            whole = self._open.pop("kernels", _Batch(Part(program))).part  # Its kernels are not worth remembering.
            whole.add(program, program.functions.values())
            whole.is_cold, parts = True, [whole]
        else:
            parts = split(program, _LEAST_BATCH, _MOST_BATCH)
        for batch in self._open.values():
            self._start(batch)
        for part in parts:
            self._start(_Batch(part))
        generated = self._jobs.results()
        for batch, data in zip(self._started, generated, strict=True):
            holder = _Object(data, tuple(batch.routines))
            _remembered.update({(self._machine, name): _Unit(holder, call) for name, call in batch.units.items()})
        for _ in range(len(_remembered) - _REMEMBERED_UNITS):
            _remembered.popitem(last=False)
        return [*generated, *(holder.data for holder in self._reused.values())]

    def store(self) -> None:
        """After `finish`, keeps the program's units on disk, if enough of them were new to repay that."""
        if self._reuses_kernels and self._effort >= _LEAST_STORED_EFFORT:
            units = {name: unit for name in self._present if (unit := _remembered.get((self._machine, name)))}
            store_units(self._program_name, self._machine, units, self._stored)

    def share_done(self, kernel_count: int) -> float:
        """Roughly, for a program of so many kernels."""
        return min(len(self._present) / max(kernel_count, 1), 1) * self._jobs.share_done()

    def _reuse(self, name: str) -> bool:
        """Takes a remembered unit, if every routine that its object calls is remembered too."""
        units: dict[str, _Unit] = {}
        wanted = [name]
        for each in wanted:
            if each not in self._present and each not in units:
                if (unit := _remembered.pop((self._machine, each), None) or self._stored.get(each)) is None:
                    return False
                units[each] = _remembered[self._machine, each] = unit  # Now the latest to be used.
                wanted += unit.holder.routines
        for each, (holder, call) in units.items():
            self._present[each], self._reused[id(holder)] = call, holder
        return True

    def _require(self, module: Module) -> None:
        for name, define in (module.routines or {}).items():
            if name not in self._present and not self._reuse(name):
                routine = Module(self._target, links_routines=True, namespace=name)
                define(routine, _LINKAGE)
                self._add(name, routine, None)

    def _add(self, name: str, module: Module, call: KernelCall | None) -> None:
        self._present[name] = call
        kind = "routines" if call is None else "kernels"
        batch = self._open.setdefault(kind, _Batch(Part(module)))
        batch.part.add(module, module.functions.values())
        batch.units[name] = call
        batch.routines.update(dict.fromkeys(module.routines or ()))
        if batch.part.effort >= min(max(self._effort // _BATCH_SHARE, _LEAST_BATCH), _MOST_BATCH):
            self._start(self._open.pop(kind))
        self._require(module)

    def _start(self, batch: _Batch) -> None:
        part = batch.part
        self._effort += part.effort
        self._started.append(batch)
        self._jobs.submit(functools.partial(llvm.prepare, part.text(), self._target, part.level()))
