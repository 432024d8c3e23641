"""What it takes to find and load a program's code, without the program's instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlacore.hlo.definition import Attributes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.large_constants import is_large
from xlacore.hlo.structure import Hasher
from xlacore.shape import ProgramShape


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


class _Survey(Hasher):
    """Collects the large constants and the closures, and hashes only their numbers."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[int, tuple[int, NDArray[Any]]] = {}
        self._closures: dict[str, int] = {}
        self._custom_calls: dict[str, None] = {}

    def run(self, entry: HloComputation) -> Outline:
        self.add(entry)
        return Outline(
            self.digest(),
            tuple(array for _, array in self._constants.values()),
            tuple(self._closures),
            tuple(self._custom_calls),
            frozenset({i.opcode for computation in self._computations for i in computation.instructions}),
            self.instruction_count,
        )

    def custom_call(self, instruction: Instruction) -> Attributes:
        attributes = instruction.attributes
        self._custom_calls[str(attributes["target"])] = None
        if type(config := attributes["backend_config"]) is not str:
            attributes = {**attributes, "backend_config": self._closures.setdefault(config, len(self._closures))}
        return attributes

    def literal(self, array: NDArray[Any], holder: Instruction) -> object:
        if holder.opcode == "constant" and is_large(holder.shape):
            return self._constants.setdefault(id(array), (len(self._constants), array))[0]
        return super().literal(array, holder)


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
