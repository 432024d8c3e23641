"""Shardy's manual computations, in which each partition works on its own tiles. JAX's `shard_map` becomes one.

Each partition of each replica runs as one of xlacore's replicas. Outside a manual computation it holds whole arrays,
so it slices them on the way in, and gathers the results on the way out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.formats.stablehlo.collectives import in_each_replica, partition_id
from xlacore.formats.stablehlo.regions import inline
from xlacore.formats.stablehlo.sharding import Sharding, axis_names, read_shardings
from xlacore.hlo import compose
from xlacore.hlo.compose import unpack, variadic
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape


def _manual_computation(op: Application) -> Instruction:
    spread, (region,) = op.scope.spread, op.take_regions(1)
    axes = axis_names(op.attributes.of(str, "manual_axes"))
    ins, outs = _shardings(op, "in_shardings", axes), _shardings(op, "out_shardings", axes)
    require(len(ins) == len(op.operands) and len(outs) == len(op.result_types), "needs a sharding for each value")
    if spread.partition_count == 1 or not axes:
        return inline(op)
    if spread.outline is not None and not spread.is_manual:
        parameters = [compose.parameter(k, shape) for k, shape in enumerate(region.argument_shapes)]
        with spread.manually():
            results, effects = op.scope.run(region, parameters, {})
        body = HloComputation.reaching("manual", parameters, variadic(results), effects)
        return spread.outline(body, op.operands, ins, op.results, outs)
    tiles = [_own_tile(op, x, sharding) for x, sharding in zip(op.operands, ins, strict=True)]
    results = unpack(inline(op, tiles), len(outs))
    return variadic([_whole(op, *each) for each in zip(results, op.results, outs, strict=True)])


def _shardings(op: Application, name: str, axes: Sequence[str]) -> list[Sharding]:
    spread = op.scope.spread
    return [s.along(axes) for s in read_shardings(op.attributes.of(str, name), spread.meshes, spread.partition_count)]


def _own(op: Application, by_partition: Sequence[int]) -> Instruction:
    table = compose.constant(np.array(by_partition, np.int64))
    return compose.reshape(make("dynamic-slice", table, partition_id(op), sizes=[1]), ())


def _own_tile(op: Application, x: Instruction, sharding: Sharding) -> Instruction:
    if not x.shape.is_array:
        return x
    tile = sharding.tile_shape(x.shape)
    if tile != x.shape:
        x = make("dynamic-slice", x, *(_own(op, starts) for starts in sharding.starts(x.shape)), sizes=tile.dimensions)
    if sharding.term_count > 1:  # The first term is the whole sum.
        is_first = compose.elementwise(
            "compare", _own(op, sharding.mesh.indices(sharding.unreduced)), 0, direction="EQ"
        )
        x = compose.elementwise("select", is_first, x, compose.full(0, tile))
    return x


def _whole(op: Application, x: Instruction, shape: Shape, sharding: Sharding) -> Instruction:
    if not x.shape.is_array:
        return x
    require(sharding.tile_shape(shape) == x.shape, "{} is not a tile of {}", x.shape, shape)
    if sharding.term_count > 1:
        add = compose.binary_computation("add", shape.element_type)
        groups = in_each_replica(op, sharding.mesh.groups(sharding.unreduced))
        x = op.record(make("all-reduce", x, to_apply=add, replica_groups=groups))
    for dimension, (axes, count) in enumerate(zip(sharding.dimensions, sharding.tile_counts, strict=True)):
        if count > 1:
            groups = in_each_replica(op, sharding.mesh.groups(axes))
            x = op.record(make("all-gather", x, dimension=dimension, group_size=count, replica_groups=groups))
    return x


TRANSLATIONS: dict[str, Translation] = {"manual_computation": _manual_computation}
