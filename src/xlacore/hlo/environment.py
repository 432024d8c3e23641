"""What a running program may ask of its surroundings."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, NamedTuple, NoReturn, Self

from xlacore._ext.gathering import Gathering
from xlacore.errors import FailedPreconditionError
from xlacore.hlo.custom_calls import find_custom_call
from xlacore.hlo.ir import Instruction
from xlacore.shape import Shape


class Collective(NamedTuple):
    """One replica's part in one run of a collective instruction."""

    instruction: Instruction
    groups: tuple[tuple[int, ...], ...]  # Every replica is in exactly one.
    group: tuple[int, ...]  # This replica's.
    operands: Sequence[Any]
    meaning: Callable[[Collective, Sequence[Sequence[Any]]], Sequence[Any]]
    # For a reduction: folds equal arrays in order, into a given array or, for None, a new one.
    fold: Callable[[Sequence[Any], Any], Any]

    def combine(self, members: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """From each member's operands, in the group's order, each member's result, which views none of them."""
        return self.meaning(self, members)


class RunEnvironment:
    """The surroundings of one replica in one run. This base is a lone replica with no feeds or channels.

    A replica runs inside `with environment:`. Values passed in may be views of a program's scratch
    memory, so whatever outlives a call is copied.
    """

    replica_id = 0
    replica_count = 1
    platform = "cpu"
    draws = 0  # Stateful random ops run so far.
    # During a host call: the arrays into which the result's leaves will be copied, which overlap no operand.
    # An op may fill and return these very arrays, to save the copy.
    destinations: Sequence[Any] | None = None
    user_data: Any = None  # What the front door that started the run has for its own custom calls.
    gathering: Gathering | None = None  # Where generated code may meet the other replicas, if they are in this process.

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Tells the other replicas that this one will take part in nothing more."""

    def poll(self) -> None:
        """Raises if the run has to stop. Loops and waits call it."""

    def infeed(self, shape: Shape) -> Any:
        _needs_service("infeed")

    def outfeed(self, shape: Shape, value: Any) -> None:
        _needs_service("outfeed")

    def send(self, channel_id: int, shape: Shape, value: Any) -> None:
        _needs_service("send")

    def recv(self, channel_id: int, shape: Shape) -> Any:
        _needs_service("recv")

    def collective(self, collective: Collective) -> Any:
        """This replica's result, once all of its group have come."""
        return collective.combine([collective.operands])[0]

    def custom_call(self, instruction: Instruction, operands: Sequence[Any]) -> Any:
        return find_custom_call(instruction["target"], self.platform).run(self, instruction, operands)

    def trace(self, tag: str, value: Any) -> None:
        replica = f" (replica {self.replica_id})" if self.replica_count > 1 else ""
        sys.stderr.write(f"{tag}{replica}: {value}\n")


def _needs_service(opcode: str) -> NoReturn:
    raise FailedPreconditionError(f"{opcode}: this run has no feeds or channels; execute the program through a client")
