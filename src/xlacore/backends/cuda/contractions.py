"""Dots and convolutions. Large float ones become dots that cuBLAS can take, and the rest become sums of products.

A sum of products is an ordinary reduction, so it fuses with its neighbours, and short ones keep their order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xlacore.backends.cuda.plan import Gemm
from xlacore.codegen.registers import runs_in_registers
from xlacore.element_type import F32, PRED, S32, S64
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.contraction import accumulator_type
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.hlo.term import Term
from xlacore.shape import Shape

# A library's call pays from this many products, if neither operand is nearly a vector.
LIBRARY_PRODUCTS, LIBRARY_SIDE = 1 << 22, 8
# A convolution is done in parts, if its input would take more than this once each window has its own copy.
PATCH_BYTES = 1 << 30
# A long product is cut at multiples of so many columns, which keeps cuBLAS's tiles whole.
_PART_COLUMNS = 256

Labels = Sequence[str]


class _Factor(NamedTuple):
    """An array with a name for each dimension, as in einsum."""

    array: Instruction
    labels: Labels

    def arranged(self, labels: Labels) -> _Factor:
        order, sizes = self.positions(labels), self.array.shape.dimensions
        wide = [d for d in order if sizes[d] > 1]
        if wide == sorted(wide):  # Nothing moves, and a reshape needs no kernel.
            return _Factor(compose.reshape(self.array, pick(sizes, order)), labels)
        return _Factor(compose.transpose(self.array, order), labels)

    def untransposed(self) -> _Factor:
        if self.array.opcode != "transpose":
            return self
        order = self.array["dimensions"]
        return _Factor(self.array.operands[0], [self.labels[order.index(d)] for d in range(len(order))])

    def positions(self, labels: Labels) -> list[int]:
        return [self.labels.index(label) for label in labels]


def lower_contraction(instruction: Instruction, has_cublas: Callable[[], bool]) -> Instruction | None:
    if instruction.opcode == "convolution":
        return _convolution(instruction, has_cublas)
    if instruction.opcode != "dot" or runs_in_registers(instruction, lambda _: True):
        return None
    factors, result = [], [f"b{k}" for k in range(len(instruction["lhs_batch_dims"]))]
    for side, operand in zip(("lhs", "rhs"), instruction.operands, strict=True):
        labels = {d: f"b{k}" for k, d in enumerate(instruction[f"{side}_batch_dims"])}
        labels |= {d: f"k{k}" for k, d in enumerate(instruction[f"{side}_contracting_dims"])}
        result += [labels.setdefault(d, f"{side}{d}") for d in range(operand.shape.rank) if d not in labels]
        factors.append(_Factor(operand, [labels[d] for d in range(operand.shape.rank)]))
    summed = [f"k{k}" for k in range(len(instruction["lhs_contracting_dims"]))]
    return _contract(instruction, factors, summed, result, has_cublas)


def _contract(
    op: Instruction, factors: Sequence[_Factor], summed: Labels, result: Labels, has_cublas: Callable[[], bool]
) -> Instruction:
    lhs, rhs = (factor.untransposed() for factor in factors)
    sizes = {label: size for x in (lhs, rhs) for label, size in zip(x.labels, x.array.shape.dimensions, strict=True)}
    given, own = lhs.array.shape.element_type, op.shape.element_type
    wide = accumulator_type(given, own)
    batch = [label for label in result if label in lhs.labels and label in rhs.labels]
    free = [[label for label in x.labels if label in result and label not in batch] for x in (lhs, rhs)]
    count, m, n, k = (math.prod(sizes[label] for label in group) for group in (batch, *free, summed))
    is_large = count * m * n * k >= LIBRARY_PRODUCTS and min(m, n) >= LIBRARY_SIDE and k > MAX_ORDERED_TERMS
    if is_large and wide.is_float and given.is_float and max(count, m, n, k) < 2**31 and has_cublas():
        operand_type = given if given.is_half and wide is F32 else wide
        matrices = []
        for x, kept in zip((lhs, rhs), free, strict=True):
            x = _Factor(compose.convert(x.array, operand_type), x.labels)
            is_usable = _matrix(x.array.shape, *map(x.positions, (batch, kept, summed))) is not None
            matrices.append(x if is_usable else x.arranged([*batch, *kept, *summed]))
        dimensions = {
            f"{side}_{role}_dims": x.positions(group)
            for side, x in zip(("lhs", "rhs"), matrices, strict=True)
            for role, group in (("batch", batch), ("contracting", summed))
        }
        result_type = own if own is operand_type else wide
        dot = make(
            "dot", *(x.array for x in matrices), element_type=result_type, precision=op["precision"], **dimensions
        )
        return compose.convert(_Factor(dot, [*batch, *free[0], *free[1]]).arranged(result).array, own)

    # The terms go where the larger operand has them, last or not, since long sums are cut up to suit that.
    larger = max(lhs, rhs, key=lambda x: x.array.shape.size)
    is_row = next((label in summed for label in reversed(larger.labels) if sizes[label] > 1), True)
    domain = [*result, *summed] if is_row else [*summed, *result]
    terms = [
        compose.broadcast_in_dim(
            compose.convert(x.array, wide), [sizes[label] for label in domain], map(domain.index, x.labels)
        )
        for x in (lhs, rhs)
    ]
    total = make(
        "reduce",
        make("and" if wide is PRED else "multiply", *terms),
        compose.scalar(0, wide),
        dimensions=[domain.index(label) for label in summed],
        to_apply=compose.binary_computation("or" if wide is PRED else "add", wide),
    )
    return compose.convert(total, own)


def _matrix(shape: Shape, *groups: Sequence[int]) -> tuple[int, ...] | None:
    """The strides of the batch, free and summed groups, if each is like one dimension and cuBLAS can step so."""
    strides = []
    for group in groups:
        wide = [d for d in group if shape.dimensions[d] > 1]
        if any(shape.strides[a] != shape.strides[b] * shape.dimensions[b] for a, b in itertools.pairwise(wide)):
            return None
        strides.append(shape.strides[wide[-1]] if wide else 0)
    return tuple(strides) if min(strides[1:]) == 1 and max(strides[1:]) < 2**31 else None


def gemm_of(dot: Instruction) -> Gemm:
    """For a dot that `lower_contraction` made. Its row-major result is the column-major product of rhs and lhs."""
    sides, steps = [], []
    for side, operand in zip(("rhs", "lhs"), dot.operands[::-1], strict=True):
        batch, summed = dot[f"{side}_batch_dims"], dot[f"{side}_contracting_dims"]
        groups = batch, other_dimensions(operand.shape.rank, batch, summed), summed
        sides.append([math.prod(pick(operand.shape.dimensions, group)) for group in groups])
        strides = _matrix(operand.shape, *groups)
        assert strides is not None
        steps.append(strides)
    (count, m, k), (_, n, _), (a, b) = *sides, steps
    return Gemm(
        *(m, n, k, count),
        transposed=(a[1] != 1, b[2] != 1),
        leading=(max(a[1:]), max(b[1:])),
        strides=(a[0], b[0]),
        operand_type=dot.operands[0].shape.element_type,
        result_type=dot.shape.element_type,
        allows_tf32=dot["precision"] == "HIGH",
    )


def gemm_in_parts(gemm: Gemm, most_products: int) -> Iterator[tuple[Gemm, list[int]]]:
    """Runs of the batch, or else of one result's columns, with their offsets in bytes into B, A and the result."""
    m, n, k, count = gemm[:4]
    together = max(most_products // (m * n * k), 1)
    columns = max(most_products // (m * k * _PART_COLUMNS), 1) * _PART_COLUMNS if m * n * k > most_products else n
    column_stride = 1 if gemm.transposed[1] else gemm.leading[1]
    for first, column in itertools.product(range(0, count, together), range(0, n, columns)):
        part = gemm._replace(n=min(columns, n - column), batch=min(together, count - first))
        starts = first * gemm.strides[1] + column * column_stride, first * gemm.strides[0]
        offsets = [start * gemm.operand_type.itemsize for start in starts]
        yield part, [*offsets, (first * n + column) * m * gemm.result_type.itemsize]


def _convolution(op: Instruction, has_cublas: Callable[[], bool]) -> Instruction:
    """A contraction of the kernel with the patches: a gather of each window's elements from the input."""
    x, weights = op.operands
    inputs, kernel, outputs = (op[f"{role}_dimensions"] for role in ("input", "kernel", "output"))
    images, _, *counts = pick(op.shape.dimensions, outputs)
    features, channels, *taps = pick(weights.shape.dimensions, kernel)
    extents, groups = pick(x.shape.dimensions, inputs[2:]), op["batch_group_count"] * op["feature_group_count"]
    places, offsets = [f"o{d}" for d in range(len(taps))], [f"k{d}" for d in range(len(taps))]

    x = compose.transpose(x, (inputs[0], *inputs[2:], inputs[1]))
    if op["batch_group_count"] > 1:
        x = compose.transpose(compose.reshape(x, (groups, images, math.prod(extents), channels)), (1, 2, 0, 3))
    x = compose.reshape(x, (images, math.prod(extents), groups, channels))
    if flipped := [d for d, flag in zip(kernel[2:], op["window_reversal"], strict=True) if flag]:
        weights = make("reverse", weights, dimensions=sorted(flipped))
    weights = compose.transpose(weights, (*kernel[2:], kernel[1], kernel[0]))
    rhs = _Factor(compose.reshape(weights, (*taps, channels, groups, features // groups)), [*offsets, "c", "g", "f"])
    roles = [["n"], ["g", "f"], *([place] for place in places)]
    result = [label for d in range(len(outputs)) for label in roles[outputs.index(d)]]

    # Parts are cut along the batch or a spatial dimension, whichever is longest.
    ranges = [range(size) for size in (images, *counts)]
    cut = max(range(len(ranges)), key=lambda d: len(ranges[d]))
    nbytes = x.shape.nbytes // math.prod(extents) * math.prod(counts) * math.prod(taps)
    length = max(len(ranges[cut]) * PATCH_BYTES // nbytes, 1)
    parts = []
    for start in range(0, len(ranges[cut]), length):
        batch, *spans = (span[start : start + length] if d == cut else span for d, span in enumerate(ranges))
        patches = _patches(op, compose.slice_in_dim(x, batch.start, batch.stop, 0), spans, taps, extents)
        lhs = _Factor(patches, ["n", *places, *offsets, "g", "c"])
        parts.append(_contract(op, [lhs, rhs], [*offsets, "c"], result, has_cublas))
    whole = parts[0] if len(parts) == 1 else make("concatenate", *parts, dimension=result.index(["n", *places][cut]))
    return compose.reshape(whole, op.shape.dimensions)


def _patches(
    op: Instruction, x: Instruction, spans: Sequence[range], taps: Sequence[int], extents: Sequence[int]
) -> Instruction:
    """From [images, places, groups, channels] to [images, *output places, *taps, groups, channels]."""
    images, places, *features = x.shape.dimensions
    sizes = (*map(len, spans), *taps)
    geometry = list(
        zip(*(op[name] for name in ("window_strides", "rhs_dilation", "padding_low", "lhs_dilation")), strict=True)
    )
    ends = [(span[-1] * g[0] + (tap - 1) * g[1] - g[2]) for span, tap, g in zip(spans, taps, geometry, strict=True)]
    if all(g == (1, 1, 0, 1) for g in geometry) and sizes == (*extents, *[1] * len(taps)):
        return compose.reshape(x, (images, *sizes, *features))
    index_type = S32 if max(places, *map(abs, ends), *(abs(v) for g in geometry for v in g)) < 2**30 else S64
    position, tests = None, []
    for d, (stride, gap, low, spacing) in enumerate(geometry):
        first = spans[d].start * stride - low
        along, within = (Term(compose.iota(index_type, sizes, k)) for k in (d, len(taps) + d))
        coordinate = along * stride + within * gap + first
        tests += [coordinate >= 0] if first < 0 else []
        tests += [coordinate <= (extents[d] - 1) * spacing] if ends[d] > (extents[d] - 1) * spacing else []
        if spacing > 1:
            tests.append(coordinate.apply("remainder", spacing) == 0)
            coordinate = coordinate.apply("divide", spacing)
        position = coordinate if position is None else position * extents[d] + coordinate
    assert position is not None
    patches = make(
        "gather",
        x,
        position.instruction,
        offset_dims=(0, len(sizes) + 1, len(sizes) + 2),
        collapsed_slice_dims=(1,),
        start_index_map=(1,),
        index_vector_dim=len(sizes),
        slice_sizes=(images, 1, *features),
    )
    if not tests:
        return patches
    is_inside = tests[0]
    for test in tests[1:]:
        is_inside &= test
    mask = compose.broadcast_in_dim(is_inside.instruction, patches.shape.dimensions, range(1, len(sizes) + 1))
    return make("select", mask, patches, compose.full(0, patches.shape))
