"""Follows calls on a stack of its own, since they may nest deeper than Python's."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any

from xlacore.hlo.ir import HloComputation

# One walk over a computation. At a call it yields the callee and its arguments, and is sent the result.
Activation = Generator[tuple[HloComputation, Sequence[Any]], Any, Any]


def run_calls(
    activate: Callable[[HloComputation, Sequence[Any]], Activation],
    computation: HloComputation,
    arguments: Sequence[Any],
) -> Any:
    """What the computation's activation returns."""
    stack, result = [activate(computation, arguments)], None
    while stack:
        try:
            stack.append(activate(*stack[-1].send(result)))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result
