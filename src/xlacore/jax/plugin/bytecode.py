"""From the MLIR bytecode that jaxlib sends to text that the importer reads, or to HLO. jaxlib does the work."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jax.extend.mlir import ir

from xlacore.formats.bytecode import printed
from xlacore.jax.plugin import internals
from xlacore.jax.plugin.options import Options, messages
from xlacore.jax.plugin.propagation import Shardings, propagate, read_gspmd
from xlacore.literal import Array

# Making a context takes a sixth of a small program's compile, but one keeps every type and constant that it has seen.
_BYTES_PER_CONTEXT = 256 << 10
_idle_contexts: list[tuple[Any, int]] = []  # Each with the bytes that it has read.


class Text(NamedTuple):
    stablehlo: str
    constants: list[Array]  # Those that are too large to go through text, for `held_constants.meanings`.
    shardings: Shardings
    reprint: Callable[[bool], str]  # The text, with its locations or without.


def read(bytecode: bytes, options: Options, is_fresh: bool) -> Text:
    with _context_for(bytecode) as context, ir.Location.unknown():
        module, arrays, text = printed(bytecode, context, with_locations=False)
        if options.partition_count == 1:
            shardings = Shardings({}, {}, {}, {})
        elif options.uses_shardy:
            shardings = propagate(module, options.partition_count, is_fresh)
        else:
            shardings = read_gspmd(module, options.partition_count)
        return Text(text, arrays, shardings, functools.partial(_reprint, bytecode))


def _reprint(bytecode: bytes, with_locations: bool) -> str:
    with _context_for(bytecode) as context:
        return printed(bytecode, context, with_locations).text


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
