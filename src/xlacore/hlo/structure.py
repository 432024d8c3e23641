"""Hashable keys under which instructions and computations of equal meaning are equal."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.large_constants import is_large


def attributes_key(instruction: Instruction) -> Hashable:
    """Large constants count by identity. So do called computations, so intern them first."""
    if instruction.opcode == "constant":
        literal = instruction["literal"]
        return instruction.shape, id(literal) if is_large(instruction.shape) else literal.tobytes()
    if instruction.opcode == "parameter":
        return instruction["number"], instruction.shape
    return tuple(instruction.attributes.values())


def fingerprint(instruction: Instruction) -> str:
    """A name for what an instruction does to its operands. Unlike the keys, it holds in every process."""
    return hashlib.blake2b(repr(_described(instruction)).encode(), digest_size=12).hexdigest()


def _described(instruction: Instruction) -> object:
    if instruction.opcode == "constant":
        return instruction.shape, instruction["literal"].tobytes()
    if instruction.opcode == "parameter":
        return instruction.shape, instruction["number"]
    if not instruction.called:
        return instruction.opcode, *instruction.attributes.values()
    callees = []
    for callee in instruction.called:
        positions = {inner: position for position, inner in enumerate(callee.instructions)}
        callees.append([positions[callee.root], *[(_described(i), *map(positions.get, i.operands)) for i in positions]])
    named = instruction.definition.callee_attributes
    return instruction.opcode, *[value for name, value in instruction.attributes.items() if name not in named], callees


class Interner:
    """Gives one object for all computations of the same structure, whatever their names."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, HloComputation] = {}

    def __call__(self, computation: HloComputation) -> HloComputation:
        positions = {instruction: position for position, instruction in enumerate(computation.instructions)}
        steps = [(i.opcode, attributes_key(i), *map(positions.__getitem__, i.operands)) for i in positions]
        return self._by_key.setdefault((positions[computation.root], *steps), computation)
