"""Translations of random numbers, feeds, channels and collectives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlacore.errors import UnimplementedError
from xlacore.formats.foreign import group_size
from xlacore.formats.mlir.values import Dictionary
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.formats.stablehlo.regions import closed_function, promoted
from xlacore.hlo import compose
from xlacore.hlo.compose import elements, unpack, variadic
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import bare_or_tuple, require


def _rng(op: Application) -> Instruction:
    distribution = op.attributes.of(str, "distribution", "rng_distribution").lower()
    return make("rng", *op.take(3)[:2], shape=op.result, distribution=distribution)


def _rng_bits(op: Application) -> Instruction:
    require(len(op.result_types) == 2, "gives a state and the bits")
    algorithm = op.attributes.of(str, "algorithm", "rng_algorithm")
    return make("rng-bit-generator", *op.operands, shape=op.result_types[1], algorithm=algorithm)


def _channel_id(op: Application) -> int:
    return op.attributes.of(Dictionary, "channel_handle", default=Dictionary()).of(int, "handle", default=0)


def _channel(op: Application) -> dict[str, int]:
    if op.attributes.get("is_host_transfer") or op.attributes.int_lists("source_target_pairs", default=[]):
        raise UnimplementedError(
            "only channels between computations are supported; use infeed, outfeed or a collective"
        )
    return {"channel_id": _channel_id(op)} if op.name in ("send", "recv") else {}


def _receive(op: Application) -> Instruction:
    require(op.result_types, "gives data and a token")
    shapes = op.result_types[:-1]
    data, token = elements(op.record(make(op.name, *op.operands, shape=bare_or_tuple(shapes), **_channel(op))))
    return variadic([*unpack(data, len(shapes)), token])


def _transmit(op: Application) -> Instruction:
    require(op.operands, "takes data and a token")
    return make(op.name, variadic(op.operands[:-1]), op.operands[-1], **_channel(op))


def _stays_in_replica(op: Application) -> bool:
    """With a channel, some collectives join the partitions of one replica, of which there is one."""
    if _channel_id(op) <= 0:
        return False
    op.require_one_partition()
    return op.name in ("all_to_all", "collective_permute", "collective_broadcast")


def _collective(op: Application, inputs: Sequence[Instruction], **attributes: Any) -> Instruction:
    if _stays_in_replica(op):
        return variadic(inputs)
    # Groups of unequal sizes are padded with -1.
    groups = [[r for r in group if r != -1] for group in op.attributes.int_lists("replica_groups", default=[])]
    attributes["replica_groups"] = groups = [group for group in groups if group]
    opcode = op.name.replace("_", "-")
    if opcode in ("all-reduce", "cross-replica-sum"):
        return make("all-reduce", *inputs, **attributes)
    return variadic([op.record(make(opcode, x, **attributes)) for x in inputs])


def _group_size(op: Application, dimension: int) -> int:
    return group_size(op.attributes.int_lists("replica_groups", default=[]), op.operand().shape, op.result, dimension)


def _reducing(op: Application) -> Instruction:
    reducer = closed_function(op, *op.take_regions(1))
    inputs = [promoted([x], reducer)[0] for x in op.operands]
    if op.name == "all_reduce":
        return _collective(op, inputs, to_apply=reducer)
    dimension = op.attributes.of(int, "scatter_dimension")
    return _collective(op, inputs, to_apply=reducer, dimension=dimension, group_size=_group_size(op, dimension))


def _all_gather(op: Application) -> Instruction:
    dimension = op.attributes.of(int, "all_gather_dim")
    return _collective(op, op.operands, dimension=dimension, group_size=_group_size(op, dimension))


def _all_to_all(op: Application) -> Instruction:
    names = ("split_dimension", "concat_dimension", "split_count")
    return _collective(op, op.operands, **{name: op.attributes.of(int, name) for name in names})


def _permute(op: Application) -> Instruction:
    (x,), pairs = op.take(1), op.attributes.int_lists("source_target_pairs")
    if _stays_in_replica(op):
        return x if pairs else compose.full(0, x.shape)
    return make("collective-permute", x, source_target_pairs=pairs)


def _partition_id(op: Application) -> Instruction:
    op.require_one_partition()
    return make("partition-id")


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("after_all", "create_token"), lambda op: make("after-all", *op.operands)),
    **dict.fromkeys(("infeed", "recv"), _receive),
    **dict.fromkeys(("outfeed", "send"), _transmit),
    **dict.fromkeys(("all_reduce", "reduce_scatter"), _reducing),
    "rng": _rng,
    "rng_bit_generator": _rng_bits,
    "replica_id": lambda _: make("replica-id"),
    "partition_id": _partition_id,
    "cross-replica-sum": lambda op: _collective(
        op, op.operands, to_apply=compose.binary_computation("add", op.result.element_type)
    ),
    "all_gather": _all_gather,
    "all_to_all": _all_to_all,
    "collective_permute": _permute,
    "collective_broadcast": lambda op: _collective(op, op.operands),
}
