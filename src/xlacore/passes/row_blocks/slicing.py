"""Follows one dimension through a group, and computes the group's sinks for a slice of it."""

from __future__ import annotations

import math
from collections.abc import Mapping

from xlacore.element_type import ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.contraction import accumulator_type, terms_of
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.passes.row_blocks.groups import REARRANGING, Group, is_sliceable

# A value, with the dimension along which a step takes a slice of it; or with None, if each takes all of it.
Part = tuple[Instruction, int | None]
_Dimensions = list[int | None]  # For each operand.

_LARGE_ELEMENTS = 1 << 18  # A mask or a bias of this size is computed in the loop, where that is possible.


class UnsliceableError(Exception):
    """A sum inside the group runs along the dimension, or a reshape merges it with another."""


def _operand_dimensions(instruction: Instruction, d: int | None) -> _Dimensions | None:
    """Those that a dimension of the result runs along; None if a slice of it is not made from slices."""
    opcode, operands = instruction.opcode, instruction.operands
    if d is None:
        return [None] * len(operands)
    if opcode == "transpose":
        return [instruction["dimensions"][d]]
    if opcode == "broadcast":
        return [instruction["dimensions"].index(d) if d in instruction["dimensions"] else None]
    if opcode == "reduce":
        return [other_dimensions(operands[0].shape.rank, instruction["dimensions"])[d], None]
    if opcode == "reshape":
        outer, inner = instruction.shape.dimensions, operands[0].shape.dimensions
        same = [k for k, size in enumerate(inner) if (size, math.prod(inner[:k])) == (outer[d], math.prod(outer[:d]))]
        return [same[0]] if same else None
    if opcode == "dot":
        batches = instruction["lhs_batch_dims"], instruction["rhs_batch_dims"]
        left, right = (
            other_dimensions(x.shape.rank, batch, instruction[f"{side}_contracting_dims"])
            for x, batch, side in zip(operands, batches, ("lhs", "rhs"), strict=True)
        )
        pairs = [*zip(*batches, strict=True), *((k, None) for k in left), *((None, k) for k in right)]
        return list(pairs[d])
    return [d if operand.shape.rank else None for operand in operands]


class Slicing:
    """`results` gives each sink's sliced dimension, or None for a dot that sums along it.

    `inputs` are the parts of values outside the group that a step reads.
    """

    def __init__(self, group: Group, source: Instruction, dimension: int) -> None:
        self._core = set(group.core)
        self._sinks: dict[Part, _Dimensions] = {}
        dots = [instruction for instruction in (*group.core, *group.sinks) if instruction.opcode == "dot"]
        self._factors = {_beneath_rearranging(x) for dot in dots for x in dot.operands}  # Computed once, outside.
        along = {source: dimension}
        for instruction in dict.fromkeys([*group.core, *group.sinks]):
            if instruction is not source and (found := _following(instruction, along)) is not None:
                if found[0] is not None:
                    along[instruction] = found[0]
                if instruction in group.sinks and instruction not in self._core:
                    self._sinks[instruction, found[0]] = found[1]
        self.results = {sink: along.get(sink) for sink in group.sinks}
        if not all(part[1] is not None or part in self._sinks for part in self.results.items()):
            raise UnsliceableError
        self._order = post_order(self.results.items(), self._operands)
        self.inputs = [part for part in self._order if not self._is_computed(part)]

    def _is_computed(self, part: Part) -> bool:
        instruction, d = part
        if part in self._sinks or instruction in self._core or instruction.opcode == "iota":
            return True
        if instruction.opcode == "constant":
            return not instruction.shape.rank
        is_large = instruction.shape.size >= _LARGE_ELEMENTS and instruction not in self._factors
        is_worth_it = is_large or not instruction.definition.elementwise
        return is_worth_it and is_sliceable(instruction) and _operand_dimensions(instruction, d) is not None

    def _operands(self, part: Part) -> list[Part]:
        instruction, d = part
        if not self._is_computed(part):
            return []
        dimensions = self._sinks.get(part) or _operand_dimensions(instruction, d)
        if dimensions is None or (d is None and instruction.opcode == "dot" and part not in self._sinks):
            raise UnsliceableError
        return list(zip(instruction.operands, dimensions, strict=True))

    def step(self, values: Mapping[Instruction, Instruction], start: Instruction, length: int) -> list[Instruction]:
        """Each sink's slice or partial sum, from the `values` of the inputs."""
        made: dict[Part, Instruction] = {}
        for part in self._order:
            instruction, d = part
            if not self._is_computed(part) or not instruction.operands:
                whole = values.get(instruction, instruction)
                made[part] = whole if d is None else _slice(whole, d, start, length)
                continue
            operands, attributes = [made[each] for each in self._operands(part)], dict(instruction.attributes)
            if d is not None and "sizes" in attributes:
                attributes["sizes"] = _resized(instruction, d, length)
            if d is None and part in self._sinks:
                attributes["element_type"] = sum_type(instruction)
            made[part] = make(instruction.opcode, *operands, **attributes)
            made[part].origin = instruction.origin
        return [made[part] for part in self.results.items()]


def _following(instruction: Instruction, along: Mapping[Instruction, int]) -> tuple[int | None, _Dimensions] | None:
    """The result's dimension that follows from an operand's, or None if a dot sums along that; and the operands'."""
    options: list[tuple[int | None, _Dimensions | None]] = []
    options += [(d, _operand_dimensions(instruction, d)) for d in range(instruction.shape.rank)]
    if instruction.opcode == "dot" and terms_of(instruction) > MAX_ORDERED_TERMS:
        summed = zip(instruction["lhs_contracting_dims"], instruction["rhs_contracting_dims"], strict=True)
        options += [(None, list(pair)) for pair in summed]
    for d, dimensions in options:
        if dimensions and any(along.get(x, -1) == k for x, k in zip(instruction.operands, dimensions, strict=True)):
            return d, dimensions
    return None


def _beneath_rearranging(x: Instruction) -> Instruction:
    while x.opcode in REARRANGING:
        x = x.operands[0]
    return x


def sum_type(dot: Instruction) -> ElementType:
    return accumulator_type(dot.operands[0].shape.element_type, dot.shape.element_type)


def _resized(x: Instruction, d: int, length: int) -> tuple[int, ...]:
    return (*x.shape.dimensions[:d], length, *x.shape.dimensions[d + 1 :])


def starts_along(x: Instruction, d: int, start: Instruction) -> list[Instruction]:
    zero = compose.scalar(0, start.shape.element_type)
    return [start if k == d else zero for k in range(x.shape.rank)]


def _slice(x: Instruction, d: int, start: Instruction, length: int) -> Instruction:
    return make("dynamic-slice", x, *starts_along(x, d, start), sizes=_resized(x, d, length))
