"""JAX's `custom_partitioning`: the user's rule gives a function over tiles, which runs as a manual computation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.mlir import ir

from xlacore.formats.stablehlo.sharding import Sharding
from xlacore.jax.plugin import internals
from xlacore.jax.plugin.tiles import from_hlo, op_sharding
from xlacore.shape import Shape

TARGET = "CustomSPMDPartitioning"


class Partitioned(NamedTuple):
    stablehlo: str  # Of the function over tiles.
    operands: list[Sharding]
    results: list[Sharding]


def partition(
    key: bytes, shapes: Sequence[Shape], shardings: Sequence[Sharding], operand_count: int, partition_count: int
) -> Partitioned:
    """Asks the rule that JAX keeps under the key. The shapes and shardings are the operands' and then the results'."""
    their_shapes = [internals.XlaShape.array_shape(shape.dtype, shape.dimensions) for shape in shapes]
    theirs = [internals.hlo_sharding(op_sharding(sharding)) for sharding in shardings]
    result_shape, result_sharding = their_shapes[-1], theirs[-1]
    if is_tuple := len(shapes) - operand_count > 1:
        result_shape = internals.XlaShape.tuple_shape(their_shapes[operand_count:])
        result_sharding = internals.HloSharding.tuple_sharding(result_shape, theirs[operand_count:])
    bytecode, operands, result = internals.partition_by_rule(
        their_shapes[:operand_count], theirs[:operand_count], result_shape, result_sharding, key
    )
    module = ir.Module.parse(bytecode)
    module.operation.attributes["mhlo.num_partitions"] = ir.Attribute.parse(f"{partition_count} : i32")
    chosen = [*operands, *(result.tuple_elements() if is_tuple else [result])]
    ours = [from_hlo(each, shape.rank, partition_count) for each, shape in zip(chosen, shapes, strict=True)]
    return Partitioned(module.operation.get_asm(), ours[:operand_count], ours[operand_count:])
