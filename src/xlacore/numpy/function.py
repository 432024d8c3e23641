"""A jitted NumPy function: its cache, and the path of a call."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import numpy as np

from xlacore._ext.traced import DECLINED, TracedCall, TracedPath
from xlacore.backends.platform import Platform
from xlacore.client.computation import Computation
from xlacore.client.library import ClientLibrary
from xlacore.client.signatures import StaticArguments, listed, remember, with_dynamic
from xlacore.errors import FailedPreconditionError, InvalidArgumentError
from xlacore.numpy import draws, trees
from xlacore.numpy.inputs import ARRAY_TYPES
from xlacore.numpy.namespaces import Namespaces
from xlacore.numpy.program import Traced
from xlacore.numpy.scalars import is_number
from xlacore.numpy.tracing import active

# Programs for one signature, which differ in what they pin. They are tried in turn.
_MAX_VARIANTS = 256
# Arguments of these kinds cannot change, so they are part of the signature without being named as static.
_IMMUTABLE = (
    type(None),
    str,
    bytes,
    type,
    np.dtype,
    slice,
    range,
    types.EllipsisType,
    types.FunctionType,
    types.BuiltinFunctionType,
    np.ufunc,
    type(np.sum),
)


@overload
def jit(function: Callable[..., Any], **options: Any) -> Jitted: ...
@overload
def jit(function: None = None, **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] | None = (),
    static_argnames: str | Iterable[str] | None = (),
    platform: Platform | str | None = None,
    fast_math: bool = False,
) -> Any:
    """A decorator, with or without options, that compiles a NumPy function once for each signature.

    Arguments and results are arrays and numbers, in tuples, lists, dicts, named tuples and dataclasses. A static
    argument is any hashable object, and each value of it compiles a program of its own.
    """
    options = listed(static_argnums), listed(static_argnames), platform, bool(fast_math)
    return (lambda function: Jitted(function, *options)) if function is None else Jitted(function, *options)


class Jitted(TracedPath):
    """What `jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: tuple[int, ...],
        static_argnames: tuple[str, ...],
        platform: Platform | str | None,
        fast_math: bool,
    ) -> None:
        if not callable(function):
            raise InvalidArgumentError(f"jit takes a function, and its options by name; got {function!r:.80}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._platform, self._fast_math = function, platform, fast_math
        self._options = static_argnums, static_argnames, platform, fast_math
        self._static = StaticArguments(function, static_argnums, static_argnames)
        self._name = getattr(function, "__name__", type(function).__name__)
        self._calls: dict[Any, list[TracedCall]] = {}
        self._warns = True

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (trace := active()) is not None:
            return trace.namespaces.callable(self._function)(*args, **kwargs)
        dynamic, static = self._static.split(args, kwargs)
        leaves, structure = trees.flatten(dynamic)
        key: Any = (
            structure,
            static,
            *((x.dtype, x.shape, x.strides) if type(x) in ARRAY_TYPES else type(x) for x in leaves),
        )
        is_flat = not static and not kwargs and len(leaves) == len(args) and all(map(lambda a, b: a is b, leaves, args))
        for call in self._calls.get(key, ()):
            try:
                result = call(tuple(leaves))
            except FailedPreconditionError:  # Its client has been destroyed.
                self.clear_cache()
                break
            if result is not DECLINED:
                self._latest = call if is_flat else self._latest
                return result
        traced = self._traced(args, kwargs, to_lower=False)
        call, values = traced.compiled(ClientLibrary.get_or_create_local_client(self._platform), self._fast_math)
        remember(self._calls, key, [call, *self._calls.pop(key, ())][:_MAX_VARIANTS])
        self._latest = call if is_flat else self._latest
        return call.run(values)

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any], to_lower: bool) -> Traced:
        leaves, structure = trees.flatten(self._static.split(args, kwargs)[0])
        _require_traceable(self._name, leaves)

        def run(namespaces: Namespaces, stand_ins: list[Any]) -> Any:
            dynamic = trees.unflatten(structure, iter(stand_ins))
            fixed = [namespaces.fixed(x) if new is None else x for x, new in zip(args, dynamic[0], strict=True)]
            named = {name: x if name in dynamic[1] else namespaces.fixed(x) for name, x in kwargs.items()}
            positional, named = with_dynamic(fixed, named, dynamic)
            return namespaces.callable(self._function)(*positional, **named)

        traced = Traced(self._name, run, leaves, self._warns, to_lower)
        self._warns = traced.trace.warns
        return traced

    def lower(self, /, *args: Any, **kwargs: Any) -> Computation:
        """The computation for such arguments, with a parameter for each array and number among them."""
        module = self._traced(args, kwargs, to_lower=True).lowered()
        return ClientLibrary.get_or_create_local_client(self._platform).load_module(module)

    def clear_cache(self) -> None:
        """Forgets what was traced and compiled."""
        self._latest, self._calls = None, {}

    def __reduce__(self) -> Any:
        """As a function is pickled, if this has taken its name; or else as a copy with nothing compiled."""
        named = getattr(self._function, "__globals__", {}).get(self._name) is self
        return self._name if named else (Jitted, (self._function, *self._options))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jitted function {self._name}>"


def _require_traceable(name: str, leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        if not (
            type(leaf) in ARRAY_TYPES or is_number(leaf) or isinstance(leaf, _IMMUTABLE) or draws.is_generator(leaf)
        ):
            raise InvalidArgumentError(
                f"{name}: an argument of type {type(leaf).__name__} cannot be traced. Pass NumPy arrays and numbers, "
                "in tuples, lists, dicts and dataclasses; or name it in static_argnums or static_argnames"
            )
