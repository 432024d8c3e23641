"""Dot and convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xlacore.element_type import BF16, C128, F16, F32, F64, ElementType
from xlacore.errors import UnimplementedError
from xlacore.hlo.definition import Attribute, Attributes, Cost, Kind, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS, Array, convert, multiply, view_at
from xlacore.hlo.ops.attributes import ELEMENT_TYPE, INTS, OPTIONAL_INTS
from xlacore.hlo.ops.movement import flatten_groups
from xlacore.hlo.ops.rules import (
    ANY,
    other_dimensions,
    pick,
    require,
    require_choice,
    require_dimensions,
    require_lengths,
    require_same_type,
)
from xlacore.hlo.ops.windows import Window
from xlacore.shape import Dimensions, Shape, array_shape

PRECISIONS = ("DEFAULT", "HIGH", "HIGHEST")
# The algorithms that are honoured: the type to which the operands are rounded, and the one in which they add up.
DOT_ALGORITHMS = {
    "dot_f16_f16_f16": (F16, F32),
    "dot_f16_f16_f32": (F16, F32),
    "dot_bf16_bf16_bf16": (BF16, F32),
    "dot_bf16_bf16_f32": (BF16, F32),
    # These approach an f32 product with several narrower ones, so that product itself serves.
    **dict.fromkeys(("dot_bf16_bf16_f32_x3", "dot_bf16_bf16_f32_x6", "dot_bf16_bf16_f32_x9"), (F32, F32)),
    "dot_f32_f32_f32": (F32, F32),
    "dot_f64_f64_f64": (F64, F64),
}
_PRECISION = Attribute(Kind.STRING, "DEFAULT")
_DOT_ATTRIBUTES = {
    "element_type": ELEMENT_TYPE,
    "lhs_contracting_dims": INTS,
    "rhs_contracting_dims": INTS,
    "lhs_batch_dims": OPTIONAL_INTS,
    "rhs_batch_dims": OPTIONAL_INTS,
    "precision": _PRECISION,
    "algorithm": Attribute(Kind.STRING, ""),
}
CONVOLUTION_LAYOUTS = ("input_dimensions", "kernel_dimensions", "output_dimensions")
_SPATIAL = ("window_strides", "padding_low", "padding_high", "lhs_dilation", "rhs_dilation", "window_reversal")


def terms_of(dot: Instruction) -> int:
    """How many products each element of its result adds up."""
    return math.prod(pick(dot.operands[0].shape.dimensions, dot["lhs_contracting_dims"]))


def accumulator_type(operand: ElementType, result: ElementType) -> ElementType:
    """The type to which both operands are converted, and in which products add up, before the result's."""
    wide = max(result, operand, key=lambda t: (t.is_complex, t.is_float, t.is_integer, t.real.bits))
    return F32 if wide.is_half else wide.working


def oracle_type(accumulator: ElementType) -> ElementType:
    return C128 if accumulator.is_complex else F64 if accumulator.is_float else accumulator


def _result_type(shapes: Sequence[Shape], attributes: Attributes) -> ElementType:
    require_same_type(*shapes)
    require_choice(attributes, "precision", PRECISIONS)
    result: ElementType = attributes["element_type"]
    require(result.kind in ANY, "the result cannot have the type {}", result)
    return result


def _dot_groups(attributes: Attributes, side: str, rank: int) -> tuple[Dimensions, Dimensions, Dimensions]:
    """One operand's batch, free and contracting dimensions."""
    batch, contracting = attributes[f"{side}_batch_dims"], attributes[f"{side}_contracting_dims"]
    return batch, other_dimensions(rank, batch, contracting), contracting


