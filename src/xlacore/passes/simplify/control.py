"""Loops and switches: what moves out of them, what moves in, and when they disappear."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlacore.hlo import compose
from xlacore.hlo.indexing import MOVEMENT
from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.ops.control import branch_taken
from xlacore.hlo.ops.lowered import by_branch
from xlacore.passes.rewrite import over_parameters
from xlacore.passes.simplify.folding import FOLDED_ELEMENTS, splat_value

if TYPE_CHECKING:
    from xlacore.passes.simplify.graph import Graph

# These cost nothing where they are used, and memory if they are passed in.
_FREE = frozenset({"constant", "iota", "broadcast", "reshape", "tuple", "after-all"})
_BATCHED_BYTES, _THIN_ROWS = 16 * 1024 * 1024, 4
_UNROLLED_STEPS = 8
_UNROLLED_INSTRUCTIONS = 1000


class _Region(NamedTuple):
    """A computation added to the graph over stand-ins for its parameters."""

    name: str
    root: Instruction
    effects: list[Instruction]


def _is_free(instruction: Instruction) -> bool:
    if instruction.opcode == "pad":
        return splat_value(instruction.operands[0]) is not None
    if instruction.opcode == "compare":  # A mask of positions.
        return {operand.opcode for operand in instruction.operands} == {"iota", "broadcast"}
    return instruction.opcode in _FREE


def _open(graph: Graph, computation: HloComputation, arguments: Sequence[Instruction]) -> _Region:
    outer, graph.effects = graph.effects, []
    region = _Region(computation.name, graph.inline(computation, arguments), graph.effects)
    graph.effects = outer
    return region


def _close(
    graph: Graph, regions: Sequence[_Region], given: Sequence[Instruction], hoist: bool
) -> tuple[list[HloComputation], list[Instruction]]:
    """The regions as computations over the given stand-ins, then over the outer values that it returns too."""

    def is_outside(instruction: Instruction) -> bool:
        if hoist:
            return graph.levels[instruction] < graph.level and not _is_free(instruction)
        return instruction.opcode == "parameter"

    orders = [post_order([*r.effects, r.root], lambda i: () if is_outside(i) else i.operands) for r in regions]
    inputs = list(dict.fromkeys([*given, *(i for order in orders for i in order if is_outside(i))]))
    computations = [
        graph.intern_region(over_parameters(region.name, inputs, order, region.root))
        for region, order in zip(regions, orders, strict=True)
    ]
    return computations, inputs[len(given) :]


def _stand_in(graph: Graph, value: Instruction) -> Instruction:
    return graph.pin(compose.parameter(0, value.shape))


def _constant_integer(loop: Instruction, operands: Sequence[Instruction], x: Instruction) -> int | None:
    """The value of an instruction in one of the loop's regions, if it is the same known scalar in every step."""
    if x.opcode == "parameter":
        k, body = x["number"], loop["body"]
        if k < loop["carried"] and body.root.operands[k] is not body.parameters[k]:
            return None
        x = operands[k]
    value = None if x.shape.rank else splat_value(x)
    return int(value) if isinstance(value, np.integer) else None


def constant_step(loop: Instruction, operands: Sequence[Instruction], k: int) -> int | None:
    """What each step adds to that part of the state, if it is a counter."""
    following = loop["body"].root.operands[k]
    if following.opcode not in ("add", "subtract") or following.operands[0] is not loop["body"].parameters[k]:
        return None
    amount = _constant_integer(loop, operands, following.operands[1])
    return amount and (amount if following.opcode == "add" else -amount)


def trip_count(loop: Instruction, operands: Sequence[Instruction]) -> int | None:
    """The number of steps of a loop that counts from one constant to another."""
    test = loop["condition"].root
    if loop["condition"].has_effect or test.opcode != "compare" or test["direction"] != "LT":
        return None
    counter, stop = test.operands[0], _constant_integer(loop, operands, test.operands[1])
    if counter.opcode != "parameter" or stop is None or (k := counter["number"]) >= loop["carried"]:
        return None
    start = splat_value(operands[k])
    return max(stop - int(start), 0) if start is not None and constant_step(loop, operands, k) == 1 else None


def _is_worth_unrolling(body: HloComputation, steps: int) -> bool:
    """A few steps of elementwise work over large arrays fuse into one pass over them."""
    return (
        steps <= _UNROLLED_STEPS
        and steps * len(body.instructions) <= _UNROLLED_INSTRUCTIONS
        and any(i.definition.elementwise and i.shape.size > FOLDED_ELEMENTS for i in body.instructions)
        and all(
            i.definition.elementwise or i.opcode in MOVEMENT or i.opcode in _FREE or i.opcode == "parameter"
            for i in body.instructions
        )
    )


def _overwritten(
    test: _Region, step: _Region, state: Sequence[Instruction], initial: Sequence[Instruction], steps: int, counter: int
) -> set[int]:
    """The state of a counted loop that only collects a row in each step, so that its initial value is never seen."""
    if splat_value(initial[counter]) != 0:
        return set()
    roots, outside = [*test.effects, test.root, *step.effects, step.root], set(initial)
    uses = collections.Counter(
        x for i in post_order(roots, lambda i: () if i in outside else i.operands) for x in i.operands
    )
    return {
        k
        for k, result in enumerate(step.root.operands)
        if result.opcode == "dynamic-update-slice"
        and result.operands[0] is state[k]
        and uses[state[k]] == uses[result] == 1
        and result.operands[2:3] == (state[counter],)
        and result.shape.dimensions == (steps, *result.operands[1].shape.dimensions[1:])
        and result.shape.size > FOLDED_ELEMENTS
    }


