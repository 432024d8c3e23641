"""Indexing and assignment, basic and advanced, and the functions that are forms of those."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xlacore.element_type import S64
from xlacore.hlo.ir import Instruction
from xlacore.hlo.term import Term
from xlacore.numpy import refusals, views
from xlacore.numpy.array import Array, Kind, as_array, cast, dtype_of, iota, leaves, new, term
from xlacore.numpy.dispatch import StandIn, lowers
from xlacore.numpy.functions.formulas import FORMULAS, reduced, scalar_computation
from xlacore.numpy.functions.shaping import fixed
from xlacore.numpy.functions.ufuncs import loop_types, writable
from xlacore.numpy.masked import Masked, require_same_mask
from xlacore.numpy.scalars import Scalar
from xlacore.numpy.tracing import Memory, current
from xlacore.numpy.views import Shift

_WHOLE = slice(None)


def _is_traced(key: Any) -> bool:
    return (type(key) is Array and key.known() is None) or (type(key) is Scalar and not key.host.is_pinned)


def _plain(key: Any) -> Any:
    """A known index as NumPy has it, and any other as a stand-in."""
    if type(key) in (list, tuple) and any(map(_is_traced, leaves(key))):
        return as_array(key)
    if type(key) is Scalar and isinstance(key, bool):
        return bool(key)
    if type(key) is Masked:
        raise refusals.shape_from_values("what a mask selects")
    if _is_traced(key):
        return key
    key = fixed(key)
    return np.asarray(key, None if len(key) else np.intp) if type(key) in (list, tuple, range) else key


def _kind(key: Any) -> str:
    """That of its dtype; or none for None, `...` and a slice."""
    if key is None or key is ... or type(key) is slice:
        return ""
    return (dtype_of(key) if isinstance(key, StandIn) else np.asarray(key).dtype).kind


def checked(index: Any, size: int, axis: int) -> Term:
    """As a position from 0. If any is out of range, the call raises."""

    def error(value: int) -> IndexError:
        return IndexError(f"index {value} is out of bounds for axis {axis} with size {size}")

    if not _is_traced(index):
        known = np.asarray(fixed(index)).astype(np.int64)
        if (outside := known[(known < -size) | (known >= size)]).size:
            raise error(outside[0])
        return term(np.where(known < 0, known + size, known), views.index_type(size).dtype)
    value = term(index)
    if not size and value.shape.size:
        raise IndexError(f"cannot index axis {axis}, which has size 0")
    if value.element_type.bits == 64 and not value.element_type.is_signed:
        value = value.apply("minimum", np.iinfo(np.int64).max)
    value = value.astype(S64)
    if value.shape.rank:
        least, most = reduced(value, "minimum", 0), reduced(value, "maximum", -1)
        current().check((least < -size) | (most >= size), error, (most >= size).select(most, least))
    else:
        current().check((value < -size) | (value >= size), error, value)
    return (value < 0).select(value + size, value)


def _without_constants(x: Instruction) -> tuple[Instruction, int]:
    total = 0
    while x.opcode in ("add", "subtract") and (found := [k for k in range(2) if x.operands[k].opcode == "constant"]):
        if found[-1] == 0 and x.opcode == "subtract":
            break
        total += int(x.operands[found[-1]]["literal"]) * (1 if x.opcode == "add" else -1)
        x = x.operands[1 - found[-1]]
    return x, total


def _window(key: slice, size: int, axis: int) -> tuple[Term, int]:
    """The start and the length of a slice that moves, as `a[i : i + 3]` does."""
    if key.start is None or key.stop is None or _is_traced(key.step) or (key.step is not None and key.step < 0):
        raise refusals.shape_from_values("this slice")
    start = term(key.start, np.int64)
    (first, before), (last, after) = (_without_constants(x.instruction) for x in (start, term(key.stop, np.int64)))
    require_same_mask(Term(first), Term(last), "this slice")
    length = max(after - before, 0)
    start = ((start < 0) & (start + length < 0)).select(start + size, start)
    problem = f"a slice of {length} elements at {{}} leaves axis {axis} with size {size}, so its length would change"
    if length > size:
        raise IndexError(problem.format("any place"))
    current().check((start < 0) | (start > size - length), lambda value: IndexError(problem.format(value)), start)
    return start, length


class _Selection(NamedTuple):
    """What a key selects. The `indices` go along the first dimensions of `view`, and their own come at `place`."""

    view: Array
    indices: Sequence[Term] = ()
    place: int = 0
    mask: Array | None = None  # A traced one, in place of indices.
    is_scalar: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        rest = self.view.shape[len(self.indices) :]
        return (*rest[: self.place], *self.indices[0].shape.dimensions, *rest[self.place :])

    @property
    def order(self) -> list[int]:
        """Of the selection's dimensions, among those of what is gathered."""
        count = self.indices[0].shape.rank
        return [*range(count, count + self.place), *range(count), *range(count + self.place, len(self.sizes))]

    def as_updates(self, value: Term) -> Term:
        return _broadcast(value, self.sizes).transpose(np.argsort(self.order).tolist())