def _infer_dot(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    element_type, (lhs, rhs) = _result_type(shapes, attributes), shapes
    if algorithm := attributes["algorithm"]:
        if algorithm not in DOT_ALGORITHMS:
            raise UnimplementedError(
                f"dot: the algorithm {algorithm} is not supported; use one of {', '.join(DOT_ALGORITHMS)}"
            )
        require(lhs.element_type.is_float, "the algorithm {} needs real floats; got {}", algorithm, lhs)
    lhs_batch, lhs_free, lhs_contracting = _dot_groups(attributes, "lhs", lhs.rank)
    rhs_batch, rhs_free, rhs_contracting = _dot_groups(attributes, "rhs", rhs.rank)
    require_dimensions(lhs_batch + lhs_contracting, lhs.rank, "the lhs batch and contracting dimensions")
    require_dimensions(rhs_batch + rhs_contracting, rhs.rank, "the rhs batch and contracting dimensions")
    for role, left, right in (("batch", lhs_batch, rhs_batch), ("contracting", lhs_contracting, rhs_contracting)):
        require(
            pick(lhs.dimensions, left) == pick(rhs.dimensions, right),
            "the {} dimensions {} of {} and {} of {} must have equal sizes",
            *(role, left, lhs, right, rhs),
        )
    return array_shape(element_type, pick(lhs.dimensions, lhs_batch + lhs_free) + pick(rhs.dimensions, rhs_free))


@np.errstate(all="ignore")
def _evaluate_dot(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    shape = instruction.shape
    accumulator = accumulator_type(instruction.operands[0].shape.element_type, shape.element_type)
    if instruction["algorithm"]:
        rounded, accumulator = DOT_ALGORITHMS[instruction["algorithm"]]
        operands = [convert(x, rounded) for x in operands]
    lhs, rhs = (
        flatten_groups(convert(x, accumulator), *_dot_groups(instruction.attributes, side, x.ndim))
        for x, side in zip(operands, ("lhs", "rhs"), strict=True)
    )
    if lhs.shape[2] <= MAX_ORDERED_TERMS:
        total = np.zeros((*lhs.shape[:2], rhs.shape[1]), accumulator.dtype)
        for k in range(lhs.shape[2]):
            total += multiply(lhs[:, :, None, k], rhs[:, None, :, k])
    else:
        wide = oracle_type(accumulator)
        total = convert(lhs, wide) @ convert(rhs, wide).swapaxes(1, 2)
    return convert(total, shape.element_type).reshape(shape.dimensions)


def _dot_cost(instruction: Instruction) -> Cost:
    terms = terms_of(instruction)
    return Cost(flops=2 * terms * instruction.shape.size)


def _kernel_window(kernel: Sequence[int], attributes: Attributes) -> Window:
    return Window(pick(kernel, attributes["kernel_dimensions"][2:]), *(attributes[name] for name in _SPATIAL[:-1]))


def _infer_convolution(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    element_type, (lhs, rhs) = _result_type(shapes, attributes), shapes
    require(lhs.rank == rhs.rank >= 2, "the operands must have one rank, of at least 2; got {} and {}", lhs, rhs)
    require_lengths(attributes, CONVOLUTION_LAYOUTS, lhs.rank, lhs)
    for name in CONVOLUTION_LAYOUTS:
        require_dimensions(attributes[name], lhs.rank, name)
    require_lengths(attributes, _SPATIAL, lhs.rank - 2, lhs)
    reversal = attributes["window_reversal"]
    require({*reversal} <= {0, 1}, "window_reversal holds only 0 and 1; got {}", reversal)
    batch, features, *spatial = pick(lhs.dimensions, attributes["input_dimensions"])
    outputs, inputs = pick(rhs.dimensions, attributes["kernel_dimensions"][:2])
    feature_groups, batch_groups = attributes["feature_group_count"], attributes["batch_group_count"]
    require(
        min(feature_groups, batch_groups) == 1,
        "feature_group_count and batch_group_count must be positive, and one of them 1; got {} and {}",
        *(feature_groups, batch_groups),
    )
    require(batch % batch_groups == 0, "batch_group_count {} must divide the batch {} of {}", batch_groups, batch, lhs)
    require(
        features == inputs * feature_groups,
        "the {} features of {} must be feature_group_count {} times the {} input features of the kernel {}",
        *(features, lhs, feature_groups, inputs, rhs),
    )
    groups = feature_groups * batch_groups
    require(outputs % groups == 0, "the {} groups must divide the {} output features of {}", groups, outputs, rhs)
    sizes = (batch // batch_groups, outputs, *_kernel_window(rhs.dimensions, attributes).counts(spatial))
    return array_shape(element_type, pick(sizes, map(attributes["output_dimensions"].index, range(lhs.rank))))


@np.errstate(all="ignore")
def _evaluate_convolution(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    shape, order = instruction.shape, instruction["output_dimensions"]
    if not (shape.size and operands[1].size):
        return np.zeros(shape.dimensions, shape.dtype)
    ordered = _convolution_terms(instruction) <= MAX_ORDERED_TERMS
    accumulator = accumulator_type(instruction.operands[0].shape.element_type, shape.element_type)
    wide = accumulator if ordered else oracle_type(accumulator)
    x, kernel = (
        convert(x, wide).transpose(instruction[name]) for x, name in zip(operands, CONVOLUTION_LAYOUTS, strict=False)
    )
    window = _kernel_window(operands[1].shape, instruction.attributes)
    x, window = window.unfolded(x, np.zeros((), wide.dtype))
    kernel = np.flip(kernel, tuple(2 + d for d, flag in enumerate(instruction["window_reversal"]) if flag))
    batch, outputs, *counts = pick(shape.dimensions, order)
    batch_groups, inputs, places = instruction["batch_group_count"], kernel.shape[1], math.prod(counts)
    groups = batch_groups * instruction["feature_group_count"]
    total = np.zeros((batch, groups, outputs // groups, places), wide.dtype)
    for tap, key in window.taps(counts):
        patch = x[:, :, *key].reshape(batch_groups, batch, -1).swapaxes(0, 1).reshape(batch, groups, inputs, places)
        weights = view_at(kernel, (slice(None), slice(None), *tap)).reshape(groups, -1, inputs)
        if ordered:
            for feature in range(inputs):
                total += multiply(patch[:, :, None, feature], weights[:, :, feature, None])
        else:
            total += weights @ patch
    return convert(total, shape.element_type).reshape(batch, outputs, *counts).transpose(np.argsort(order))


def _convolution_terms(instruction: Instruction) -> int:
    return math.prod(pick(instruction.operands[1].shape.dimensions, instruction["kernel_dimensions"][1:]))


DOT = OpDefinition("dot", _infer_dot, _evaluate_dot, _DOT_ATTRIBUTES, 2, _dot_cost)
DEFINITIONS = (
    DOT,
    OpDefinition(
        "convolution",
        _infer_convolution,
        _evaluate_convolution,
        {
            "element_type": ELEMENT_TYPE,
            **dict.fromkeys(CONVOLUTION_LAYOUTS + _SPATIAL, INTS),
            "feature_group_count": Attribute(Kind.INT, 1),
            "batch_group_count": Attribute(Kind.INT, 1),
            "precision": _PRECISION,
        },
        2,
        lambda i: Cost(flops=2 * _convolution_terms(i) * i.shape.size),
    ),
)
