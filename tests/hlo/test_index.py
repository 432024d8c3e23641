import functools
import itertools
import math
import random

import numpy as np
import pytest

from xlacore.hlo.index import Clamp, Index, Quotient, Symbol, flatten, lane_index, unflatten
from xlacore.hlo.indexing import free_point, reshaped


def value_of(index, values):
    """Its value, if generated code can compute it: in 64 bits, and dividing without a sign."""
    values = dict(values)

    def total(index):
        exact = index.offset + sum(coefficient * values[atom] for atom, coefficient in index.terms.items())
        assert -(2**63) <= index.low <= exact <= index.high < 2**63
        assert index.reach < 2**63  # So any part of the sum fits too.
        return exact

    for atom in index.atoms():
        if isinstance(atom, Quotient):
            assert atom.dividend.low >= 0
            values[atom] = total(atom.dividend) // atom.divisor
        elif isinstance(atom, Clamp):
            values[atom] = sorted([atom.low, total(atom.sources[0]), atom.high])[1]
    return total(index)


@pytest.mark.parametrize("seed", range(4))
def test_index_arithmetic_is_integer_arithmetic_and_keeps_its_bounds(seed):
    generator = random.Random(seed)
    for _ in range(150):
        symbols = [Symbol(0, generator.choice([1, 2, 3, 5, 7])) for _ in range(3)]
        cases = list(itertools.product(*(range(symbol.high + 1) for symbol in symbols)))
        pool = [(Index.of(symbol), [case[k] for case in cases]) for k, symbol in enumerate(symbols)]
        for _ in range(7):
            (x, xs), (y, ys) = generator.choice(pool), generator.choice(pool)
            n, shift = generator.choice([2, 3, 4, 6, 8, 12]), generator.randint(-3, 3)
            step = generator.choice(
                [lambda a, b, n=n: a * n + b, lambda a, _, n=n: a // n, lambda a, _, n=n: a % n, lambda a, b: a - b]
            )
            pool.append((step(x + shift, y), [step(a + shift, b) for a, b in zip(xs, ys, strict=True)]))
        for index, expected in pool[3:]:
            assert [value_of(index, dict(zip(symbols, case, strict=True))) for case in cases] == expected
            assert index.low <= min(expected) and max(expected) <= index.high


@pytest.mark.parametrize("seed", range(4))
def test_long_chains_of_large_indices_are_exact_and_fit_64_bits(seed):
    generator = random.Random(seed)
    for _ in range(12):
        sizes = [generator.choice([2, 3, 26, 300, 1001, 2**16, 10**6]) for _ in range(3)]
        symbol = Symbol(0, math.prod(sizes) // generator.choice([1, 1, 8]) - 1 or 1)
        numbers = [0, symbol.high, *(generator.randint(0, symbol.high) for _ in range(6))]
        index, expected = Index.of(symbol), numbers
        for _ in range(40):
            generator.shuffle(sizes)
            step = functools.partial(riffle, sizes=sizes, by=generator.randint(-2, 2), flips=generator.random() < 0.3)
            index, expected = step(index), list(map(step, expected))
        assert [value_of(index, {symbol: number}) for number in numbers] == expected
        assert index.low >= 0 and index.high < math.prod(sizes)


def riffle(position, sizes, by, flips):
    """Rolls, transposes and perhaps reverses three dimensions, on an integer or an index alike."""
    a, b, c = sizes
    rest, k = divmod((position + by) % (a * b * c), c)
    i, j = divmod(rest, b)
    return ((c - 1 - k if flips else k) * a + i) * b + j


def test_clamping_gives_the_nearest_value():
    symbol = Symbol(0, 20)
    for low, high in (-5, 3), (4, 9), (100, 200), (-99, -50), (-99, 99):
        index = (Index.of(symbol) * 3 - 10).clamped(low, high)
        assert [value_of(index, {symbol: n}) for n in range(21)] == np.clip(np.arange(21) * 3 - 10, low, high).tolist()


def test_equal_chains_compare_equal_without_a_walk_of_every_path():
    (start,) = free_point([52])
    first, second = (functools.reduce(lambda x, _: x % 2 * 26 + x // 2, range(200), start) for _ in range(2))
    assert first is not second and first == second
    assert first.stride(next(iter(start.terms))) is None and len(first.atoms()) < 400


def test_dividing_a_sum_of_many_digits_is_quick():
    digits = free_point([3] * 30)
    position = flatten(digits, [2] * 30)  # Each digit may carry into the next, so none of them drops out.
    assert value_of(position // 2**30, {next(iter(digit.terms)): 2 for digit in digits}) == 1


def test_reshapes_cancel():
    point = free_point([6, 35])
    there = reshaped(reshaped(point, [6, 35], [10, 21]), [10, 21], [2, 7, 15])
    assert flatten(there, [2, 7, 15]) == flatten(point, [6, 35])


def test_lanes_stay_within_a_row_that_holds_whole_vectors():
    (step,) = free_point([100])
    row, column = unflatten(step * 16 + lane_index(16), [25, 64])
    assert (row.lanes, column.lanes) == (1, 16)
