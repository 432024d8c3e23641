"""Translations of products, convolutions, factorizations and batch norm."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlacore.errors import UnimplementedError
from xlacore.formats import foreign
from xlacore.formats.mlir.values import Dictionary, Layouts
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require


def _precision(attributes: Dictionary) -> str:
    return foreign.stricter(map(str, attributes.of(list, "precision", "precision_config", default=[])))


def _factors(op: Application) -> Sequence[Instruction]:
    return foreign.of_one_type([op.operand(0), op.operand(1)], op.element_type)


def _algorithm(op: Application) -> str:
    """HLO's name for the algorithm, such as dot_bf16_bf16_f32_x3."""
    if not (fields := op.attributes.of(Dictionary, "algorithm", default=Dictionary())):
        return ""
    types = [fields.of(str, name) for name in ("lhs_precision_type", "rhs_precision_type", "accumulation_type")]
    passes = fields.of(int, "num_primitive_operations")
    return f"dot_{'_'.join(types)}{f'_x{passes}' * (passes > 1)}"


def _dot(op: Application, factors: Sequence[Instruction], *dimensions: Sequence[int]) -> Instruction:
    names = ("lhs_contracting_dims", "rhs_contracting_dims", "lhs_batch_dims", "rhs_batch_dims")
    return make(
        "dot",
        *factors,
        element_type=op.element_type,
        precision=_precision(op.attributes),
        algorithm=_algorithm(op),
        **dict(zip(names, dimensions, strict=False)),
    )


def _dot_general(op: Application) -> Instruction:
    dimensions = []
    for role in ("contracting", "batching"):
        generic = [op.attributes.ints(f"{side}_{role}_dimensions", default=[]) for side in ("lhs", "rhs")]
        dimensions += op.attributes.int_lists(f"{role}_dims", default=generic)
    require(len(dimensions) == 4, "dimensions come in pairs, such as [1] x [0]")
    op.take(2)
    return _dot(op, _factors(op), *dimensions)


def ragged_dot(op: Application, attributes: Dictionary) -> Instruction:
    """A composite lists the dimension numbers, where the op names them."""
    roles = ["lhs_batching", "rhs_batching", "lhs_contracting", "rhs_contracting", "lhs_ragged", "rhs_group"]
    numbers = attributes.get("ragged_dot_dimension_numbers")
    if not isinstance(numbers, Dictionary):
        listed = attributes.of(list, "ragged_dot_dimension_numbers")
        numbers = Dictionary(zip([f"{role}_dimensions" for role in roles], listed, strict=False))
    return make(
        "ragged-dot",
        *_factors(op),
        op.take(3)[2],
        element_type=op.element_type,
        precision=_precision(attributes),
        **{
            f"{role.replace('batching', 'batch')}_dims": numbers.ints(f"{role}_dimensions", default=[])
            for role in roles
        },
    )


def _einsum(op: Application) -> Instruction:
    """Sums the labels that only one operand has, multiplies, and puts the dimensions in order."""
    config = op.attributes.of(str, "config", "einsum_config")
    inputs, _, output = config.partition("->")
    specs = inputs.split(",")
    if not re.fullmatch(r"[a-zA-Z]*(,[a-zA-Z]*)?->[a-zA-Z]*", config) or any(len(set(s)) < len(s) for s in specs):
        raise UnimplementedError(f"only plain labels without repeats are supported; got {config!r:.60}")
    operands = [compose.convert(x, op.element_type) for x in op.take(len(specs))]
    require(all(len(s) == x.shape.rank for s, x in zip(specs, operands, strict=True)), "{} does not fit", config)
    for k, x in enumerate(operands):
        needed = output + "".join(specs[:k] + specs[k + 1 :])
        if summed := [d for d, label in enumerate(specs[k]) if label not in needed]:
            zero, add = compose.scalar(0, x.shape.element_type), compose.binary_computation("add", x.shape.element_type)
            operands[k] = make("reduce", x, zero, dimensions=summed, to_apply=add)
            specs[k] = "".join(label for label in specs[k] if label in needed)
    result, labels = operands[0], list(specs[0])
    if len(specs) == 2:
        shared = [label for label in specs[0] if label in specs[1]]
        contracted, batch = [c for c in shared if c not in output], [c for c in shared if c in output]
        result = _dot(op, operands, *(list(map(s.index, group)) for group in (contracted, batch) for s in specs))
        labels = batch + [label for label in "".join(specs) if label not in shared]
    require(set(output) <= set(labels), "the result of {} has a label that no operand has", config)
    return compose.transpose(result, map(labels.index, output))


