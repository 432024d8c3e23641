"""The arguments and results of a program, as files."""

from __future__ import annotations

import io
import tokenize
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xlacore.element_type import PRED
from xlacore.errors import InvalidArgumentError
from xlacore.formats.closed_over import require_constants
from xlacore.formats.files import atomic_write
from xlacore.hlo.values import from_leaves
from xlacore.literal import Array
from xlacore.shape import ProgramShape, Shape

_RANDOM_INTEGERS = 10  # Small, since programs use them as indices and as counts of steps.


def read_arguments(signature: ProgramShape, paths: Sequence[Path], random: bool, seed: int) -> list[Any]:
    """A value for each parameter, from a file for each array in it. With `random`, the last may be left out."""
    wanted = [(number, leaf) for number, shape in enumerate(signature.parameters) for leaf in shape.leaves()]
    if len(paths) != len(wanted):  # With a file for each, the user has found the constants.
        require_constants(signature)
    if len(paths) > len(wanted) or (len(paths) < len(wanted) and not random):
        advice = "; give .npy files, or --random" if len(paths) < len(wanted) else ""
        raise InvalidArgumentError(
            f"the program takes {len(wanted)} array(s), {signature!s:.300}; got {len(paths)}{advice}"
        )
    arrays = [_read(path, number, leaf) for path, (number, leaf) in zip(paths, wanted, strict=False)]
    if len(arrays) < len(wanted):
        generator = np.random.default_rng(seed % (1 << 64))
        arrays += [_random(generator, leaf) for _, leaf in wanted[len(arrays) :]]
    leaves = iter(arrays)
    return [from_leaves(shape, leaves) for shape in signature.parameters]


def _read(path: Path, number: int, shape: Shape) -> Array:
    try:
        # Mapping never unpickles, and allocates nothing whatever size the header claims.
        with warnings.catch_warnings(action="ignore"):
            array: Array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, EOFError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        if "'<f1'" in str(error):
            raise InvalidArgumentError(
                f"{path}: NumPy cannot load the f8e5m2 that it saves; save `x.view('V1')`"
            ) from None
        raise InvalidArgumentError(
            f"{path}: not a whole .npy file of numbers, as numpy.save writes ({error!s:.200})"
        ) from None
    if shape.element_type.ml_dtypes_name and array.dtype == f"V{shape.element_type.itemsize}":
        array = array.view(shape.dtype)  # The format has no names for these types.
    if array.dtype.newbyteorder("=") != shape.dtype or array.shape != shape.dimensions:
        raise InvalidArgumentError(
            f"{path}: parameter {number} takes {shape.row_major()}; the file holds {array.dtype}{list(array.shape)}"
        )
    return array


def _random(generator: np.random.Generator, shape: Shape) -> Array:
    element_type, sizes = shape.element_type, shape.dimensions
    if element_type.is_integer or element_type is PRED:
        limit = 2 if element_type is PRED else min(_RANDOM_INTEGERS, element_type.bounds[1] + 1)
        return np.asarray(generator.integers(limit, size=sizes, dtype=element_type.working.dtype), shape.dtype)
    drawn = np.float64 if element_type.real.bits == 64 else np.float32
    if element_type.is_complex:
        return generator.standard_normal((*sizes, 2), drawn).view(shape.dtype).reshape(sizes)
    return generator.standard_normal(sizes, drawn).astype(shape.dtype, copy=False)


def write_results(path: Path, results: Sequence[Array]) -> None:
    """Saves an .npz of `arr_0`, `arr_1`, ..., or a single result as an .npy if the name says so."""
    # NumPy would save f8e5m2 under a name that it cannot load, where the other types of ml_dtypes are plain bytes.
    results = [x.view("V1") if x.dtype.str == "<f1" else x for x in results]
    with atomic_write(path) as file:
        if path.suffix == ".npy":
            np.save(file, results[0], allow_pickle=False)
        elif path.is_char_device():  # /dev/null pretends to seek, which breaks a zip's offsets.
            np.savez(archive := io.BytesIO(), *results)
            file.write(archive.getbuffer())
        else:
            np.savez(file, *results)
