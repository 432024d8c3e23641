"""Random sequences of views, indexing and assignments, against NumPy."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from support.numpy_cases import Draw, agree, assert_same

import xlacore as xc

COUNT = int(os.environ.get("XLACORE_NUMPY_CASES", "3")) * 40


def _basic(d, size, numbers):
    ends = [None, *range(-size - 1, size + 2)]
    if size and d.random() < 0.3:
        index = d.randrange(-size, size)
        return index if d.random() < 0.5 else numbers(index)
    return slice(d.choice([None, *ends]), d.choice([None, None, *ends]), d.choice((None, None, None, 2, -1, -3)))


def _key(d, sizes, numbers, is_advanced):
    keys, common = [], d.choice(((2,), (3,), (2, 1)))
    for size in sizes[: d.randint(0, len(sizes))]:
        if is_advanced and size and d.random() < 0.5:
            indices = np.array([d.randrange(-size, size) for _ in range(np.prod(common))]).reshape(common)
            mask = np.arange(size) == d.randrange(size)
            keys.append(d.choice((indices, indices.tolist(), numbers(indices), mask)))
        else:
            keys.append(_basic(d, size, numbers))
        keys += [None] * (d.random() < 0.1)
    return tuple(keys + [...] * (d.random() < 0.2))


def _view(d, x, numbers):
    ways = [
        lambda: x[_key(d, x.shape, numbers, False)],
        lambda: x[_key(d, x.shape, numbers, False)],
        lambda: x[_key(d, x.shape, numbers, True)].copy(),
        lambda: x.transpose(d.sample(range(x.ndim), x.ndim)),
        lambda: x.reshape(d.choice((-1, x.shape[::-1], (*x.shape, 1))), order=d.choice("CCF")),
        lambda: x.reshape(2, -1) if x.size and x.size % 2 == 0 else x.ravel(d.choice("CF")),
        lambda: x.ravel(),
        lambda: np.flip(x),
        lambda: x.diagonal(d.randint(-1, 1)) if x.ndim > 1 else x.copy(),
        lambda: np.einsum("ii->i", x[: min(x.shape), : min(x.shape)]) if x.ndim == 2 and min(x.shape) > 1 else x,
        lambda: x * 2,
        lambda: np.zeros_like(x),
        lambda: np.arange(24.0).reshape(2, 3, 4),
        lambda: np.zeros((4, 6), order=d.choice("CF")),
    ]
    return d.choice(ways)()


def _assign(d, x, other, numbers):
    key, way = _key(d, x.shape, numbers, d.random() < 0.3), d.randrange(6)
    if way == 0:
        x[key] = d.randint(-9, 9)
    elif way == 1:
        x[key] = np.flip(x[key]) + other.sum()
    elif way == 2:
        x[key] += 3
    elif way == 3:
        x[x > other.sum() % 9] *= -1
    elif way == 4:
        x += np.flip(x)
    elif other.size:
        np.subtract(x, np.resize(other, x.shape), out=x)


def steps(seed):
    def function(a, b, zero):
        d, arrays = Draw(seed), [a, b]
        for _ in range(d.randint(2, 12)):
            x = d.choice(arrays)
            if d.random() < 0.55:
                arrays.append(np.asarray(_view(d, x, lambda known: zero[0] + known)))
            else:
                try:
                    _assign(d, x, d.choice(arrays), lambda known: zero[0] + known)
                except ValueError as error:
                    assert "read-only" in str(error)
        return arrays

    return function


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_views_and_assignments(seed):
    d = Draw(-seed)
    a, b = (np.rint(d.array("d", [d.randint(1, 6) for _ in range(d.randint(1, 3))])) for _ in range(2))
    agree(steps(seed), [a[..., :: d.choice((1, 1, -1, 2))], b, np.zeros(1, int)], ignores_zero_signs=True)


@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_arguments_that_overlap(seed):
    def overlapping(base):
        d = Draw(-seed)
        return [d.choice((base, base.T, base.reshape(3, -1)))[_basic(d, 3, int), ...] for _ in range(2)]

    expected_base, base = np.arange(36.0).reshape(6, 6), np.arange(36.0).reshape(6, 6)
    expected = steps(seed)(*overlapping(expected_base), np.zeros(1, int))
    actual = xc.jit(steps(seed))(*overlapping(base), np.zeros(1, int))
    assert_same([base, actual], [expected_base, expected], ignores_zero_signs=True)


def test_one_program_does_not_serve_arguments_that_overlap_otherwise():
    def shift(a, b):
        a += 1
        a += b

    jitted = xc.jit(shift)
    for first, second in [(0, 4), (0, 0), (1, 0), (0, 1), (0, 4), (2, 1), (0, 0)]:
        expected, actual = np.arange(8.0), np.arange(8.0)
        shift(expected[first : first + 4], expected[second : second + 4])
        jitted(actual[first : first + 4], actual[second : second + 4])
        np.testing.assert_array_equal(actual, expected)


def test_results_share_memory_as_they_do_in_numpy():
    @xc.jit
    def function(a):
        b = a * 2
        return a, a.T[1:], b, b[0]

    same, part, doubled, row = function(a := np.ones((3, 3)))
    assert same is a and np.shares_memory(part, a) and np.shares_memory(row, doubled)
    assert not np.shares_memory(function(a)[2], doubled)


def test_a_complex_array_is_written_through_its_parts():
    def function(z):
        real = z.real
        z.imag[1:] += 1
        z *= 2
        real[0] = 7
        return real + 0

    agree(function, [np.arange(4) * (1 + 2j)])


@pytest.mark.skipif("XLACORE_GUARD" in os.environ, reason="guarded calls copy their arguments")
def test_a_small_update_does_not_copy_a_large_argument():
    @xc.jit
    def poke(a):
        a[3, 4:9] += 1

    # A copy would read the pages that have no access.
    memory = mmap.mmap(-1, 1 << 20)
    a = np.frombuffer(memory).reshape(-1, 512)
    poke(np.zeros_like(a))
    libc = ctypes.CDLL(None)
    assert libc.mprotect(ctypes.c_void_p(a.ctypes.data + (1 << 19)), 1 << 19, 0) == 0
    try:
        poke(a)
    finally:
        libc.mprotect(ctypes.c_void_p(a.ctypes.data), 1 << 20, mmap.PROT_READ | mmap.PROT_WRITE)
    assert a.sum() == 5
