"""Random numbers. The generator itself draws them before each run, so its stream is the one that it would have had."""

from __future__ import annotations

import contextlib
import functools
import gc
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xlacore.numpy import refusals, trees
from xlacore.numpy.array import Array
from xlacore.numpy.dispatch import StandIn
from xlacore.numpy.inputs import Inputs
from xlacore.numpy.scalars import Scalar, is_number
from xlacore.numpy.tracing import HostValue, current

_MAX_SEARCHED = 10_000  # Objects that are looked through for a generator.


def is_generator(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, random.Random) or (kind.__module__.startswith("numpy.random") and not callable(value))


def is_random(value: Any) -> bool:
    """A generator, one of its methods, or a module or a function of random numbers."""
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    is_named_so = isinstance(name, str) and (name == "random" or name.startswith("numpy.random"))
    return is_named_so or is_generator(value) or is_generator(getattr(value, "__self__", None))


class Source:
    """Stands for such a thing. Each call of it is a host value."""

    def __init__(self, host: HostValue, inputs: Inputs, watch: Watch) -> None:
        self._host, self._inputs, self._watch = host, inputs, watch

    def __getattr__(self, name: str) -> Source:
        if name == "shuffle":
            raise refusals.unsupported("shuffling in place", "Write `a[...] = a[rng.permutation(len(a))]`")
        return Source(self._add(getattr, self._host, current().literal(name)), self._inputs, self._watch)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        if trace.scope is not trace.outermost:
            raise refusals.refusal(
                "random numbers are drawn in a loop's body or a branch, which is traced only once",
                "Draw them all before it, and index them",
            )
        given, structure = trees.flatten((args, kwargs))
        with self._watch.allowing_draws():
            drawn = self._add(functools.partial(_call, structure), self._host, *map(_operand, given))
        if type(drawn.value) is np.ndarray:
            return self._inputs.stand_in(drawn)
        if isinstance(drawn.value, list | tuple | str):
            raise refusals.unsupported("a random choice that is not of numbers")
        return Scalar(drawn) if is_number(drawn.value) else drawn.value and Source(drawn, self._inputs, self._watch)

    def _add(self, function: Any, *operands: HostValue) -> HostValue:
        return current().add(HostValue(function(*(x.value for x in operands)), function, operands, is_drawn=True))


def _call(structure: trees.Structure, function: Any, *operands: Any) -> Any:
    args, kwargs = trees.unflatten(structure, iter(operands))
    return function(*args, **kwargs)


def _operand(value: Any) -> HostValue:
    if type(value) is Source:
        return value._host
    if type(value) is Scalar:
        if np.issubdtype(type(value.host.value), np.integer):  # It may be a size.
            value.pinned()
        return value.host
    if type(value) is Array:
        if value.known() is None:
            raise refusals.unsupported("drawing from a traced array", "Draw standard numbers or indices, and use those")
        value = value.known().copy()
    return current().add(HostValue(getattr(value, "__stands_for__", value), is_pinned=True))


class Watch:
    """Notices a draw that no `Source` saw, as from an object's attribute. It would be frozen into a constant."""

    def __init__(self) -> None:
        self._states: dict[Callable[[], Any], str] = {}
        self._seen: set[int] = set()
        if "numpy.random" in sys.modules:
            self.add(np.random.mtrand._rand)

    def add(self, root: Any) -> None:
        """Watches the generators that are inside an object."""
        pending, most = [root], len(self._seen) + _MAX_SEARCHED
        while pending and len(self._seen) < most:
            each = pending.pop()
            if id(each) in self._seen or isinstance(each, types.ModuleType | types.FunctionType | type | StandIn):
                continue
            self._seen.add(id(each))
            if "numpy.random" in sys.modules and isinstance(each, np.random.BitGenerator):
                self._states[functools.partial(getattr, each, "state")] = repr(each.state)
            elif type(each) is random.Random:
                self._states[each.getstate] = repr(each.getstate())
            else:
                pending += gc.get_referents(each)[:_MAX_SEARCHED]

    @contextlib.contextmanager
    def allowing_draws(self) -> Iterator[None]:
        self.require_unchanged()
        yield
        self._states = {read: repr(read()) for read in self._states}

    def require_unchanged(self) -> None:
        if any(repr(read()) != state for read, state in self._states.items()):
            raise refusals.refusal(
                "random numbers were drawn out of the trace's sight, and would be the same in every call",
                "Pass the generator as an argument, or draw in a function that the jitted one names",
            )
