"""Copies and layout conversion, against NumPy's, with every set of kernels that this processor has."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import xlacore as xc
from xlacore._ext.copying import copy_array, limit_vector_bytes
from xlacore._ext.pool import ThreadPool

DTYPES = [np.uint8, np.int16, np.float32, np.int64, np.complex128]
POOL = ThreadPool(3)


@pytest.fixture(params=[16, 32, 64])
def every_width(request):
    limit_vector_bytes(request.param)
    yield
    limit_vector_bytes(64)


def random_array(rng, dimensions, dtype):
    """Random bits, in memory that XLACORE_GUARD watches."""
    count = math.prod(dimensions) * np.dtype(dtype).itemsize
    return xc.relayout(np.frombuffer(rng.bytes(count), np.uint8), [0]).view(dtype).reshape(dimensions)


def check_copy(source):
    fence = 80
    memory = np.full(source.nbytes + 2 * fence, 0xEE, np.uint8)
    destination = memory[fence - 3 : -fence - 3].view(source.dtype).reshape(source.shape)
    copy_array(destination, source, POOL)
    assert destination.tobytes() == source.tobytes(), (source.dtype, source.shape, source.strides)
    assert (memory[: fence - 3] == 0xEE).all() and (memory[-fence - 3 :] == 0xEE).all()


def random_dimensions(rng, elements):
    dimensions = [int(rng.choice([1, 2, 3, 3, 4, 5, 7, 16, 17, 33])) for _ in range(rng.integers(1, 7))]
    while math.prod(dimensions) > elements:
        dimensions[np.argmax(dimensions)] //= 2
    for axis in rng.integers(len(dimensions), size=2):
        dimensions[axis] = int(dimensions[axis] * (elements / math.prod(dimensions)) ** rng.uniform(0.4, 1))
    return dimensions


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_permutations(every_width, dtype):
    rng = np.random.default_rng(1)
    for nbytes in [2_000, 30_000, 400_000] * 25:
        array = random_array(rng, random_dimensions(rng, nbytes // np.dtype(dtype).itemsize), dtype)
        check_copy(array.transpose(rng.permutation(array.ndim)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sliced_reversed_and_broadcast_sources(every_width, dtype):
    rng = np.random.default_rng(2)
    for nbytes in [5_000, 400_000] * 20:
        array = random_array(rng, random_dimensions(rng, nbytes // np.dtype(dtype).itemsize), dtype)
        view = array[tuple(slice(None, None, rng.choice([1, 1, -1, 2, -3])) for _ in array.shape)]
        if rng.random() < 0.3:
            view = np.broadcast_to(view, (int(rng.choice([3, 20])), *view.shape))
        check_copy(view.transpose(rng.permutation(view.ndim)))


@pytest.mark.parametrize("inner", [3, 5, 6, 7, 9, 12, 15, 24, 33, 100, 128, 700])
def test_an_axis_that_stays_innermost(every_width, inner):
    rng = np.random.default_rng(inner)
    check_copy(random_array(rng, (67, 45, inner), np.uint8).transpose(1, 0, 2))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (2, 0, 1)])
def test_arrays_large_enough_to_stream(every_width, order):
    check_copy(random_array(np.random.default_rng(3), (901, 811, 3), np.float32).transpose(order))


@pytest.mark.parametrize("dimensions", [(1024, 300), (1023, 2050), (2049, 1025)])
def test_rows_that_compete_for_cache_sets(every_width, dimensions):
    check_copy(random_array(np.random.default_rng(4), dimensions, np.uint8).T)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("channels", [5, 7, 13])
def test_short_axes_that_both_sides_share(every_width, dtype, channels):
    array = random_array(np.random.default_rng(channels), (601, channels, 11, 3), dtype)
    for order in [(1, 3, 0, 2), (0, 3, 2, 1), (2, 0, 3, 1)]:
        check_copy(array.transpose(order))


def test_overlapping_swapped_and_scattered_operands():
    square = np.arange(400 * 400, dtype=np.int32).reshape(400, 400)
    expected = square.T.copy()
    copy_array(square, square.T, POOL)
    np.testing.assert_array_equal(square, expected)
    wide = np.zeros((400, 800), np.int32)
    copy_array(wide[::-1, ::2], expected.astype(">i4"), POOL)
    np.testing.assert_array_equal(wide[::-1, ::2], expected)
    assert not wide[:, 1::2].any()


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.bfloat16, np.float64])
def test_relayout_gives_every_layout(dtype):
    array = (np.arange(3 * 5 * 7).reshape(3, 5, 7) % 11).astype(dtype)
    for layout in itertools.permutations(range(3)):
        result = xc.relayout(array, layout)
        assert xc.Shape.of(result) == xc.Shape.array(dtype, array.shape, layout)
        assert result.flags.owndata and result.flags.writeable
        np.testing.assert_array_equal(result, array)


def test_relayout_of_scalars_and_empty_arrays():
    assert xc.relayout(np.float32(3), ()) == 3
    assert xc.relayout(np.zeros((0, 4), np.int8), (0, 1)).shape == (0, 4)


@pytest.mark.parametrize("layout", [(0,), (0, 0), (0, 2), (-1, 0), "ab", (0.0, 1.0)])
def test_relayout_refuses_a_bad_layout(layout):
    with pytest.raises(xc.InvalidArgumentError, match="layout"):
        xc.relayout(np.zeros((2, 3), np.float32), layout)
