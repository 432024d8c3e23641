"""What it takes to find and load a program's code, without the program's instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlacore.cancelling import check_cancelled
from xlacore.element_type import ElementType
from xlacore.hlo.definition import Kind, OpDefinition
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.large_constants import is_large
from xlacore.shape import ProgramShape

_INSTRUCTIONS_PER_STEP = 4096  # About ten milliseconds, between two looks for a cancel.
_HELD_BY_REFERENCE = (Kind.LITERAL, Kind.COMPUTATION, Kind.COMPUTATIONS)


class Outline(NamedTuple):
    # Equal for programs that differ only in their computations' names, their `constants` and their `closures`.
    fingerprint: bytes
    constants: tuple[NDArray[Any], ...]  # The large ones, each once, in order.
    # Each `backend_config` of a subclass of `str`, by which a custom call carries an object of this process.
    closures: tuple[str, ...]
    custom_calls: tuple[str, ...]
    opcodes: frozenset[str]
    instruction_count: int


def outline_of(entry: HloComputation) -> Outline:
    if entry.outline is None:
        entry.outline = _Survey().run(entry)
    return entry.outline


class _Survey:
    def __init__(self) -> None:
        import hashlib

        self._structure, self._values = hashlib.sha256(), hashlib.sha256()
        self._computations: dict[HloComputation, int] = {}
        self._constants: dict[int, tuple[int, NDArray[Any]]] = {}
        self._closures: dict[str, int] = {}
        self._custom_calls: dict[str, None] = {}

    def run(self, entry: HloComputation) -> Outline:
        opcodes, count = set(), 0
        for computation in HloModule(entry.name, entry).computations:
            instructions = computation.instructions
            positions = {instruction: position for position, instruction in enumerate(instructions)}
            for start in range(0, len(instructions), _INSTRUCTIONS_PER_STEP):
                rows = [
                    (i.opcode, [positions[operand] for operand in i.operands], i.attributes and self._attributes(i))
                    for i in instructions[start : start + _INSTRUCTIONS_PER_STEP]
                ]
                self._structure.update(repr(rows).encode())
                opcodes.update([row[0] for row in rows])
                before, count = count, count + len(rows)
                if count // _INSTRUCTIONS_PER_STEP > before // _INSTRUCTIONS_PER_STEP:
                    check_cancelled()
            self._structure.update(f"root {positions[computation.root]}".encode())
            self._computations[computation] = len(self._computations)
        return Outline(
            self._structure.digest() + self._values.digest(),
            tuple(array for _, array in self._constants.values()),
            tuple(self._closures),
            tuple(self._custom_calls),
            frozenset(opcodes),
            count,
        )

    def _attributes(self, instruction: Instruction) -> object:
        """In a form whose `repr` says all that matters of them."""
        attributes = instruction.attributes
        for name, kind in _references(instruction.definition):
            value = attributes[name]
            if kind is Kind.LITERAL:
                value = self._literal(value, instruction.opcode == "constant" and is_large(instruction.shape))
            elif kind is Kind.COMPUTATION:
                value = self._computations[value]
            else:
                value = [self._computations[each] for each in value]
            attributes = {**attributes, name: value}
        if instruction.opcode == "custom-call":
            self._custom_calls[str(attributes["target"])] = None
            if type(config := attributes["backend_config"]) is not str:
                attributes = {**attributes, "backend_config": self._closures.setdefault(config, len(self._closures))}
        return attributes

    def _literal(self, array: NDArray[Any], is_withheld: bool) -> object:
        if is_withheld:
            number, _ = self._constants.setdefault(id(array), (len(self._constants), array))
            return ElementType.of(array.dtype), array.shape, number
        self._values.update(array.tobytes())
        return ElementType.of(array.dtype), array.shape


@functools.cache
def _references(definition: OpDefinition) -> list[tuple[str, Kind]]:
    return [(name, kind) for name, (kind, _) in definition.attributes.items() if kind in _HELD_BY_REFERENCE]


class DeferredComputation(HloComputation):
    """A computation that is parsed or compiled only when something asks for more than its signature or its outline."""

    def __init__(
        self,
        build: Callable[[], HloComputation],
        name: str,
        program_shape: ProgramShape,
        donated: tuple[int, ...] = (),
        outline: Outline | None = None,
    ) -> None:
        self._build: Callable[[], HloComputation] | None = build
        self.name, self.program_shape, self.donated, self.outline = name, program_shape, donated, outline

    def built(self) -> HloComputation:
        """The computation itself, whose large constants are other arrays than those of this one's outline."""
        known = vars(self)
        if (build := self._build) is not None:
            known.setdefault("_built", build())  # Threads that race here all go on with the first result.
            self._build = None
        return known["_built"]  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.built(), name)