def add_loop(graph: Graph, loop: Instruction, operands: Sequence[Instruction]) -> Instruction:
    body: HloComputation = loop["body"]
    state, captured = list(operands[: loop["carried"]]), operands[loop["carried"] :]
    steps = trip_count(loop, operands)
    if steps is not None and (steps <= 1 or _is_worth_unrolling(body, steps)):
        for _ in range(steps):
            state = list(graph.inline(body, [*state, *captured]).operands)
        return graph.add_all(make("tuple", *state))
    changing = [k for k, result in enumerate(body.root.operands) if result is not body.parameters[k]]
    changing = changing or list(range(len(state)))  # A loop that changes nothing may be meant never to end.
    graph.level += 1
    graph.trip_counts[graph.level] = steps
    arguments = list(operands)
    for k in changing:
        arguments[k] = _stand_in(graph, operands[k])
    test = _open(graph, loop["condition"], arguments)
    counters = {arguments[k]: (operands[k], by) for k in changing if (by := constant_step(loop, operands, k))}
    graph.bounds.bound_counters(test.root, counters)
    step = _open(graph, body, arguments)
    initial = [operands[k] for k in changing]
    if steps is not None:
        overwritten = _overwritten(test, step, arguments, operands, steps, loop["condition"].root.operands[0]["number"])
        initial = [
            graph.pin(make("undefined", shape=x.shape)) if k in overwritten else x
            for k, x in zip(changing, initial, strict=True)
        ]
    step = step._replace(root=graph.pin(make("tuple", *[step.root.operands[k] for k in changing])))
    (condition, body), invariants = _close(graph, [test, step], [arguments[k] for k in changing], hoist=True)
    graph.level -= 1
    # Pinned, since it might never end, and so must not leave a loop that runs no step.
    result = graph.pin(make("loop", *initial, *invariants, condition=condition, body=body, carried=len(changing)))
    result.origin = loop.origin
    for index, k in enumerate(changing):
        state[k] = make("get-tuple-element", result, index=index)
    return graph.add_all(make("tuple", *state))


def across_steps(graph: Graph, dot: Instruction) -> Instruction | None:
    """Multiplies all of a scan's inputs by an invariant matrix at once, rather than one thin row in each step."""
    steps = graph.trip_counts.get(graph.level)
    rows = [side for side, operand in enumerate(dot.operands) if graph.levels[operand] == graph.level]
    if steps is None or len(rows) != 1 or dot["lhs_batch_dims"] or dot.shape.nbytes * steps > _BATCHED_BYTES:
        return None
    (side,) = rows
    row, matrix = dot.operands[side], dot.operands[1 - side]
    window = row.operands[0] if row.opcode == "reshape" else row
    if window.opcode != "dynamic-slice" or matrix.shape.size <= FOLDED_ELEMENTS:
        return None
    inputs, start = window.operands[:2]
    if graph.levels[inputs] == graph.level or (steps, *window.shape.dimensions[1:]) != inputs.shape.dimensions:
        return None
    summed = [dot["lhs_contracting_dims"], dot["rhs_contracting_dims"]]
    terms = math.prod(row.shape.dimensions[d] for d in summed[side])
    if window.shape.dimensions[0] != 1 or row.shape.size > _THIN_ROWS * terms:
        return None
    attributes = {"lhs_contracting_dims": [d + 1 for d in summed[side]], "rhs_contracting_dims": summed[1 - side]}
    products = make(
        "dot", compose.reshape(inputs, (steps, *row.shape.dimensions)), matrix, **{**dot.attributes, **attributes}
    )
    sizes = products.shape.dimensions[1:]
    zeros = [compose.scalar(0, start.shape.element_type)] * len(sizes)
    product = compose.reshape(make("dynamic-slice", products, start, *zeros, sizes=(1, *sizes)), sizes)
    own = side * (row.shape.rank - len(summed[side]))  # A right-hand row's dimensions come last.
    return compose.transpose(product, [*range(own, len(sizes)), *range(own)])


def add_switch(graph: Graph, switch: Instruction, operands: Sequence[Instruction]) -> Instruction:
    selector, branches = operands[0], switch["branches"]
    passed = by_branch(branches, operands)
    if (known := splat_value(selector)) is not None:
        number = branch_taken(known, len(branches))
        return graph.inline(branches[number], passed[number])
    graph.level += 1
    graph.trip_counts[graph.level] = None
    stand_ins = {
        x: x if x.opcode == "constant" or splat_value(x) is not None else _stand_in(graph, x) for x in operands[1:]
    }
    outer = {stand_in: x for x, stand_in in stand_ins.items()}
    simplified, arguments = [], []
    for branch, own in zip(branches, passed, strict=True):
        computations, used = _close(graph, [_open(graph, branch, [stand_ins[x] for x in own])], (), hoist=False)
        simplified += computations
        arguments += [outer[stand_in] for stand_in in used]
    graph.level -= 1
    result = make("switch", selector, *arguments, branches=simplified)
    result.origin = switch.origin
    return graph.pin(result)
