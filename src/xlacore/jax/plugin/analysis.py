"""What JAX's `cost_analysis` and `memory_analysis` report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlacore.hlo.cost import computation_cost, total_cost
from xlacore.hlo.ir import HloComputation
from xlacore.jax.plugin.translation import Translation
from xlacore.service.program import Program

_MOVE_NOTHING = ("parameter", "constant", "tuple", "get-tuple-element", "reshape")
_CONTROL = ("loop", "switch", "call")


class Memory(NamedTuple):
    """In bytes. Arguments and results are those of one device."""

    code: int
    arguments: int
    results: int
    aliased: int
    scratch: int


def costs(programs: Sequence[Program]) -> dict[str, float]:
    """Operations as written, and the bytes that the fused kernels read and write. A loop's body counts once."""
    flops, transcendentals = total_cost(computation_cost(program.module.entry) for program in programs)
    accessed = sum(_bytes_accessed(program.executable.module.entry) for program in programs)
    return {"flops": flops, "transcendentals": transcendentals, "bytes accessed": accessed}


def _bytes_accessed(computation: HloComputation) -> int:
    return sum(
        sum(map(_bytes_accessed, instruction.called))
        if instruction.opcode in _CONTROL
        else sum(value.shape.nbytes for value in (instruction, *instruction.operands))
        for instruction in computation.instructions
        if instruction.opcode not in _MOVE_NOTHING
    )


def memory(translation: Translation, programs: Sequence[Program]) -> Memory:
    results = [value.shape.nbytes for value in translation.results if value.shape.is_array]
    return Memory(
        code=sum(program.executable.size_in_bytes for program in programs),
        arguments=sum(value.shape.nbytes for value in translation.parameters),
        results=sum(results),
        aliased=sum(results[leaf] for leaf in programs[0].executable.aliases),
        scratch=sum(program.executable.scratch_size for program in programs),
    )
