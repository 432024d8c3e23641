"""Batch normalisation, as sums and elementwise ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlacore.element_type import F32
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.hlo.term import Term
from xlacore.passes.expand.tracing import as_call, reduce_by

_Sum = Callable[[Term], Term]


def _expansion(formula: Callable[..., Sequence[Term]]) -> Callable[[Instruction], Instruction]:
    """The formula sees at least f32, and per-feature arrays that broadcast against the operand."""

    def build(*operands: Term, epsilon: float, feature_index: int) -> Term | Sequence[Term]:
        shape = operands[0].shape
        samples, features = other_dimensions(shape.rank, [feature_index]), shape.dimensions[feature_index]
        aligned = [1 if d in samples else features for d in range(shape.rank)]
        terms = [x if x.shape == shape else x.reshape(aligned) for x in operands]
        if shape.element_type.is_narrow_float:
            terms = [x.astype(F32) for x in terms]
        count = shape.size // max(features, 1)
        results = formula(lambda x: reduce_by(x, "add", 0, samples), count, epsilon, *terms)
        whole, *statistics = (x.astype(shape.element_type) for x in results)
        return [whole, *(x.reshape([features]) for x in statistics)] if statistics else whole

    return as_call(build)


def _inference(
    _: _Sum, count: int, epsilon: float, x: Term, scale: Term, offset: Term, mean: Term, variance: Term
) -> list[Term]:
    return [(x - mean) * (scale / (variance + epsilon).apply("sqrt")) + offset]


def _training(total: _Sum, count: int, epsilon: float, x: Term, scale: Term, offset: Term) -> list[Term]:
    mean = total(x) / count
    centred = x - mean
    variance = total(centred * centred) / count
    return [*_inference(total, count, epsilon, x, scale, offset, mean, variance), mean, variance]


def _gradient(
    total: _Sum, count: int, epsilon: float, x: Term, scale: Term, mean: Term, variance: Term, gradient: Term
) -> list[Term]:
    inverse = 1 / (variance + epsilon).apply("sqrt")
    normalised = (x - mean) * inverse
    of_scale, of_offset = total(gradient * normalised), total(gradient)
    return [(gradient - of_offset / count - normalised * (of_scale / count)) * (scale * inverse), of_scale, of_offset]


EXPANSIONS = {
    "batch-norm-inference": _expansion(_inference),
    "batch-norm-training": _expansion(_training),
    "batch-norm-grad": _expansion(_gradient),
}
