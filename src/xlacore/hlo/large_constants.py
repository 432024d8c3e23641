"""Large constants, such as weights. Code is generated without their values, so programs that differ in them share it.

The compiler gets a `Withheld` in place of each one's array. Whatever reads it all the same gets the right values, and
leaves a mark which keeps that code out of the cache.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import ElementType
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.shape import Shape, array_shape

# Smaller constants are coefficients and tables, whose values simplify the code around them.
LARGE_BYTES = 4096
_ALIGNMENT = 64  # A cache line, which no vector of a panel then straddles.


def is_large(shape: Shape) -> bool:
    """A complex array is large if its real and its imaginary part each are."""
    return shape.nbytes > LARGE_BYTES * (2 if shape.element_type.is_complex else 1)


# Ways for a pass to change a constant without reading it. They can be taken again from another program's constant.
_VIEWS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "real": np.real,
    "imag": np.imag,
    "bytes": lambda array: array.view(np.uint8),
    "nibbles": lambda array: array[:, 0] & 15 | array[:, 1] << 4,
}


class Rearrangement(NamedTuple):
    """A view that reshapes to the sizes, and then transposes."""

    sizes: tuple[int, ...]
    order: tuple[int, ...]

    def __call__(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(self.sizes).transpose(self.order)

    @property
    def moves_nothing(self) -> bool:
        moved = [d for d in self.order if self.sizes[d] > 1]
        return moved == sorted(moved)


View = str | Rearrangement  # A string names one of the `_VIEWS`.
# By the address, type and shape of the original, and the views. Programs over the same weights share these.
_copies: weakref.WeakValueDictionary[object, NDArray[Any]] = weakref.WeakValueDictionary()


def _apply(view: View, array: NDArray[Any]) -> NDArray[Any]:
    return _VIEWS[view](array) if isinstance(view, str) else view(array)


class Withheld:
    """Stands for a program's large constant of that number, after some views."""

    def __init__(self, number: int, array: NDArray[Any], reads: set[int], views: tuple[View, ...] = ()) -> None:
        self.number, self.views = number, views
        self._array, self._reads = array, reads
        self.dtype, self.shape, self.ndim = array.dtype, array.shape, array.ndim
        self.size, self.nbytes = array.size, array.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._reads.add(self.number)
        return np.array(self._array, dtype, copy=copy or None, order="C")

    def __getitem__(self, index: Any) -> Any:
        return self.__array__()[index]

    def __len__(self) -> int:
        return len(self._array)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__array__(), name)


def withhold(module: HloModule, arrays: Sequence[NDArray[Any]], reads: set[int]) -> HloModule:
    """The module with a `Withheld` for each of the arrays. `reads` gets the number of any that is read."""
    stand_ins = {id(array): Withheld(number, array, reads) for number, array in enumerate(arrays)}

    def replace(instruction: Instruction) -> Instruction:
        if instruction.opcode == "constant" and id(instruction["literal"]) in stand_ins:
            return _with_literal(instruction, stand_ins[id(instruction["literal"])], instruction.shape)
        return instruction

    return module.rewritten(replace)


def was_read(module: HloModule) -> bool:
    """Whether code that was generated for the module may hold a constant that is withheld."""
    literals = (i["literal"] for i in module.instructions() if i.opcode == "constant")
    return any(literal._reads for literal in literals if isinstance(literal, Withheld))


def view_constant(constant: Instruction, view: View) -> Instruction:
    """A view of a constant. That of one which is withheld is withheld."""
    old = constant["literal"]
    new: Withheld | NDArray[Any]
    if isinstance(old, Withheld):
        new = Withheld(old.number, _apply(view, old._array), old._reads, (*old.views, view))
    else:
        new = viewed(old, [view])
    return _with_literal(constant, new, array_shape(ElementType.of(new.dtype), new.shape))


def viewed(array: NDArray[Any], views: Sequence[View]) -> NDArray[Any]:
    """The literal after the views, copied unless they leave it as it lies."""
    key = (array.ctypes.data, array.dtype, array.shape, *views)
    if views and (copy := _copies.get(key)) is not None:
        return copy
    result = array
    for view in views:
        result = np.asarray(_apply(view, result))
    if not (result.flags.c_contiguous and (result.size == 0 or np.may_share_memory(result, array))):
        result = _copies[key] = _aligned_copy(result)
        weakref.finalize(result, id, array).atexit = False  # It holds the original, whose address is in the key.
    result.flags.writeable = False
    return result


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy


def _with_literal(constant: Instruction, literal: object, shape: Shape) -> Instruction:
    return Instruction(constant.definition, (), {"literal": literal}, shape, constant.origin)
