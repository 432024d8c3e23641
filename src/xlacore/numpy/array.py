"""A traced array, and the conversions between operands of any kind and instructions."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.traced import number_as
from xlacore.element_type import PRED, S32, S64, ElementType
from xlacore.hlo import compose
from xlacore.hlo.term import Term
from xlacore.numpy import refusals, views
from xlacore.numpy.dispatch import OPERATORS, StandIn
from xlacore.numpy.scalars import PYTHON_NUMBERS, Scalar, is_number
from xlacore.numpy.tracing import Memory, constant, current
from xlacore.numpy.views import View
from xlacore.shape import Dimensions

DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class Kind(enum.Enum):
    """What NumPy would have in its place."""

    ARRAY = enum.auto()
    SCALAR = enum.auto()
    PYTHON = enum.auto()  # A number such as a loop's counter. It takes the type of the array that it meets.


class Array(StandIn):
    """`part` makes it the real or the imaginary part of its memory."""

    __slots__ = ("dtype", "is_writeable", "kind", "layout", "memory", "part")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, memory: Memory, view: View, dtype: np.dtype[Any], kind: Kind = Kind.ARRAY) -> None:
        self.memory, self.layout, self.dtype, self.kind = memory, view, dtype, kind
        self.part: str | None = None
        self.is_writeable = kind is Kind.ARRAY

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance`, in the function that is traced."""
        return {Kind.ARRAY: np.ndarray, Kind.SCALAR: self.dtype.type}.get(self.kind) or _PYTHON_TYPES[self.dtype.kind]

    def viewed(self, view: View) -> Array:
        other = Array(self.memory, view, self.dtype)
        other.part, other.is_writeable = self.part, self.is_writeable
        return other

    def shadow(self) -> NDArray[Any]:
        return self.layout.of(views.shadow_base(self.memory))

    def viewed_like(self, shadow: NDArray[Any]) -> Array:
        """From a view of its shadow."""
        return self.viewed(View.within(shadow, views.shadow_base(self.memory))._replace(shifts=self.layout.shifts))

    def known(self) -> Any:
        """Its value, if that is the same in every run. An array cannot be written to."""
        if self.memory.known is None or self.layout.shifts:
            return None
        value = self.layout.of(self.memory.known)
        value.flags.writeable = False
        value = getattr(value, self.part) if self.part else value
        return value if self.kind is Kind.ARRAY else value[()] if self.kind is Kind.SCALAR else value.item()

    def read(self) -> Term:
        if (known := self.known()) is not None and 2 * self.size <= math.prod(self.memory.sizes):
            return constant(np.asarray(known))
        value = views.read(self.memory.read(), self.layout)
        return value.apply(self.part) if self.part else value

    def write(self, value: Term) -> None:
        """The value has this array's type and dimensions."""
        if not self.is_writeable:
            raise ValueError("assignment destination is read-only")
        trace, whole = current(), self.memory.read()
        if self.part:
            old = views.read(whole, self.layout)
            real, imaginary = (value if part == self.part else old.apply(part) for part in ("real", "imag"))
            value = real.apply("complex", imaginary)
        if self.memory.is_callers and (trace.errors or trace.scope is not trace.outermost):
            # NumPy would have raised before it came here.
            value = (trace.failed_check.read() == 0).select(value, views.read(whole, self.layout))
        self.memory.write(whole := views.write(whole, self.layout, value))
        trace.count_call(whole)

    @property
    def shape(self) -> Dimensions:
        return self.layout.sizes

    @shape.setter
    def shape(self, sizes: Any) -> None:
        reshaped = self.reshape(sizes)
        if reshaped.memory is not self.memory:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy")
        self.layout = reshaped.layout

    ndim = property(lambda self: len(self.layout.sizes))
    size = property(lambda self: math.prod(self.layout.sizes))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    T = property(lambda self: StandIn.call(np.transpose, self))
    mT = property(lambda self: StandIn.call(np.matrix_transpose, self))
    real = property(lambda self: StandIn.call(np.real, self), lambda self, x: self.real.__setitem__(..., x))
    imag = property(lambda self: StandIn.call(np.imag, self), lambda self, x: self.imag.__setitem__(..., x))

    def __len__(self) -> int:
        return len(self.shadow())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return StandIn.call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        StandIn.call(operator.setitem, self, key, value)

    def operate_in_place(self, name: str, other: Any) -> Any:
        if self.kind is not Kind.ARRAY:
            return self.operate(name, (self, other))
        return StandIn.call(OPERATORS[name], self, other, out=(self,))

    def _value(self, refusal: Callable[[], Exception]) -> Any:
        if (known := self.known()) is None:
            raise refusal()
        return known

    def __bool__(self) -> bool:
        return bool(self._value(refusals.branch_on_value))

    def __index__(self) -> int:
        return operator.index(self._value(lambda: refusals.needs_value("a shape, a slice or a `range`")))

    def __int__(self) -> int:
        return int(self._value(lambda: refusals.needs_value("Python's `int`")))

    def __float__(self) -> float:
        return float(self._value(lambda: refusals.needs_value("code outside the trace")))

    def __complex__(self) -> complex:
        return complex(self._value(lambda: refusals.needs_value("Python's `complex`")))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value(lambda: refusals.needs_value("code outside the trace")), dtype, copy=copy)

    def __round__(self, digits: int | None = None) -> Any:
        return as_python(np.rint(self), int) if digits is None else np.round(self, digits)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy(order="K")

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        """A method is the function of that name, or else is in the table as `np.ndarray`'s own."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if not callable(method := getattr(np.ndarray, name)):
            return getattr(self._value(lambda: refusals.unsupported(f"the attribute `{name}`")), name)
        if name in ("conj", "conjugate"):
            return lambda: np.conjugate(self) if self.dtype.kind == "c" else self
        return functools.partial(StandIn.call, getattr(np, name) if name in AS_FUNCTIONS else method, self)


AS_FUNCTIONS = frozenset((
    "all", "any", "argmax", "argmin", "argsort", "choose", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min",
    "nonzero", "prod", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace",
    "var",
))  # fmt: skip


def new(value: Term, kind: Kind | None = None, order: Sequence[int] | None = None) -> Any:
    """An array of its own, whose dimensions lie in that order. Without a `kind`, one of rank 0 is a scalar."""
    current().count_call(value)
    sizes = value.shape.dimensions
    memory = Memory(value if order is None else value.transpose(order))
    strides = views.row_major_strides(memory.sizes)
    view = View(sizes, strides if order is None else tuple(strides[list(order).index(d)] for d in range(len(sizes))))
    return Array(memory, view, value.element_type.dtype, kind or (Kind.ARRAY if sizes else Kind.SCALAR))


def adopted(array: NDArray[Any]) -> Array:
    """One that NumPy has just made, which the function may go on to assign traced values to."""
    base = np.require(array.transpose(order := views.memory_order(array.strides)), requirements=["C", "W"])
    return Array(Memory(base), View.within(base.transpose(np.argsort(order).tolist()), base), array.dtype)


def as_python(value: Any, kind: type) -> Any:
    """As `int(value)` and the like."""
    x = as_array(value)
    if x.size != 1:
        raise TypeError("only length-1 arrays can be converted to Python scalars")
    return new(term(x, np.dtype(kind)).reshape(()), Kind.PYTHON)


def python_type(value: Any) -> type | None:
    """Of a Python number, or of a stand-in for one."""
    kind = value.__class__ if type(value) in (Scalar, Array) else type(value)
    return kind if kind in PYTHON_NUMBERS else None


def dtype_of(value: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any]
    if type(value) is Scalar or is_number(value):
        dtype = np.asarray(value.host.value if type(value) is Scalar else value).dtype
    else:
        dtype = as_array(value).dtype
    return dtype


def result_type(*values: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.result_type(*(kind() if (kind := python_type(x)) else dtype_of(x) for x in values))
    return dtype


def inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What a mean of such numbers is."""
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def as_array(value: Any) -> Any:
    """As `np.asarray`, but a scalar stays one."""
    if type(value) is Array:
        return value
    if type(value) in (list, tuple) and any(isinstance(x, StandIn) for x in leaves(value)):
        parts = list(map(as_array, value))
        dtype = np.result_type(*(part.dtype for part in parts))
        if len({part.shape for part in parts}) > 1:
            raise ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")
        return new(concatenated([term(part, dtype)[None] for part in parts], 0))
    return new(term(value), None if type(value) is Scalar or is_number(value) else Kind.ARRAY)


