"""The loop over a window's taps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from xlacore.backends.cpu.strips import nested
from xlacore.backends.cpu.windows.scheduler import Taps
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value
from xlacore.hlo.index import ZERO, Index, Point

State = Sequence[Value]


def fold_taps(function: Function, taps: Taps, state: State, step: Callable[[State, Point], State]) -> State:
    """Passes the state through each tap in index order."""

    def unrolled(state: State, outer: Point) -> State:
        for inner in itertools.product(*map(range, taps.unrolled)):
            state = step(state, (*outer, *map(Index.of, inner)))
        return state

    if math.prod(taps.looped) == 1:
        return unrolled(state, (ZERO,) * len(taps.looped))
    variables = [Variable(value) for value in state]
    with nested(function, taps.looped) as outer:
        for variable, value in zip(variables, unrolled([v.get() for v in variables], outer), strict=True):
            variable.set(value)
    return [variable.get() for variable in variables]
