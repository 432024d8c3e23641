"""Data on its way to and from a device."""

import array
import gc
import mmap

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.arrays import ELEMENT_TYPES, SMALL_TYPES
from support.computations import build

import xlacore as xc
from xlacore import ops

MATRIX = np.arange(60, dtype=np.float32).reshape(6, 10)


class OnlyDlpack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return MATRIX


def unusual_literals(folder):
    """Values that equal MATRIX."""
    unaligned = np.zeros(MATRIX.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(MATRIX.shape)
    unaligned[...] = MATRIX
    np.save(folder / "matrix.npy", MATRIX)
    return {
        "column-major": np.asfortranarray(MATRIX),
        "sliced": np.repeat(MATRIX, 2, axis=1)[:, ::2],
        "reversed": MATRIX[::-1, ::-1].copy()[::-1, ::-1],
        "unaligned": unaligned,
        "byte-swapped": MATRIX.astype(">f4"),
        "read-only": np.frombuffer(MATRIX.tobytes(), np.float32).reshape(MATRIX.shape),
        "memory-mapped": np.load(folder / "matrix.npy", mmap_mode="r"),
        "dlpack": OnlyDlpack(MATRIX),
        "array": OnlyArray(),
    }


def test_every_kind_of_literal_can_be_sent_and_passed(client, tmp_path):
    negate = build(client, lambda a: -a, "f32[6,10]")
    for name, literal in unusual_literals(tmp_path).items():
        data = client.transfer_to_server(literal)
        result = client.transfer(data)
        assert type(result) is np.ndarray and result.dtype == np.float32, name
        assert_array_equal(result, MATRIX, name)
        for argument in (literal, data):
            assert_array_equal(client.execute_and_transfer(negate, [argument]), -MATRIX, name)
    rows = np.broadcast_to(MATRIX[1], MATRIX.shape)
    assert_array_equal(client.transfer(client.transfer_to_server(rows)), rows)
    assert_array_equal(client.execute_and_transfer(negate, [rows]), -rows)


def test_every_type_and_rank_comes_back_bit_for_bit(client):
    rng = np.random.default_rng(0)
    for element_type in ELEMENT_TYPES + SMALL_TYPES:
        for dimensions in [(), (0, 3), (1,), (3, 1, 5)]:
            shape = xc.Shape.array(element_type, dimensions)
            bits = rng.integers(2 if shape.dtype == bool else 256, size=shape.nbytes, dtype=np.uint8)
            data = client.transfer_to_server(bits.view(shape.dtype).reshape(dimensions))
            result = client.transfer(data)
            assert (data.shape, xc.Shape.of(result), result.tobytes()) == (shape, shape, bits.tobytes())
    assert client.transfer(client.transfer_to_server(np.int16(-7))) == np.int16(-7)


def test_both_directions_copy(client):
    source = MATRIX.copy()
    data = client.transfer_to_server(source)
    source[...] = 0
    client.transfer(data)[...] = 0
    assert_array_equal(client.transfer(data), MATRIX)


def test_layouts_are_kept_or_converted(client):
    value = xc.relayout(MATRIX.reshape(3, 4, 5), (1, 2, 0))
    data = client.transfer_to_server((value, (MATRIX,)))
    assert str(client.get_shape(data)) == "(f32[3,4,5]{1,2,0}, (f32[6,10]))"
    assert xc.Shape.of(client.transfer(data)) == data.shape
    wanted = "(f32[3,4,5]{0,2,1}, (f32[6,10]{0,1}))"
    first, (second,) = result = client.transfer(data, wanted)
    assert xc.Shape.of(result) == xc.Shape.parse(wanted)
    assert_array_equal(first, value)
    assert_array_equal(second, MATRIX)
    with pytest.raises(xc.InvalidArgumentError, match=r"shape_with_layout must be .* got f32\[6,10\]"):
        client.transfer(data, "f32[6,10]")


def test_elements_outlive_their_tuple(client):
    with client.transfer_to_server((MATRIX, (np.int8(1), ()), (MATRIX.T,))) as data:
        matrix, nested, single = client.deconstruct_tuple(data)
    one, nothing = client.deconstruct_tuple(nested)
    client.unregister(nested)
    assert (client.transfer(one), client.transfer(nothing), client.deconstruct_tuple(nothing)) == (1, (), [])
    assert_array_equal(client.transfer(matrix), MATRIX)
    assert isinstance(client.transfer(single), tuple)
    with pytest.raises(xc.InvalidArgumentError, match="only a tuple"):
        client.deconstruct_tuple(matrix)


def test_freed_data_is_refused_everywhere(client):
    negate = build(client, lambda a: -a, "f32[6,10]")
    with client.transfer_to_server(MATRIX) as data:
        client.execute(negate, [data])
        client.unregister(data)
    successor = client.transfer_to_server(MATRIX)
    uses = [client.transfer, client.unregister, client.get_shape, client.deconstruct_tuple, np.asarray]
    for use in [*uses, lambda data: client.execute(negate, [data])]:
        with pytest.raises(xc.InvalidArgumentError, match="freed"):
            use(data)
    assert successor.handle != data.handle


@pytest.mark.parametrize("literal", ["text", None, np.array([object()]), np.zeros(2, "M8[s]"), [[1], [1, 2]]])
def test_what_is_no_literal_is_refused(client, literal):
    with pytest.raises(xc.InvalidArgumentError):
        client.transfer_to_server(literal)
    with pytest.raises(xc.InvalidArgumentError, match="GlobalData"):
        client.transfer(literal)


def test_data_belongs_to_one_client(client, cpu):
    with pytest.raises(xc.InvalidArgumentError, match="another client"):
        client.transfer(cpu.transfer_to_server(MATRIX))


def test_each_replica_has_its_own_value(replicated):
    values = [MATRIX, np.asfortranarray(MATRIX + 1), MATRIX + 2]
    data = replicated.transfer_to_replicas([(value, np.int32(n)) for n, value in enumerate(values)])
    shared, (own, _) = replicated.transfer_to_server(MATRIX), replicated.deconstruct_tuple(data)
    result = replicated.execute(
        build(replicated, lambda a, b: ops.cross_replica_sum(a) * b + a, "f32[6,10]", "f32[6,10]"), [own, shared]
    )
    for replica_id, value in enumerate(values):
        assert replicated.transfer(data, replica_id=replica_id)[1] == replica_id
        assert_array_equal(replicated.transfer(result, replica_id=replica_id), sum(values) * MATRIX + value)
    with pytest.raises(xc.InvalidArgumentError, match="replica_id"):
        replicated.transfer(data, replica_id=3)
    with pytest.raises(xc.InvalidArgumentError, match="3 replicas"):
        replicated.transfer_to_replicas(values[:2])
    with pytest.raises(xc.InvalidArgumentError, match="one shape"):
        replicated.transfer_to_replicas([MATRIX, MATRIX, MATRIX.T])


def test_in_process_transfers_move_the_stored_bytes(local):
    stored = MATRIX.tobytes("F")
    for source in (stored, bytearray(stored + b"more"), array.array("f", stored), np.asfortranarray(MATRIX)):
        data = local.transfer_to_server_in_process("f32[6,10]{0,1}", source)
        assert_array_equal(local.transfer(data), MATRIX)
    halves = np.zeros(120, ml_dtypes.bfloat16)
    for destination in (bytearray(240), mmap.mmap(-1, 240), halves, memoryview(bytearray(243))[3:]):
        local.transfer_in_process(data, destination)
        assert (halves.tobytes() if destination is halves else bytes(destination)) == stored
    longer = bytearray(b"x" * 250)
    local.transfer_in_process(data, longer)
    assert longer == stored + b"x" * 10


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (bytearray(239), "only 239"),
        (np.zeros(120, np.float32)[::2], "contiguous"),
        (np.zeros(60, object), "objects"),
        ([0] * 240, "buffer"),
    ],
)
def test_in_process_transfers_refuse_bad_buffers(cpu, buffer, message):
    with pytest.raises(xc.InvalidArgumentError, match=message):
        cpu.transfer_in_process(cpu.transfer_to_server(MATRIX), buffer)
    with pytest.raises(xc.InvalidArgumentError, match=message):
        cpu.transfer_to_server_in_process("f32[6,10]", buffer)


