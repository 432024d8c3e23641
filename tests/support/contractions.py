"""Random dots and convolutions over small whole numbers, whose sums are exact in any order."""

import math
from typing import NamedTuple

import numpy as np
from support.platforms import build

from xlacore import ElementType, ops

T = ElementType
# The operands' type and the result's.
TYPE_PAIRS = [(T.F32, T.F32)] * 8 + [(t, t) for t in (T.F64, T.F64, T.F16, T.BF16, T.S8, T.U16, T.S32, T.U64, T.PRED)]
TYPE_PAIRS += [(T.S16, T.S32), (T.U8, T.S32)]
TYPE_PAIRS += [(T.BF16, T.F32), (T.S8, T.S32), (T.U8, T.F32), (T.F32, T.F64), (T.F32, T.F16), (T.PRED, T.S32)]


class Case(NamedTuple):
    name: str
    function: object
    arguments: list


def whole_numbers(generator, element_type, sizes):
    if element_type is T.PRED:
        return np.asarray(generator.random(sizes) < 0.15)
    return np.asarray(generator.integers(-3 if element_type.kind in "fi" else 0, 4, sizes)).astype(element_type.dtype)


def _pick(generator, options):
    return options[generator.integers(len(options))]


def _moved(generator, element_type, sizes):
    """An argument, and a function that moves it into an array of these sizes."""
    rank, kind = len(sizes), _pick(generator, ["plain"] * 5 + ["slice", "reverse", "shuffle", "broadcast"])
    stored, move = sizes, lambda x: x
    if kind == "slice" and rank:
        starts = (np.arange(rank) == generator.integers(rank)).astype(int).tolist()
        steps = [1 + start * int(generator.integers(2)) for start in starts]
        stored = [size * step + start for size, step, start in zip(sizes, steps, starts, strict=True)]
        move = lambda x: ops.slice(x, starts, stored, steps)  # noqa: E731
    elif kind == "reverse" and rank:
        flipped = [int(generator.integers(rank))]
        move = lambda x: ops.rev(x, flipped)  # noqa: E731
    elif kind == "shuffle":
        total = math.prod(sizes)
        side = math.gcd(total, _pick(generator, [2, 8, 12, 64]))
        stored, move = [side, total // side], lambda x: ops.reshape(ops.transpose(x, [1, 0]), sizes)
    elif kind == "broadcast" and rank:
        stored, move = sizes[1:], lambda x: ops.broadcast_in_dim(x, sizes, range(1, rank))
    return whole_numbers(generator, element_type, stored), move, kind


def _case(generator, name, contract, lhs_sizes, rhs_sizes, types, pool=()):
    operand_type, result_type = types or _pick(generator, TYPE_PAIRS)
    (lhs, move_lhs, left), (rhs, move_rhs, right) = (
        _moved(generator, operand_type, list(sizes)) for sizes in (lhs_sizes, rhs_sizes)
    )
    endings = ["plain", "plain", "bias", "transpose"] + ["pool", "pool"] * bool(pool)
    ending = "plain" if result_type is T.PRED else _pick(generator, endings)

    def function(x, y):
        z = contract(move_lhs(x), move_rhs(y), result_type)
        if ending == "transpose":
            z = ops.transpose(z, np.roll(range(z.shape.rank), 1).tolist())
        if ending != "plain" and z.shape.rank:
            z = ops.max(z + ops.iota(z.builder, z.shape, z.shape.rank - 1), 1)
        if ending == "pool":  # Subtraction tells the order of the terms.
            reducer = build(lambda total, x: x - total, *[f"{result_type}[]"] * 2)
            z = ops.reduce_window(z, z.builder.constant(result_type.dtype.type(1)), reducer, pool, pool, "VALID")
        return z

    return Case(f"{name} {operand_type}->{result_type} {left} {right} {ending}", function, [lhs, rhs])


def einsum_case(generator, formula, sizes, types=None):
    """`formula` names each operand's dimensions and the batch's, as in "bik,bkj,b"."""
    lhs, rhs, batch = formula.split(",")
    summed = [letter for letter in lhs if letter in rhs and letter not in batch]
    numbers = tuple(tuple([side.index(letter) for letter in group] for side in (lhs, rhs)) for group in (summed, batch))

    def contract(x, y, result_type):
        return ops.dot_general(x, y, numbers, preferred_element_type=result_type)

    shapes = ([sizes[letter] for letter in side] for side in (lhs, rhs))
    return _case(generator, f"{formula} {sizes}", contract, *shapes, types)


def random_dot(generator, most=3e6):
    batch, left, right, summed = (letters[: _pick(generator, [0, 1, 1, 1, 2])] for letters in ("ab", "ij", "mn", "kl"))
    batch = batch if generator.random() < 0.5 else ""
    sizes = {c: _pick(generator, [1, 2, 3, 5, 8, 10, 16, 17, 33, 64, 70, 131, 500, 1100]) for c in "abijmnkl"}
    sizes = {c: sizes[c] for c in batch + left + right + summed}
    while math.prod(sizes.values()) > most:
        letter = _pick(generator, list(sizes))
        sizes[letter] = sizes[letter] // 3 + 1
    lhs, rhs = ("".join(generator.permutation(list(batch + free + summed))) for free in (left, right))
    return einsum_case(generator, f"{lhs},{rhs},{batch}", sizes)


def convolution_case(generator, input_sizes, kernel_sizes, layouts, strides, padding, types=None, **options):
    def contract(x, w, result_type):
        return ops.conv_general_dilated(
            x, w, strides, padding, dimension_numbers=layouts, preferred_element_type=result_type, **options
        )

    name = f"{input_sizes} * {kernel_sizes} {layouts} {strides} {padding} {options}"
    spatial = layouts[2][2:] if isinstance(layouts[2], list) else [layouts[2].index(letter) for letter in "HW"]
    pool = [_pick(generator, [1, 2, 2, 3]) if d in spatial else 1 for d in range(len(input_sizes))]
    pool = pool if math.prod(pool) <= 16 else []  # Longer windows may be reassociated.
    return _case(generator, f"{name} {pool}", contract, input_sizes, kernel_sizes, types, pool)


def random_convolution(generator):
    rank = _pick(generator, [0, 1, 1, 2, 2, 2, 3])

    def each(*options):
        return [_pick(generator, options) for _ in range(rank)]

    groups, by_batch = _pick(generator, [1, 1, 1, 2, 19]), generator.random() < 0.3
    channels, features = (_pick(generator, [1, 1, 3] + [8, 21, 40] * (groups < 3)) for _ in range(2))
    images, taps = _pick(generator, [1, 2, 5]), each(1, 2, 3, 3, 5)
    extents = each(*[(), (4, 30, 301), (3, 9, 23), (3, 6)][rank])
    input_sizes = [images * groups, channels, *extents] if by_batch else [images, channels * groups, *extents]
    if generator.random() < 0.6:
        channels_last = [0, rank + 1, *range(1, rank + 1)], [rank + 1, rank, *range(rank)]
        data, kernel = _pick(generator, [channels_last, (list(range(rank + 2)),) * 2])
        layouts = data, kernel, data
    else:
        layouts = tuple(generator.permutation(rank + 2).tolist() for _ in range(3))
    return convolution_case(
        generator,
        [input_sizes[layouts[0].index(d)] for d in range(rank + 2)],
        [[features * groups, channels, *taps][layouts[1].index(d)] for d in range(rank + 2)],
        layouts,
        each(1, 1, 1, 2, 3),
        list(zip(each(0, 1, 2, 4, -1), each(0, 1, 3, -1), strict=True)),
        lhs_dilation=each(1, 1, 1, 2, 3),
        rhs_dilation=each(1, 1, 1, 2),
        window_reversal=each(False, False, True),
        **{"batch_group_count" if by_batch else "feature_group_count": groups},
    )
