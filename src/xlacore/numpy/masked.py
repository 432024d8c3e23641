"""What a traced mask selects. Its length is not known, so it keeps every element, and the mask.

That serves for elementwise arithmetic, for reductions, and for assignment through the same mask: `a[a < 0] *= 2`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from xlacore.hlo.ir import Instruction
from xlacore.hlo.structure import attributes_key
from xlacore.hlo.term import Term
from xlacore.numpy import refusals
from xlacore.numpy.dispatch import OPERATORS, Function, StandIn

_MAX_COMPARED = 256  # Pairs of instructions, to see that two masks are one.
MASKED_LOWERINGS: set[Callable[..., Any]] = set()


class Masked(StandIn):
    """The first dimensions of `values` are those of the mask."""

    __slots__ = ("mask", "place", "values")

    def __init__(self, mask: Any, values: Any) -> None:
        self.mask, self.values, self.place = mask, values, refusals.users_line()

    dtype = property(lambda self: self.values.dtype)
    ndim = property(lambda self: self.values.ndim - self.mask.ndim + 1)

    @property
    def where(self) -> Any:
        return self.mask[(..., *[None] * (self.ndim - 1))]

    def as_reduction(self, axis: Any, keepdims: bool, where: Any) -> tuple[Any, Any, Any]:
        """The array, the axes and the `where` of a reduction that takes in the selected dimension."""
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        if 0 not in axes or where is not True or (keepdims and self.mask.ndim > 1):
            raise refusals.shape_from_values("what a mask selects")
        return self.values, (*range(self.mask.ndim), *(d + self.mask.ndim - 1 for d in axes if d)), self.where

    def operate_in_place(self, name: str, other: Any) -> Any:
        result = StandIn.call(OPERATORS[name], self, other)
        np.copyto(self.values, result.values)
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "astype":
            return lambda *args, **kwargs: Masked(self.mask, self.values.astype(*args, **kwargs))
        if name in ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all"):
            return functools.partial(StandIn.call, getattr(np, name), self)
        return object.__getattribute__(self, name) if name.startswith("_") else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusals.shape_from_values("what a mask selects")

    __len__ = __iter__ = __bool__ = __getitem__ = __setitem__ = __array__ = _refuse


def accepts_masked(lowering: Function) -> Function:
    MASKED_LOWERINGS.add(lowering)
    return lowering


def require_same_mask(first: Term, second: Term, what: str = "what another mask selects") -> None:
    """They may have been computed twice, as in `a[a > 0] = 1 / a[a > 0]`."""
    pending, seen = [(first.instruction, second.instruction)], set[tuple[Instruction, Instruction]]()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        is_alike = (a.opcode, a.shape, len(a.operands)) == (b.opcode, b.shape, len(b.operands))
        if (
            not is_alike
            or a.opcode == "parameter"
            or attributes_key(a) != attributes_key(b)
            or len(seen) > _MAX_COMPARED
        ):
            raise refusals.shape_from_values(what)
        pending += zip(a.operands, b.operands, strict=True)
