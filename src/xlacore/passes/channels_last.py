"""Keeps the arrays between convolutions with their features last, whatever layout the program names.

    y = relu(conv(x, v))    f32[1,512,7,7]        y = relu(conv(x, v))    f32[1,7,7,512]
    z = conv(y, w)                                z = conv(y, w)

Vectors then run along hundreds of features, and not along rows of 7. A convolution reads any layout, so only the ops
between two of them are restated. Whatever else uses such an array gets a transpose, which fuses like any other.
"""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.reduction import DILATED_WINDOW
from xlacore.hlo.ops.rules import pick

# The ops that can work in any layout, with their attributes that hold a value for each dimension.
_BY_DIMENSION = {
    "pad": ("low", "high", "interior"),
    "slice": ("starts", "limits", "strides"),
    "reduce-window": DILATED_WINDOW,
    "select-and-scatter": DILATED_WINDOW[:4],
    "concatenate": (),
}


def put_channels_last(computation: HloComputation, lanes: int) -> HloComputation:
    """For the convolutions that have at least so many features."""
    if sum(instruction.opcode == "convolution" for instruction in computation.instructions) < 2:
        return computation
    wanted: set[Instruction] = set()  # What reaches an op that reads any layout, through ops that work in any.
    for instruction in reversed(computation.instructions):
        if _reads_any_layout(instruction) or (instruction in wanted and _works_in_any_layout(instruction)):
            wanted.update(instruction.operands)
    moved: dict[Instruction, Instruction] = {}  # For each transpose that puts the features back, its operand.

    def restate(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        result = None
        if old.opcode == "convolution":
            rebuilt = _reading_moved(rebuilt, moved)
            if old in wanted and _gains(old, lanes):
                dimensions = _renumbered(old["output_dimensions"], old.shape.rank)
                result = make(
                    "convolution", *rebuilt.operands, **dict(rebuilt.attributes) | {"output_dimensions": dimensions}
                )
        elif any(operand in moved for operand in rebuilt.operands):
            if _reads_any_layout(old):
                return _reduced(rebuilt, moved[rebuilt.operands[0]])
            if old in wanted and _works_in_any_layout(old):
                result = _with_features_last(rebuilt, moved)
        if result is None:
            return rebuilt
        back = compose.transpose(result, _renumbered(range(old.shape.rank), old.shape.rank))
        moved[back] = result
        return back

    return computation.rewritten(restate)


def _order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _renumbered(dimensions: Sequence[int], rank: int) -> list[int]:
    return [_order(rank).index(d) for d in dimensions]


def _gains(convolution: Instruction, lanes: int) -> bool:
    """A kernel's gradient has another order of dimensions, and is left as the kernel lies."""
    sizes = convolution.shape.dimensions
    return len(sizes) > 2 and convolution["output_dimensions"][:2] == (0, 1) and sizes[1] >= lanes


def _reads_any_layout(instruction: Instruction) -> bool:
    """A reduction does if its terms keep their order."""
    if instruction.opcode == "reduce" and len(instruction.operands) == 2:
        dimensions = sorted(instruction["dimensions"])
        return 1 not in dimensions[:-1]
    return instruction.opcode == "convolution"


def _works_in_any_layout(instruction: Instruction) -> bool:
    if "window_dimensions" in instruction.attributes and instruction["window_dimensions"][1:2] != (1,):
        return False  # Its terms would change their order.
    return instruction.shape.is_array and (instruction.definition.elementwise or instruction.opcode in _BY_DIMENSION)


def _reading_moved(convolution: Instruction, moved: dict[Instruction, Instruction]) -> Instruction:
    if not any(operand in moved for operand in convolution.operands):
        return convolution
    layouts = {
        name: _renumbered(convolution[name], operand.shape.rank)
        for name, operand in zip(("input_dimensions", "kernel_dimensions"), convolution.operands, strict=True)
        if operand in moved
    }
    return make(
        "convolution", *[moved.get(x, x) for x in convolution.operands], **dict(convolution.attributes) | layouts
    )


def _reduced(reduce: Instruction, operand: Instruction) -> Instruction:
    rank, dimensions = operand.shape.rank, reduce["dimensions"]
    attributes = dict(reduce.attributes) | {"dimensions": sorted(_renumbered(dimensions, rank))}
    kept = [d for d in _order(rank) if d not in dimensions]
    return compose.transpose(make("reduce", operand, reduce.operands[1], **attributes), map(kept.index, sorted(kept)))


def _with_features_last(instruction: Instruction, moved: dict[Instruction, Instruction]) -> Instruction:
    rank = instruction.shape.rank
    order = _order(rank)

    def forth(x: Instruction) -> Instruction:
        if x in moved or not x.shape.rank:
            return moved.get(x, x)
        if x.opcode == "broadcast":
            sizes = pick(x.shape.dimensions, order)
            return compose.broadcast_in_dim(x.operands[0], sizes, _renumbered(x["dimensions"], rank))
        return compose.transpose(x, order)

    changed = {name: pick(instruction[name], order) for name in _BY_DIMENSION.get(instruction.opcode, ())}
    if instruction.opcode == "concatenate":
        attributes = {"dimension": order.index(instruction["dimension"])}
        return make("concatenate", *map(forth, instruction.operands), **attributes)
    return make(instruction.opcode, *map(forth, instruction.operands), **dict(instruction.attributes) | changed)
