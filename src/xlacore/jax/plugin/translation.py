"""From what jaxlib sends to the modules that xlacore compiles, and what it takes to run them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xlacore._ext.pool import DefaultFloatMode
from xlacore.errors import UnimplementedError
from xlacore.forking import no_fork
from xlacore.formats import held_constants
from xlacore.formats.foreign import CustomCall, Meanings
from xlacore.formats.stablehlo import Declared, import_stablehlo, parse_stablehlo
from xlacore.formats.stablehlo.sharding import Sharding
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.jax import callbacks
from xlacore.jax.plugin import bytecode, custom_partitioning, ffi
from xlacore.jax.plugin.custom_partitioning import Partitioned
from xlacore.jax.plugin.manual import Manual, Outliner, only_calls_one
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.propagation import INSPECTION
from xlacore.jax.plugin.tiles import Tiles
from xlacore.shape import Shape


class Value(NamedTuple):
    """A parameter or a result."""

    shape: Shape  # On one device.
    memory_kind: str
    donated: bool
    tiles: Tiles | None  # Only an array in a program with several partitions has them.


class Part(NamedTuple):
    """A module to compile."""

    module: HloModule
    replica_count: int
    donated: tuple[int, ...] = ()  # Parameter numbers.


class Translation(NamedTuple):
    name: str
    parameters: list[Value]
    results: list[Value]
    # The main module and then the body of each manual computation. The main one runs on a replica for each device, or
    # else once, over whole arrays.
    parts: list[Part]
    manuals: list[Manual]
    ffi_calls: list[ffi.Call]


def translate(code: bytes, options: Options, *, is_fresh: bool) -> Translation:
    """A program is fresh when JAX has just lowered it, and so the objects that it names by address are alive."""
    with no_fork(), DefaultFloatMode():
        if options.partition_count > 1 and options.replica_count > 1:
            raise UnimplementedError("a program can have several replicas or several partitions, but not both")
        return _translate(bytecode.read(code, options, is_fresh), options)


def _translate(text: bytecode.Text, options: Options) -> Translation:
    outliner, ffi_calls = Outliner(), ffi.Calls()
    meanings = {**ffi_calls.meanings(), **held_constants.meanings(text.constants), **callbacks.meanings(None)}
    meanings[INSPECTION] = lambda call: call.operands[0]
    meanings[callbacks.PARTITIONED] = functools.partial(
        _for_each_device, meanings[callbacks.PARTITIONED], text.shardings.callbacks, outliner
    )
    meanings[custom_partitioning.TARGET] = functools.partial(_by_rule, {**meanings}, text.shardings.functions, outliner)
    main, declared_parameters, declared_results = import_stablehlo(
        text.stablehlo, meanings, outliner, reprint=text.reprint
    )
    parameters = _values(declared_parameters, text.shardings.parameters, options)
    results = _values(declared_results, text.shardings.results, options)
    _spare_useless_donors(parameters, declared_parameters, results)
    manuals = outliner.manuals
    donated = main.entry.donated
    parts = [Part(main, options.replica_count, donated)]
    parts += [Part(body, options.partition_count) for body in outliner.bodies]
    is_wrapper = len(manuals) == 1 and only_calls_one(main.entry)
    if is_wrapper and _agree(parameters, manuals[0].operands) and _agree(results, manuals[0].results):
        # The body takes the devices' own tiles, and nothing is copied.
        parts, manuals = [parts[1]._replace(donated=donated)], []
    return Translation(main.name, parameters, results, parts, manuals, ffi_calls.calls)


def _for_each_device(
    meaning: Callable[[CustomCall], Instruction],
    shardings: dict[int, list[Sharding]],
    outliner: Outliner,
    call: CustomCall,
) -> Instruction:
    """A partitioned callback, as a manual computation. It gives nothing but perhaps a token."""
    if not (known := shardings.get(call.config.of(int, "index"))):
        return meaning(call)
    shapes = [s.tile_shape(x.shape) if x.shape.is_array else x.shape for x, s in zip(call.operands, known, strict=True)]
    tiles = [compose.parameter(number, shape) for number, shape in enumerate(shapes)]
    body = HloComputation.reaching("callback", tiles, meaning(call._replace(operands=tiles)))
    results = call.shape.elements if call.shape.is_tuple else [call.shape]
    return outliner(body, call.operands, known, results, known[: len(results)])


def _by_rule(
    meanings: Meanings, functions: dict[str, Partitioned], outliner: Outliner, call: CustomCall
) -> Instruction:
    text, operands, results = functions[call.backend_config]
    body = parse_stablehlo(text, meanings).entry
    return outliner(body, call.operands, operands, list(call.shape.leaves()), results)


def _values(declared: Sequence[Declared], shardings: dict[int, Sharding], options: Options) -> list[Value]:
    values = []
    for number, (shape, attributes, donated) in enumerate(declared):
        if shape.is_tuple:
            raise UnimplementedError(f"a parameter or result must be an array or a token; got {shape}")
        tiles = None
        if options.partition_count > 1 and shape.is_array:
            tiles = Tiles(shape, shardings.get(number) or Sharding.replicated(shape.rank, options.partition_count))
        memory_kind = attributes.of(str, "mhlo.memory_kind", default="device")
        values.append(Value(tiles.tile if tiles else shape, memory_kind, donated, tiles))
    return values


def _spare_useless_donors(parameters: list[Value], declared: Sequence[Declared], results: Sequence[Value]) -> None:
    """A donor that JAX has paired with no result needs one of its size. Otherwise it survives, as it does on jaxlib."""
    paired = {each.attributes.get("tf.aliasing_output") for each in declared}
    free = collections.Counter(value.shape.nbytes for number, value in enumerate(results) if number not in paired)
    for number, (value, each) in enumerate(zip(parameters, declared, strict=True)):
        if value.donated and "tf.aliasing_output" not in each.attributes:
            free[value.shape.nbytes] -= 1
            parameters[number] = value._replace(donated=free[value.shape.nbytes] >= 0)


def _agree(values: Sequence[Value], others: Sequence[Tiles]) -> bool:
    ours = [(value.tiles.tile, value.tiles.places) for value in values if value.tiles]
    return ours == [(tiles.tile, tiles.places) for tiles in others]
