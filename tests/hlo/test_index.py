import itertools
import random

import pytest

from xlacore.hlo.index import Index, Symbol, flatten, lane_index, unflatten
from xlacore.hlo.indexing import free_point, reshaped


def value_of(index, values):
    def atom_value(atom):
        if isinstance(atom, Symbol):
            return values[atom]
        dividend = value_of(atom.dividend, values)
        assert dividend >= 0  # Generated code divides without a sign.
        return dividend // atom.divisor

    return index.offset + sum(coefficient * atom_value(atom) for atom, coefficient in index.terms.items())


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


def test_reshapes_cancel():
    point = free_point([6, 35])
    there = reshaped(reshaped(point, [6, 35], [10, 21]), [10, 21], [2, 7, 15])
    assert flatten(there, [2, 7, 15]) == flatten(point, [6, 35])


def test_lanes_stay_within_a_row_that_holds_whole_vectors():
    (step,) = free_point([100])
    row, column = unflatten(step * 16 + lane_index(16), [25, 64])
    assert (row.lanes, column.lanes) == (1, 16)