def leaves(value: Any) -> Iterator[Any]:
    """Of nested lists, tuples and slices."""
    if type(value) in (list, tuple, slice):
        for each in (value.start, value.stop, value.step) if type(value) is slice else value:
            yield from leaves(each)
    else:
        yield value


def term(value: Any, dtype: Any = None) -> Term:
    """Any operand as an instruction, converted as by `astype`. A Python integer must fit the type."""
    dtype = None if dtype is None else np.dtype(dtype)
    if type(value) is Scalar:
        if value.host.is_pinned:
            return term(value.host.value, dtype)
        trace = current()
        converted = trace.derive(number_as, value.host, trace.literal(_checked(dtype or dtype_of(value))))
        return trace.parameter(converted).read()
    if type(value) is Array or (type(value) in (list, tuple) and any(isinstance(x, StandIn) for x in leaves(value))):
        x = as_array(value)
        if dtype is not None and x.kind is Kind.PYTHON and x.dtype.kind == "i" and dtype.kind in "iu":
            _check_fits(x.read(), dtype)
        return x.read() if dtype is None else cast(x.read(), dtype)
    if isinstance(value, StandIn):
        raise refusals.shape_from_values("what a mask selects")
    if isinstance(value, np.ma.MaskedArray | np.matrix):
        raise refusals.unsupported(f"an operand of type {type(value).__name__}", "Make it a plain array")
    array = np.asarray(value, dtype)
    _checked(array.dtype.newbyteorder("="))
    return constant(array)


