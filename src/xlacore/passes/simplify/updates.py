"""Keeps the cost of a small update to the size of what it writes.

`where(c, h.at[i].set(v), h)` passes over all of `h`. It is what a loop or a branch becomes under `vmap`, so it is
rewritten to `h.at[i].set(where(c, v, h[i]))`, which is done in place.
"""

from __future__ import annotations

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.passes.fusion.rules import is_small_part
from xlacore.passes.simplify.folding import FOLDED_ELEMENTS

_MOST_UPDATES = 16  # Of one array on each side of a choice. Looking no further keeps the pass linear.


def choice_of_updates(select: Instruction) -> Instruction | None:
    """Moves a choice between two versions of an array into the updates that made them."""
    condition, on_true, on_false = select.operands
    if select.shape.size <= FOLDED_ELEMENTS or not (_is_small_update(on_true) or _is_small_update(on_false)):
        return None
    true_versions, false_versions = _versions(on_true, condition), _versions(on_false, condition)
    result = next((version for version in true_versions if version in false_versions), None)
    if result is None:
        return None
    sides = [(true_versions, condition), (false_versions, _negated(condition))]
    for updates, applies in [(versions[: versions.index(result)], applies) for versions, applies in sides]:
        for update in reversed(updates):
            result = (_masked_scatter if update.opcode == "scatter" else _masked_update)(update, result, applies)
    return result


def _negated(condition: Instruction) -> Instruction:
    if condition.opcode == "broadcast":
        return condition.with_operands([make("not", *condition.operands)])
    return make("not", condition)


def _is_small_update(x: Instruction) -> bool:
    if x.opcode == "scatter":
        return len(x.operands) == 3 and bool(x["scatter_dims_to_operand_dims"]) and is_small_part(x.operands[2], x)
    return x.opcode == "dynamic-update-slice" and is_small_part(x.operands[1], x)


def _versions(x: Instruction, condition: Instruction) -> list[Instruction]:
    """The array, and what it was before each of the updates that can be made to depend on the condition."""
    versions = [x]
    while len(versions) <= _MOST_UPDATES and _is_small_update(x):
        varies_along = condition["dimensions"] if condition.opcode == "broadcast" else range(x.shape.rank)
        if x.opcode == "scatter" and not set(varies_along) <= set(x["input_batching_dims"]):
            break
        versions.append(x := x.operands[0])
    return versions


def _masked_update(update: Instruction, x: Instruction, applies: Instruction) -> Instruction:
    _, new, *starts = update.operands
    old, chosen = (make("dynamic-slice", whole, *starts, sizes=new.shape.dimensions) for whole in (x, applies))
    return make("dynamic-update-slice", x, make("select", chosen, new, old), *starts)


def _masked_scatter(scatter: Instruction, x: Instruction, applies: Instruction) -> Instruction:
    """A scatter drops a window whose index is out of range, so that is where the others are sent."""
    _, indices, updates = scatter.operands
    if not indices.shape.element_type.is_signed:
        indices = compose.convert(indices, S64)
    paired = dict(zip(scatter["input_batching_dims"], scatter["scatter_indices_batching_dims"], strict=True))
    places = [paired[dimension] for dimension in applies["dimensions"]]
    chosen = compose.broadcast_in_dim(applies.operands[0], indices.shape.dimensions, places)
    indices = make("select", chosen, indices, compose.full(-1, indices.shape))
    promises = {"indices_are_sorted": False, "unique_indices": False}
    return make("scatter", x, indices, updates, **{**scatter.attributes, **promises})


def read_after_write(window: Instruction) -> Instruction | None:
    """A dynamic slice of just what was written."""
    x, *starts = window.operands
    if x.opcode == "dynamic-update-slice" and x.operands[1].shape == window.shape and list(x.operands[2:]) == starts:
        return x.operands[1]
    return None
