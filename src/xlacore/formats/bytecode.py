"""Turns MLIR bytecode into text that the importer reads. jaxlib does the work, so this module needs JAX."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import deserialize_portable_artifact, ir

from xlacore.formats import held_constants
from xlacore.formats.mlir.values import tensor_shape
from xlacore.literal import Array


class Printed(NamedTuple):
    module: Any  # MLIR's, which lives only as long as its context is entered.
    constants: list[Array]  # For `held_constants.meanings`.
    text: str


def printed(bytecode: bytes, context: Any, with_locations: bool) -> Printed:
    """The context has been entered."""
    with ir.Location.unknown():
        module = deserialize_portable_artifact(bytecode, context)
        arrays = _extract_constants(module) if len(bytecode) >= held_constants.LARGE_BYTES else []
        return Printed(module, arrays, module.operation.get_asm(enable_debug_info=with_locations, assume_verified=True))


def operations(module: Any, name: str) -> list[Any]:
    """Those of one kind, at any depth."""
    found = []

    def visit(operation: Any) -> Any:
        if operation.name == name:
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _extract_constants(module: Any) -> list[Array]:
    found = [(op, array) for op in operations(module, "stablehlo.constant") if (array := _large_value(op)) is not None]
    for index, (operation, _) in enumerate(found):
        attributes = {
            "call_target_name": ir.StringAttr.get(held_constants.TARGET),
            "backend_config": ir.StringAttr.get(f"{{index = {index}}}"),
        }
        call = ir.Operation.create(
            "stablehlo.custom_call", [operation.result.type], attributes=attributes, ip=ir.InsertionPoint(operation)
        )
        operation.result.replace_all_uses_with(call.result)
        operation.erase()
    return [array for _, array in found]


def _large_value(constant: Any) -> Array | None:
    shape = tensor_shape(str(constant.result.type))
    # MLIR gives a buffer only for the types that Python has a format for, and packs booleans.
    if shape.nbytes < held_constants.LARGE_BYTES or shape.dtype.kind not in "iuf" or shape.dtype.isbuiltin != 1:
        return None
    value = constant.attributes["value"]
    if not isinstance(value, ir.DenseElementsAttr) or value.is_splat:
        return None
    array = np.array(value, shape.dtype)
    array.flags.writeable = False
    return array
