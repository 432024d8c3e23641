"""A jitted function: its cache, and the path of a call."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from xlacore.backends.platform import Platform
from xlacore.client.computation import Computation
from xlacore.client.library import ClientLibrary
from xlacore.client.local import LocalClient
from xlacore.client.signatures import StaticArguments, listed, remember, with_dynamic
from xlacore.errors import FailedPreconditionError
from xlacore.jax import debugging, leaves, lowering
from xlacore.jax.internals import debug_infs, debug_nans, disable_jit, is_outside_transformations, trace_context

_flatten = jax.tree_util.default_registry.flatten
_ndarray = np.ndarray
_PLAIN_KINDS = (np.ndarray, bool, int, float, complex)

# Gives the result, or None without running anything if the arguments are not of its program's signature.
_Attempt = Callable[..., Any] | None
_Callers = dict[Hashable, tuple[Callable[..., Any], _Attempt]]  # By the kinds of the leaves.


def jit(
    function: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] | None = (),
    static_argnames: str | Iterable[str] | None = (),
    donate_argnums: int | Iterable[int] | None = (),
    donate_argnames: str | Iterable[str] | None = (),
    platform: Platform | str | None = None,
    keep_on_device: bool = False,
) -> Jitted:
    """`function`, compiled by xlacore once for each signature.

    Leaves are NumPy arrays, `jax.Array`s, Python scalars or `GlobalData`. Results are NumPy arrays, or `GlobalData`
    with `keep_on_device`. Under a JAX transformation, it just calls `function`.
    """
    return Jitted(
        function,
        listed(static_argnums),
        listed(static_argnames),
        listed(donate_argnums),
        platform,
        keep_on_device,
        listed(donate_argnames),
    )


class _Program:
    """What one signature compiles to."""

    def __init__(self, client: LocalClient, lowered: lowering.Lowered, keep_on_device: bool) -> None:
        self.client = client
        self.executable = client.compile(client.load_module(lowered.module))
        self.kept_leaves = lowered.kept_leaves
        self._has_effect = lowered.module.entry.has_effect
        self._is_bare = len(lowered.result_types) == 1
        self._unflatten = lowered.result_tree.unflatten
        self._converters = [(k, c) for k, c in enumerate(map(leaves.result_converter, lowered.result_types)) if c]
        self.run: Callable[..., Any] = self._run_on_device if keep_on_device else self._run
        # An array, or a flat tuple of them, is just what the executable returns.
        as_returned = jax.tree.structure(0 if self._is_bare else (0,) * len(lowered.result_types))
        if not (keep_on_device or self._converters) and lowered.result_tree == as_returned:
            self.run = self.executable

    def _run(self, *arguments: Any) -> Any:
        results = self.executable(*arguments)
        return self._assemble((results,) if self._is_bare else results)

    def _run_on_device(self, *arguments: Any) -> Any:
        data = self.executable.run(arguments, wait=self._has_effect)
        return self._assemble((data,) if self._is_bare else self.client.deconstruct_tuple(data))

    def _assemble(self, results: Sequence[Any]) -> Any:
        if self._converters:
            results = list(results)
            for position, convert in self._converters:
                results[position] = convert(results[position])
        return self._unflatten(results)

    def caller(self, arguments: Sequence[Any], is_flat: bool) -> tuple[Callable[..., Any], _Attempt]:
        """What runs the program on leaves of the same kinds as these; and, if it can, on arguments of any kind."""
        run, parameters = self.run, self.executable.program_shape.parameters
        plan = [
            (k, leaves.argument_converter(arguments[k], p)) for k, p in zip(self.kept_leaves, parameters, strict=True)
        ]
        conversions = [(k, type(arguments[k]), getattr(arguments[k], "dtype", None), c) for k, c in plan if c]
        attempt: _Attempt = None
        if len(plan) == len(arguments):
            # JAX's own types can be weak or not, which only a full key tells apart.
            if is_flat and run is self.executable and all(kind in _PLAIN_KINDS for _, kind, _, _ in conversions):
                attempt = _converting(self.executable.attempt, conversions, len(plan))
            if not conversions:
                return run, attempt
        return lambda *given: run(*[convert(given[k]) if convert else given[k] for k, convert in plan]), attempt


def _converting(attempt: Callable[..., Any], conversions: Sequence[tuple[int, Any, Any, Any]], count: int) -> _Attempt:
    def convert_and_attempt(*given: Any) -> Any:
        if len(given) != count:
            return None
        values = list(given)
        for position, kind, dtype, convert in conversions:
            value = values[position]
            if type(value) is not kind or (dtype is not None and value.dtype is not dtype):
                return None
            values[position] = convert(value)
        return attempt(*values)

    return convert_and_attempt if conversions else attempt


class Jitted:
    """What `jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: tuple[int, ...],
        static_argnames: tuple[str, ...],
        donate_argnums: tuple[int, ...],
        platform: Platform | str | None,
        keep_on_device: bool,
        donate_argnames: tuple[str, ...] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = static_argnums, static_argnames, donate_argnums, platform, keep_on_device, donate_argnames
        self._tracer = jax.jit(  # It checks the options, and never compiles.
            function,
            static_argnums=static_argnums or None,
            static_argnames=static_argnames or None,
            donate_argnums=donate_argnums or None,
            donate_argnames=donate_argnames or None,
        )
        self._static = StaticArguments(function, static_argnums, static_argnames)
        self._has_static = bool(static_argnums or static_argnames)
        self._platform = platform
        self._keep_on_device = keep_on_device
        # JAX's options seldom change, and comparing them is much cheaper than hashing them.
        self._latest: tuple[Hashable, _Callers] = (None, {})
        self._callers: dict[Hashable, _Callers] = {}  # By options.
        self._direct: tuple[Hashable, _Attempt] = (None, None)
        self._programs: dict[Hashable, _Program] = {}  # By options and types.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_outside_transformations():
            return self._function(*args, **kwargs)
        if debug_nans.value or debug_infs.value:
            return self._call_checked(args, kwargs)
        # Most calls are like the last one, and the executable checks arrays faster than a key can be made of them.
        context, direct = self._direct
        if direct and not kwargs and trace_context() == context and (result := direct(*args)) is not None:
            return result
        context, callers = self._latest
        if trace_context() != context:
            context = trace_context()
            callers = self._callers.setdefault(context, {})
            self._latest = context, callers
        arguments: Sequence[Any]
        if kwargs or self._has_static:
            dynamic, static = self._static.split(args, kwargs)
            arguments, tree = _flatten(dynamic)
            key: list[Hashable] = [tree, static]
        else:
            arguments, tree = _flatten(args)
            key = [tree, None]
        for leaf in arguments:
            key.append((leaf.shape, leaf.dtype) if type(leaf) is _ndarray else leaves.kind_of(leaf))
        entry = callers.get(signature := tuple(key))
        if entry is None:
            if disable_jit.value:  # Its trace context never has an entry.
                return self._call_op_by_op(args, kwargs)
            is_flat = key[1] is None and tree == jax.tree.structure((0,) * len(args))
            entry = self._program((context, *key[:2]), args, kwargs, arguments).caller(arguments, is_flat)
            remember(callers, signature, entry)
        caller, attempt = entry
        self._direct = context, attempt
        try:
            return caller(*arguments)
        except FailedPreconditionError:
            client = self._client()
            if all(program.client is client for program in list(self._programs.values())):
                raise
        self.clear_cache()  # The client that compiled it has been destroyed.
        return self(*args, **kwargs)

    def _call_checked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = self._map_dynamic(debugging.on_host, args, kwargs)
        if disable_jit.value:
            return self._call_op_by_op(args, kwargs)
        with debugging.unchecked():
            results = self(*args, **kwargs)
        if (value := debugging.invalid_value(results)) is None:
            return results
        with jax.disable_jit():  # JAX then raises at the op that is at fault.
            self._call_op_by_op(args, kwargs)
        raise FloatingPointError(
            f"invalid value ({value}) encountered in the results of {getattr(self, '__name__', self._function)}; "
            "run op by op, no operation made one, so look at its arguments and constants"
        )

    def _call_op_by_op(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """JAX runs the function, and its results take the form that a compiled program's have."""

        def convert(leaf: Any) -> Any:
            dtype = leaves.type_of(leaf)[1]
            if leaves.is_key(dtype) or dtype == jax.dtypes.float0:
                return leaf
            array = np.array(leaf, dtype)
            return self._client().transfer_to_server(array) if self._keep_on_device else array

        args, kwargs = self._map_dynamic(debugging.as_jax_arrays, args, kwargs)
        return jax.tree.map(convert, self._function(*args, **kwargs))

    def _map_dynamic(
        self, convert: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with those that are not static converted as one tree."""
        return with_dynamic(args, kwargs, convert(self._static.split(args, kwargs)[0]))

    def __repr__(self) -> str:
        return f"<jitted JAX function {getattr(self, '__name__', self._function)}>"

    def lower(self, /, *args: Any, **kwargs: Any) -> Computation:
        """The computation for these arguments, with a parameter for each leaf that is not static."""
        arguments = _flatten(self._static.split(args, kwargs)[0])[0]
        return self._client().load_module(lowering.with_every_leaf(self._lower(args, kwargs), arguments))

    def clear_cache(self) -> None:
        """Forgets what was traced and compiled."""
        self._latest, self._callers, self._programs = (None, {}), {}, {}
        self._direct = (None, None)
        self._tracer.clear_cache()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with nothing compiled."""
        return Jitted, (self._function, *self._options)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _client(self) -> LocalClient:
        return ClientLibrary.get_or_create_local_client(self._platform)

    def _program(
        self, setting: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], arguments: Sequence[Any]
    ) -> _Program:
        signature = (setting, *map(leaves.type_of, arguments))
        if (program := self._programs.get(signature)) is None:
            program = _Program(self._client(), self._lower(args, kwargs), self._keep_on_device)
            remember(self._programs, signature, program)
        return program

    def _lower(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> lowering.Lowered:
        def described(value: Any) -> Any:
            flat, tree = _flatten(value)
            accepted = list(map(leaves.traceable, flat))
            return (
                value if all(new is old for new, old in zip(accepted, flat, strict=True)) else tree.unflatten(accepted)
            )

        return lowering.lower(self._tracer, tuple(map(described, args)), {k: described(v) for k, v in kwargs.items()})
