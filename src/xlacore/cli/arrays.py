"""The arguments and results of a program, as files."""

from __future__ import annotations

import io
import itertools
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xlacore.element_type import PRED
from xlacore.errors import InvalidArgumentError
from xlacore.formats.closed_over import require_constants
from xlacore.formats.files import atomic_write
from xlacore.hlo.values import from_leaves
from xlacore.literal import Array
from xlacore.shape import ProgramShape, Shape

_RANDOM_INTEGERS = 10  # Small, since programs use them as indices and as counts of steps.
_ZIP_MAGIC = b"PK"
# What NumPy, and `zipfile` beneath it, raise for a file that is not what it claims.
_DAMAGE = (
    ValueError, EOFError, OverflowError, SyntaxError, TypeError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile,
    zlib.error,
)  # fmt: skip


class Given(NamedTuple):
    source: str  # For messages.
    array: Array


def read_arrays(paths: Sequence[Path]) -> list[Given]:
    """Those of .npy and .npz files, in order."""
    return [given for path in paths for given in _read(path)]


def _read(path: Path) -> list[Given]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC:
                return _read_archive(path)
            # Mapping never unpickles, and allocates nothing whatever size the header claims.
            return [Given(str(path), np.asarray(np.lib.format.open_memmap(path, mode="r")))]
    except _DAMAGE as error:
        if "'<f1'" in str(error):
            raise InvalidArgumentError(
                f"{path}: NumPy cannot load the f8e5m2 that it saves; save `x.view('V1')`"
            ) from None
        raise InvalidArgumentError(
            f"{path}: not a whole .npy or .npz file of numbers, as NumPy saves them ({error!s:.200})"
        ) from None


def _read_archive(path: Path) -> list[Given]:
    """`arr_0`, `arr_1` and so on; or, if the arrays have names of their own, all in the order of their saving."""
    with np.load(path, allow_pickle=False) as archive:
        numbered = list(itertools.takewhile(archive.files.__contains__, map("arr_{}".format, itertools.count())))
        try:
            members = {name: archive[name] for name in numbered or archive.files}
        except OSError as error:  # A damaged offset makes `zipfile` seek to before the start.
            raise ValueError(error) from None
    if others := [name for name, member in members.items() if not isinstance(member, np.ndarray)]:
        raise ValueError(f"{others[0]} is no array")
    return [Given(f"{path}[{name}]", array) for name, array in members.items()]


def as_arguments(signature: ProgramShape, given: Sequence[Given], random: bool, seed: int) -> list[Any]:
    """A value for each parameter, from the arrays in it. With `random`, the last may be left out."""
    wanted = [(number, leaf) for number, shape in enumerate(signature.parameters) for leaf in shape.leaves()]
    if len(given) != len(wanted):  # With an array for each, the user has found the constants.
        require_constants(signature)
    if len(given) > len(wanted) or (len(given) < len(wanted) and not random):
        advice = "; give .npy files, an .npz, or --random" if len(given) < len(wanted) else ""
        raise InvalidArgumentError(
            f"the program takes {len(wanted)} array(s), {signature!s:.300}; got {len(given)}{advice}"
        )
    arrays = [_checked(each, number, leaf) for each, (number, leaf) in zip(given, wanted, strict=False)]
    if len(arrays) < len(wanted):
        generator = np.random.default_rng(seed % (1 << 64))
        arrays += [_random(generator, leaf) for _, leaf in wanted[len(arrays) :]]
    leaves = iter(arrays)
    return [from_leaves(shape, leaves) for shape in signature.parameters]


def _checked(given: Given, number: int, shape: Shape) -> Array:
    source, array = given
    if shape.element_type.ml_dtypes_name and array.dtype == f"V{shape.element_type.itemsize}":
        array = array.view(shape.dtype)  # The format has no names for these types.
    if array.dtype.newbyteorder("=") != shape.dtype or array.shape != shape.dimensions:
        raise InvalidArgumentError(
            f"{source}: parameter {number} takes {shape.row_major()}; the file holds {array.dtype}{list(array.shape)}"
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
