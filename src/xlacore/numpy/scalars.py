"""Numbers that are passed in or named as globals. Python itself does their arithmetic, before each run.

So they keep Python's meaning, with its long integers and its errors, and only what meets an array becomes a parameter.
Asking one for its value *pins* it: the program then holds only for that value, and another is traced anew.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xlacore.numpy import dispatch
from xlacore.numpy.refusals import refusal
from xlacore.numpy.tracing import HostValue, current

PYTHON_NUMBERS = (bool, int, float, complex)


def is_number(value: Any) -> bool:
    """Of a kind that `jit` traces. A stand-in is none."""
    return type(value) in PYTHON_NUMBERS or issubclass(type(value), np.number | np.bool_)


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """A pure function of `Scalar`s and numbers."""
    trace = current()
    result = trace.derive(function, *(x.host if type(x) is Scalar else trace.literal(x) for x in operands))
    if type(result.value) is tuple:
        return tuple(on_host(operator.getitem, Scalar(result), k) for k in range(len(result.value)))
    return result.value if result.is_pinned else Scalar(result)


class Scalar(dispatch.StandIn):
    __slots__ = ("host",)

    def __init__(self, host: HostValue) -> None:
        self.host = host

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.host.value)

    def pinned(self) -> Any:
        if self.host.is_drawn:
            raise refusal("a random number decides a shape or a branch here", "Write np.where or xlacore.cond")
        self.host.pin()
        return self.host.value

    def __bool__(self) -> bool:
        """Only the answer is pinned, so a test has two programs at the most."""
        if self.host.is_drawn:
            self.pinned()
        answer = current().derive(bool, self.host)
        answer.is_pinned = True
        return bool(answer.value)

    def __index__(self) -> int:
        operator.index(self.host.value)
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __complex__(self) -> complex:
        return complex(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __format__(self, specification: str) -> str:
        return format(self.pinned(), specification)

    def __str__(self) -> str:
        return str(self.pinned())

    def __repr__(self) -> str:
        return f"<traced {self.host.value!r}>"

    def __round__(self, *digits: int) -> Any:
        return on_host(round, self, *digits)

    def __floor__(self) -> Any:
        return on_host(math.floor, self)

    def __ceil__(self) -> Any:
        return on_host(math.ceil, self)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.host.value, name) if not name.startswith("__") else object.__getattribute__(self, name)
        if name in ("real", "imag"):
            return on_host(getattr, self, name)
        if callable(found):
            return lambda *operands: on_host(getattr(type(self.host.value), name), self, *operands)
        return found if name in ("dtype", "shape", "ndim", "size") else getattr(self.pinned(), name)

    def operate(self, name: str, operands: tuple[Any, ...]) -> Any:
        if all(type(x) is Scalar or is_number(x) for x in operands):
            return on_host(divmod if name == "divmod" else getattr(operator, f"__{name}__"), *operands)
        if any(type(x) in (list, tuple, str) for x in operands) and type(self.host.value) in PYTHON_NUMBERS:
            return getattr(operator, f"__{name}__")(*(x.pinned() if x is self else x for x in operands))
        return super().operate(name, operands)
