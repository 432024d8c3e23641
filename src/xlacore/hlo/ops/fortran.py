"""The internal op that calls one routine of SciPy's LAPACK or BLAS for each item of a batch.

`lapack[*inputs](call, shape)` gives a tuple of arrays whose first dimension is the batch. The first of them start as
copies of the inputs. `call` is the routine's name and its arguments, all passed by address: a letter, an integer, `@k`
for this item's part of result k, or a shape for uninitialised workspace.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlacore.capsules import open_capsule
from xlacore.hlo.definition import OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.attributes import SHAPE, STRING
from xlacore.shape import Shape


class Result(NamedTuple):
    number: int


def _exported(routine: str) -> tuple[bytes, int]:
    """A routine's C signature and its address."""
    library = "blas" if routine.endswith("trsm") else "lapack"
    return open_capsule(importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[routine])


@functools.cache
def has_lapack() -> bool:
    """Whether SciPy is installed, with the usual 32-bit integers."""
    return importlib.util.find_spec("scipy") is not None and b"(int *" in _exported("sgetrf")[0]


def routine_address(routine: str) -> int:
    return _exported(routine)[1]


def read_call(call: str) -> tuple[str, list[Array | Result | Shape]]:
    """The routine's name, and each argument as a constant, a result or the shape of a workspace."""

    def argument(word: str) -> Array | Result | Shape:
        if word.isalnum():
            return np.array([int(word)], np.int32) if word.isdigit() else np.array([ord(word)], np.uint8)
        return Result(int(word[1:])) if word[0] == "@" else Shape.parse(word)

    routine, *words = call.split()
    return routine, list(map(argument, words))


def _evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> tuple[Array, ...]:
    routine, arguments = read_call(instruction["call"])
    results = [np.zeros(shape.dimensions, shape.dtype) for shape in instruction.shape.elements]
    for result, operand in zip(results, operands, strict=False):
        result[...] = operand
    arrays = [
        results[x.number] if isinstance(x, Result) else np.empty(x.size, x.dtype) if isinstance(x, Shape) else x
        for x in arguments
    ]
    steps = [array.strides[0] * isinstance(x, Result) for array, x in zip(arrays, arguments, strict=True)]
    addresses = np.arange(len(results[0]))[:, None] * steps + [array.ctypes.data for array in arrays]
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(routine_address(routine))
    for item in addresses.tolist():
        function(*item)
    return tuple(results)


DEFINITIONS = (
    OpDefinition(
        "lapack",
        lambda _, attributes: attributes["shape"],
        _evaluate,
        {"call": STRING, "shape": SHAPE},
        on_host=True,
        internal=True,
    ),
)
