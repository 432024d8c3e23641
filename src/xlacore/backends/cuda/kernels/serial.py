"""Kernels that are whole programs, which `backends.cuda.serial` outlines: one thread, or one block.

Every thread of the block runs the scalar code, and so takes the same branches. The threads share the work of the
fusions, and the first one writes registers to memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from xlacore.backends.cuda.kernels import EMITTERS
from xlacore.backends.cuda.kernels.entry import Entry
from xlacore.backends.cuda.kernels.kernel import GridKernel, InlineKernel, Schedule
from xlacore.backends.cuda.kernels.threads import below, holding, inside, value_of
from xlacore.backends.cuda.plan import CONSTANTS, REPLICA_ID, SCRATCH, SEED, VECTOR_BYTES, Constants
from xlacore.codegen.addressing import counted
from xlacore.codegen.function import Module
from xlacore.codegen.memory import Pointer
from xlacore.codegen.program import Held, ProgramEmitter
from xlacore.codegen.registers import Small, fits_registers, needs_memory
from xlacore.codegen.subroutines import SubroutineModule
from xlacore.codegen.target import Target
from xlacore.element_type import U8, U32, U64
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.buffers import Planner
from xlacore.passes.fusion.rules import updated_operands
from xlacore.shape import Shape

# A block's shared memory goes to one fusion at a time, to the small results of all, and to the arrays between them.
FUSION_SHARED_BYTES, SMALL_SHARED_BYTES, _SCRATCH_SHARED_BYTES = 32 * 1024, 4 * 1024, 12 * 1024


def trial_kernel(target: Target, fusion: Instruction) -> GridKernel:
    """A fusion's code in a module of its own, to see what it needs."""
    kernel = GridKernel(SubroutineModule(target), fusion, Schedule())
    EMITTERS[fusion["kind"]](kernel)
    return kernel


def emit_copies(module: Module, count: int, threads: int) -> Entry:
    """A kernel for several copies, each given as a destination, a source and a number of vectors."""
    entry = Entry(module, "copy", 3 * count, threads)
    vector = value_of(entry, entry.block_number(2**31) * threads + entry.thread)
    for first in range(1, 3 * count, 3):
        destination, source = (entry.resolve(place) for place in entry.parameters[first : first + 2])
        with entry.when((vector < entry.parameters[first + 2]) & (destination.address() != source.address())):
            _copy_vector(destination + vector * VECTOR_BYTES, source + vector * VECTOR_BYTES)
    return entry


def emit_table_writer(module: Module, count: int) -> Entry:
    """A kernel that stores its words at its first parameter's address."""
    entry = Entry(module, "table", count, 1)
    address, *words = entry.parameters
    for number, word in enumerate(words):
        (entry.global_pointer(address).to(word.type) + number).store(word)
    return entry


def _copy_vector(destination: Pointer, source: Pointer) -> None:
    destination.to(U32).store(source.to(U32).load(VECTOR_BYTES // 4, alignment=VECTOR_BYTES), alignment=VECTOR_BYTES)


class SerialKernel(ProgramEmitter):
    """The kernel of a "program" or "loop" fusion. It takes the places of operands, results and workspace."""

    def __init__(self, module: Module, fusion: Instruction, constants: Constants) -> None:
        computation, shapes = fusion["computation"], list(fusion.shape.leaves())
        regions = HloModule("serial", computation).instructions()
        threads = Schedule().threads if any(i.opcode == "fusion" for i in regions) else 1
        entry = self.entry = Entry(module, fusion["kind"], len(fusion.operands) + len(shapes) + 1, threads)
        super().__init__(entry, Planner(needs_memory, self._workspace_bytes))
        self._constants = constants

        *pointers, workspace = (entry.resolve(place) for place in entry.parameters[1:])
        results = pointers[len(fusion.operands) :]
        updated = len(updated_operands(fusion))
        pointers[:updated] = results[:updated]
        self.workspace_bytes = self.planner.plan(computation).scratch_size
        if threads > 1 and 0 < self.workspace_bytes <= _SCRATCH_SHARED_BYTES:
            workspace, self.workspace_bytes = entry.shared(U8, self.workspace_bytes), 0
        arguments: list[Held] = [
            Small.load(pointer, parameter.shape) if fits_registers(parameter.shape) else pointer
            for parameter, pointer in zip(computation.parameters, pointers, strict=False)
        ]
        values = self.emit(computation, arguments, results, workspace)
        with self.writing():
            for value, result in zip(values, results, strict=True):
                if isinstance(value, Small):
                    value.store(result)

    def _workspace_bytes(self, instruction: Instruction) -> int:
        if instruction.opcode != "fusion" or instruction["kind"] in ("loops", "dynamic-update-slice"):
            return 0
        return trial_kernel(self.entry.target, instruction).workspace_bytes

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self.entry.barrier()
        with holding(self.entry, below(self.entry.thread, 1)):
            yield
        self.entry.barrier()

    def small_result(self, shape: Shape) -> Pointer:
        if self.entry.threads == 1:
            room = round_up(shape.nbytes, VECTOR_BYTES)  # A view is copied here in whole vectors.
            return Pointer(self.entry, U8, self.entry.reserve(room, VECTOR_BYTES), self.entry.scope)
        return self.entry.shared(shape.element_type, shape.size)

    def run(
        self, instruction: Instruction, operands: list[Pointer], results: list[Pointer], workspace: Pointer
    ) -> None:
        entry = self.entry
        if instruction.opcode == "fusion":
            entry.barrier()
            EMITTERS[instruction["kind"]](InlineKernel(entry, instruction, [*operands, *results, workspace]))
            return
        with self.writing():
            if instruction.opcode == "replica-id":
                results[0].to(U32).store(entry.slot(REPLICA_ID).cast(U32))
            else:  # An rng-state. The count of draws is the scratch's first word.
                draws = entry.global_pointer(entry.slot(SCRATCH)).to(U64)
                count = draws.load()
                results[0].to(U64).store(entry.slot(SEED).cast(U64))
                (results[0].to(U64) + 1).store(count)
                draws.store(count + 1)

    def constant(self, instruction: Instruction) -> Pointer:
        block = self.entry.global_pointer(self.entry.slot(CONSTANTS))
        return block + self._constants.place(instruction["literal"]).offset

    def copy_bytes(self, destination: Pointer, source: Pointer, size: int) -> None:
        entry, vectors = self.entry, ceil_div(size, VECTOR_BYTES)
        entry.barrier()
        with (
            counted(entry, ceil_div(vectors, entry.threads)) as step,
            inside(entry, step * entry.threads + entry.thread, vectors) as vector,
        ):
            offset = value_of(entry, vector * VECTOR_BYTES)
            _copy_vector(destination.to(U8) + offset, source.to(U8) + offset)
        entry.barrier()

    def end_step(self, cycles: float) -> None:
        """A loop in a kernel is always short, so the host cancels between kernels."""
