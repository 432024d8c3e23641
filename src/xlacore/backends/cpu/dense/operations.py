"""Dot and convolution, restated as contractions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cpu.dense.contraction import Axis, AxisMap, Contraction, Coordinate, Limit
from xlacore.backends.cpu.dense.products import Product, in_words, joined_products
from xlacore.codegen.target import Target
from xlacore.element_type import PRED, U8
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.contraction import accumulator_type
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.integer_math import ceil_div, round_up

# Words must be packed into a panel, which pays if each element is then multiplied this often.
_PAIRING_REUSE = 24


def _factors(
    hero: Instruction, target: Target, terms: int, adjacent: int, dimensions: Sequence[int]
) -> tuple[list[Instruction], Product]:
    """The operands in the type of the sum, which has so many terms. Predicates are summed as bytes.

    So many are `adjacent` along one of the `dimensions` of each operand, and may be joined into words.
    """
    operand_type = hero.operands[0].shape.element_type
    sum_type = accumulator_type(operand_type, hero.shape.element_type)
    is_reused = hero.shape.size * terms >= _PAIRING_REUSE * max(operand.shape.size for operand in hero.operands)
    for joined in joined_products(operand_type, sum_type, target) if is_reused else ():
        count = joined.factors_in_word
        if adjacent % count == 0 and terms > count * MAX_ORDERED_TERMS:
            return [in_words(hero.operands[side], dimensions[side], joined, bool(side)) for side in (0, 1)], joined
    # StableHLO's test files expect a short convolution to round each product.
    product = Product.ROUNDED if hero.opcode == "convolution" and terms <= MAX_ORDERED_TERMS else Product.FUSED
    if sum_type is PRED:
        sum_type, product = U8, Product.LOGICAL
    return [compose.convert(operand, sum_type) for operand in hero.operands], product


def _as_hero(computation: HloComputation, hero: Instruction) -> Instruction:
    """The result with the epilogue's transposes and reshapes undone, so that the hero's points address it."""
    downstream = {hero}
    for instruction in computation.instructions:
        if not downstream.isdisjoint(instruction.operands):
            downstream.add(instruction)
    view = step = computation.root
    while step is not hero:
        operand = next(operand for operand in step.operands if operand in downstream)
        if step.opcode == "transpose":
            view = compose.transpose(view, [step["dimensions"].index(d) for d in range(step.shape.rank)])
        else:
            view = compose.reshape(view, operand.shape.dimensions)
        step = operand
    return view


def _arranged(coordinates: Sequence[Coordinate], dimensions: Sequence[int]) -> list[Coordinate]:
    """The coordinates of the named dimensions, in the array's own order."""
    return [coordinates[dimensions.index(d)] for d in range(len(dimensions))]


def dot_contraction(computation: HloComputation, dot: Instruction, target: Target) -> Contraction:
    lengths = pick(dot.operands[0].shape.dimensions, dot["lhs_contracting_dims"])
    last = [*dot["lhs_contracting_dims"][-1:], *dot["rhs_contracting_dims"][-1:]]
    factors, product = _factors(dot, target, math.prod(lengths), math.prod(lengths[-1:]), last)
    sizes = factors[0].shape.dimensions
    batch = [Axis(size) for size in pick(sizes, dot["lhs_batch_dims"])]
    summed = [Axis(size, is_summed=True) for size in pick(sizes, dot["lhs_contracting_dims"])]
    kept, operands = list(batch), []
    for side, factor in zip(("lhs", "rhs"), factors, strict=True):
        paired = dot[f"{side}_batch_dims"] + dot[f"{side}_contracting_dims"]
        others = other_dimensions(factor.shape.rank, paired)
        free = [Axis(size) for size in pick(factor.shape.dimensions, others)]
        coordinates = [Coordinate({axis: 1}) for axis in batch + summed + free]
        operands.append(AxisMap(factor, _arranged(coordinates, paired + others)))
        kept += free
    result = AxisMap(_as_hero(computation, dot), [Coordinate({axis: 1}) for axis in kept])
    return Contraction(computation, kept + summed, (operands[0], operands[1]), result, result, product)


