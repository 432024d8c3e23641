"""Computes an expression for many values of its inputs at once, along a new last dimension."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

from xlacore.hlo import compose
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.passes.fusion.rules import is_pointwise
from xlacore.passes.simplify.control import trip_count

_UNROLLED_INSTRUCTIONS = 600  # Of a counted loop, such as the rounds of a random generator, with all its steps.
_SAME_FOR_EACH = frozenset({"constant", "iota", "tuple", "get-tuple-element"})
_MOVED_ALONG = frozenset({"broadcast", "reshape", "transpose", "reverse", "slice", "concatenate"})


def can_batch(instruction: Instruction, varying: Container[Instruction]) -> bool:
    """Whether `batched` knows it, if those of its operands vary. Each element then gets the bits that it had."""
    opcode, operands = instruction.opcode, instruction.operands
    if is_pointwise(instruction) or opcode in _SAME_FOR_EACH or opcode in _MOVED_ALONG:
        return True
    if opcode == "dynamic-slice":
        return operands[0] not in varying or not any(start in varying for start in operands[1:])
    if opcode == "pad":
        return operands[1] not in varying
    if opcode == "reduce":
        is_short = math.prod(reduced_sizes(instruction)) <= MAX_ORDERED_TERMS
        return is_short and len(operands) == 2 and operands[1] not in varying
    return opcode == "loop" and _can_unroll(instruction, varying)


def _can_unroll(loop: Instruction, varying: Container[Instruction]) -> bool:
    body: HloComputation = loop["body"]
    steps = trip_count(loop, loop.operands)
    if steps is None or steps * len(body.instructions) > _UNROLLED_INSTRUCTIONS:
        return False
    state = {parameter for parameter, x in zip(body.parameters, loop.operands, strict=True) if x in varying}
    while True:  # What varies spreads to other parts of the state, from step to step.
        inside = set(state)
        for instruction in body.instructions:
            if instruction.opcode != "parameter" and not can_batch(instruction, inside):
                return False
            if not inside.isdisjoint(instruction.operands):
                inside.add(instruction)
        reached = {parameter for parameter, x in zip(body.parameters, body.root.operands, strict=False) if x in inside}
        if reached <= state:
            return True
        state |= reached


def batched(roots: Sequence[Instruction], inputs: Mapping[Instruction, Instruction], count: int) -> list[Instruction]:
    """Each root for all `count` values that `inputs` has for its keys. The rest is computed once."""
    batcher = _Batcher(set(inputs.values()), count)
    new = batcher.over(post_order(roots, operands_of), dict(inputs))
    return [batcher.spread(new[root]) for root in roots]


class _Batcher:
    def __init__(self, batches: set[Instruction], count: int) -> None:
        self._batches = batches  # The instructions that have the new dimension.
        self._count = count

    def spread(self, x: Instruction) -> Instruction:
        if x in self._batches:
            return x
        return make("broadcast", x, sizes=(*x.shape.dimensions, self._count), dimensions=range(x.shape.rank))

    def over(self, order: Sequence[Instruction], new: dict[Instruction, Instruction]) -> dict[Instruction, Instruction]:
        for old in order:
            if old not in new:
                new[old] = self._rebuilt(old, [new[operand] for operand in old.operands])
        return new

    def _rebuilt(self, old: Instruction, operands: list[Instruction]) -> Instruction:
        if old.opcode == "tuple":
            return make("tuple", *operands)
        if old.opcode == "get-tuple-element" and operands[0].opcode == "tuple":
            return operands[0].operands[int(old["index"])]
        if old.opcode == "loop":
            return self._unrolled(old, operands)
        if self._batches.isdisjoint(operands):
            return old.with_operands(operands)
        result = self._batch(old, operands)
        result.origin = old.origin
        self._batches.add(result)
        return result

    def _unrolled(self, loop: Instruction, operands: list[Instruction]) -> Instruction:
        body, state = loop["body"], operands[: loop["carried"]]
        for _ in range(trip_count(loop, loop.operands) or 0):
            given = dict(zip(body.parameters, [*state, *operands[len(state) :]], strict=True))
            state = list(self.over(body.instructions, given)[body.root].operands)
        return make("tuple", *state)

    def _batch(self, old: Instruction, operands: list[Instruction]) -> Instruction:
        opcode, count, rank, (x, *others) = old.opcode, self._count, old.shape.rank, operands
        sizes = (*old.shape.dimensions, count)
        if opcode == "reshape":
            return compose.reshape(x, sizes)
        if opcode == "dynamic-slice":
            if x not in self._batches:
                return self._gather(x, others, old.shape.dimensions)
            return make(opcode, x, *others, compose.scalar(0, others[0].shape.element_type), sizes=sizes)
        if opcode not in ("pad", "reduce"):
            operands = list(map(self.spread, operands))
        appended: Mapping[str, int] = {
            "broadcast": {"sizes": count, "dimensions": rank},
            "transpose": {"dimensions": rank},
            "slice": {"starts": 0, "limits": count, "strides": 1},
            "pad": {"low": 0, "high": 0, "interior": 0},
        }.get(opcode, {})
        attributes: dict[str, Any] = {name: (*old[name], last) for name, last in appended.items()}
        return make(opcode, *operands, **{**old.attributes, **attributes})

    def _gather(self, x: Instruction, starts: Sequence[Instruction], window: Sequence[int]) -> Instruction:
        """Both clamp their starts."""
        rows = [compose.reshape(self.spread(start), (1, self._count)) for start in starts]
        every = range(len(window))
        numbers = {"offset_dims": every, "collapsed_slice_dims": (), "start_index_map": every}
        return make(
            "gather", x, make("concatenate", *rows, dimension=0), **numbers, index_vector_dim=0, slice_sizes=window
        )
