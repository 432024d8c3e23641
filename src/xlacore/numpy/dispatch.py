"""Takes operators and NumPy's protocols to the one table of lowerings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


class Lowering(NamedTuple):
    function: Callable[..., Any]
    writes: bool  # Whether it changes its first argument.


# By NumPy's or SciPy's own function. SciPy's are named, so that it need not be imported.
LOWERINGS: dict[Any, Lowering] = {}

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift, "divmod": np.divmod,
}  # fmt: skip
_OTHER_OPERATORS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
OPERATORS: dict[str, np.ufunc] = _ARITHMETIC | _OTHER_OPERATORS


def name_of(function: Any) -> str:
    """Such as `sum`, `linalg.solve` or `ndarray.astype`."""
    if isinstance(function, str):
        return function
    if "." in getattr(function, "__qualname__", ""):
        return str(function.__qualname__)
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module.removeprefix('numpy')}.{function.__name__}".lstrip(".")


def lowers(*originals: Any, writes: bool = False) -> Callable[[Function], Function]:
    """Registers a function that takes the same arguments as those do. `out` is handled for it."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(originals, Lowering(function, writes)))
        return function

    return register


class StandIn:
    """What a traced function has in place of a value."""

    __slots__ = ()
    # `calls` supplies these, since it needs every kind of stand-in.
    call: ClassVar[Callable[..., Any]]
    call_operator: ClassVar[Callable[[str, tuple[Any, ...]], Any]]

    def operate(self, name: str, operands: tuple[Any, ...]) -> Any:
        return StandIn.call_operator(name, operands)

    def operate_in_place(self, name: str, other: Any) -> Any:
        return self.operate(name, (self, other))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return StandIn.call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return StandIn.call(function, *args, **kwargs)


def _define_operator(name: str) -> None:
    setattr(StandIn, f"__{name}__", lambda self, *other: self.operate(name, (self, *other)))
    if name in _ARITHMETIC:
        setattr(StandIn, f"__r{name}__", lambda self, other: self.operate(name, (other, self)))
        setattr(StandIn, f"__i{name}__", lambda self, other: self.operate_in_place(name, other))


for _name in OPERATORS:
    _define_operator(_name)
