"""Batch normalisation: for inference, for training, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, convert, widen
from xlacore.hlo.ops.attributes import FLOAT, INT
from xlacore.hlo.ops.movement import flatten_groups
from xlacore.hlo.ops.rules import (
    FLOATING,
    bare_or_tuple,
    other_dimensions,
    pick,
    require,
    require_array,
    require_dimension,
    variadic_value,
)
from xlacore.shape import Shape


def _define(name: str, roles: Sequence[str], meaning: Callable[..., Sequence[Array]], flops: int) -> OpDefinition:
    """`meaning` sees arrays as [samples, features]. It gives one such array, and two per feature unless inferring."""

    def infer(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
        x, feature = require_array(shapes[0], FLOATING), attributes["feature_index"]
        require_dimension(feature, x, "feature_index")
        per_feature = x.with_dimensions([x.dimensions[feature]])
        for role, shape in zip(roles, shapes[1:], strict=True):
            expected = x if role == "gradient" else per_feature
            require(shape == expected, "the {} must be {}; got {}", role, expected, shape)
        return bare_or_tuple([x] if meaning is _inference else [x, per_feature, per_feature])

    @np.errstate(all="ignore")
    def evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> Any:
        shape, feature = instruction.operands[0].shape, instruction["feature_index"]
        samples = other_dimensions(shape.rank, [feature])
        flat = [flatten_groups(x, samples, [feature]) if x.ndim == shape.rank else x for x in operands]
        whole, *statistics = meaning(*map(widen, flat), instruction["epsilon"])
        whole = np.moveaxis(whole.reshape(pick(shape.dimensions, (*samples, feature))), -1, feature)
        return variadic_value([convert(x, shape.element_type) for x in (whole, *statistics)])

    def cost(instruction: Instruction) -> Cost:
        return Cost(flops * instruction.operands[0].shape.size, instruction.operands[1].shape.size)

    return OpDefinition(name, infer, evaluate, {"epsilon": FLOAT, "feature_index": INT}, 1 + len(roles), cost)


def _inference(x: Array, scale: Array, offset: Array, mean: Array, variance: Array, epsilon: float) -> list[Array]:
    return [scale * (x - mean) / np.sqrt(variance + epsilon) + offset]


def _training(x: Array, scale: Array, offset: Array, epsilon: float) -> list[Array]:
    mean = x.sum(axis=0) / len(x)
    variance = ((x - mean) ** 2).sum(axis=0) / len(x)
    return [*_inference(x, scale, offset, mean, variance, epsilon), mean, variance]


def _gradient(x: Array, scale: Array, mean: Array, variance: Array, gradient: Array, epsilon: float) -> list[Array]:
    deviation = np.sqrt(variance + epsilon)
    normalised = (x - mean) / deviation
    of_scale, of_offset = (gradient * normalised).sum(axis=0), gradient.sum(axis=0)
    return [scale / deviation * (gradient - (of_offset + normalised * of_scale) / len(x)), of_scale, of_offset]


DEFINITIONS = (
    _define("batch-norm-inference", ("scale", "offset", "mean", "variance"), _inference, 4),
    _define("batch-norm-training", ("scale", "offset"), _training, 7),
    _define("batch-norm-grad", ("scale", "mean", "variance", "gradient"), _gradient, 10),
)