def _checked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in DTYPES:
        raise refusals.unsupported(f"the type {dtype}", "Use booleans, or numbers of at most 64 bits in each part")
    return dtype


def _check_fits(value: Term, dtype: np.dtype[Any]) -> None:
    limits, widest = np.iinfo(dtype), np.iinfo(np.int64)
    if dtype != np.int64:
        is_outside = (value < limits.min) | (value > min(limits.max, widest.max))
        current().check(is_outside, lambda n: OverflowError(f"Python integer {n} out of bounds for {dtype}"), value)


def cast(x: Term, dtype: Any) -> Term:
    own, wanted = x.element_type, ElementType.of(_checked(np.dtype(dtype)))
    if wanted is PRED and own is not PRED:
        return x != 0
    if own.kind in "fc" and wanted.is_integer and (wanted.bits < 32 or (wanted.bits == 32 and not wanted.is_signed)):
        x = x.astype(S32 if wanted.bits < 32 else S64)  # So that it wraps, as NumPy's does, and does not saturate.
    return x.astype(wanted)


def full(value: complex, sizes: Sequence[int], dtype: Any) -> Term:
    return term(np.asarray(value).astype(dtype)).broadcast_to(sizes)


def iota(sizes: Sequence[int], dimension: int = 0, dtype: Any = np.int64) -> Term:
    return Term(compose.iota(ElementType.of(np.dtype(dtype)), sizes, dimension))


def concatenated(parts: Sequence[Term], axis: int) -> Term:
    return parts[0].apply("concatenate", *parts[1:], dimension=axis)
