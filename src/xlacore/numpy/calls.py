"""A call of one of NumPy's functions in a trace. NumPy itself runs it if all that it is given is known."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlacore.numpy import refusals
from xlacore.numpy.array import DTYPES, Array, Kind, adopted, as_array, leaves, new, python_type
from xlacore.numpy.dispatch import LOWERINGS, OPERATORS, Lowering, StandIn, name_of
from xlacore.numpy.masked import MASKED_LOWERINGS, Masked
from xlacore.numpy.scalars import Scalar, is_number, on_host
from xlacore.numpy.tracing import current
from xlacore.numpy.views import View

_SHAPED_BY_VALUES = frozenset((
    "nonzero", "flatnonzero", "argwhere", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "extract", "compress", "trim_zeros", "intersect1d", "union1d", "setdiff1d", "setxor1d",
))  # fmt: skip


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = list(leaves([*args, *kwargs.values()]))
    arrays = [x for x in given if type(x) is Array]
    scalars = [x for x in given if type(x) is Scalar and not x.host.is_pinned]
    if scalars and type(function) is np.ufunc and not kwargs and all(type(x) is Scalar or is_number(x) for x in args):
        return on_host(function, *args)
    lowering = lowering_of(function)
    is_known = Masked not in map(type, given) and all(x.known() is not None for x in arrays)
    if is_known and not (scalars and lowering):
        written = [x for x in leaves(_written(function, lowering, args, kwargs)) if type(x) is Array]
        # A loop's body runs many times, and a branch perhaps never.
        if all(x.memory.home is current().scope for x in written):
            return _in_numpy(function, args, kwargs, arrays, written)
    if lowering is None:
        name = name_of(function)
        raise refusals.shape_from_values(f"np.{name}") if name in _SHAPED_BY_VALUES else refusals.unsupported(name)
    if type(function) is np.ufunc:
        return lowering.function(function, *args, **kwargs)
    if type(owner := getattr(function, "__self__", None)) is np.ufunc:
        args = (owner, *args)
    return _lowered(function.__name__, lowering.function, args, kwargs)


def lowering_of(function: Any) -> Lowering | None:
    if type(getattr(function, "__self__", None)) is np.ufunc:
        return LOWERINGS.get(getattr(np.ufunc, function.__name__))
    found = LOWERINGS.get(function)
    if found is None and (
        type(function) is np.ufunc or getattr(function, "__module__", "").startswith("scipy.special")
    ):
        return LOWERINGS.get(f"scipy.special.{function.__name__}")
    return found


def _written(function: Any, lowering: Lowering | None, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    written = [kwargs.get("out"), *args[: bool(lowering and lowering.writes)]]
    return [*written, *args[function.nin :]] if type(function) is np.ufunc else written


_signature = functools.cache(inspect.signature)


def _lowered(name: str, lowering: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name in ("getitem", "setitem"):  # The commonest need nothing checked.
        return lowering(*args)
    try:
        arguments = _signature(lowering).bind(*args, **kwargs)
    except TypeError as error:
        raise refusals.unsupported(f"this call of {name} ({error})") from None
    if Masked in map(type, leaves([*args, *kwargs.values()])) and lowering not in MASKED_LOWERINGS:
        raise refusals.shape_from_values("what a mask selects")
    (out,) = leaves(arguments.arguments.get("out"))
    result = lowering(*args, **kwargs)
    if out is None or result is out:
        return result
    if as_array(out).shape != result.shape:
        raise ValueError(f"the output has the shape {out.shape}, and the result {result.shape}")
    np.copyto(out, result, casting="unsafe")
    return out


def _in_numpy(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], arrays: Sequence[Array], written: Sequence[Array]
) -> Any:
    originals: dict[int, Any] = {}  # By the identity of what NumPy is given for each.

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        if type(value) is slice:
            return slice(*map(plain, (value.start, value.stop, value.step)))
        if type(value) is not Array:
            return value.pinned() if type(value) is Scalar else getattr(value, "__stands_for__", value)
        known = value.known()
        if value.is_writeable and any(value is x for x in written):
            known.flags.writeable, value.memory.value = True, None
        originals[id(known)] = value, known
        return known

    def traced(result: Any) -> Any:
        if isinstance(result, list | tuple) and np.ndarray in map(type, result):
            return getattr(result, "_make", type(result))(map(traced, result))
        if type(result) is not np.ndarray or result.dtype not in DTYPES:
            return result
        if id(result) in originals:
            return originals[id(result)][0]
        for x in arrays:
            if x.memory.known is not None and np.may_share_memory(result, x.memory.known):
                return _known_view(function, result, x, x.memory.known, args, kwargs)
        outside = (x for x in leaves([*args, *kwargs.values()]) if type(x) is np.ndarray)
        return result if any(np.may_share_memory(result, x) for x in outside) else adopted(result)

    return traced(function(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()}))


def _known_view(function: Any, result: Any, x: Array, base: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A lowering knows which views may be written to, and which are of a complex number's parts."""
    if (lowering := lowering_of(function)) is not None:
        return lowering.function(*args, **kwargs)
    if result.dtype != base.dtype:
        raise refusals.unsupported("a view of another type")
    return x.viewed(View.within(result, base))


def call_operator(name: str, operands: tuple[Any, ...]) -> Any:
    if name in ("eq", "ne") and any(x is None or type(x) is str for x in operands):
        return NotImplemented
    if not all(map(python_type, operands)):
        return call(OPERATORS[name], *operands)
    # Among Python's own numbers, a bool counts as an integer, and the result is one of them again.
    if name not in ("and", "or", "xor"):
        operands = tuple(_as_python(x.astype(int)) if type(x) is Array and x.dtype == bool else x for x in operands)
    if name in ("truediv", "floordiv", "mod", "divmod") and isinstance(operands[1], StandIn):
        current().check(as_array(operands[1]).read() == 0, lambda _: ZeroDivisionError("division by zero"))
    result = call(OPERATORS[name], *operands)
    return tuple(map(_as_python, result)) if type(result) is tuple else _as_python(result)


def _as_python(x: Any) -> Any:
    return new(x.read(), Kind.PYTHON) if type(x) is Array else x.item()


StandIn.call = staticmethod(call)
StandIn.call_operator = staticmethod(call_operator)