def _select(x: Array, key: Any) -> _Selection:
    keys = [_plain(each) for each in (key if type(key) is tuple else (key,))]
    kinds = list(map(_kind, keys))
    if not set(kinds) <= {"", "b", "i", "u"}:
        raise IndexError("only integers, slices, `...`, None and integer or boolean arrays are valid indices")
    widths = [
        0 if each is None or each is ... else np.ndim(each) if kind == "b" else 1
        for each, kind in zip(keys, kinds, strict=True)
    ]
    if sum(widths) > x.ndim or sum(each is ... for each in keys) > 1:
        raise IndexError(f"too many indices for array: array is {x.ndim}-dimensional, but {sum(widths)} were indexed")
    is_advanced = any(kind == "b" or (kind and np.ndim(each)) for each, kind in zip(keys, kinds, strict=True))
    basic: list[Any] = []
    shifts, indices, places, mask = list(x.layout.shifts), list[Term](), list[int](), None
    axis = rank = 0  # How far the keys have come in the array, and in the view of it.
    for each, kind, width in zip(keys, kinds, widths, strict=True):
        made = 1
        if each is ...:
            made = width = x.ndim - sum(widths)
            basic += [_WHOLE] * width
        elif kind == "b":
            if np.shape(each) != x.shape[axis : axis + width]:
                raise IndexError(
                    f"boolean index of shape {np.shape(each)} did not match {x.shape[axis : axis + width]}"
                )
            made = max(width, 1)
            basic += [_WHOLE] * width or [None]
            places += range(rank, rank + made)
            if _is_traced(each):
                mask = each
            else:
                indices += map(term, np.atleast_1d(each).nonzero())
        elif kind and np.ndim(each):
            basic.append(_WHOLE)
            places.append(rank)
            indices.append(checked(each, x.shape[axis], axis))
        elif kind:
            made = 0
            if _is_traced(each):
                shifts.append(
                    Shift(
                        Memory(_clamped(checked(each, x.shape[axis], axis), x.shape[axis])),
                        x.shape[axis],
                        x.layout.strides[axis],
                    )
                )
            basic.append(0 if _is_traced(each) else operator.index(each))
        elif each is not None and any(type(end) is Array and _is_traced(end) for end in leaves(each)):
            start, length = _window(each, x.shape[axis], axis)
            count = x.shape[axis] - length + 1
            shifts.append(Shift(Memory(_clamped(start, count)), count, x.layout.strides[axis]))
            basic.append(slice(0, length, each.step))
        else:
            basic.append(each)
        axis, rank = axis + width, rank + made
    view: Any = x.viewed_like(x.shadow()[(*basic, ...)])
    view.layout = view.layout._replace(shifts=tuple(shifts))
    if not is_advanced:
        return _Selection(view, is_scalar=not view.ndim and not any(each is ... for each in keys))
    # Integers count among the advanced indices in deciding whether those are together.
    numbers = [number for number, kind in enumerate(kinds) if kind]
    place = places[0] if numbers[-1] - numbers[0] < len(numbers) else 0
    view = np.moveaxis(view, places, range(len(places)))
    if mask is not None:
        if indices or len(places) != mask.ndim:
            raise refusals.shape_from_values("a mask together with other arrays of indices")
        return _Selection(view, place=place, mask=new(mask.read()))
    try:
        sizes = np.broadcast_shapes(*(index.shape.dimensions for index in indices))
    except ValueError:
        raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None
    element_type = views.index_type(max(view.shape))
    return _Selection(view, [index.astype(element_type).broadcast_to(sizes) for index in indices], place)


def _clamped(index: Term, count: int) -> Term:
    return index.apply("maximum", 0).apply("minimum", count - 1)


def _broadcast(value: Term, sizes: tuple[int, ...]) -> Term:
    own = value.shape.dimensions
    while len(own) > len(sizes) and own[0] == 1:
        own = own[1:]
    if len(own) > len(sizes) or any(n not in (1, size) for n, size in zip(own[::-1], sizes[::-1], strict=False)):
        raise ValueError(f"could not broadcast input array from shape {value.shape.dimensions} into shape {sizes}")
    return value.reshape(own).broadcast_to(sizes)


@lowers(operator.getitem)
def get_item(x: Any, key: Any) -> Any:
    selection = _select(as_array(x), key)
    if selection.mask is not None:
        if selection.place:
            raise refusals.shape_from_values("what a mask selects")
        return Masked(selection.mask, new(selection.view.read(), Kind.ARRAY))
    if selection.indices:
        if not (math.prod(selection.sizes) and selection.view.size):
            return new(term(0, x.dtype).broadcast_to(selection.sizes))
        return new(views.take_rows(selection.view.read(), *selection.indices).transpose(selection.order))
    if selection.is_scalar:
        known = selection.view.known()
        return new(selection.view.read()) if known is None else known[()]
    return selection.view


