"""The index arithmetic and control flow of one thread."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from xlacore.codegen.addressing import bound, counted, evaluate, mask_of
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import PRED, S32, S64
from xlacore.hlo.index import Guard, Index, never_holds

State = Sequence[Value]


def value_of(function: Function, index: Index) -> Value:
    """In 32 bits where they are enough."""
    return evaluate(function, index, S32 if index.low >= -(2**31) and index.high < 2**31 else S64)


def below(index: Index, count: int) -> Guard:
    return (count - 1 - index,) if index.high >= count else ()


def clamped(function: Function, index: Index, count: int) -> Index:
    """An index that is not negative, or the last of `count` if it is beyond that."""
    return bound(minimum(value_of(function, index), count - 1), 0, count - 1) if index.high >= count else index


def holding(function: Function, guard: Guard) -> contextlib.AbstractContextManager[None]:
    """Runs its body where the guard holds."""
    mask = function.constant(False, PRED) if never_holds(guard) else mask_of(function, guard)
    return function.block() if mask is None else function.when(mask)


@contextlib.contextmanager
def inside(function: Function, index: Index, count: int, guard: Guard = ()) -> Iterator[Index]:
    """Runs its body where an index is below the count and the guard holds, and gives it with those bounds."""
    with holding(function, below(index, count) + guard):
        yield bound(value_of(function, index), 0, count - 1) if index.high >= count else index


def select_state(condition: Value, on_true: State, on_false: State) -> State:
    return [select(condition, a, b) for a, b in zip(on_true, on_false, strict=True)]


def fold(function: Function, count: int, state: State, step: Callable[[State, Index], State], unroll: bool) -> State:
    """Passes the state through each of `count` steps in order."""
    if unroll or count == 1:
        for number in range(count):
            state = step(state, Index.of(number))
        return state
    variables = [Variable(value) for value in state]
    with counted(function, count) as index:
        for variable, value in zip(variables, step([v.get() for v in variables], index), strict=True):
            variable.set(value)
    return [variable.get() for variable in variables]
