"""The calling convention of `_ext/context.h`, as generated code sees it."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64


class Status(enum.IntEnum):
    OK = 0
    CANCELLED = 1
    HOST_CALL_FAILED = 2
    CUSTOM_CALL_FAILED = 3
    BAD_SCRATCH = 4  # Only from an object's entry points.


class Field(enum.IntEnum):
    """The context's fields, in order. Each is eight bytes wide."""

    POLL = 0
    PARALLEL_FOR = 1
    POOL = 2
    HOST_CALL = 3
    CONSTANTS = 4
    KERNEL_TIMES = 5
    CLOCK = 6
    SEED = 7
    DRAWS = 8
    REPLICA_ID = 9
    FAILED_SITE = 10


def slot(table: Pointer, number: int) -> Pointer:
    """The address of an entry in a table of eight-byte words, such as the context."""
    return table.to(S64) + int(number)


def words(function: Function, values: Sequence[Value | Pointer]) -> Pointer:
    """A table of pointers and scalars, on the stack."""
    table = function.stack(S64, max(len(values), 1))
    for number, value in enumerate(values):
        if isinstance(value, Pointer):
            slot(table, number).store_pointer(value)
        else:
            slot(table, number).to(value.type).store(value)
    return table


def poll(context: Pointer) -> Value:
    """Not OK from the time that the run is cancelled. Any of the run's threads may ask."""
    return context.function.call_for(slot(context, Field.POLL).load_pointer(), S32, context)


def parallel_for(context: Pointer, task: Function, captured: Sequence[Value | Pointer], count: Value | int) -> None:
    """Runs `task(closure, begin, end)` over `count` items, where the closure is a table of the captured values."""
    function = context.function
    run, pool = (slot(context, field).load_pointer() for field in (Field.PARALLEL_FOR, Field.POOL))
    function.call(run, pool, function.symbol(task.name), words(function, captured), function.constant(0, S64) + count)