@lowers(operator.setitem, writes=True)
def set_item(x: Array, key: Any, value: Any) -> None:
    if x.kind is not Kind.ARRAY:
        raise TypeError(f"'{x.__class__.__name__}' object does not support item assignment")
    selection = _select(x, key)
    view = selection.view
    if selection.mask is not None:
        _assign_through_mask(selection, selection.mask, value)
    elif selection.indices:
        updates = selection.as_updates(term(value, x.dtype))
        if updates.shape.size and view.size:
            view.write(views.put_rows(view.read(), selection.indices, updates))
    elif not (type(value) is Array and (value.memory, value.layout, value.part) == (x.memory, view.layout, x.part)):
        view.write(_broadcast(term(value, x.dtype), view.shape))


def _assign_through_mask(selection: _Selection, mask: Array, value: Any) -> None:
    view, rest = selection.view, selection.view.shape[mask.ndim :]
    if type(value) is Masked and not selection.place and value.ndim == len(rest) + 1:
        require_same_mask(mask.read(), value.mask.read())
        chosen = _broadcast(term(value.values, view.dtype), view.shape)
    else:
        chosen = term(value, view.dtype)
        place, own = selection.place, chosen.shape.dimensions
        if len(own) > len(rest) - place and own[place - len(rest) - 1] != 1:
            raise refusals.shape_from_values("what a mask selects")
        chosen = _broadcast(chosen, (*rest[:place], 1, *rest[place:])).reshape(rest)
    view.write(mask.read().reshape(mask.shape + (1,) * len(rest)).select(chosen, view.read()))


@lowers(np.ufunc.at, writes=True)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    x, operands = writable(a), [] if b is None else [as_array(b) if type(b) in (list, tuple) else b]
    selection = _select(x, indices)
    if not selection.indices:
        x[indices] = StandIn.call(ufunc, x[indices], *operands)
        return
    types = loop_types(ufunc, [x, *operands], [None], None, "unsafe")
    if ufunc not in FORMULAS or ufunc is np.power:
        raise refusals.unsupported(f"np.{ufunc.__name__}.at")
    # In the loop's type throughout, which holds every value of the array's.
    old = cast(selection.view.read(), types[0])
    updates = selection.as_updates(term(operands[0] if operands else 0, types[0]))

    def combine(total: Term, update: Term) -> Term:
        return cast(cast(FORMULAS[ufunc](*(total, cast(update, types[1]))[: ufunc.nin]), x.dtype), types[0])

    if updates.shape.size:
        computation = scalar_computation(ufunc.__name__, combine, *[old.element_type] * 2)
        selection.view.write(cast(views.put_rows(old, selection.indices, updates, computation), x.dtype))


def _in_mode(indices: Any, size: int, mode: str) -> Any:
    indices = as_array(indices) if any(map(_is_traced, leaves(indices))) else np.asarray(fixed(indices), np.intp)
    indices = indices.astype(np.intp) if indices.dtype.kind == "b" or mode != "raise" else indices
    return indices if mode == "raise" else indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@lowers(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    x = as_array(a)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return get_item(x, (*[_WHOLE] * axis, _in_mode(indices, x.shape[axis], mode))).copy()


@lowers(np.put, np.ndarray.put, writes=True)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, indices = writable(a).flatten(), np.ravel(_in_mode(ind, a.size, mode))
    flat[indices] = np.resize(as_array(v), indices.shape)
    a[...] = flat.reshape(a.shape)


def _along_axis(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(
        indices if d == axis else new(iota([n if k == d else 1 for k in range(x.ndim)], d))
        for d, n in enumerate(x.shape)
    )


@lowers(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x = as_array(arr).ravel() if axis is None else as_array(arr)
    return get_item(x, _along_axis(x, as_array(indices), axis or 0))


@lowers(np.put_along_axis, writes=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    set_item(arr, _along_axis(writable(arr), as_array(indices), axis), values)


@lowers(np.putmask, writes=True)
def putmask(a: Any, mask: Any, values: Any) -> None:
    a[...] = np.where(as_array(mask).reshape(a.shape), np.resize(new(term(values, a.dtype)), a.shape), a)


@lowers(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    index, *options = np.broadcast_arrays(as_array(_in_mode(a, len(choices), mode)), *map(as_array, choices))
    current().check(
        term(((index < 0) | (index >= len(options))).any()), lambda _: ValueError("invalid entry in choice array")
    )
    return np.select([index == k for k in range(len(options))], options, options[0])[()]


@lowers(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    flat, sizes = as_array(indices).astype(np.intp), np.atleast_1d(fixed(shape)).tolist()
    problem = f"an index is out of bounds for an array with size {math.prod(sizes)}"
    current().check(term(((flat < 0) | (flat >= math.prod(sizes))).any()), lambda _: ValueError(problem))
    strides = views.row_major_strides(sizes) if order == "C" else views.row_major_strides(sizes[::-1])[::-1]
    return tuple(flat // stride % size for stride, size in zip(strides, sizes, strict=True))
