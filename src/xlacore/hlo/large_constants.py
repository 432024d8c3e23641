"""Large constants, such as weights. Code is generated without their values, so programs that differ in them share it.

The compiler gets a `Withheld` in place of each one's array. Whatever reads it all the same gets the right values, and
leaves a mark which keeps that code out of the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.shape import Shape

# Smaller constants are coefficients and tables, whose values simplify the code around them.
LARGE_BYTES = 4096


def is_large(shape: Shape) -> bool:
    """A complex array is large if its real and its imaginary part each are."""
    return shape.nbytes > LARGE_BYTES * (2 if shape.element_type.is_complex else 1)


class Withheld:
    """Stands for a program's large constant of that number, or for its "real" or "imag" part."""

    def __init__(self, number: int, array: NDArray[Any], reads: set[int], part: str | None = None) -> None:
        self.number, self.part = number, part
        self._array, self._reads = array, reads
        self.dtype, self.shape, self.ndim = array.dtype, array.shape, array.ndim
        self.size, self.nbytes = array.size, array.nbytes

    def complex_part(self, part: str) -> Withheld:
        return Withheld(self.number, getattr(self._array, part), self._reads, part)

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
    rewritten: dict[HloComputation, HloComputation] = {}
    for computation in module.computations:
        new: dict[Instruction, Instruction] = {}
        for old in computation.instructions:
            if old.opcode == "constant" and id(old["literal"]) in stand_ins:
                new[old] = _with_literal(old, stand_ins[id(old["literal"])], old.shape)
            else:
                current = old.remapped(new)
                new[old] = current.with_called(rewritten.__getitem__) if old.called else current
        root = new[computation.root]
        rewritten[computation] = HloComputation(computation.name, new.values(), root, computation.result_layout)
    return HloModule(module.name, rewritten[module.entry], module.config)


def split_constant(constant: Instruction) -> list[Instruction]:
    """The real and the imaginary part of a complex constant. Those of one that is withheld are withheld."""
    literal, shape = constant["literal"], constant.shape.with_type(constant.shape.element_type.real)
    take = Withheld.complex_part if isinstance(literal, Withheld) else complex_part
    return [_with_literal(constant, take(literal, part), shape) for part in ("real", "imag")]


def complex_part(array: NDArray[Any], part: str) -> NDArray[Any]:
    copy = np.array(getattr(array, part), order="C")
    copy.flags.writeable = False
    return copy


def _with_literal(constant: Instruction, literal: object, shape: Shape) -> Instruction:
    return Instruction(constant.definition, (), {"literal": literal}, shape)
