"""Gives a traced function, and the Python functions that it names, globals and closures of their own.

NumPy's protocols do not reach `np.zeros` or `np.random`, nor an array that is only a global. So a copy of the function
is run, in which a module is a stand-in that makes traced arrays, and any other name is a host value, read on each call.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from xlacore.numpy import draws, refusals
from xlacore.numpy.array import Array, as_array, as_python, python_type
from xlacore.numpy.calls import call, lowering_of
from xlacore.numpy.dispatch import StandIn
from xlacore.numpy.inputs import ARRAY_TYPES, Inputs
from xlacore.numpy.scalars import Scalar, is_number, on_host
from xlacore.numpy.tracing import HostValue, Trace

_NUMERIC_LIBRARIES = ("numpy", "scipy", "math", "cmath")
# Python's names for what NumPy calls otherwise.
_MATH_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "float_power"}


class Namespaces:
    def __init__(self, trace: Trace, inputs: Inputs) -> None:
        self._trace, self._inputs = trace, inputs
        self._functions: dict[types.FunctionType, types.FunctionType] = {}
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, tuple[types.CellType, types.CellType, Any]] = {}  # The original, its copy, its stand-in.
        self._watch = draws.Watch()
        imports = {"__import__": lambda *args: self.fixed(builtins.__import__(*args))}
        self.builtins = {**vars(builtins), **_BUILTINS, **imports}

    def stand_in(self, host: HostValue) -> Any:
        """For an argument's leaf, or what a name holds."""
        value = host.value
        if type(value) in ARRAY_TYPES:
            return self._inputs.stand_in(host)
        if is_number(value):
            return Scalar(host)
        if draws.is_generator(value):
            return draws.Source(host, self._inputs, self._watch)
        host.is_pinned = True
        return self.fixed(value)

    def read_afresh(self, read: Callable[[], Any]) -> Any:
        if isinstance(value := read(), StandIn):  # A function that was defined in the trace has closed over it.
            return value
        return self.stand_in(self._trace.add(HostValue(value, read)))

    def fixed(self, value: Any) -> Any:
        """For an object that is the same in every call."""
        if type(value) is types.MethodType and type(value.__func__) is types.FunctionType and not _library_of(value):
            self._watch.add(value.__self__)
            return types.MethodType(self.fixed(value.__func__), value.__self__)
        if type(value) is functools.partial:
            self._watch.add(value)
            return functools.partial(self.fixed(value.func), *value.args, **value.keywords)
        if draws.is_random(value):
            return draws.Source(self._trace.add(HostValue(value, is_pinned=True)), self._inputs, self._watch)
        library = _library_of(value)
        if isinstance(value, types.ModuleType):
            return value if library and library not in _NUMERIC_LIBRARIES else _Module(value, self)
        if library in _NUMERIC_LIBRARIES:
            return _from_library(value, library)
        if type(value) is types.FunctionType and not library:
            return self._function(value)
        self._watch.add(value)
        return value

    def callable(self, function: Any) -> Any:
        """For what `jit` was given."""
        method = getattr(type(function), "__call__", None)  # noqa: B004
        is_object = type(method) is types.FunctionType and not _library_of(method)
        return self.fixed(types.MethodType(method, function) if is_object else function)  # type: ignore[arg-type]

    def as_traced(self, function: Any) -> Any:
        """For the function of a host value, so that it takes traced arrays too."""
        return _BUILTINS.get(getattr(function, "__name__", "")) or self.fixed(function)

    def require_no_hidden_draws(self) -> None:
        self._watch.require_unchanged()

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        if type(function.__globals__) is _Globals:
            return function
        if function not in self._functions:
            cells = function.__closure__ or ()
            fresh = [cell for cell in cells if id(cell) not in self._cells]
            self._cells.update({id(cell): (cell, types.CellType(), None) for cell in fresh})
            closure = tuple(self._cells[id(cell)][1] for cell in cells)
            copy = types.FunctionType(
                function.__code__, self.globals(function.__globals__), function.__name__, function.__defaults__, closure
            )
            copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
            self._watch.add((function.__defaults__, function.__kwdefaults__))
            self._functions[function] = copy
            for cell in fresh:  # Only now, since one may hold the function itself.
                own = self._cells[id(cell)][1]
                with contextlib.suppress(ValueError):  # It is empty.
                    own.cell_contents = self.read_afresh(functools.partial(getattr, cell, "cell_contents"))
                    self._cells[id(cell)] = cell, own, own.cell_contents
        return self._functions[function]

    def globals(self, real: dict[str, Any]) -> _Globals:
        if id(real) not in self._globals:
            self._globals[id(real)] = _Globals(real, self)
        return self._globals[id(real)]

    def store_names(self) -> list[HostValue]:
        """Passes on what the function assigned to globals and closures. Gives the numbers that it has so replaced."""
        stores: list[tuple[Callable[[Any], None], Any, Any]] = []
        for each in self._globals.values():
            for name in each.keys() - _Globals.OWN_NAMES:
                stores.append((functools.partial(each.real.__setitem__, name), each.given.get(name), each[name]))
        for cell, own, given in self._cells.values():
            with contextlib.suppress(ValueError):
                stores.append((functools.partial(setattr, cell, "cell_contents"), given, own.cell_contents))
        stores = [(store, old, new) for store, old, new in stores if new is not old]
        if any(type(new) is Array or type(old) is Array for _, old, new in stores):
            raise refusals.refusal(
                "the function assigns an array to a global or a closure's variable, which would happen only once",
                "Return it, or write into the array that is there, as in `a[...] = b`",
            )
        for store, _, new in stores:
            store(new.host.value if type(new) is Scalar else new)
        return [old.host for _, old, _ in stores if type(old) is Scalar]