class _Slide:
    """One spatial dimension of a convolution: its axes, and the padding and holes that its input must be given."""

    def __init__(self, convolution: Instruction, number: int, extent: int, taps: int, outputs: int, pool: int) -> None:
        stride, low, spacing, gap = (
            convolution[name][number] for name in ("window_strides", "padding_low", "lhs_dilation", "rhs_dilation")
        )
        member = Axis(pool, is_pooled=True)
        # Only every `spacing`th tap meets an element. Outputs whose first such tap is the same form a phase, which
        # is a plain convolution with those taps. All phases run over the same places, so wide dilations waste some.
        first, last = -(low // spacing), (outputs - 1 - low + (spacing - 1) * gap) // spacing
        is_wasteful = (last - first + 1) * round_up(taps, spacing) > 2 * outputs * taps
        if spacing > 1 and stride == 1 and math.gcd(spacing, gap) == 1 and not is_wasteful:
            phase, place = Axis(spacing), Axis(last - first + 1)
            tap = Axis(ceil_div(taps, spacing), is_summed=True, limit=Limit(phase, taps) if taps % spacing else None)
            self.axes = [place, phase, tap]
            self.kernel = Coordinate({tap: spacing, phase: 1})
            self.output = self.result = Coordinate({place: spacing, phase: -gap}, low + first * spacing)
            start, stride, self.holes = first, 1, 0
        else:
            place, tap = Axis(outputs // pool), Axis(taps, is_summed=True)
            self.axes = [place, member, tap]
            self.kernel, self.result = Coordinate({tap: 1}), Coordinate({place: 1})
            self.output = Coordinate({place: pool, member: 1})
            start, self.holes = -low, spacing - 1
        end = start + (place.size * pool - 1) * stride + (tap.size - 1) * gap + 1
        self.low, self.high = max(-start, 0), max(end - extent - (extent - 1) * self.holes, 0)
        self.unpadded = self.low, self.low + (extent - 1) * (self.holes + 1)
        self.input = Coordinate({place: pool * stride, member: stride, tap: gap}, max(start, 0))


def convolution_contraction(computation: HloComputation, convolution: Instruction, target: Target) -> Contraction:
    layouts = [convolution[f"{role}_dimensions"] for role in ("input", "kernel", "output")]
    lengths = pick(convolution.operands[1].shape.dimensions, layouts[1][1:])
    (lhs, rhs), product = _factors(convolution, target, math.prod(lengths), lengths[0], [layouts[0][1], layouts[1][1]])
    _, _, *extents = pick(lhs.shape.dimensions, layouts[0])
    features, channels, *taps = pick(rhs.shape.dimensions, layouts[1])
    images, _, *outputs = pick(convolution.shape.dimensions, layouts[2])
    root = computation.root
    is_pooled = root.opcode == "reduce-window"
    pools = pick(root["window_dimensions"], layouts[2][2:]) if is_pooled else [1] * len(taps)
    slides = [_Slide(convolution, d, *sizes) for d, sizes in enumerate(zip(extents, taps, outputs, pools, strict=True))]

    if any(slide.low or slide.high or slide.holes for slide in slides):
        amounts = [(0, 0, 0), (0, 0, 0), *((slide.low, slide.high, slide.holes) for slide in slides)]
        low, high, holes = zip(*(amounts[layouts[0].index(d)] for d in range(len(amounts))), strict=True)
        lhs = make("pad", lhs, compose.scalar(0, lhs.shape.element_type), low=low, high=high, interior=holes)
    if flipped := [d for d, flag in zip(layouts[1][2:], convolution["window_reversal"], strict=True) if flag]:
        rhs = make("reverse", rhs, dimensions=sorted(flipped))

    by_batch = convolution["batch_group_count"] > 1
    group = Axis(convolution["batch_group_count"] * convolution["feature_group_count"])
    image, feature, channel = Axis(images), Axis(features // group.size), Axis(channels, is_summed=True)
    input_image = Coordinate({group: images, image: 1} if by_batch else {image: 1})
    input_channel = Coordinate({channel: 1} if by_batch else {group: channels, channel: 1})
    output_feature = Coordinate({group: feature.size, feature: 1})
    inputs = [input_image, input_channel, *(slide.input for slide in slides)]
    weights = [output_feature, Coordinate({channel: 1}), *(slide.kernel for slide in slides)]
    output = _arranged([Coordinate({image: 1}), output_feature, *(slide.output for slide in slides)], layouts[2])
    finished = result = AxisMap(root.operands[0] if is_pooled else _as_hero(computation, convolution), output)
    if is_pooled:
        pooled = [Coordinate({image: 1}), output_feature, *(slide.result for slide in slides)]
        result = AxisMap(root, _arranged(pooled, layouts[2]))
    axes = [image, group, feature, *(axis for slide in slides for axis in slide.axes), channel]
    operands = AxisMap(lhs, _arranged(inputs, layouts[0])), AxisMap(rhs, _arranged(weights, layouts[1]))
    unpadded = {d: slide.unpadded for d, slide in zip(layouts[0][2:], slides, strict=True) if slide.low or slide.high}
    return Contraction(computation, axes, operands, finished, result, product, unpadded)
