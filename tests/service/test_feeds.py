"""Feeds and channels."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.collective_cases import counted_loop

import xlacore as xc
from xlacore import ops
from xlacore.service import queues

pytestmark = pytest.mark.parametrize("make_client", ["cpu", "interpreter", "remote"], indirect=True)


def looping(client, count, step):
    """A program that runs `step(builder, total)` so many times over an s32 total."""
    b = xc.ComputationBuilder(client, "loop")
    return b.build(counted_loop(client, count, "s32[]", step)(b.constant(np.int32(0))))


def accumulate(b, total):
    total = total + ops.infeed(b, "s32[]")
    ops.outfeed(total)
    return total


def count_out(_, total):
    ops.outfeed(total)
    return total + 1


def test_a_loop_converses_with_the_host(make_client):
    client = make_client()
    client.transfer_to_infeed(np.int32(1))
    handle = client.execute_async(looping(client, 4, accumulate))
    for expected in (1, 2, 4):
        total = client.transfer_from_outfeed("s32[]", timeout=20)
        assert total == expected
        client.transfer_to_infeed(total)
    assert client.transfer(client.wait_for_execution(handle, timeout=20)) == 8


def test_tuples_and_layouts_pass_in_order_per_replica_and_device(make_client):
    client = make_client(number_of_replicas=2, device_count=4)
    shape = "(f32[2,3], (pred[], f32[0]))"
    b = xc.ComputationBuilder(client, "swap")
    first, second = ops.infeed(b, shape), ops.infeed(b, shape)
    ops.outfeed(second)
    ops.outfeed(first)
    program = b.build(b.constant(np.int32(0)))
    matrix = np.arange(6, dtype=np.float32).reshape(3, 2).T
    for n in range(4):
        source = matrix + n
        client.transfer_to_infeed((source, (np.bool_(n), np.float32([]))), n % 2, device=1)
        source[:] = -1
    client.execute(program, device=1)
    with pytest.raises(xc.DeadlineExceededError):
        client.transfer_from_outfeed(shape, timeout=0)
    for n in (3, 2, 0, 1):
        value, (flag, _) = client.transfer_from_outfeed("(f32[2,3]{0,1}, (pred[], f32[0]))", n % 2, device=1)
        assert np.array_equal(value, matrix + n) and value.flags.f_contiguous and flag == bool(n)


def test_wrong_shapes_and_replicas(make_client):
    client = make_client()
    program = looping(client, 1, accumulate)
    client.transfer_to_infeed(np.float32([1]))
    with pytest.raises(xc.InvalidArgumentError, match=r"infeed: the program expects s32\[\].*gave f32\[1\]"):
        client.execute(program)
    client.transfer_to_infeed(np.int32(7))
    client.execute(program)
    with pytest.raises(xc.InvalidArgumentError, match=r"is s32\[\]; f32\[\] was asked for"):
        client.transfer_from_outfeed("f32[]")
    assert client.transfer_from_outfeed("s32[]") == 7
    with pytest.raises(xc.InvalidArgumentError, match="replica_id"):
        client.transfer_to_infeed(np.int32(7), 1)


@pytest.mark.parametrize(("limit", "value"), [("MAX_QUEUED_VALUES", 3), ("MAX_QUEUED_BYTES", 12)])
def test_a_full_queue_holds_its_producer_back(make_client, monkeypatch, limit, value):
    monkeypatch.setattr(queues, limit, value)
    client = make_client()
    handle = client.execute_async(looping(client, 10, count_out))
    with pytest.raises(xc.DeadlineExceededError):
        client.wait_for_execution(handle, timeout=0.15)
    assert client.memory_stats()["queued_bytes"] <= 12
    assert [client.transfer_from_outfeed("s32[]", timeout=20) for _ in range(10)] == list(range(10))
    client.wait_for_execution(handle, timeout=20)
    client.transfer_to_infeed(np.zeros(100))  # An empty queue takes any size.


def test_channels_join_loops_on_two_devices(make_client):
    client = make_client(device_count=2)
    there, back = client.create_channel_handle(), client.create_channel_handle()

    def ping(b, total):
        ops.send(total + 1, there)
        return ops.recv(b, "s32[]", back)

    def pong(b, total):
        value = ops.recv(b, "s32[]", there)
        ops.send(value * 2, back)
        return total + value

    results = client.execute_parallel([xc.ComputationInstance(looping(client, 4, step)) for step in (ping, pong)])
    assert list(map(client.transfer, results)) == [30, 1 + 3 + 7 + 15]


def test_a_recv_of_another_shape_fails(make_client):
    client = make_client()
    channel = client.create_channel_handle()
    b = xc.ComputationBuilder(client, "mismatch")
    ops.send(b.constant(np.int32(1)), channel)
    with pytest.raises(xc.InvalidArgumentError, match=r"recv: the program expects f32\[\]"):
        client.execute(b.build(ops.recv(b, "f32[]", channel)))


@pytest.mark.parametrize("opcode", ["infeed", "recv", "outfeed", "send"])
def test_a_blocked_program_sleeps_and_can_be_cancelled(make_client, monkeypatch, opcode):
    monkeypatch.setattr(queues, "MAX_QUEUED_VALUES", 1)
    client = make_client()
    channel = client.create_channel_handle()
    steps = {
        "infeed": lambda b, x: ops.infeed(b, "s32[]"),
        "recv": lambda b, x: ops.recv(b, "s32[]", channel),
        "outfeed": count_out,
        "send": lambda b, x: (ops.send(x, channel), x)[1],
    }
    handle = client.execute_async(looping(client, 2, steps[opcode]))
    before = time.process_time()
    time.sleep(0.15)
    assert time.process_time() - before < 0.07
    client.cancel_execution(handle)
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(handle, timeout=2)


def test_a_reset_empties_its_devices_feeds_and_wakes_the_host(make_client):
    client = make_client(device_count=2)
    for device in (0, 1):
        client.transfer_to_infeed(np.int32(5), device=device)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.transfer_from_outfeed, "s32[]", timeout=20)
        while not waiting.done():
            client.reset_device(0)
            time.sleep(0.01)
    assert isinstance(waiting.exception(), xc.CancelledError)
    client.transfer_to_infeed(np.int32(6))
    program = looping(client, 1, accumulate)
    assert [client.execute_and_transfer(program, device=device) for device in (0, 1)] == [6, 5]


def test_trace_writes_in_order(make_client, capsys):
    client = make_client()
    client.execute(looping(client, 2, lambda _, x: (ops.trace("x", x), x + 1)[1]))
    assert capsys.readouterr().err == "x: 0\nx: 1\n"
