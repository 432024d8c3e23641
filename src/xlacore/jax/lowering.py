"""From a JAX function and its arguments to an HLO module."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jax
from jax.extend import source_info_util
from jax.extend.core import jaxpr_as_fun

from xlacore.errors import UnimplementedError
from xlacore.formats import held_constants
from xlacore.formats.stablehlo import import_stablehlo
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.ops import make
from xlacore.jax import callbacks, constants, internals, leaves

source_info_util.register_exclusion(os.path.dirname(__file__) + os.sep)  # So that no op's line is one of ours.


class Lowered(NamedTuple):
    module: HloModule
    kept_leaves: list[int]  # The argument leaf of each parameter.
    result_types: list[Any]
    result_tree: Any


def lower(jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Lowered:
    """`jitted` is a `jax.jit`."""
    traced = jitted.trace(*args, **kwargs)
    result_types, result_tree = jax.tree.flatten(traced.out_info)
    extractor = constants.Extractor()
    jaxpr = extractor.rewrite(traced.jaxpr)
    if extractor.arrays:
        donated = [k for k, info in enumerate(jax.tree.leaves(traced.args_info)) if info.donated]
        function = jaxpr_as_fun(jaxpr)
        function.__name__ = traced.fun_name
        traced = jax.jit(function, donate_argnums=donated).trace(*jaxpr.in_avals)
    text, kept_leaves, functions, reprint = internals.lower(traced)
    meanings = {**held_constants.meanings(extractor.arrays), **callbacks.meanings(functions)}
    module = import_stablehlo(text, meanings, _refuse_manual, reprint=reprint).module
    return Lowered(module, kept_leaves, result_types, result_tree)


def _refuse_manual(*_: object) -> NoReturn:
    raise UnimplementedError("xlacore.jax.jit runs on one device; for a shard_map over more, set JAX_PLATFORMS=xlacore")


def with_every_leaf(lowered: Lowered, arguments: Sequence[Any]) -> HloModule:
    """The module with a parameter for each argument leaf, used or not."""
    entry = lowered.module.entry
    if len(entry.parameters) == len(arguments):
        return lowered.module
    used = dict(zip(lowered.kept_leaves, entry.parameters, strict=True))
    parameters = [
        make(
            "parameter",
            number=k,
            shape=leaves.physical_shape(leaf),
            name=f"arg{k}",
            donated=k in used and used[k]["donated"],
        )
        for k, leaf in enumerate(arguments)
    ]
    root = make("call", *(parameters[k] for k in used), to_apply=entry)
    return HloModule(lowered.module.name, HloComputation.reaching(entry.name, parameters, root))
