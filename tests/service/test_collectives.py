import functools
import itertools
import time

import numpy as np
import pytest
from support.collective_cases import REPLICAS, check_collectives, counted_loop, reducer

import xlacore as xc
from xlacore import ops


@pytest.mark.parametrize("columns", [8, 70_004])
def test_every_collective(make_client, columns):
    check_collectives(make_client(number_of_replicas=REPLICAS), columns, range(REPLICAS))


def test_a_lone_replica_keeps_its_value(make_client):
    client = make_client()
    b = xc.ComputationBuilder(client, "alone")
    program = b.build(ops.all_gather(ops.cross_replica_sum(b.parameter(0, "f32[2]")), 0, 1))
    assert client.compile(program)(np.float32([1, 2])).tolist() == [1, 2]


def test_many_more_replicas_than_cores_and_long_sums_of_halves(make_client):
    client = make_client(number_of_replicas=33)
    b = xc.ComputationBuilder(client, "crowd")
    loop = counted_loop(client, 5, "u32[]", lambda b, x: ops.cross_replica_sum(ops.replica_id(b)) + x)
    program = b.build(ops.tuple(loop(b.constant(np.uint32(0))), ops.cross_replica_sum(b.parameter(0, "f16[]"))))
    halves = client.transfer_to_replicas([np.float16(2048)] + [np.float16(1)] * 32)
    assert client.transfer(client.execute(program, [halves]), replica_id=32) == (5 * sum(range(33)), 2080)


def test_replicas_meet_however_long_they_keep_one_another_waiting(make_client):
    """Delays on either side of the time after which a replica leaves the gathering for the rendezvous."""
    client, delays = make_client(number_of_replicas=4), itertools.cycle([0] * 7 + [0.0018, 0, 0, 0.0022, 0.005])

    def dawdle(x):
        time.sleep(next(delays))
        return x

    def step(b, x):
        late = ops.custom_call("dawdle", [x + ops.replica_id(b)], "u32[]")
        return ops.cross_replica_sum(ops.cross_replica_sum(late, [[0, 1], [2, 3]]) * 3, [[0, 2], [1, 3]])

    xc.register_custom_call("dawdle", dawdle)
    b = xc.ComputationBuilder(client, "uneven")
    data = client.execute(b.build(counted_loop(client, 100, "u32[]", step)(b.constant(np.uint32(1)))))
    xc.unregister_custom_call("dawdle")
    expected = functools.reduce(lambda x, _: (4 * x + 6) * 3 % 2**32, range(100), 1)
    assert [client.transfer(data, replica_id=replica) for replica in range(4)] == [expected] * 4


def test_concurrent_executions_do_not_mix(make_client):
    client = make_client(number_of_replicas=2)
    b = xc.ComputationBuilder(client, "doubling")
    program = b.build(counted_loop(client, 10, "s32[]", lambda _, x: ops.cross_replica_sum(x))(b.parameter(0, "s32[]")))
    handles = [client.execute_async(program, [np.int32(n)]) for n in range(6)]
    assert [client.transfer(client.wait_for_execution(h, timeout=20)) for h in handles] == [n << 10 for n in range(6)]


def by_replica(client, first, others):
    """A program in which replica 0 and the others go different ways."""

    def branch(step):
        b = xc.ComputationBuilder(client, "branch")
        return b.build(step(b.parameter(0, "f32[]")))

    b = xc.ComputationBuilder(client, "diverging")
    x = b.constant(np.float32(1))
    return b.build(ops.conditional(ops.replica_id(b) == 0, x, branch(first), x, branch(others)))


def test_replicas_that_go_different_ways_fail_rather_than_hang(make_client):
    client = make_client(number_of_replicas=3)
    with pytest.raises(xc.FailedPreconditionError, match="replica 0 finished without taking part"):
        client.execute(by_replica(client, lambda x: x, ops.cross_replica_sum))
    with pytest.raises(xc.FailedPreconditionError, match="different collectives"):
        client.execute(by_replica(client, ops.collective_broadcast, ops.cross_replica_sum))
    assert (
        client.execute_and_transfer(by_replica(client, ops.cross_replica_sum, lambda x: ops.cross_replica_sum(x * 2)))
        == 5
    )


def test_one_replicas_error_is_the_executions(make_client):
    client = make_client(number_of_replicas=3)
    b = xc.ComputationBuilder(client, "fed")
    handle = client.execute_async(b.build(ops.cross_replica_sum(ops.infeed(b, "f32[]"))))
    for replica, value in enumerate([np.float32(1), np.float32(1), np.int8(1)]):
        client.transfer_to_infeed(value, replica)
    with pytest.raises(xc.InvalidArgumentError, match=r"expects f32\[\].*replica 2 gave s8\[\]"):
        client.wait_for_execution(handle, timeout=20)


def test_a_cancel_reaches_replicas_waiting_in_a_collective(make_client):
    client = make_client(number_of_replicas=2)
    b = xc.ComputationBuilder(client, "fed")
    handle = client.execute_async(b.build(ops.cross_replica_sum(ops.infeed(b, "f32[]"))))
    client.transfer_to_infeed(np.float32(1), 0)
    with pytest.raises(xc.DeadlineExceededError):
        client.wait_for_execution(handle, timeout=0.1)
    client.cancel_execution(handle)
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(handle, timeout=2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.cross_replica_sum(x, [(0, 1), (2, 3)]), "names replica 3, but there are only 2"),
        (lambda x: ops.cross_replica_sum(x, [(0,)]), "must hold all 2 replicas"),
        (lambda x: ops.all_gather(x, 0, 3), "for 3 replicas, but there are 2"),
        (lambda x: ops.cross_replica_sum(x, [(0, 0)]), "distinct"),
        (lambda x: ops.all_to_all(x, 0, 0, 2), "cannot be split evenly"),
        (lambda x: ops.collective_permute(x, [(0, 1), (1, 1)]), "no source or target twice"),
        (lambda x: ops.all_reduce(x, reducer(x.builder.client, ops.add, np.int32)), "to_apply must take"),
    ],
)
def test_bad_collectives_are_refused(make_client, build, message):
    client = make_client(number_of_replicas=2)
    b = xc.ComputationBuilder(client, "bad")
    with pytest.raises(xc.InvalidArgumentError, match=message):
        client.execute(b.build(build(b.constant(np.ones(3, np.float32)))))