def padding(op: Application, rank: int) -> dict[str, list[int]]:
    pairs = op.attributes.int_lists("pad", "padding", default=[[0, 0]] * rank)
    require(all(len(pair) == 2 for pair in pairs), "padding lists pairs of low and high; got {}", pairs)
    return {"padding_low": [pair[0] for pair in pairs], "padding_high": [pair[1] for pair in pairs]}


def _convolution_dimensions(op: Application) -> list[list[int]]:
    """For the input, the kernel and the output: where their two named and their spatial dimensions are."""
    ints = op.attributes.ints

    def integer(name: str) -> int:
        return op.attributes.of(int, f"{name}_dimension", default=0)

    if isinstance(op.attributes.get("dimension_numbers"), Dictionary):
        roles = [
            ("input", "batch", "feature"),
            ("kernel", "output_feature", "input_feature"),
            ("output", "batch", "feature"),
        ]
        return [
            [integer(f"{x}_{first}"), integer(f"{x}_{second}"), *ints(f"{x}_spatial_dimensions", default=[])]
            for x, first, second in roles
        ]
    return foreign.convolution_dimensions(op.attributes.of(Layouts, "dim_numbers", "dimension_numbers"))


def _convolution(op: Application) -> Instruction:
    inputs, kernel, output = _convolution_dimensions(op)
    rank, ints = len(inputs) - 2, op.attributes.ints
    if op.name == "dynamic_conv":
        amounts = op.static_operand(2)
        padded = {"padding_low": amounts[::2], "padding_high": amounts[1::2]}
    else:
        op.take(2)
        padded = padding(op, rank)
    return make(
        "convolution",
        *_factors(op),
        element_type=op.element_type,
        input_dimensions=inputs,
        kernel_dimensions=kernel,
        output_dimensions=output,
        window_strides=ints("stride", "window_strides", default=[1] * rank),
        lhs_dilation=ints("lhs_dilate", "lhs_dilation", default=[1] * rank),
        rhs_dilation=ints("rhs_dilate", "rhs_dilation", default=[1] * rank),
        window_reversal=ints("reverse", "window_reversal", default=[0] * rank),
        feature_group_count=op.attributes.of(int, "feature_group_count", default=1),
        batch_group_count=op.attributes.of(int, "batch_group_count", default=1),
        precision=_precision(op.attributes),
        **padded,
    )


def _triangular_solve(op: Application) -> Instruction:
    flags = {name: op.attributes.of(bool, name) for name in ("left_side", "lower", "unit_diagonal")}
    return make("triangular-solve", *op.operands, transpose_a=op.attributes.of(str, "transpose_a"), **flags)


def _fft(op: Application) -> Instruction:
    kind, lengths = op.attributes.of(str, "type", "fft_type"), op.attributes.ints("length", "fft_length")
    return make("fft", *op.operands, fft_type=kind, fft_length=lengths)


def _batch_norm(op: Application) -> Instruction:
    epsilon, feature = op.attributes.of(float, "epsilon"), op.attributes.of(int, "feature_index")
    return make(op.name.replace("_", "-"), *op.operands, epsilon=epsilon, feature_index=feature)


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("einsum", "unary_einsum"), _einsum),
    **dict.fromkeys(("convolution", "dynamic_conv"), _convolution),
    **dict.fromkeys(("batch_norm_inference", "batch_norm_training", "batch_norm_grad"), _batch_norm),
    "dot": lambda op: _dot(op, _factors(op), [op.take(2)[0].shape.rank - 1], [0]),
    "dot_general": _dot_general,
    "ragged_dot": lambda op: ragged_dot(op, op.attributes),
    "cholesky": lambda op: make("cholesky", *op.operands, lower=op.attributes.of(bool, "lower", default=False)),
    "triangular_solve": _triangular_solve,
    "fft": _fft,
}
