"""The internal op that calls one routine of SciPy's LAPACK or BLAS for each item of a batch.

`lapack[*inputs](call, shape)` gives a tuple of arrays whose first dimension is the batch. `call` is the routine's name
and its arguments, all passed by address: a letter, an integer, a shape for uninitialised workspace, or this item's part
of result k (`@k`) or of input k (`&k`). Any other input k is the value with which result k starts.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from types import ModuleType
from typing import NamedTuple

import numpy as np

from xlacore.capsules import open_capsule
from xlacore.hlo.definition import OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.attributes import SHAPE, STRING
from xlacore.jobs import run_job
from xlacore.shape import Shape


class Part(NamedTuple):
    number: int
    is_result: bool


class Call(NamedTuple):
    routine: str
    arguments: list[Array | Part | Shape]

    @staticmethod
    def of(instruction: Instruction) -> Call:
        routine, *words = instruction["call"].split()
        return Call(routine, list(map(_argument, words)))

    def copies(self, number: int) -> bool:
        """Whether an input is copied to its result."""
        return not any(isinstance(x, Part) and x == (number, False) for x in self.arguments)


def _argument(word: str) -> Array | Part | Shape:
    if word.isalnum():
        return np.array([int(word)], np.int32) if word.isdigit() else np.array([ord(word)], np.uint8)
    return Part(int(word[1:]), word[0] == "@") if word[0] in "@&" else Shape.parse(word)


@functools.cache
def _exported(routine: str) -> tuple[bytes, int]:
    """A routine's C signature and its address."""
    load = functools.partial(_load_extension, f"scipy.linalg.cython_{'blas' if routine.endswith('trsm') else 'lapack'}")
    return open_capsule(run_job(load).__pyx_capi__[routine])  # An import that Ctrl-C cuts may never work.


@functools.cache
def _load_extension(name: str) -> ModuleType:
    """An extension of `scipy.linalg` without that package, whose import takes several times as long as a cache hit."""
    scipy = importlib.import_module("scipy")
    spec = PathFinder.find_spec(name, [os.path.join(folder, "linalg") for folder in scipy.__path__])
    if spec is None or spec.loader is None or "scipy.linalg" in sys.modules:
        return importlib.import_module(name)
    with importlib._bootstrap._ModuleLockManager(name):  # type: ignore[attr-defined]  # Another thread may import it.
        if (module := sys.modules.get(name)) is None:
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            sys.modules.pop(name, None)  # So that importing the package makes it an attribute, as always.
    return module


@functools.cache
def has_lapack() -> bool:
    """Whether SciPy can be imported, and has the usual 32-bit integers."""
    try:
        return b"(int *" in _exported("sgetrf")[0]
    except ImportError:
        return False


class Linkage(NamedTuple):
    """`caller` takes a table of so many words: the `routine`, and then its arguments."""

    caller: int
    routine: int
    words: int


def linkage(routine: str) -> Linkage:
    _, address = _exported(routine)
    from xlacore._ext import library, pivots  # Only once SciPy's library is loaded.

    return Linkage(pivots.CALLER_ADDRESSES.get(routine, library.CALLER_ADDRESS), address, library.CALL_WORDS)


def _evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> tuple[Array, ...]:
    call, inputs = Call.of(instruction), list(map(np.ascontiguousarray, operands))
    results = [np.zeros(shape.dimensions, shape.dtype) for shape in instruction.shape.elements]
    for number in filter(call.copies, range(len(inputs))):
        results[number][...] = inputs[number]
    caller, routine, words = linkage(call.routine)
    tables, kept = np.full((len(results[0]), words), routine), []
    for column, x in zip(tables.T[1:], call.arguments, strict=False):
        if isinstance(x, Part):
            array = (results if x.is_result else inputs)[x.number]
            column[:] = array.ctypes.data + np.arange(len(array)) * (array.nbytes // len(array))
        else:
            kept.append(np.empty(x.size, x.dtype) if isinstance(x, Shape) else x)
            column[:] = kept[-1].ctypes.data
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(caller)
    for table in range(tables.ctypes.data, tables.ctypes.data + tables.nbytes, tables.strides[0]):
        function(table)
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
