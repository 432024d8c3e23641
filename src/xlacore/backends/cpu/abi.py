"""The calling convention of `_ext/context.h`, as generated code sees it."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from xlacore._ext.native import CONTEXT_WORDS, STATUSES
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64, U8


class Status(enum.IntEnum):
    OK = STATUSES["OK"]
    CANCELLED = STATUSES["CANCELLED"]
    HOST_CALL_FAILED = STATUSES["HOST_CALL_FAILED"]
    CUSTOM_CALL_FAILED = STATUSES["CUSTOM_CALL_FAILED"]
    BAD_SCRATCH = STATUSES["BAD_SCRATCH"]


class Field(enum.IntEnum):
    """The context's fields, by their place among its eight-byte words."""

    POLL = CONTEXT_WORDS["POLL"]
    PARALLEL_FOR = CONTEXT_WORDS["PARALLEL_FOR"]
    POOL = CONTEXT_WORDS["POOL"]
    HOST_CALL = CONTEXT_WORDS["HOST_CALL"]
    CONSTANTS = CONTEXT_WORDS["CONSTANTS"]
    CLOCK = CONTEXT_WORDS["CLOCK"]
    RECORD = CONTEXT_WORDS["RECORD"]
    SEED = CONTEXT_WORDS["SEED"]
    DRAWS = CONTEXT_WORDS["DRAWS"]
    REPLICA_ID = CONTEXT_WORDS["REPLICA_ID"]
    FAILED_SITE = CONTEXT_WORDS["FAILED_SITE"]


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


def element(pointers: Pointer, number: int) -> Pointer:
    """The address of an entry in a C array of pointers, which are narrower than a word on some targets."""
    return pointers.to(U8) + number * pointers.function.target.pointer_bytes


def pointer_array(function: Function, pointers: Sequence[Pointer]) -> Pointer:
    """On the stack."""
    array = function.stack(U8, max(len(pointers), 1) * function.target.pointer_bytes)
    for number, pointer in enumerate(pointers):
        element(array, number).store_pointer(pointer)
    return array


def poll(context: Pointer) -> Value:
    """Not OK from the time that the run is cancelled. Any of the run's threads may ask."""
    return context.function.call_for(slot(context, Field.POLL).load_pointer(), S32, context)


def parallel_for(
    context: Pointer, task: Function, captured: Sequence[Value | Pointer], count: Value | int, most_threads: Value | int
) -> None:
    """Runs `task(closure, begin, end)` over `count` items, where the closure is a table of the captured values."""
    function = context.function
    run, pool = (slot(context, field).load_pointer() for field in (Field.PARALLEL_FOR, Field.POOL))
    numbers = (function.constant(0, S64) + number for number in (count, most_threads))
    function.call(run, pool, function.symbol(task.name), words(function, captured), *numbers)
