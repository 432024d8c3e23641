"""The state of one trace: its memories, its regions, its checks, and what Python must work out before each run."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.traced import count_traces
from xlacore.client.callers import set_origins_to_caller
from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.term import Term
from xlacore.numpy.refusals import UnrollingWarning, refusal, users_line
from xlacore.shape import Dimensions, Shape

# In calls of NumPy. The first takes some seconds to compile, and the second minutes.
_LONG_CALLS, _MOST_CALLS = 5_000, 150_000

_current: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)
active = _current.get


def current() -> Trace:
    if (trace := active()) is None:
        raise _escaped()
    return trace


def _escaped() -> Exception:
    return refusal(
        "this array was made in a jitted function, a loop's body or a branch that has ended", "Return it from there"
    )


def stand_in(shape: Shape) -> Term:
    """For a parameter, which gets its number when its computation is built."""
    return Term(compose.parameter(0, shape))


def constant(array: NDArray[Any]) -> Term:
    """Of a copy. One value throughout takes no memory."""
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    bits = copy.reshape(-1).view(f"V{copy.itemsize}" if copy.itemsize > 8 else f"u{copy.itemsize}")
    if copy.size > 1 and (bits == bits[0]).all():
        copy = np.array(copy.flat[0])
    copy.flags.writeable = False
    return Term(compose.constant(copy)).broadcast_to(array.shape)


class Memory:
    """The elements that an array and its views share, in row-major order. A write replaces its value.

    While it is `known`, those are real numbers, and NumPy itself works on them.
    """

    def __init__(self, value: Term | NDArray[Any], scope: Scope | None = None) -> None:
        self.known = None if isinstance(value, Term) else value
        self.value = value if isinstance(value, Term) else None
        self.sizes: Dimensions = value.shape.dimensions if isinstance(value, Term) else value.shape
        self.scope = self.home = scope or current().scope  # That its value is of; and that it was made in.
        self.is_callers = False  # Whether the caller sees a write.
        self.is_written = False
        self.is_lost = False

    def read(self) -> Term:
        if self.is_lost:
            raise refusal(
                "a loop changed this array in place, but did not return it as its next state",
                "Pass the loop a copy, or return the same array from its body",
            )
        scope = current().scope
        if self.value is None:
            assert self.known is not None
            self.value = constant(self.known)
        if self.scope is not scope:
            scope.capture(self)
        return self.value

    def write(self, value: Term) -> None:
        scope = current().scope
        if self.known is not None and self.home is not scope:
            current().no_longer_known.append(self)
        self.read()
        self.value, self.known, self.is_written = value, None, True


class Capture(NamedTuple):
    outer: Term
    stand_in: Term


class Scope:
    """The function itself, a loop's body or condition, or a branch. It sees outer memories through stand-ins."""

    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.captures: dict[Memory, Capture] = {}
        self.changes: dict[Memory, Term] = {}  # Once it has ended: the last value of each that it wrote.

    def capture(self, memory: Memory) -> None:
        if self.parent is None:
            raise _escaped()
        if memory.scope is not self.parent:
            self.parent.capture(memory)
        assert memory.value is not None
        self.captures[memory] = capture = Capture(memory.value, stand_in(memory.value.shape))
        memory.value, memory.scope = capture.stand_in, self

    def encloses(self, other: Scope | None) -> bool:
        return other is not None and (other is self or self.encloses(other.parent))

    def close(self) -> None:
        assert self.parent is not None
        for memory, (outer, inner) in self.captures.items():
            if memory.value is not inner and memory.value is not None:
                self.changes[memory] = memory.value
            memory.value, memory.scope = outer, self.parent


@dataclasses.dataclass(eq=False)
class HostValue:
    """An argument, a global, or a function of those, which Python gives before each run."""

    value: Any  # In the call that is being traced.
    function: Callable[..., Any] | None = None
    operands: Sequence[HostValue] = ()
    is_pinned: bool = False  # Whether the program holds only for this value.
    is_drawn: bool = False  # Whether it comes from a random generator.

    def pin(self) -> None:
        pending = [self]
        while pending:
            if not (each := pending.pop()).is_pinned:
                each.is_pinned = True
                pending += each.operands


class Trace:
    def __init__(self, warns: bool) -> None:
        self.scope = self.outermost = Scope(None)
        self.host_values: list[HostValue] = []  # Operands first.
        self.parameters: dict[HostValue, Memory] = {}
        self.errors: list[Callable[[int], Exception]] = []  # For each check, from the value that failed it.
        # The number of the first check that failed, from 1, and that value.
        self.failed_check, self.failed_value = (Memory(Term(compose.scalar(0, S64)), self.scope) for _ in range(2))
        # Those that a region wrote from inside. A loop may have read one as a constant before.
        self.no_longer_known: list[Memory] = []
        self.warns = warns
        self.namespaces: Any = None
        self._derived: dict[Any, HostValue] = {}
        self._calls = 0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        count_traces(1)
        try:
            yield
        finally:
            count_traces(-1)
            _current.reset(token)

    @contextlib.contextmanager
    def region(self) -> Iterator[Scope]:
        outer, scope = self.scope, Scope(self.scope)
        self.scope = scope
        try:
            yield scope
        finally:
            scope.close()
            self.scope = outer

    def add(self, value: HostValue) -> HostValue:
        self.host_values.append(value)
        return value

    def literal(self, value: Any) -> HostValue:
        key = (type(value), repr(value))
        if key not in self._derived:
            self._derived[key] = self.add(HostValue(value, is_pinned=True))
        return self._derived[key]

    def derive(self, function: Callable[..., Any], *operands: HostValue) -> HostValue:
        """The function must be pure."""
        if (function, operands) not in self._derived:
            result = HostValue(function(*(x.value for x in operands)), function, operands)
            result.is_pinned, result.is_drawn = all(x.is_pinned for x in operands), any(x.is_drawn for x in operands)
            self._derived[function, operands] = self.add(result)
        return self._derived[function, operands]

    def parameter(self, value: HostValue) -> Memory:
        """For an array or a NumPy scalar."""
        if value not in self.parameters:
            self.parameters[value] = Memory(stand_in(Shape.of(value.value).row_major()), self.outermost)
        return self.parameters[value]

    def check(self, has_failed: Term, error: Callable[[int], Exception], value: Term | None = None) -> None:
        """The call raises the error if a scalar predicate holds, unless an earlier check has failed."""
        self.errors.append(error)
        is_first = has_failed & (self.failed_check.read() == 0)
        self.failed_check.write(is_first.select(len(self.errors), self.failed_check.read()))
        if value is not None:
            self.failed_value.write(is_first.select(value.astype(S64), self.failed_value.read()))

    def count_call(self, result: Term) -> None:
        set_origins_to_caller(result.instruction, 1)
        self._calls += 1
        advice = "Write the longest loop with xlacore.fori_loop, whose body is compiled once"
        if self._calls == _LONG_CALLS and self.warns:
            self.warns = False
            problem = f"Python's loops have unrolled into over {_LONG_CALLS:,} operations, which is slow to compile"
            warnings.warn_explicit(f"{problem}. {advice}.", UnrollingWarning, *users_line())
        if self._calls > _MOST_CALLS:
            raise refusal(f"Python's loops have unrolled into over {_MOST_CALLS:,} operations", advice)
