"""Keeps the element that a loop's step writes in a register, for the next step to read.

In `a[j] = (a[j] + a[j - 1]) / 9`, each step waits for the last one's store to come back as a load, which takes a float
as long as the division does. So the loop also carries that element and its place, and a read of the same place takes
it from there. It is a branch, since a select would still wait for the load.
"""

from __future__ import annotations

import functools

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.passes.loop_state import Carried, choice, stand_in, with_state

_MOST_INSTRUCTIONS = 200  # A longer step does not notice one wait.
_LEAST_ELEMENTS = 64  # A smaller array may be held in registers, whole.


def forward_stores(computation: HloComputation) -> HloComputation:
    if not computation.callees:
        return computation
    return computation.rewritten(lambda old, rebuilt: _forwarded(rebuilt) if old.opcode == "loop" else None)


def _forwarded(loop: Instruction) -> Instruction | None:
    body: HloComputation = loop["body"]
    if len(body.instructions) > _MOST_INSTRUCTIONS or body.callees:
        return None
    added: list[Carried] = []
    replaced: dict[Instruction, Instruction] = {}
    for initial, array, update in zip(loop.operands, body.parameters, body.root.operands, strict=False):
        if not (reads := _recurrent_reads(array, update)):
            continue
        _, written, *starts = update.operands
        zeros = [compose.scalar(0, start.shape.element_type) for start in starts]
        first = make("dynamic-slice", initial, *zeros, sizes=written.shape.dimensions)
        place, kept = list(map(stand_in, zeros)), stand_in(first)
        added += [*map(Carried, zeros, place, starts), Carried(first, kept, written)]
        for read in reads:
            is_same = functools.reduce(Term.__and__, map(Term.__eq__, map(Term, read.operands[1:]), map(Term, place)))
            loaded = make("dynamic-slice", *read.operands, **read.attributes)
            (replaced[read],) = choice(is_same.instruction, [kept], [loaded], [kept, *read.operands])
    return with_state(loop, added, replaced) if added else None


def _recurrent_reads(array: Instruction, update: Instruction) -> list[Instruction]:
    """The reads of single floats that a step's one update of the array depends on, at places that can be foreseen."""
    if update.opcode != "dynamic-update-slice" or update.operands[0] is not array:
        return []
    _, written, *starts = update.operands
    if written.shape.size != 1 or array.shape.size < _LEAST_ELEMENTS or not array.shape.element_type.is_float:
        return []
    return [
        read
        for read in post_order([written], operands_of)
        if read.opcode == "dynamic-slice"
        and read.operands[0] is array
        and read.shape == written.shape
        and read.operands[1].shape == starts[0].shape
        and list(read.operands[1:]) != starts
        # A place that comes from an array may be anywhere, and the branch would be mispredicted.
        and all(x.shape.size == 1 for x in post_order([*starts, *read.operands[1:]], operands_of))
    ]
