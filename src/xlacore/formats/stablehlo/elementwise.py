"""Translations of the elementwise operations."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from xlacore.formats.foreign import compare, multiply_high, with_scalars
from xlacore.formats.mlir.open_shapes import OpenArray
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.hlo.ops.rules import require
from xlacore.hlo.term import Term
from xlacore.shape import Dimensions

# StableHLO and CHLO spell these as HLO does, with "_" for "-".
_PLAIN = [name for name, definition in DEFINITIONS.items() if definition.elementwise and not definition.attributes]


def _plain(op: Application) -> Instruction:
    return make(op.name.replace("_", "-"), *op.operands)


def _compare(op: Application) -> Instruction:
    operands = _broadcast_together(op) if op.name.startswith("broadcast") else op.operands
    direction = op.attributes.of(str, "$0", "comparison_direction")
    return compare(operands, direction, op.attributes.of(str, "$1", "compare_type", default=""))


def _reduce_precision(op: Application) -> Instruction:
    bits: Sequence[int]
    if "format" in op.attributes:
        found = re.fullmatch(r"e(\d{1,9})m(\d{1,9})", op.attributes.of(str, "format"))
        bits = [int(part) for part in found.groups()] if found else []
        require(bits, "the format must be written like e5m10; got {}", op.attributes["format"])
    else:
        bits = op.attributes.of(int, "exponent_bits"), op.attributes.of(int, "mantissa_bits")
    return make("reduce-precision", *op.operands, exponent_bits=bits[0], mantissa_bits=bits[1])


def _broadcast_together(op: Application) -> list[Instruction]:
    """CHLO aligns the last dimensions, unless it lists where those of the smaller operand go."""
    listed = op.attributes.ints("broadcast_dimensions", default=[])
    sizes = _joint_sizes(op, listed) if isinstance(op.declared(), OpenArray) else op.result.dimensions
    return [
        compose.broadcast_in_dim(x, sizes, listed)
        if len(listed) == x.shape.rank < len(sizes)
        else compose.broadcast_to(x, sizes)
        for x in op.operands
    ]


def _joint_sizes(op: Application, listed: Sequence[int]) -> Dimensions:
    sizes: Dimensions = ()
    rank = max((x.shape.rank for x in op.operands), default=0)
    for x in op.operands:
        own = x.shape.dimensions
        if len(listed) == len(own) < rank:
            own = tuple(dict(zip(listed, own, strict=True)).get(d, 1) for d in range(rank))
        sizes = compose.broadcast_sizes(op.name, sizes, own)
    return sizes


def _broadcasting(op: Application) -> Instruction:
    return make(op.name.removeprefix("broadcast_").replace("_", "-"), *_broadcast_together(op))


def _is_infinite(op: Application) -> Instruction:
    x = Term(op.take(1)[0])
    x = x.astype(x.element_type.working)  # A small type may have no infinity to compare with.
    if op.name == "is_inf":
        return (abs(x) == math.inf).instruction
    return (x == (math.inf if op.name == "is_pos_inf" else -math.inf)).instruction


def _constant_like(op: Application) -> Instruction:
    value, element_type = op.attributes.get("value"), op.element_type
    require(isinstance(value, int | float), "the value must be a number; got {!r:.60}", value)
    sizes = op.operand().shape.dimensions
    if isinstance(value, int) and element_type.is_float:  # Only a bit pattern is written without a point.
        literal = compose.scalar(value, element_type.storage)["literal"].view(element_type.dtype)
        return compose.broadcast_to(compose.constant(literal), sizes)
    return compose.broadcast_to(compose.lift(value, element_type, "constant_like"), sizes)


TRANSLATIONS: dict[str, Translation] = {
    **{name.replace("-", "_"): _plain for name in _PLAIN},
    **{f"broadcast_{name.replace('-', '_')}": _broadcasting for name in _PLAIN if DEFINITIONS[name].arity != 1},
    **dict.fromkeys(("is_inf", "is_pos_inf", "is_neg_inf"), _is_infinite),
    **dict.fromkeys(("select", "clamp"), lambda op: with_scalars(op.name, op.operands)),
    "compare": _compare,
    "broadcast_compare": _compare,
    "convert": lambda op: compose.convert(op.take(1)[0], op.element_type),
    "bitcast_convert": lambda op: make("bitcast-convert", *op.operands, element_type=op.element_type),
    "reduce_precision": _reduce_precision,
    "conj": lambda op: compose.conjugate(*op.take(1)),
    "constant_like": _constant_like,
    "mulhi": lambda op: multiply_high(*op.operands),
}
