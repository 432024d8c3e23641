"""Rewrites a lowered program so that each array of a small type is a u8 array of the same bytes.

Data moves as those *codes*. An op that computes decodes its operands into their working type, and encodes its result:

    f8e4m3fn add(x, y)   ->   u8 encode(f32 add(decode(x), decode(y)))

The entry's parameters and results become u8 too. Callers see the signature in the module's config, which stays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from xlacore.element_type import F32, F64, S8, S32, S64, U8, ElementType
from xlacore.hlo import compose
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.hlo.large_constants import view_constant
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS, in_working_type
from xlacore.hlo.ops.contraction import accumulator_type
from xlacore.hlo.reducers import monoids
from xlacore.hlo.term import Term
from xlacore.passes.expand import small_floats
from xlacore.passes.expand.small_floats import FORMATS
from xlacore.passes.rewrite import alone
from xlacore.shape import Shape

# The ops whose results are among their operands, or no small values at all: they round nothing.
_EXACT = frozenset({"parameter", "constant", "tuple", "compare", "select", "maximum", "minimum"})


def store_as_bytes(entry: HloComputation) -> HloComputation:
    return _Rewriter().rewrite(entry)


def _has_small_type(instruction: Instruction) -> bool:
    return any(leaf.element_type.is_small for x in (instruction, *instruction.operands) for leaf in x.shape.leaves())


def _retyped(shape: Shape, new_type: Callable[[ElementType], ElementType]) -> Shape:
    if shape.is_tuple:
        return Shape.tuple(*(_retyped(element, new_type) for element in shape.elements))
    return shape.with_type(new_type(shape.element_type)) if shape.element_type.is_small else shape


def _stored(shape: Shape) -> Shape:
    return _retyped(shape, lambda _: U8)


def _decode(codes: Term, own: ElementType) -> Term:
    """The values in the working type. Those of any other than a small type are their own codes."""
    if not own.is_small:
        return codes
    if not codes.shape.size:  # Such as indices of no length. The lowered form computes nothing that is empty.
        return Term(compose.constant(np.zeros(codes.shape.dimensions, own.working.dtype)))
    if own.is_float:
        return small_floats.decode(codes, FORMATS[own])
    mask, sign = (1 << own.bits) - 1, 1 << own.bits - 1
    return ((codes & mask ^ sign) - sign).bitcast(S8) if own.is_signed else codes & mask


def _encode(x: Term, target: ElementType) -> Term:
    """Converts from any type but a small one."""
    source = x.element_type
    if not target.is_small:
        return x.astype(target)
    if target.is_float:
        # An integer that f32 would round is too large for every small float but the one with f32's range.
        needs_f64 = source.real is F64 or (source.is_integer and target is ElementType.F8E8M0FNU)
        return small_floats.encode(x.astype(F64 if needs_f64 else F32), FORMATS[target])
    if source.kind in "fc":
        x = x.astype(S8).apply("maximum", target.bounds[0]).apply("minimum", target.bounds[1])
    return x.astype(U8) & (1 << target.bits) - 1


def _decoded(old: Instruction, operands: Sequence[Instruction]) -> list[Term]:
    return [_decode(Term(x), was.shape.element_type) for x, was in zip(operands, old.operands, strict=True)]


def _encoded(old: Instruction, result: Instruction) -> Instruction:
    pairs = zip(compose.arrays_of(result), old.shape.leaves(), strict=True)
    return compose.variadic([_encode(Term(x), leaf.element_type).instruction for x, leaf in pairs])


def _convert(codes: Term, source: ElementType, target: ElementType) -> Term:
    if source is target:
        return codes
    if source in FORMATS:  # ml_dtypes reads the sign bit of a NaN that takes the place of -0.
        return _encode(small_floats.decode(codes, FORMATS[source], nan=-math.nan), target)
    return _encode(_decode(codes, source), target)


def _on_integers(old: Instruction, operands: Sequence[Instruction]) -> Term:
    opcode, own = old.opcode, old.operands[0].shape.element_type
    x, *others = _decoded(old, operands)
    if opcode in ("shift-right-logical", "popcnt", "count-leading-zeros"):
        x = _decode(Term(operands[0]), own.unsigned).astype(own.working)
    elif opcode == "shift-right-arithmetic":
        x = _decode(Term(operands[0]), own.signed).astype(own.working)
    result = x.apply(opcode, *others, **old.attributes)
    return _encode(result - (8 - own.bits) if opcode == "count-leading-zeros" else result, old.shape.element_type)


def _on_floats(old: Instruction, operands: Sequence[Instruction]) -> Term:
    opcode, form, attributes = old.opcode, FORMATS[old.operands[0].shape.element_type], dict(old.attributes)
    codes = Term(operands[0])
    if opcode in ("negate", "abs") and form.has_negative_zero:
        return codes ^ form.sign_bit if opcode == "negate" else codes & form.sign_bit - 1
    if opcode == "next-after":
        return small_floats.next_after(codes, Term(operands[1]), form)
    if opcode == "reduce-precision" and attributes["exponent_bits"] >= form.exponent_bits:
        attributes["exponent_bits"] = 8  # The type's own range, subnormals included.
    # In f32, a multiply-add could round twice, and a function could vanish where the type has no zero.
    needs_f64 = opcode == "fma" or (old.definition.transcendental and not form.mantissa_bits)
    x, *others = (value.astype(F64 if needs_f64 else F32) for value in _decoded(old, operands))
    result = x.apply(opcode, *others, **attributes)
    if form.nan is None and result.element_type.is_float:  # A NaN becomes a zero, whose sign must not vary.
        result = (result == result).select(result, math.nan)
    return _encode(result, old.shape.element_type)


def _contraction(old: Instruction, operands: Sequence[Instruction]) -> Instruction:
    lhs, rhs = _decoded(old, operands)
    total = accumulator_type(old.operands[0].shape.element_type, old.shape.element_type)
    return _encoded(old, lhs.apply(old.opcode, rhs, **{**old.attributes, "element_type": total}).instruction)


def _may_stay_decoded(old: Instruction) -> bool:
    """Whether a sort or a reduction may run wholly in the working types, where the compiler recognises its kind."""
    function: HloComputation = old["to_apply"]
    if all(i.opcode in _EXACT for i in function.instructions if _has_small_type(i)):
        return True
    if old.opcode == "sort" or not monoids(function):
        return False
    terms = math.prod(reduced_sizes(old) if old.opcode == "reduce" else old["window_dimensions"])
    return terms > MAX_ORDERED_TERMS or not any(x.shape.element_type in FORMATS for x in old.operands)


def _in_working_types(function: HloComputation) -> HloComputation:
    def widened(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        if not _has_small_type(old):
            return None
        if old.opcode == "parameter":
            return compose.parameter(old["number"], _retyped(old.shape, lambda own: own.working))
        if old.opcode == "constant":
            return compose.constant(in_working_type(old["literal"]))
        return make(old.opcode, *rebuilt.operands, **old.attributes)

    new = remap(function.instructions, {}, widened)
    return HloComputation(function.name, new.values(), new[function.root])


def _on_bytes(old: Instruction, operands: Sequence[Instruction]) -> Instruction:
    computation = alone(old.opcode.replace("-", "_"), old)
    return make("on-bytes", *operands, computation=computation, shape=_stored(old.shape))


def _index_positions(instruction: Instruction) -> range:
    """The operands that say where, not what."""
    count = len(instruction.operands)
    if instruction.opcode == "scatter":
        return range(count // 2, count // 2 + 1)
    return range({"gather": 1, "dynamic-slice": 1, "dynamic-update-slice": 2}.get(instruction.opcode, count), count)


class _Rewriter:
    def __init__(self) -> None:
        self._done: dict[HloComputation, HloComputation] = {}

    def rewrite(self, computation: HloComputation) -> HloComputation:
        if computation not in self._done:
            self._done[computation] = computation.rewritten(self._replace)
        return self._done[computation]

    def _replace(self, old: Instruction, rebuilt: Instruction) -> Instruction | None:
        if _has_small_type(old):
            return self._lower(old, list(rebuilt.operands))
        return rebuilt.with_called(self.rewrite) if old.called and not old.definition.on_host else None

    def _lower(self, old: Instruction, operands: list[Instruction]) -> Instruction:
        opcode, shape = old.opcode, old.shape
        if old.definition.on_host:
            return _on_bytes(old, operands)
        match opcode:
            case "parameter":
                return make(opcode, **{**old.attributes, "shape": _stored(shape)})
            case "constant":
                return view_constant(old, "bytes")
            case "iota":
                counter = S32 if shape.dimensions[old["dimension"]] <= 1 << 31 else S64
                return _encoded(old, compose.iota(counter, shape.dimensions, old["dimension"]))
            case "convert":
                return _convert(Term(operands[0]), old.operands[0].shape.element_type, shape.element_type).instruction
            case "bitcast-convert":
                stored = _stored(shape)
                return (
                    operands[0]
                    if operands[0].shape == stored
                    else Term(operands[0]).bitcast(stored.element_type).instruction
                )
            case "dot" | "convolution":
                return _contraction(old, operands)
            case "topk":
                return _encoded(old, _decoded(old, operands)[0].apply(opcode, **old.attributes).instruction)
            case "sort" | "reduce" | "reduce-window" if _may_stay_decoded(old):
                first, *others = _decoded(old, operands)
                attributes = old.with_called(_in_working_types).attributes
                return _encoded(old, first.apply(opcode, *others, **attributes).instruction)
        if old.definition.elementwise and opcode != "select":
            on_values = _on_floats if old.operands[0].shape.element_type.is_float else _on_integers
            return on_values(old, operands).instruction
        for position in _index_positions(old):
            operands[position] = _decode(
                Term(operands[position]), old.operands[position].shape.element_type
            ).instruction
        return make(opcode, *operands, **old.with_called(self.rewrite).attributes)
