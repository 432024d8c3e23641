"""`shard_map` and `pmap`. The program around one runs once, over whole arrays, and calls its body on replicas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xlacore._ext.pjrt.execution import unshared
from xlacore.formats.stablehlo.sharding import Sharding
from xlacore.hlo.compose import arrays_of
from xlacore.hlo.custom_calls import register_host_call
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.collectives import COLLECTIVES
from xlacore.hlo.ops.rules import bare_or_tuple
from xlacore.hlo.tokens import without_tokens
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.jax.plugin.tiles import Tiles
from xlacore.literal import Array
from xlacore.service.crew import Crew
from xlacore.service.local import LocalService
from xlacore.service.program import Program
from xlacore.shape import Shape

_TARGET = "jax_manual_computation"
_crew = Crew()


class Manual(NamedTuple):
    """How a manual computation's arrays are cut. These leave out the tokens, as its body does."""

    operands: list[Tiles]
    results: list[Tiles]


class Outliner:
    """The importer's `outline`: it collects the manual computations, and leaves a call with each one's index."""

    def __init__(self) -> None:
        self.manuals: list[Manual] = []
        self.bodies: list[HloModule] = []

    def __call__(
        self,
        body: HloComputation,
        operands: Sequence[Instruction],
        operand_shardings: Sequence[Sharding],
        results: Sequence[Shape],
        result_shardings: Sequence[Sharding],
    ) -> Instruction:
        module = HloModule("shard_map", without_tokens(body))
        operand_tiles = _tiles([operand.shape for operand in operands], operand_shardings)
        self.manuals.append(Manual(operand_tiles, _tiles(results, result_shardings)))
        self.bodies.append(module)
        return make(
            "custom-call",
            *operands,
            target=_TARGET,
            shape=bare_or_tuple(results),
            has_side_effect=any(map(_reaches_outside, module.instructions())),
            backend_config=str(len(self.manuals) - 1),
        )


def _tiles(shapes: Sequence[Shape], shardings: Sequence[Sharding]) -> list[Tiles]:
    return [Tiles(shape, sharding) for shape, sharding in zip(shapes, shardings, strict=True) if shape.is_array]


def _reaches_outside(instruction: Instruction) -> bool:
    return instruction.has_effect and not instruction.called and instruction.opcode not in COLLECTIVES


def only_calls_one(entry: HloComputation) -> bool:
    """Whether it does nothing but hand its parameters to a manual computation, and return all the results."""
    calls = [instruction for instruction in entry.instructions if instruction.opcode == "custom-call"]
    if len(calls) != 1 or calls[0]["target"] != _TARGET or calls[0].operands != entry.parameters:
        return False
    if entry.root is calls[0]:
        return set(entry.effects) <= set(calls)
    is_whole = entry.root.opcode == "tuple" and entry.root.shape == calls[0].shape and set(entry.effects) <= set(calls)
    return is_whole and all(
        result.opcode == "get-tuple-element" and (result.operands[0], result["index"]) == (calls[0], index)
        for index, result in enumerate(arrays_of(entry.root))
    )


def run_replicas(
    service: LocalService,
    program: Program,
    arguments: Sequence[list[Array]],
    user_data: object,
    apart: bool = False,
) -> list[list[Array]]:
    """From each replica's argument leaves to its result leaves. The first runs on this thread, unless `apart`.

    A leaf that nothing but its list refers to may be overwritten.
    """
    reusable = list(map(unshared, arguments))
    data = [
        service.handles.add(shape, 0, tuple(leaves[number] for leaves in arguments))
        for number, shape in enumerate(program.signature.parameters)
    ]
    execution = service.prepare(program, data, 0, 0, donate=False, borrow=True)
    execution.user_data, execution.crew, execution.arguments.reusable = user_data, _crew, reusable
    if apart:
        execution.start()
        execution.wait(None)
    else:
        execution.run()
    results, count = execution.take_results(), len(program.result_leaves)
    return [results[replica * count : (replica + 1) * count] for replica in range(len(arguments))]


def _call(environment: RunEnvironment, instruction: Instruction, operands: Sequence[Any]) -> Any:
    manual, service, program = environment.user_data.manuals[int(instruction["backend_config"])]
    tiles = [each.split(whole) for each, whole in zip(manual.operands, leaves_of(tuple(operands)), strict=True)]
    arguments = [[each[replica] for each in tiles] for replica in range(service.links.replica_count)]
    results = zip(*run_replicas(service, program, arguments, environment.user_data), strict=True)
    return from_leaves(instruction.shape, map(Tiles.join, manual.results, results, environment.destinations or ()))


register_host_call(_TARGET, _call)
