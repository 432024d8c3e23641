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
from typing import NamedTuple, TypeAlias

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


Argument: TypeAlias = "Array | Part | Shape"


class Call(NamedTuple):
    routine: str
    arguments: list[Argument]

    @staticmethod
    def of(instruction: Instruction) -> Call:
        routine, *words = instruction["call"].split()
        return Call(routine, list(map(_argument, words)))

    def copies(self, number: int) -> bool:
        """Whether an input is copied to its result."""
        return not any(isinstance(x, Part) and x == (number, False) for x in self.arguments)

    def strides(self, instruction: Instruction, words: int) -> list[int]:
        """The bytes by which each word of the caller's table moves from one item to the next."""
        strides = [0] * words
        for word, x in enumerate(self.arguments, 1):
            if isinstance(x, Part):
                shape = instruction.shape.elements[x.number] if x.is_result else instruction.operands[x.number].shape
                strides[word] = shape.nbytes // shape.dimensions[0]
        return strides


def _argument(word: str) -> Argument:
    if word.isalnum():
        return np.array([int(word)], np.int32) if word.isdigit() else np.array([ord(word)], np.uint8)
    return Part(int(word[1:]), word[0] == "@") if word[0] in "@&" else Shape.parse(word)


@functools.cache
def _exported(routine: str) -> tuple[bytes, int]:
    """A routine's C signature and its address."""
    return open_capsule(_extension(routine).__pyx_capi__[routine])


def _extension(routine: str) -> ModuleType:
    load = functools.partial(_load_extension, f"scipy.linalg.cython_{'blas' if routine.endswith('trsm') else 'lapack'}")
    return run_job(load)  # An import that Ctrl-C cuts may never work.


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
    """`caller` takes a table of so many words: the `routine`, and then its arguments. See `_ext/library.pyx`."""

    batch_caller: int
    caller: int
    routine: int
    words: int


@functools.cache
def linkage(routine: str) -> Linkage:
    _, address = _exported(routine)
    from xlacore._ext import library, pivots  # Only once SciPy's library is loaded.

    library.find_thread_setting(os.fsencode(str(_extension(routine).__file__)))
    caller = pivots.CALLER_ADDRESSES.get(routine, library.CALLER_ADDRESS)
    return Linkage(library.BATCH_CALLER_ADDRESS, caller, address, library.CALL_WORDS)


def _evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> tuple[Array, ...]:
    call, inputs = Call.of(instruction), list(map(np.ascontiguousarray, operands))
    results = [np.zeros(shape.dimensions, shape.dtype) for shape in instruction.shape.elements]
    for number in filter(call.copies, range(len(inputs))):
        results[number][...] = inputs[number]

    def array(x: Argument) -> Array:
        if isinstance(x, Part):
            return (results if x.is_result else inputs)[x.number]
        return np.empty(x.size, x.dtype) if isinstance(x, Shape) else x

    (batch_caller, caller, routine, words), arrays = linkage(call.routine), list(map(array, call.arguments))
    table = (ctypes.c_void_p * words)(routine, *(x.ctypes.data for x in arrays))
    strides = (ctypes.c_int64 * words)(*call.strides(instruction, words))
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)(batch_caller)
    for item in range(len(results[0])):  # One at a time, so that Ctrl-C is seen between them.
        function(caller, table, strides, item, item + 1)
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
