"""What both `jit`s need to keep a program for each signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xlacore.errors import InvalidArgumentError

_MAX_SIGNATURES = 4096  # For each function, as in JAX.

Arguments = tuple[Sequence[Any], dict[str, Any]]


def listed(value: Any) -> tuple[Any, ...]:
    """An option that takes one number or name, several, or None."""
    return (value,) if isinstance(value, int | np.integer | str) else tuple(value or ())


def remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MAX_SIGNATURES:
        cache.pop(next(iter(cache)), None)
    cache[key] = value


class StaticArguments:
    """Given only their numbers or only their names, it finds the others from the signature, as JAX does."""

    def __init__(self, function: Callable[..., Any], numbers: Sequence[int], names: Sequence[str]) -> None:
        self._numbers, self._names = numbers, names
        if bool(numbers) == bool(names):
            return
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return
        either = [(k, p.name) for k, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._numbers = numbers or [k for k, name in either if name in names]
        self._names = names or [name for k, name in either if k in numbers]

    def split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Arguments, Hashable]:
        """The dynamic arguments, with None for the others; and the static ones, which differ if their types do."""
        positional, static = list(args), list[Any]()
        for number in self._numbers:
            if -len(args) <= number < len(args):
                static += number, type(args[number]), args[number]
                positional[number] = None
        if kwargs:
            kwargs = kwargs.copy()
            for name in self._names:
                if name in kwargs:
                    static += name, type(kwargs[name]), kwargs.pop(name)
        try:
            hash(key := tuple(static))
        except TypeError as error:
            raise InvalidArgumentError(f"static arguments must be hashable: {error}") from None
        return (positional, kwargs), key


def with_dynamic(
    args: Sequence[Any], kwargs: dict[str, Any], dynamic: Arguments
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with others in place of the dynamic ones that `split` gave."""
    positional, named = dynamic
    return tuple(old if new is None else new for old, new in zip(args, positional, strict=True)), kwargs | named
