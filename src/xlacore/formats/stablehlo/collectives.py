"""Translations of collectives. Partition p of replica r runs as xlacore's replica `r * partition_count + p`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from xlacore.errors import InvalidArgumentError
from xlacore.formats.foreign import group_size
from xlacore.formats.mlir.values import Dictionary
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.formats.stablehlo.regions import closed_function, inline, promoted
from xlacore.formats.stablehlo.sharding import Mesh
from xlacore.hlo import compose
from xlacore.hlo.compose import variadic
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require

Groups = list[list[int]]

# With a channel, these join the partitions of one replica. The others then join replicas with all their partitions.
_WITHIN_REPLICA = ("all_to_all", "collective_permute", "collective_broadcast")


def channel_id(op: Application) -> int:
    return op.attributes.of(Dictionary, "channel_handle", default=Dictionary()).of(int, "handle", default=0)


def partition_id(op: Application) -> Instruction:
    count = op.scope.spread.partition_count
    return make("partition-id") if count == 1 else compose.elementwise("remainder", make("replica-id"), count)


def _replica_id(op: Application) -> Instruction:
    count = op.scope.spread.partition_count
    return make("replica-id") if count == 1 else compose.elementwise("divide", make("replica-id"), count)


def in_each_replica(op: Application, partitions: Groups) -> Groups:
    spread = op.scope.spread
    firsts = range(0, spread.replica_count * spread.partition_count, spread.partition_count)
    return [[first + partition for partition in group] for first in firsts for group in partitions]


def _listed_groups(op: Application) -> Groups:
    by_axes = op.attributes.get("replica_groups")
    if not isinstance(by_axes, Dictionary):
        # Groups of unequal sizes are padded with -1.
        groups = [[r for r in group if r != -1] for group in op.attributes.int_lists("replica_groups", default=[])]
        return [group for group in groups if group]
    spread, given = op.scope.spread, by_axes.get("mesh")
    if isinstance(given, Dictionary):
        listed = ", ".join(f"{json.dumps(a.of(str, 'name'))}={a.of(int, 'size')}" for a in _records(given, "axes"))
        ids = given.ints("device_ids", default=[])
        text = f"<[{listed}], device_ids={ids}>"
    else:
        text = spread.meshes.get(by_axes.of(str, "mesh"), "")
    mesh = Mesh.parse(text, spread.partition_count)
    return mesh.groups([mesh.axis(axis.of(str, "name")) for axis in _records(by_axes, "axes")])


def _records(attributes: Dictionary, name: str) -> list[Dictionary]:
    records: list[Dictionary] = attributes.of(list, name)
    require(all(isinstance(record, Dictionary) for record in records), "{} must list axes", name)
    require(not any("sub_axis_info" in record for record in records), "{} must list whole axes", name)
    return records


def _flattened(op: Application, groups: Groups) -> Groups:
    """Groups or pairs of replicas or of partitions, as the op means them, in xlacore's replicas."""
    replicas, partitions = op.scope.spread.replica_count, op.scope.spread.partition_count
    has_channel = channel_id(op) > 0
    if partitions == 1 or (has_channel and op.attributes.get("use_global_device_ids")):
        return groups
    is_pairs = op.name == "collective_permute"
    if has_channel and op.name in _WITHIN_REPLICA:
        return in_each_replica(op, groups if groups or is_pairs else [list(range(partitions))])
    groups = groups if groups or is_pairs else [list(range(replicas))]
    if has_channel:
        return [[r * partitions + p for p in range(partitions) for r in group] for group in groups]
    return [[r * partitions + p for r in group] for group in groups for p in range(partitions)]


def _is_alone(op: Application) -> bool:
    return op.scope.spread.partition_count == 1 and channel_id(op) > 0 and op.name in _WITHIN_REPLICA


def _collective(op: Application, inputs: Sequence[Instruction], **attributes: Any) -> Instruction:
    if _is_alone(op):
        return variadic(inputs)
    attributes["replica_groups"] = groups = _flattened(op, _listed_groups(op))
    opcode = op.name.replace("_", "-")
    if opcode in ("all-reduce", "cross-replica-sum"):
        return make("all-reduce", *inputs, **attributes)
    if "dimension" in attributes:
        attributes["group_size"] = group_size(groups, op.operand().shape, op.result, attributes["dimension"])
    return variadic([op.record(make(opcode, x, **attributes)) for x in inputs])


def _reducing(op: Application) -> Instruction:
    called = op.attributes.of(list, "called_computations", default=[])
    reducer = op.scope.function(str(called[0])) if called else closed_function(op, *op.take_regions(1))
    inputs = [promoted([x], reducer)[0] for x in op.operands]
    if op.name == "all_reduce":
        return _collective(op, inputs, to_apply=reducer)
    return _collective(op, inputs, to_apply=reducer, dimension=op.attributes.of(int, "scatter_dimension"))


def _all_gather(op: Application) -> Instruction:
    return _collective(op, op.operands, dimension=op.attributes.of(int, "all_gather_dimension", "all_gather_dim"))


def _all_to_all(op: Application) -> Instruction:
    names = ("split_dimension", "concat_dimension", "split_count")
    return _collective(op, op.operands, **{name: op.attributes.of(int, name) for name in names})


def _permute(op: Application) -> Instruction:
    (x,), pairs = op.take(1), op.attributes.int_lists("permutation", "source_target_pairs")
    if _is_alone(op):
        return x if pairs else compose.full(0, x.shape)
    return make("collective-permute", x, source_target_pairs=_flattened(op, pairs))


def _done(op: Application) -> Instruction:
    """An asynchronous collective is over when it has started, and its future is its value."""
    return variadic(op.operands)


def _start(op: Application) -> Instruction:
    """JAX also writes a start as a custom call, with the collective's attributes in JSON."""
    text = op.attributes.of(Dictionary, "mhlo.frontend_attributes").of(str, "async_collective_config")
    try:
        config = Dictionary(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise InvalidArgumentError(f"async_collective_config must be a JSON object; got {text:.80}") from None
    op.name = op.attributes.of(str, "$symbol", "call_target_name").removesuffix("-start").replace("-", "_")
    op.attributes = Dictionary(op.attributes | config, channel_handle=Dictionary(handle=config.get("channel_id", 0)))
    return TRANSLATIONS[op.name](op)


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("all_reduce", "reduce_scatter"), _reducing),
    "replica_id": _replica_id,
    "partition_id": partition_id,
    "cross-replica-sum": lambda op: _collective(
        op, op.operands, to_apply=compose.binary_computation("add", op.element_type)
    ),
    "all_gather": _all_gather,
    "all_to_all": _all_to_all,
    "collective_permute": _permute,
    "collective_broadcast": lambda op: _collective(op, op.operands),
    "async_start": inline,
    "async_done": _done,
}

_ASYNCHRONOUS = (
    "all-reduce",
    "reduce-scatter",
    "all-gather",
    "all-to-all",
    "collective-permute",
    "collective-broadcast",
)
CUSTOM_CALLS: dict[str, Translation] = {
    **{f"{name}-start": _start for name in _ASYNCHRONOUS},
    **{f"{name}-done": _done for name in _ASYNCHRONOUS},
}
