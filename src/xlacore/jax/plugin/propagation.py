"""The shardings that JAX leaves open. Programs expect those that Shardy's propagation finds, so jaxlib's copy runs it.

They decide only where arrays lie between calls, what JAX's debugging functions show, and what a rule is asked.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.mlir import ir, passmanager

from xlacore.errors import FailedPreconditionError, UnimplementedError
from xlacore.formats.bytecode import operations
from xlacore.formats.mlir.values import tensor_shape
from xlacore.formats.stablehlo.sharding import Sharding, read_shardings
from xlacore.jax import callbacks
from xlacore.jax.plugin import custom_partitioning, internals
from xlacore.jax.plugin.custom_partitioning import Partitioned, partition
from xlacore.jax.plugin.tiles import from_hlo, op_sharding

INSPECTION = "InspectSharding"
CALL_BACK_WHEN_COMPILED = (INSPECTION, custom_partitioning.TARGET)
_OBSERVERS = (*CALL_BACK_WHEN_COMPILED, callbacks.PARTITIONED)  # Their meaning depends on their operands' shardings.
_GSPMD_MANUAL = ("SPMDFullToShardShape", "SPMDShardToFullShape")
_PROBE = "stablehlo.optimization_barrier"  # Propagation marks it with its operands' shardings, and never folds it.


class Shardings(NamedTuple):
    """What has none is replicated."""

    parameters: dict[int, Sharding]
    results: dict[int, Sharding]
    callbacks: dict[int, list[Sharding]]  # Of the operands of each partitioned one, by its index.
    functions: dict[str, Partitioned]  # Each with `custom_partitioning`, by its key.


def propagate(module: Any, partition_count: int, is_fresh: bool) -> Shardings:
    """Rewrites the module, in the current context. If it is fresh, the user's functions that it names are called."""
    for call in _calls(module, _OBSERVERS):
        types, operands = [operand.type for operand in call.operands], list(call.operands)
        probe = ir.Operation.create(_PROBE, types, operands, ip=ir.InsertionPoint(call))
        for number, result in enumerate(probe.results):
            call.operands[number] = result
    passmanager.PassManager.parse("builtin.module(sdy-propagation-pipeline)").run(module.operation)
    symbols = {each.attributes["sym_name"].value: each.attributes for each in module.body.operations}
    meshes = {name: str(each["mesh"]).removeprefix("#sdy.mesh") for name, each in symbols.items() if "mesh" in each}

    def read(attributes: Any) -> list[Sharding]:
        text = str(attributes["sdy.sharding"]) if "sdy.sharding" in attributes else ""
        return read_shardings(text, meshes, partition_count)

    def signature(key: str) -> dict[int, Sharding]:
        return {number: sharding for number, each in _each(symbols["main"], key) for sharding in read(each)}

    def spread(attributes: Any, values: Sequence[Any]) -> list[Sharding]:
        """Of the values that these attributes mark, or do not."""
        ranks = [len(value.type.shape) if isinstance(value.type, ir.ShapedType) else 0 for value in values]
        return read(attributes) or [Sharding.replicated(rank, partition_count) for rank in ranks]

    found = Shardings(signature("arg_attrs"), signature("res_attrs"), {}, {})
    for call in _calls(module, _OBSERVERS):
        target, operands = call.attributes["call_target_name"].value, list(call.operands)
        shardings = spread(operands[0].owner.attributes, operands) if operands else []
        if target == callbacks.PARTITIONED:
            if _cut_evenly(operands, shardings):
                found.callbacks[call.attributes["mhlo.backend_config"]["index"].value] = shardings
        elif target == INSPECTION:
            if is_fresh:
                _inspect(call.attributes["backend_config"].value_bytes, shardings[0])
        elif is_fresh:
            key = call.attributes["backend_config"]
            shapes = [tensor_shape(str(value.type)) for value in (*operands, *call.results)]
            shardings += spread(call.attributes, call.results)
            found.functions[key.value] = partition(key.value_bytes, shapes, shardings, len(operands), partition_count)
        else:
            raise UnimplementedError("a program with custom_partitioning cannot be loaded, since its rule is not saved")
    return found


def read_gspmd(module: Any, partition_count: int) -> Shardings:
    """Of a program that was lowered for XLA's older partitioner. Nothing is propagated."""
    if _calls(module, _OBSERVERS + _GSPMD_MANUAL):
        raise UnimplementedError(
            "over several devices, shard_map, pmap and functions that see a sharding need Shardy: "
            "leave jax_use_shardy_partitioner on"
        )
    main = ir.SymbolTable(module.operation)["main"]

    def signature(key: str, types: Sequence[Any]) -> dict[int, Sharding]:
        return {
            number: from_hlo(
                internals.HloSharding.from_string(each["mhlo.sharding"].value), types[number].rank, partition_count
            )
            for number, each in _each(main.attributes, key)
            if "mhlo.sharding" in each and isinstance(types[number], ir.ShapedType)
        }

    return Shardings(signature("arg_attrs", main.type.inputs), signature("res_attrs", main.type.results), {}, {})


def _calls(module: Any, targets: Sequence[str]) -> list[Any]:
    calls = operations(module, "stablehlo.custom_call")
    return [call for call in calls if call.attributes["call_target_name"].value in targets]


def _each(function: Any, key: str) -> Iterator[tuple[int, Any]]:
    """The number and attributes of each parameter or result, from a function's attributes."""
    return enumerate(function[key] if key in function else ())  # noqa: SIM401  It is no dict.


def _cut_evenly(operands: Sequence[Any], shardings: Sequence[Sharding]) -> bool:
    if not any(any(sharding.dimensions) for sharding in shardings):
        return False
    return all(
        size % count == 0
        for operand, sharding in zip(operands, shardings, strict=True)
        if sharding.dimensions
        for size, count in zip(tensor_shape(str(operand.type)).dimensions, sharding.tile_counts, strict=True)
    )


def _inspect(config: bytes, sharding: Sharding) -> None:
    """The config holds the addresses of a C function of jaxlib's, and of the Python function that it would call."""
    if len(config) != 16 or config[:8] != internals.encode_inspection(_inspect)[:8]:
        raise FailedPreconditionError("inspect_array_sharding works only in the process that traced it")
    function = ctypes.cast(struct.unpack("PP", config)[1], ctypes.py_object).value
    function(internals.hlo_sharding(op_sharding(sharding)))