class _Globals(dict[str, Any]):
    """It holds only what the function assigns."""

    OWN_NAMES = frozenset({"__builtins__", "__name__", "__package__", "__spec__", "__warningregistry__"})

    def __init__(self, real: dict[str, Any], namespaces: Namespaces) -> None:
        super().__init__(
            {name: real[name] for name in self.OWN_NAMES if name in real}, __builtins__=namespaces.builtins
        )
        self.real, self._namespaces = real, namespaces
        self.given: dict[str, Any] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.given:
            if name not in self.real:
                raise KeyError(name)
            self.given[name] = self._namespaces.read_afresh(functools.partial(self.real.get, name))
        return self.given[name]


class _Module:
    def __init__(self, module: types.ModuleType, namespaces: Namespaces) -> None:
        self.__stands_for__, self.__namespaces = module, namespaces

    def __getattr__(self, name: str) -> Any:
        module, namespaces = self.__stands_for__, self.__namespaces
        value = getattr(module, name)
        if name.startswith("__") or (_library_of(module) and not callable(value) and is_number(value)):
            return value
        if _library_of(module) or name not in vars(module):
            setattr(self, name, found := namespaces.fixed(value))
            return found
        return namespaces.globals(vars(module))[name]


class _Function:
    """One of NumPy's or SciPy's, a ufunc's method, or an object like `np.mgrid`."""

    def __init__(self, original: Any) -> None:
        self.__stands_for__ = original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(self.__stands_for__, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return call(type(self.__stands_for__).__getitem__, self.__stands_for__, key)

    def __getattr__(self, name: str) -> Any:
        return _Function(found) if callable(found := getattr(self.__stands_for__, name)) else found

    def __eq__(self, other: object) -> bool:
        return self.__stands_for__ is getattr(other, "__stands_for__", other)

    def __hash__(self) -> int:
        return hash(self.__stands_for__)


class _Type(type):
    """Of the stand-ins for types such as `float` and `np.float32`, which convert a traced value when called."""

    __stands_for__: type

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        original = cls.__stands_for__
        if original is np.ndarray:
            return call(original, *args, **kwargs)
        if args and all(type(x) is Scalar or is_number(x) for x in args) and Scalar in map(type, args):
            return on_host(original, *args)
        if not any(type(x) is Array and x.known() is None for x in args):
            return original(*args, **kwargs) if original.__module__ == "builtins" else call(original, *args, **kwargs)
        if original is complex and len(args) == 2:
            return as_python(args[0], complex) + 1j * as_python(args[1], complex)
        return as_python(args[0], original) if original.__module__ == "builtins" else as_array(args[0]).astype(original)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__stands_for__)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__stands_for__)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.__stands_for__, name)

    def __getitem__(cls, key: Any) -> Any:
        return cls.__stands_for__[key]  # type: ignore[index]

    def __eq__(cls, other: object) -> bool:
        return bool(getattr(other, "__stands_for__", other) == cls.__stands_for__)

    def __hash__(cls) -> int:
        return hash(cls.__stands_for__)


