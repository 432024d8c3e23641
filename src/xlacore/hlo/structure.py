"""Keys and digests under which instructions and computations of equal meaning are equal."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from xlacore.cancelling import check_cancelled
from xlacore.element_type import ElementType
from xlacore.hlo.definition import Attributes, Kind, OpDefinition
from xlacore.hlo.ir import HloComputation, Instruction, callees_first
from xlacore.hlo.large_constants import is_large

_INSTRUCTIONS_PER_STEP = 4096  # About ten milliseconds, between two looks for a cancel.
_HELD_BY_REFERENCE = (Kind.LITERAL, Kind.COMPUTATION, Kind.COMPUTATIONS)
_NAME_BYTES = 12  # Of a kernel's fingerprint: a billion kernels collide once in 10^11 times.


def attributes_key(instruction: Instruction) -> Hashable:
    """Large constants count by identity. So do called computations, so intern them first."""
    if instruction.opcode == "constant":
        literal = instruction["literal"]
        return instruction.shape, id(literal) if is_large(instruction.shape) else literal.tobytes()
    if instruction.opcode == "parameter":
        return instruction["number"], instruction.shape
    return tuple(instruction.attributes.values())


class Hasher:
    """Digests computations, whatever their names. Unlike the keys, a digest holds in every process."""

    def __init__(self) -> None:
        import hashlib  # Slow to import, and a process may hash nothing.

        self._structure, self._values = hashlib.sha256(), hashlib.sha256()
        self._computations: dict[HloComputation, int] = {}
        self.instruction_count = 0

    def add(self, outermost: HloComputation) -> None:
        """Takes in the computation, and all that it calls."""
        for computation in callees_first(outermost, self._computations):
            instructions = computation.instructions
            positions = {instruction: position for position, instruction in enumerate(instructions)}
            position = positions.__getitem__
            for start in range(0, len(instructions), _INSTRUCTIONS_PER_STEP):
                rows = [
                    (i.opcode, i.attributes and self.attributes(i), *map(position, i.operands))
                    for i in instructions[start : start + _INSTRUCTIONS_PER_STEP]
                ]
                self._structure.update(repr(rows).encode())
                before, self.instruction_count = self.instruction_count, self.instruction_count + len(rows)
                if self.instruction_count // _INSTRUCTIONS_PER_STEP > before // _INSTRUCTIONS_PER_STEP:
                    check_cancelled()
            self._structure.update(f"root {positions[computation.root]}".encode())
            self._computations[computation] = len(self._computations)

    def attributes(self, instruction: Instruction) -> object:
        """In a form whose `repr` says all that matters of them."""
        attributes = self.custom_call(instruction) if instruction.opcode == "custom-call" else instruction.attributes
        for name, kind in _references(instruction.definition):
            value = attributes[name]
            if kind is Kind.LITERAL:
                value = ElementType.of(value.dtype), value.shape, self.literal(value, instruction)
            elif kind is Kind.COMPUTATION:
                value = self._computations[value]
            else:
                value = [self._computations[each] for each in value]
            attributes = {**attributes, name: value}
        return tuple(attributes.values())

    def custom_call(self, instruction: Instruction) -> Attributes:
        return instruction.attributes

    def literal(self, array: NDArray[Any], holder: Instruction) -> object:
        """Takes in the values, or else gives what stands for them."""
        self._values.update(array.tobytes())
        return None

    def digest(self, last: object = None) -> bytes:
        self._structure.update(repr(last).encode() + self._values.digest())
        return self._structure.digest()


@functools.cache
def _references(definition: OpDefinition) -> list[tuple[str, Kind]]:
    return [(name, kind) for name, (kind, _) in definition.attributes.items() if kind in _HELD_BY_REFERENCE]


class _KernelHasher(Hasher):
    def attributes(self, instruction: Instruction) -> object:
        """A reducer keeps the names that its user gave its parameters, and no code depends on those."""
        return attributes_key(instruction) if instruction.opcode == "parameter" else super().attributes(instruction)


def fingerprint(instruction: Instruction) -> str:
    """A name for what an instruction does to its operands."""
    hasher = _KernelHasher()
    for callee in instruction.called:
        hasher.add(callee)
    return hasher.digest((instruction.opcode, hasher.attributes(instruction)))[:_NAME_BYTES].hex()


class Interner:
    """Gives one object for all computations of the same structure, whatever their names."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, HloComputation] = {}

    def __call__(self, computation: HloComputation) -> HloComputation:
        positions = {instruction: position for position, instruction in enumerate(computation.instructions)}
        steps = [(i.opcode, attributes_key(i), *map(positions.__getitem__, i.operands)) for i in positions]
        return self._by_key.setdefault((positions[computation.root], *steps), computation)
