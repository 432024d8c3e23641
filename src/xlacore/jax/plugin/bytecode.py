"""From the MLIR bytecode that jaxlib sends to text that the importer reads, or to HLO. jaxlib does the work."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import deserialize_portable_artifact, ir

from xlacore.formats.mlir.values import tensor_shape
from xlacore.jax import constants
from xlacore.jax.plugin import internals
from xlacore.jax.plugin.options import Options, messages
from xlacore.jax.plugin.propagation import Shardings, operations, propagate, read_gspmd
from xlacore.literal import Array

# Making a context takes a sixth of a small program's compile, but one keeps every type and constant that it has seen.
_BYTES_PER_CONTEXT = 256 << 10
_idle_contexts: list[tuple[Any, int]] = []  # Each with the bytes that it has read.


class Text(NamedTuple):
    stablehlo: str
    constants: list[Array]  # Those that are too large to go through text, for `constants.meanings`.
    shardings: Shardings
    reprint: Callable[[bool], str]  # The text, with its locations or without.


def read(bytecode: bytes, options: Options, is_fresh: bool) -> Text:
    with _context_for(bytecode) as context, ir.Location.unknown():
        module, arrays, text = _printed(bytecode, context, with_locations=False)
        if options.partition_count == 1:
            shardings = Shardings({}, {}, {}, {})
        elif options.uses_shardy:
            shardings = propagate(module, options.partition_count, is_fresh)
        else:
            shardings = read_gspmd(module, options.partition_count)
        return Text(text, arrays, shardings, functools.partial(_reprint, bytecode))


def _reprint(bytecode: bytes, with_locations: bool) -> str:
    with _context_for(bytecode) as context, ir.Location.unknown():
        return _printed(bytecode, context, with_locations)[-1]


def _printed(bytecode: bytes, context: Any, with_locations: bool) -> tuple[Any, list[Array], str]:
    module = deserialize_portable_artifact(bytecode, context)
    arrays = _extract_constants(module) if len(bytecode) >= constants.LARGE_BYTES else []
    return module, arrays, module.operation.get_asm(enable_debug_info=with_locations, assume_verified=True)


@contextlib.contextmanager
def _context_for(bytecode: bytes) -> Iterator[Any]:
    try:
        context, used = _idle_contexts.pop()
    except IndexError:
        context, used = internals.make_ir_context(), 0
    with context:
        yield context
    if used + len(bytecode) < _BYTES_PER_CONTEXT:
        _idle_contexts.append((context, used + len(bytecode)))


def as_hlo(bytecode: bytes, options: Options) -> bytes:
    """The program as XLA's `HloModuleProtoWithConfig`, which is what jaxlib can show."""
    module = internals.to_xla_computation(bytecode).as_serialized_hlo_module_proto()
    config = {
        "signature": messages.HloModule.FromString(module).signature,
        "replica_count": options.replica_count,
        "partition_count": options.partition_count,
    }
    return bytes(messages.HloModuleWithConfig(module=module, config=config).SerializeToString())


def _extract_constants(module: Any) -> list[Array]:
    found = [(op, array) for op in operations(module, "stablehlo.constant") if (array := _large_value(op)) is not None]
    for index, (operation, _) in enumerate(found):
        attributes = {
            "call_target_name": ir.StringAttr.get(constants.TARGET),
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
    if shape.nbytes < constants.LARGE_BYTES or shape.dtype.kind not in "iuf" or shape.dtype.isbuiltin != 1:
        return None
    value = constant.attributes["value"]
    if not isinstance(value, ir.DenseElementsAttr) or value.is_splat:
        return None
    array = np.array(value, shape.dtype)
    array.flags.writeable = False
    return array