@functools.cache
def _type_for(original: type) -> _Type:
    """NumPy takes anything with a `dtype` for that dtype."""
    return _Type(original.__name__, (), {"__stands_for__": original, "dtype": np.dtype(original)})


def _from_library(value: Any, library: str) -> Any:
    if isinstance(value, type):
        is_concrete = value is np.ndarray or (
            issubclass(value, np.number | np.bool_) and value in np.sctypeDict.values()
        )
        return _type_for(value) if is_concrete else value
    if library in ("math", "cmath"):
        return functools.partial(_call_math, value)
    is_grid = type(value).__name__ in ("MGridClass", "OGridClass", "RClass", "CClass")
    return _Function(value) if callable(value) or is_grid else value


def _call_math(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if kwargs or not all(type(x) in (Scalar, Array) or is_number(x) for x in args):
        return function(*args, **kwargs)
    if not any(type(x) is Array and x.known() is None for x in args):
        return on_host(function, *(x.known() if type(x) is Array else x for x in args))
    name = function.__name__
    ufunc = getattr(np, _MATH_NAMES.get(name, name), None)
    if (
        type(ufunc) is not np.ufunc
        or ufunc.nin != len(args)
        or not lowering_of(ufunc)
        or name in ("remainder", "gcd", "lcm")
    ):
        raise refusals.unsupported(f"{function.__module__}.{name}", "Use NumPy's or SciPy's function")
    kind = float if function.__module__ == "math" else complex
    result = ufunc(*(as_python(x, kind) for x in args))
    return as_python(
        result, int if function in (math.floor, math.ceil, math.trunc) else type(result.dtype.type(0).item())
    )


def _extreme(original: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`max` or `min`, which on traced numbers chooses without a branch."""

    def choose(best: Any, other: Any) -> Any:
        if type(best) is not Array and type(other) is not Array:
            return on_host(original, best, other)
        chosen = np.where(beats(other, best), other, best)[()]
        is_python = python_type(best) and python_type(other)
        return as_python(chosen, type(chosen.dtype.type(0).item())) if is_python else chosen

    def extreme(*args: Any, **kwargs: Any) -> Any:
        are_numbers = all(type(x) is Scalar or is_number(x) or (type(x) is Array and not x.ndim) for x in args)
        if kwargs or len(args) < 2 or not are_numbers or all(map(is_number, args)):
            return original(*args, **kwargs)
        return functools.reduce(choose, args)

    return extreme


def _library_of(value: Any) -> str | None:
    """The package of a module or a function, unless that is the user's."""
    if type(value) is np.ufunc:
        return "numpy"
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    package = module.partition(".")[0] if isinstance(module, str) else None
    return package if package in (*_NUMERIC_LIBRARIES, "xlacore") or package in sys.stdlib_module_names else None


_BUILTINS = {kind.__name__: _type_for(kind) for kind in (int, float, complex)} | {
    "max": _extreme(max, operator.gt),
    "min": _extreme(min, operator.lt),
}
