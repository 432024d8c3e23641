"""What the translation of one operation is given."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from xlacore.element_type import ElementType
from xlacore.errors import UnimplementedError
from xlacore.formats.foreign import Meanings
from xlacore.formats.mlir.open_shapes import OpenArray, Type, fixed
from xlacore.formats.mlir.syntax import Operation, Region
from xlacore.formats.mlir.values import as_list
from xlacore.formats.stablehlo.sharding import Sharding
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape

# What stands for a manual computation, from its body, its operands and results' types, and the shardings of each.
Outline = Callable[
    [HloComputation, Sequence[Instruction], Sequence[Sharding], Sequence[Shape], Sequence[Sharding]], Instruction
]


@dataclass
class Spread:
    """How a module is spread over devices."""

    replica_count: int
    partition_count: int
    meshes: dict[str, str]  # The text of each, by name.
    outline: Outline | None  # With it, the module runs once, and the caller runs the outermost manual computations.
    is_manual: bool = False  # Whether the body of one of those is being translated.

    @contextlib.contextmanager
    def manually(self) -> Iterator[None]:
        self.is_manual = True
        yield
        self.is_manual = False


class Scope(Protocol):
    """The block that an operation stands in."""

    values: dict[str, Instruction]
    effects: list[Instruction]
    custom_calls: Meanings
    spread: Spread
    has_open_sizes: bool  # Whether the module has any. Its arithmetic on sizes is then done as it is read.

    def function(self, name: str, operands: Sequence[Instruction] | None = None) -> HloComputation:
        """For a call with these operands, if the sizes in the function could depend on them."""

    def run(
        self, region: Region, arguments: Sequence[Instruction], captured: dict[str, Instruction]
    ) -> tuple[Sequence[Instruction], list[Instruction]]:
        """What a region returns for these values, and its effects."""


class Application:
    """An operation with its operands looked up."""

    __slots__ = ("attributes", "name", "operands", "regions", "result_types", "scope")

    def __init__(self, name: str, operation: Operation, operands: Sequence[Instruction], scope: Scope) -> None:
        self.name = name  # Without its dialect.
        self.operands = operands
        self.attributes = operation.form.attributes
        self.result_types = operation.form.result_types
        self.regions = operation.regions
        self.scope = scope

    @property
    def result(self) -> Shape:
        """The declared type of the first result, for an op that has nothing else to tell its sizes."""
        return fixed(self.declared())

    @property
    def results(self) -> list[Shape]:
        return list(map(fixed, self.result_types))

    @property
    def element_type(self) -> ElementType:
        """Of the first result."""
        declared = self.declared()
        return declared.element_type if isinstance(declared, OpenArray) else fixed(declared).element_type

    def declared(self, result: int = 0) -> Type:
        require(result < len(self.result_types), "needs {} result type(s)", result + 1)
        return self.result_types[result]

    def sized_by(self, operand: int, result: int = 0) -> Shape:
        """A result's shape. If the text leaves it open, that operand gives its sizes."""
        if isinstance(declared := self.declared(result), OpenArray):
            return Shape.array(declared.element_type, self.static_operand(operand))
        return fixed(declared)

    def take(self, count: int) -> Sequence[Instruction]:
        require(len(self.operands) == count, "takes {} operand(s); got {}", count, len(self.operands))
        return self.operands

    def operand(self, number: int = 0) -> Instruction:
        require(number < len(self.operands), "takes at least {} operand(s)", number + 1)
        return self.operands[number]

    def take_regions(self, count: int) -> Sequence[Region]:
        require(len(self.regions) == count, "takes {} region(s); got {}", count, len(self.regions))
        return self.regions

    def static_operand(self, number: int) -> list[int]:
        """The integers in an operand that gives sizes, which has to be a constant."""
        operand = self.operand(number)
        source = operand.operands[0] if is_constant(operand) and operand.operands else operand
        if source.opcode != "constant":
            raise UnimplementedError(f"operand {number} gives sizes, so it may depend only on the arguments' shapes")
        require(operand.shape.element_type.is_integer, "operand {} must hold integers; got {}", number, operand.shape)
        sizes: list[int] = as_list(source["literal"].ravel(), operand.shape.with_dimensions([operand.shape.size]))
        return sizes

    def record(self, instruction: Instruction) -> Instruction:
        """Keeps an instruction's effects, if it has any. The one that a translation returns needs no recording."""
        if instruction.has_effect:
            self.scope.effects.append(instruction)
        return instruction


# Gives the results as `compose.variadic` joins them.
Translation = Callable[[Application], Instruction]


def is_constant(value: Instruction) -> bool:
    """Whether this is a constant or a splat."""
    if value.opcode == "broadcast" and not value["dimensions"]:
        value = value.operands[0]
    return value.opcode == "constant"
