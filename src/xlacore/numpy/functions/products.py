"""Products of vectors, matrices and tensors, and convolutions."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from xlacore.hlo import compose
from xlacore.hlo.term import Term
from xlacore.numpy.array import as_array, cast, new
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.formulas import reduced
from xlacore.numpy.functions.shaping import fixed
from xlacore.numpy.functions.ufuncs import writable

_Labelled = tuple[Term, list[Any]]  # With a label for each dimension.


def _promoted(*operands: Any, dtype: Any = None) -> list[Term]:
    arrays = list(map(as_array, operands))
    return [cast(x.read(), dtype or np.result_type(*(x.dtype for x in arrays))) for x in arrays]


def _dot(a: Term, b: Term, summed: Sequence[Sequence[int]], batch: Sequence[Sequence[int]] = ((), ())) -> Term:
    sizes = [[x.shape.dimensions[d] for d in axes] for x, axes in zip((a, b), summed, strict=True)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"shapes {a.shape.dimensions} and {b.shape.dimensions} not aligned")
    numbers = {
        "lhs_contracting_dims": summed[0],
        "rhs_contracting_dims": summed[1],
        "lhs_batch_dims": batch[0],
        "rhs_batch_dims": batch[1],
    }
    return a.apply("dot", b, element_type=a.element_type, **numbers)


@lowers(np.matmul)
def matmul_ufunc(_: np.ufunc, a: Any, b: Any, out: Any = None, *, dtype: Any = None) -> Any:
    result, (target,) = matmul(a, b, dtype), out if type(out) is tuple else (out,)
    if target is not None:
        np.copyto(writable(target), result)
    return result if target is None else target


@lowers(np.linalg.matmul)
def matmul(x1: Any, x2: Any, dtype: Any = None) -> Any:
    a, b = _promoted(x1, x2, dtype=dtype)
    if not (a.shape.rank and b.shape.rank) or a.shape.dimensions[-1] != b.shape.dimensions[-min(b.shape.rank, 2)]:
        raise ValueError(f"matmul: shapes {a.shape.dimensions} and {b.shape.dimensions} not aligned")
    np.broadcast_shapes(a.shape.dimensions[:-2], b.shape.dimensions[:-2])
    return new(Term(compose.matmul(a.instruction, b.instruction)))


@lowers(np.vecdot)
def vecdot_ufunc(_: np.ufunc, a: Any, b: Any, *, axis: Any = -1) -> Any:
    return vecdot(a, b, axis=axis)


@lowers(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Any:
    a, b = (np.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    return matmul((a.conj() if a.dtype.kind == "c" else a)[..., None, :], b[..., None])[..., 0, 0][()]


@lowers(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = _promoted(a, b)
    if not (x.shape.rank and y.shape.rank):
        return new(x * y)
    return new(_dot(x, y, ([x.shape.rank - 1], [max(y.shape.rank - 2, 0)])))


@lowers(np.inner)
def inner(a: Any, b: Any) -> Any:
    x, y = _promoted(a, b)
    return new(_dot(x, y, ([x.shape.rank - 1], [y.shape.rank - 1])) if x.shape.rank and y.shape.rank else x * y)


@lowers(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return vecdot(as_array(a).ravel(), as_array(b).ravel())


@lowers(np.outer, np.linalg.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return as_array(a).ravel()[:, None] * as_array(b).ravel()


@lowers(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    (x, y), axes = _promoted(a, b), fixed(axes)
    pairs = axes if type(axes) in (list, tuple) else (range(-axes, 0), range(axes))
    summed = [normalize_axis_tuple(each, z.shape.rank) for each, z in zip(pairs, (x, y), strict=True)]
    return new(_dot(x, y, summed))[...]


@lowers(np.kron)
def kron(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    rank = max(x.ndim, y.ndim)
    first, second = ((1,) * (rank - z.ndim) + z.shape for z in (x, y))
    product = x.reshape([n for size in first for n in (size, 1)]) * y.reshape([n for size in second for n in (1, size)])
    return product.reshape(list(map(math.prod, zip(first, second, strict=True))))[()]


@lowers(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = np.moveaxis(as_array(a), axisa, 0), np.moveaxis(as_array(b), axisb, 0)
    if len(x) != 3 or len(y) != 3:
        raise ValueError("the vectors of a cross product must have 3 elements")
    return np.stack([x[k - 2] * y[k - 1] - x[k - 1] * y[k - 2] for k in range(3)], axisc)


@lowers(np.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.diagonal(as_array(a), offset, axis1, axis2).sum(-1, dtype)


@lowers(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    return functools.reduce(dot, arrays)


def _labels(subscripts: Any, rank: int) -> list[Any]:
    """The dimensions that an ellipsis stands for are labelled by their distance from its end."""
    named = (
        list(subscripts.replace("...", "."))
        if type(subscripts) is str
        else ["." if x is ... else x for x in subscripts]
    )
    if "." not in named:
        return named
    place = named.index(".")
    return [*named[:place], *((k,) for k in reversed(range(rank - len(named) + 1))), *named[place + 1 :]]


@lowers(np.einsum)
def einsum(
    *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False, order: str = "K", casting: str = "safe"
) -> Any:
    if type(operands[0]) is str:
        given, arrow, wanted = operands[0].replace(" ", "").partition("->")
        arrays, subscripts, result = list(map(as_array, operands[1:])), given.split(","), wanted if arrow else None
        examples: list[Any] = [operands[0], *(np.zeros([min(n, 1) for n in x.shape]) for x in arrays)]
    else:
        arrays, subscripts = list(map(as_array, operands[:-1:2])), list(operands[1::2])
        result = operands[-1] if len(operands) % 2 else None
        examples = [
            np.zeros([min(n, 1) for n in np.shape(x)]) if k % 2 == 0 and k + 1 < len(operands) else x
            for k, x in enumerate(operands)
        ]
    rank = np.einsum(*examples).ndim  # NumPy checks the subscripts.
    labels = [_labels(each, x.ndim) for each, x in zip(subscripts, arrays, strict=True)]
    counts = collections.Counter(label for each in labels for label in each)
    kept = _labels(
        [..., *sorted(k for k, n in counts.items() if n == 1 and type(k) is not tuple)] if result is None else result,
        rank,
    )
    sizes: dict[Any, int] = {}
    for x, each in zip(arrays, labels, strict=True):
        for label, size in zip(each, x.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes(sizes.get(label, 1), size)
    diagonals = [_diagonal(x, each, sizes) for x, each in zip(arrays, labels, strict=True)]
    if len(arrays) == 1 and set(kept) == set(diagonals[0][1]) and dtype is None and kept:  # A view, as in NumPy.
        return diagonals[0][0].transpose([diagonals[0][1].index(label) for label in kept])
    factors = list(
        zip(_promoted(*(x for x, _ in diagonals), dtype=dtype), (each for _, each in diagonals), strict=True)
    )
    value, left = _contracted(factors, kept, sizes)
    return new(Term(compose.broadcast_in_dim(value.instruction, [sizes[k] for k in kept], map(kept.index, left))))


def _diagonal(x: Any, labels: Sequence[Any], sizes: dict[Any, int]) -> tuple[Any, list[Any]]:
    """With one dimension for each label, and none for those along which it is broadcast."""
    own = dict(zip(labels, x.shape, strict=True))
    if any(own[label] != size for label, size in zip(labels, x.shape, strict=True)):
        raise ValueError("dimensions in an operand for collapsing an index don't match")
    distinct = [label for label, size in own.items() if size == sizes[label]]
    strides = tuple(sum(s for k, s in zip(labels, x.layout.strides, strict=True) if k == label) for label in distinct)
    return x.viewed(x.layout._replace(sizes=tuple(own[label] for label in distinct), strides=strides)), distinct


def _contracted(factors: list[_Labelled], kept: Sequence[Any], sizes: dict[Any, int]) -> _Labelled:
    """Greedily: the pair whose product adds least to the memory goes first."""

    def needed(*taken: int) -> set[Any]:
        return {*kept, *(label for k, (_, labels) in enumerate(factors) if k not in taken for label in labels)}

    def growth(pair: tuple[int, int]) -> int:
        labels = needed(*pair).intersection(factors[pair[0]][1] + factors[pair[1]][1])
        return math.prod(sizes[label] for label in labels) - sum(factors[k][0].shape.size for k in pair)

    for k, (x, labels) in enumerate(factors):
        wanted = needed(k)
        own = [d for d, label in enumerate(labels) if label not in wanted]
        factors[k] = (
            reduced(x, "add", False if x.element_type.kind == "b" else 0, own) if own else x,
            [n for n in labels if n in wanted],
        )
    while len(factors) > 1:
        i, j = min(((i, j) for j in range(len(factors)) for i in range(j)), key=growth)
        (a, left), (b, right), wanted = factors[i], factors[j], needed(i, j)
        batch, summed = ([n for n in left if n in right and (n in wanted) == stays] for stays in (True, False))
        product = _dot(a, b, *([list(map(side.index, each)) for side in (left, right)] for each in (summed, batch)))
        del factors[j]
        factors[i] = product, [*batch, *(n for n in left if n not in right), *(n for n in right if n not in left)]
    return factors[0]


def _sliding_products(signal: Term, kernel: Term, mode: Any) -> Term:
    """The kernel is no longer than the signal."""
    (length,) = kernel.shape.dimensions
    edges = {"valid": (0, 0), "same": (length // 2, (length - 1) // 2), "full": (length - 1, length - 1)}
    if mode not in edges:
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    low, high = edges[mode]
    layouts = dict.fromkeys(("input_dimensions", "kernel_dimensions", "output_dimensions"), range(3))
    ones = dict.fromkeys(("window_strides", "lhs_dilation", "rhs_dilation"), (1,))
    return signal[None, None].apply(
        "convolution", kernel[None, None], element_type=signal.element_type, **layouts, **ones, window_reversal=[0],
        feature_group_count=1, batch_group_count=1, padding_low=[low], padding_high=[high],
    )[0, 0]  # fmt: skip


def _vectors(a: Any, v: Any) -> list[Term]:
    vectors = _promoted(np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v)))
    if not all(x.shape.rank == 1 and x.shape.size for x in vectors):
        raise ValueError("the operands must be vectors, and not empty")
    return vectors


@lowers(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    longer, shorter = sorted(_vectors(a, v), key=lambda x: -x.shape.size)
    return new(_sliding_products(longer, shorter[::-1], mode))


@lowers(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    x, y = _vectors(a, v)
    y = Term(compose.conjugate(y.instruction))
    return new(_sliding_products(x, y, mode) if x.shape.size >= y.shape.size else _sliding_products(y, x, mode)[::-1])
