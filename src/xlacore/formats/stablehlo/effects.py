"""Translations of random numbers, feeds and channels."""

from __future__ import annotations

from xlacore.errors import UnimplementedError
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.formats.stablehlo.collectives import channel_id
from xlacore.hlo.compose import elements, unpack, variadic
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import bare_or_tuple, require


def _rng(op: Application) -> Instruction:
    distribution = op.attributes.of(str, "distribution", "rng_distribution").lower()
    return make("rng", *op.take(3)[:2], shape=op.sized_by(2), distribution=distribution)


def _rng_bits(op: Application) -> Instruction:
    require(len(op.result_types) == 2, "gives a state and the bits")
    algorithm = op.attributes.of(str, "algorithm", "rng_algorithm")
    return make("rng-bit-generator", *op.operands, shape=op.results[1], algorithm=algorithm)


def _channel(op: Application) -> dict[str, int]:
    if op.attributes.get("is_host_transfer") or op.attributes.int_lists("source_target_pairs", default=[]):
        raise UnimplementedError(
            "only channels between computations are supported; use infeed, outfeed or a collective"
        )
    return {"channel_id": channel_id(op)} if op.name in ("send", "recv") else {}


def _receive(op: Application) -> Instruction:
    require(op.result_types, "gives data and a token")
    shapes = op.results[:-1]
    data, token = elements(op.record(make(op.name, *op.operands, shape=bare_or_tuple(shapes), **_channel(op))))
    return variadic([*unpack(data, len(shapes)), token])


def _transmit(op: Application) -> Instruction:
    require(op.operands, "takes data and a token")
    return make(op.name, variadic(op.operands[:-1]), op.operands[-1], **_channel(op))


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("after_all", "create_token"), lambda op: make("after-all", *op.operands)),
    **dict.fromkeys(("infeed", "recv"), _receive),
    **dict.fromkeys(("outfeed", "send"), _transmit),
    "rng": _rng,
    "rng_bit_generator": _rng_bits,
}
