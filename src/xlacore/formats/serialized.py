"""Reads StableHLO in any form: text, MLIR bytecode, or a serialized JAX export. Only the last two need JAX."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Sequence
from typing import Any

from xlacore.element_type import PRED, ElementType
from xlacore.errors import FailedPreconditionError, InvalidArgumentError
from xlacore.formats import held_constants, kinds
from xlacore.formats.stablehlo import import_stablehlo
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, HloModule, remap
from xlacore.shape import Dimensions, Shape


def read_stablehlo(source: str | bytes, sizes: Sequence[Dimensions] = (), path: str | None = None) -> HloModule:
    """`sizes` and `path` are as for `import_stablehlo`."""
    if not (isinstance(source, bytes) and kinds.is_serialized(source)):
        return import_stablehlo(source, path=path, sizes=sizes).module
    if source.startswith(kinds.BYTECODE_MAGIC):
        _require("MLIR bytecode", "jax", "jaxlib")
        return _from_bytecode(source, sizes)
    _require("a serialized JAX export", "jax", "jaxlib", "flatbuffers")
    return _from_export(source, sizes)


def _require(kind: str, *packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise FailedPreconditionError(
            f"this is {kind}, which only JAX can read: pip install {' '.join(missing)}. Or export text, which needs "
            "nothing: save `exported.mlir_module()`, or convert with `stablehlo-translate --deserialize`"
        )


def _from_bytecode(data: bytes, sizes: Sequence[Dimensions], platform_index: int | None = None) -> HloModule:
    import jax
    from jax.interpreters.mlir import make_ir_context

    from xlacore.formats.bytecode import printed

    causes: list[str] = []

    def note(diagnostic: Any) -> bool:
        with contextlib.suppress(RuntimeError):  # It may quote bytes that are no text, and raising here crashes.
            causes.append(diagnostic.message)
        return True  # So that MLIR does not print it.

    with make_ir_context() as context, context.attach_diagnostic_handler(note):
        try:
            _, constants, text = printed(data, context, with_locations=True)
        except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
            raise InvalidArgumentError(
                f"JAX {jax.__version__} cannot read this MLIR bytecode, which may be damaged, newer than it, or of "
                f"another dialect: {next(iter(causes), error)!s:.300}"
            ) from None
    meanings = held_constants.meanings(constants) if constants else None
    return import_stablehlo(text, meanings, sizes=sizes, platform_index=platform_index).module


def _from_export(data: bytes, sizes: Sequence[Dimensions]) -> HloModule:
    """It takes the arguments of the function that was exported, and has the code for the CPU if there is a choice."""
    import jax

    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:  # A FlatBuffer is not checked, so a damaged one may fail in any way.
        raise InvalidArgumentError(f"JAX {jax.__version__} cannot read this export: {error!s:.500}") from None
    platforms, kept = exported.platforms, exported.module_kept_var_idx
    platform_index = None if len(platforms) < 2 else platforms.index("cpu") if "cpu" in platforms else 0
    kept_sizes = [sizes[number] for number in kept if number < len(sizes)]
    module = _from_bytecode(exported.mlir_module_serialized, kept_sizes, platform_index)
    if len(kept) == len(exported.in_avals):
        return module
    return HloModule(module.name, _with_unused(module.entry, kept, exported.in_avals))


def _with_unused(entry: HloComputation, kept: Sequence[int], arguments: Sequence[Any]) -> HloComputation:
    """With a parameter for every argument again: JAX keeps only those that the function uses."""
    if len(kept) != len(entry.parameters):
        raise InvalidArgumentError(f"the export lists {len(kept)} arguments for {len(entry.parameters)} parameters")
    new = {old: old.with_attributes(number=number) for old, number in zip(entry.parameters, kept, strict=True)}
    parameters = {each["number"]: each for each in new.values()}
    unused = [compose.parameter(k, _shape_of(each)) for k, each in enumerate(arguments) if k not in parameters]
    remap(entry.instructions, new)
    ordered = sorted([*parameters.values(), *unused], key=lambda each: each["number"])
    body = HloComputation.reaching(entry.name, ordered, new[entry.root], [new[each] for each in entry.effects])
    return HloComputation(entry.name, body.instructions, body.root, entry.program_shape.result)


def _shape_of(argument: Any) -> Shape:
    import jax

    if jax.dtypes.issubdtype(argument.dtype, jax.dtypes.prng_key):
        argument = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(argument.shape, argument.dtype))
    return Shape.array(PRED if argument.dtype == jax.dtypes.float0 else ElementType.of(argument.dtype), argument.shape)
