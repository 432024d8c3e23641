"""Looks each lane up in a short table that registers hold, which is many times faster than a gather."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.memory import Pointer
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, by_registers, select
from xlacore.element_type import F32, ElementType

# With more permutations, and the choices among them, a gather is as fast.
_MOST_PERMUTATIONS = 4


def permuted_entries(target: Target, element_type: ElementType) -> int:
    """How many entries one instruction can choose from; 0 if there is none for the type."""
    if target.has_avx512 and element_type.itemsize in (4, 8):
        return 2 * target.lanes(element_type)
    return target.lanes(element_type) if "avx2" in target.features and element_type.itemsize == 4 else 0


def most_entries(target: Target, element_type: ElementType) -> int:
    return _MOST_PERMUTATIONS * permuted_entries(target, element_type)


def look_up_in_memory(table: Pointer, entries: int, positions: Value) -> Value:
    """The entry at each lane's position, of up to `most_entries`."""
    lanes, registers = table.function.target.lanes(table.type), []
    for start in range(0, entries, lanes):
        count = min(lanes, entries - start)
        registers.append((table + start).load(count).shuffle([*range(count), *[-1] * (lanes - count)]))
    return look_up(registers, positions)


def look_up(registers: Sequence[Value], positions: Value) -> Value:
    """The same from whole registers. Only as many of a position's low bits count as it takes to number the entries."""
    own, lanes = registers[0].type, registers[0].lanes
    step = permuted_entries(positions.function.target, own) // lanes

    def in_register(positions: Value) -> Value:
        found = [_permuted(registers[first : first + step], positions) for first in range(0, len(registers), step)]
        bit = step * lanes
        while len(found) > 1:
            is_later = positions << own.bits - bit.bit_length() < 0
            found = [
                select(is_later, found[k + 1], found[k]) if found[k + 1 :] else found[k]
                for k in range(0, len(found), 2)
            ]
            bit *= 2
        return found[0]

    return by_registers(in_register, lanes, positions.cast(own.signed))


def _permuted(registers: Sequence[Value], positions: Value) -> Value:
    function, own, lanes = positions.function, registers[0].type, positions.lanes
    if not function.target.has_avx512:
        return function.intrinsic("llvm.x86.avx2.permps", F32, lanes, registers[0].bitcast(F32), positions).bitcast(own)
    low, high = (register.bitcast(own.signed) for register in (registers[0], registers[-1]))
    name = f"llvm.x86.avx512.vpermi2var.{'d' if own.bits == 32 else 'q'}.512"
    return function.intrinsic(name, own.signed, lanes, low, positions, high).bitcast(own)
