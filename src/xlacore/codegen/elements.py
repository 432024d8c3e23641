"""The element emitter: the value of a fused instruction at a symbolic point, for any number of lanes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from xlacore.codegen.addressing import bound, evaluate, mask_of, narrowest_type
from xlacore.codegen.conversion import convert
from xlacore.codegen.elementwise import apply_computation, lower_elementwise
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.element_type import S32, S64, ElementType
from xlacore.errors import InternalError
from xlacore.hlo.index import Guard, Index, Point, never_holds
from xlacore.hlo.indexing import MOVEMENT, main_read, operand_reads
from xlacore.hlo.ir import Instruction


class Source(Protocol):
    """Whatever already has an instruction's elements, such as an `Array`."""

    def load(self, point: Point, guard: Guard = ()) -> Value: ...


class Known:
    """A source that is asked only for the element at hand, such as a dot's sum in its epilogue."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def load(self, point: Point, guard: Guard = ()) -> Value:
        return self.value


def clamped_index(value: Value, high: int) -> Index:
    """An integer of any type, clamped to `0..high`."""
    if value.constant is not None:
        return Index.of(min(max(int(value.constant), 0), high))
    if value.type.is_signed:
        value = maximum(value, 0)
    if high < 2 ** (value.type.bits - value.type.is_signed):
        value = minimum(value, high)
    return bound(value.cast(S32 if value.lanes > 1 and high < 2**31 else S64), 0, high)


class Elements:
    """Computes elements from the sources, each once while its scope lasts.

    A value that is the same in every lane comes as a scalar. Recursion follows the depth of one fused
    expression, which the fusion pass bounds.
    """

    def __init__(self, function: Function, sources: Mapping[Instruction, Source], in_interior: bool = False) -> None:
        """`in_interior`, the guard of each `main_read` is known to hold."""
        self._in_interior = in_interior
        self.function = function
        self.sources = dict(sources)
        self._values: dict[tuple[Instruction, Point, Guard], Value] = {}
        self._indices: dict[tuple[str, ElementType, int], Index] = {}

    def at(self, instruction: Instruction, point: Point, guard: Guard = ()) -> Value:
        """The element at a point, which must be in range wherever the guard holds."""
        source = self.sources.get(instruction)
        if source is not None:
            return source.load(point, guard)
        key = (instruction, point, guard)
        value = self._values.get(key)
        if value is None or not value.scope.is_open:
            if instruction.definition.elementwise:
                operands = []
                for operand in instruction.operands:  # A comprehension would double the depth of the stack.
                    operands.append(self.at(operand, point, guard))
                value = lower_elementwise(instruction, operands)
            else:
                value = self.compute(instruction, point, guard)
            self._values[key] = value
        return value

    def compute(self, instruction: Instruction, point: Point, guard: Guard = ()) -> Value:
        """The element from the instruction's operands, even if it is a source itself."""
        function, opcode, element_type = self.function, instruction.opcode, instruction.shape.element_type
        if opcode == "constant":
            return function.constant(instruction["literal"].reshape(())[()], element_type)
        if opcode == "iota":
            index = point[instruction["dimension"]]
            wide = element_type.is_integer and element_type.bits == 64
            return convert(evaluate(function, index, S64 if wide else narrowest_type(index)), element_type)
        reads = operand_reads(instruction, point, lambda operand, at, high: self.index(operand, at, high, guard))
        if self._in_interior and (main := main_read(instruction, reads)):
            return self.at(main.operand, main.point, guard)
        if opcode in MOVEMENT:
            value = None
            for read in reversed(reads):
                if not never_holds(read.guard):
                    chosen = self.at(read.operand, read.point, guard + read.guard)
                    mask = None if value is None else mask_of(function, read.guard)
                    value = chosen if value is None or mask is None else select(mask, chosen, value)
            return function.constant(0, element_type) if value is None else value
        operands = [self.at(read.operand, read.point, guard) for read in reads]
        if opcode == "reduce":
            total = operands[0]
            for term in operands[1:]:
                (total,) = apply_computation(instruction["to_apply"], [total, term])
            return total
        if opcode == "bitcast-convert":
            return operands[0].bitcast(element_type)
        if instruction.definition.elementwise:
            return lower_elementwise(instruction, operands)
        raise InternalError(f"{opcode} cannot be computed one element at a time")

    def index(self, operand: Instruction, point: Point, high: int, guard: Guard = ()) -> Index:
        """An integer operand's element, clamped to `0..high`."""
        value = self.at(operand, point, guard)
        key = (value.text, value.type, high)
        index = self._indices.get(key)
        if index is None or not all(atom.binding.scope.is_open for atom in index.terms):  # type: ignore[union-attr]
            index = self._indices[key] = clamped_index(value, high)
        return index
