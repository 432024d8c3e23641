"""Rewrites of composite operations into core ones, once for all native backends."""

from __future__ import annotations

import importlib

from xlacore.element_type import U32
from xlacore.hlo.compose import convert, scalar
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.contraction import DOT_ALGORITHMS
from xlacore.hlo.ops.elementwise import bitcast_width
from xlacore.passes.expand import batch_norm, factorisations, mapping, random, triangular
from xlacore.passes.rewrite import Rule


def _dot_with_algorithm(dot: Instruction) -> Instruction | None:
    if not dot["algorithm"]:
        return None
    rounded, accumulator = DOT_ALGORITHMS[dot["algorithm"]]
    plain = {**dot.attributes, "element_type": accumulator, "precision": "HIGHEST", "algorithm": ""}
    return convert(make("dot", *(convert(x, rounded) for x in dot.operands), **plain), dot.shape.element_type)


def _bitcast(bitcast: Instruction) -> Instruction | None:
    if min(bitcast_width(x.shape.element_type) for x in (bitcast, *bitcast.operands)) >= 8:
        return None
    from xlacore.passes.expand.packed_bits import expand_bitcast

    return expand_bitcast(bitcast)


def _in_module(name: str) -> Rule:
    """An expansion that few programs need, whose module is imported on first use."""
    return lambda i: importlib.import_module(f"{__name__}.{name}").EXPANSIONS[i.opcode](i)


EXPANSIONS: dict[str, Rule] = {
    **dict.fromkeys(("csr-dot", "ragged-dot"), _in_module("irregular")),
    "tridiagonal-solve": _in_module("tridiagonal"),
    "bitcast-convert": _bitcast,
    "dot": _dot_with_algorithm,
    "partition-id": lambda _: scalar(0, U32),
    **batch_norm.EXPANSIONS,
    **factorisations.EXPANSIONS,
    **mapping.EXPANSIONS,
    **random.EXPANSIONS,
    **triangular.EXPANSIONS,
}


def expand(instruction: Instruction) -> Instruction | None:
    """An equal value over the same operands, or None to leave it. It may hold calls, loops and more to expand."""
    expansion = EXPANSIONS.get(instruction.opcode)
    return expansion(instruction) if expansion else None
