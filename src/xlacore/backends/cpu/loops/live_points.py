"""Finds the stretch of a nest's one axis outside which a mask leaves it nothing to do.

Shapes are static, so programs spell `sum(x[:k])` as `sum(where(arange(n) < k, x, 0))`, and `x[:k] = y` as
`x = where(arange(n) < k, y, x)`. Such a nest need only visit the vectors that hold a point below `k`. It still applies
the mask to those, and each point keeps its lane, so the bits are the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from xlacore.hlo.ir import Instruction
from xlacore.hlo.reducers import identity, monoids
from xlacore.passes.fusion.rules import beneath_reshapes
from xlacore.passes.simplify.bounds import MIRRORED
from xlacore.passes.simplify.folding import splat_value

_MOST_DEPTH = 4  # Of the masks and products that are looked through.


class Live(NamedTuple):
    """The points whose position compares with a scalar in this direction."""

    direction: str
    limit: Instruction


def live_terms(reduce: Instruction) -> Live | None:
    """For a reduction to one result, whose other terms change nothing."""
    opcodes = monoids(reduce["to_apply"])
    if opcodes is None or len(opcodes) != 1 or reduce.shape.size != 1:
        return None
    (opcode,), (terms, initial) = opcodes, reduce.operands
    if opcode == "add" and _is(initial, 0.0):  # A sum that starts at +0 never gives -0, so +0 is an identity too.
        return _zero_elsewhere(terms, 0)
    return _chosen_elsewhere(terms, lambda x: _is(x, identity(opcode, x.shape.element_type)), 0)


def live_updates(update: Instruction) -> Live | None:
    """For a dynamic-update-slice that writes its other elements back as they were."""
    array, new = update.operands[:2]
    # Fusion lets it read that parameter only at the window that it replaces.
    return _chosen_elsewhere(new, lambda x: x.operands[:1] == (array,), 0)


def _is(x: Instruction, number: float) -> bool:
    value = splat_value(x)
    return value is not None and value == number and math.copysign(1, value) == math.copysign(1, number)


def _zero_elsewhere(x: Instruction, depth: int) -> Live | None:
    x = beneath_reshapes(x)
    if x.opcode == "multiply" and depth < _MOST_DEPTH:  # One zero is not enough: the other factor may be NaN.
        first, second = (_zero_elsewhere(factor, depth + 1) for factor in x.operands)
        return first if first == second else None
    return _chosen_elsewhere(x, lambda other: _is(other, 0.0), depth)


def _chosen_elsewhere(x: Instruction, is_idle: Callable[[Instruction], bool], depth: int) -> Live | None:
    x = beneath_reshapes(x)
    if x.opcode != "select" or depth >= _MOST_DEPTH or not is_idle(beneath_reshapes(x.operands[2])):
        return None
    return _prefix_or_suffix(x.operands[0]) or _chosen_elsewhere(x.operands[1], is_idle, depth + 1)


def _prefix_or_suffix(mask: Instruction) -> Live | None:
    mask = beneath_reshapes(mask)
    if mask.opcode != "compare" or mask["direction"] in ("EQ", "NE"):
        return None
    (left, right), stated = mask.operands, mask["direction"]
    for positions, direction, limit in ((left, stated, right), (right, MIRRORED[stated], left)):
        if _counts_points(beneath_reshapes(positions)) and limit.opcode == "broadcast" and not limit["dimensions"]:
            return Live(direction, limit.operands[0])
    return None


def _counts_points(x: Instruction) -> bool:
    element_type = x.shape.element_type
    if x.opcode != "iota" or not element_type.is_integer:
        return False
    return bool(x.shape.dimensions[x["dimension"]] == x.shape.size <= element_type.bounds[1])
