"""Complex ops in terms of simpler ones, which may be complex too."""

from __future__ import annotations

import math

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.associativity import is_associative
from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.contraction import accumulator_type, terms_of
from xlacore.hlo.reducers import monoids
from xlacore.hlo.term import Term
from xlacore.passes.algorithms.windows import rewrite_window
from xlacore.passes.expand.short_dots import expand_short_dot
from xlacore.passes.rewrite import Rule


def _from_real(real: Instruction) -> Instruction:
    return make("complex", real, compose.full(0, real.shape))


def _convert(instruction: Instruction) -> Instruction:
    (x,), target = instruction.operands, instruction.shape.element_type
    if not x.shape.element_type.is_complex:
        return _from_real(compose.convert(x, target.real))
    parts = [compose.convert(make(part, x), target.real) for part in ("real", "imag")]
    return make("complex", *parts) if target.is_complex else parts[0]


def _generated(instruction: Instruction) -> Instruction:
    shape = instruction.shape
    return _from_real(
        make(instruction.opcode, **{**instruction.attributes, "shape": shape.with_type(shape.element_type.real)})
    )


def _bilinear(instruction: Instruction) -> Instruction:
    """A dot or a convolution, as four real ones."""
    lhs, rhs = instruction.operands
    target = instruction.shape.element_type
    accumulator = accumulator_type(lhs.shape.element_type, target)
    attributes = {**instruction.attributes, "element_type": accumulator.real}

    def product(left: str, right: str) -> Term:
        return Term(make(instruction.opcode, make(left, lhs), make(right, rhs), **attributes))

    if not lhs.shape.element_type.is_complex:
        return compose.convert(
            make(instruction.opcode, *(compose.convert(x, accumulator.real) for x in (lhs, rhs)), **attributes), target
        )
    real, imag = product("real", "real") - product("imag", "imag"), product("real", "imag") + product("imag", "real")
    return real.apply("complex", imag).astype(target).instruction


def _dot(instruction: Instruction) -> Instruction:
    terms = terms_of(instruction)
    return _bilinear(instruction) if terms > MAX_ORDERED_TERMS else expand_short_dot(instruction)


def _selector(select: HloComputation) -> HloComputation:
    """Reduces (value, position) to the one that `select` keeps. Padding has the position -1."""
    shapes = [select.parameters[0].shape, select.parameters[0].shape.with_type(S64)] * 2
    parameters = [compose.parameter(number, shape) for number, shape in enumerate(shapes)]
    x, i, y, j = map(Term, parameters)
    is_ordered = i < j
    first, second = is_ordered.select(x, y), is_ordered.select(y, x)
    earlier, later = i.apply("minimum", j), i.apply("maximum", j)
    new = dict(zip(select.parameters, (first.instruction, second.instruction), strict=True))
    remap(select.instructions, new)
    keep = Term(new[select.root]) & (earlier >= 0)
    root = make("tuple", keep.select(first, second).instruction, keep.select(earlier, later).instruction)
    return HloComputation.reaching(select.name, parameters, root)


def _select_and_scatter(instruction: Instruction) -> Instruction:
    x, source, initial = instruction.operands
    positions = compose.reshape(compose.iota(S64, [x.shape.size]), x.shape.dimensions)
    window = {name: value for name, value in instruction.attributes.items() if name not in ("select", "scatter")}
    ones = [1] * x.shape.rank
    chosen = make(
        "reduce-window", x, positions, initial, compose.scalar(-1, S64),
        to_apply=_selector(instruction["select"]), base_dilations=ones, window_dilations=ones, **window,
    )  # fmt: skip
    scattered = make(
        "scatter", compose.broadcast_to(initial, (x.shape.size,)), Term(chosen)[1].instruction, source,
        to_apply=instruction["scatter"], update_window_dims=(), inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,), index_vector_dim=source.shape.rank,
    )  # fmt: skip
    return compose.reshape(scattered, x.shape.dimensions)


def _regrouped_window(instruction: Instruction) -> Instruction | None:
    """Once a maximum or a `logaddexp` is spelled out in parts, nothing shows that it is associative."""
    reducer = instruction["to_apply"]
    is_long = math.prod(instruction["window_dimensions"]) > MAX_ORDERED_TERMS
    if not (is_long and instruction.shape.is_array and is_associative(reducer)):
        return None
    return None if monoids(reducer) in (("add",), ("multiply",)) else rewrite_window(instruction, fast_math=False)


REWRITES: dict[str, Rule] = {
    "reduce-window": _regrouped_window,
    "convert": _convert,
    "iota": _generated,
    "undefined": _generated,
    "dot": _dot,
    "convolution": _bilinear,
    "select-and-scatter": _select_and_scatter,
}