def test_in_process_transfers_refuse_tuples_read_only_memory_and_remote_services(client):
    error = xc.InvalidArgumentError if isinstance(client, xc.LocalClient) else xc.FailedPreconditionError
    with pytest.raises(error):
        client.transfer_in_process(client.transfer_to_server(MATRIX), bytes(240))
    with pytest.raises(error):
        client.transfer_in_process(client.transfer_to_server((MATRIX,)), bytearray(240))
    with pytest.raises(error):
        client.transfer_to_server_in_process("(f32[])", bytes(4))


def test_views_share_memory_are_read_only_and_outlive_the_data(on_host):
    data = on_host.transfer_to_server((np.asfortranarray(MATRIX),))
    first, second = (on_host.deconstruct_tuple(data)[0] for _ in range(2))
    views = [np.asarray(first), np.from_dlpack(second)]
    assert np.shares_memory(*views) and not np.shares_memory(np.array(first), views[0])
    del data, first, second
    gc.collect()
    others = [on_host.transfer_to_server(-MATRIX) for _ in range(4)]
    assert on_host.memory_stats()["live_handles"] == len(others)
    for view in views:
        assert_array_equal(view, MATRIX)
        with pytest.raises(ValueError):
            view.flags.writeable = True


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_dlpack_with_jax_in_both_directions(client, dtype):
    jax = pytest.importorskip("jax")
    if getattr(client, "platform", None) == "cuda":
        pytest.skip("needs JAX on the same GPU")
    values = MATRIX.astype(dtype)
    data = client.transfer_to_server(OnlyDlpack(jax.device_put(values, jax.devices("cpu")[0])))
    assert data.shape == xc.Shape.of(values)
    assert_array_equal(np.asarray(jax.dlpack.from_dlpack(data)), values, strict=True)


def test_memory_is_counted_and_returned(local):
    before = local.memory_stats()["bytes_in_use"]
    data = local.transfer_to_server(np.zeros(1 << 20, np.uint8))
    assert local.memory_stats()["bytes_in_use"] - before == 1 << 20
    del data
    assert local.memory_stats()["bytes_in_use"] == before <= local.memory_stats()["peak_bytes_in_use"] - (1 << 20)


def test_a_scalar_on_the_device_converts_to_a_python_number(client):
    data = client.transfer_to_server(np.float32(2.5))
    assert (float(data), int(data)) == (2.5, 2)
