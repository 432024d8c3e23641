"""What each rank does in tests/service/test_mpi.py: `mpiexec -n N python -m support.mpi_ranks SCENARIO`."""

import sys
import time

import numpy as np
import pytest
from mpi4py import MPI
from support.collective_cases import check_collectives, counted_loop

import xlacore as xc
from xlacore import ops
from xlacore.host import usable_cores
from xlacore.service import mpi_group

NARROW_BYTES = 4099
RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
client = xc.ClientLibrary.get_or_create_local_client(xc.LocalClientOptions("cpu", communicator=MPI.COMM_WORLD))


def doubling(count, shape="s32[]"):
    b = xc.ComputationBuilder(client, "doubling")
    loop = counted_loop(client, count, shape, lambda _, x: ops.cross_replica_sum(x))
    return b.build(loop(b.parameter(0, shape)))


def works():
    assert client.stub.topology.threads == max(usable_cores() // SIZE, 1)
    mpi_group._SEGMENT_BYTES = 10_000  # Several rounds, and a ragged last one.
    for columns in (4, 5004):
        check_collectives(client, columns, [RANK])

    b = xc.ComputationBuilder(client, "own")
    assert client.compile(b.build(ops.replica_id(b)))() == RANK
    b = xc.ComputationBuilder(client, "fed")
    ops.outfeed(ops.cross_replica_sum(ops.infeed(b, "s32[]")))
    client.transfer_to_infeed(np.int32(RANK))
    client.execute(b.build(b.constant(np.int32(0))))
    assert client.transfer_from_outfeed("s32[]") == sum(range(SIZE))

    program = doubling(3)
    handles = [client.execute_async(program, [np.int32(n)]) for n in range(4)]
    assert [client.transfer(client.wait_for_execution(h)) for h in handles] == [n * SIZE**3 for n in range(4)]

    MPI.COMM_WORLD.Barrier()
    before = time.process_time()
    time.sleep(0.5 * (RANK == 0))
    client.execute(program, [np.int32(1)])
    assert time.process_time() - before < 0.25, "a rank that waits for another should sleep"

    meetings, begin = [], mpi_group.Group.begin_roll_call
    mpi_group.Group.begin_roll_call = lambda *arguments: (meetings.append(None), begin(*arguments))
    b = xc.ComputationBuilder(client, "joined")
    x = b.parameter(0, "f32[2]")
    sums = client.compile(b.build(ops.tuple(*(ops.cross_replica_sum(x * n) for n in range(20)))))(np.float32([1, 2]))
    assert [s.tolist() for s in sums] == [[n * SIZE, 2 * n * SIZE] for n in range(20)]
    assert len(meetings) == 1
    print("done")


class Narrow:
    """A communicator that, like one with 32-bit counts, refuses a buffer beyond a size."""

    def __init__(self, communicator):
        self._communicator = communicator

    def __getattr__(self, name):
        def call(*arguments):
            if any(isinstance(buffer, np.ndarray) and buffer.nbytes > NARROW_BYTES for buffer in arguments):
                raise MPI.Exception(MPI.ERR_ARG)
            return getattr(self._communicator, name)(*arguments)

        return call


def has_narrow_counts():
    mpi_group._MESSAGE_BYTES, mpi_group._GATHERED_BYTES = NARROW_BYTES, NARROW_BYTES
    check_collectives(client, 4, [RANK])  # This makes the groups.
    for group in client.stub.links._job.groups.values():
        group.communicator = Narrow(group.communicator)
    check_collectives(client, 5004, [RANK])
    print("done")


def is_serialized():
    assert MPI.Query_thread() == MPI.THREAD_SERIALIZED
    program, one = doubling(1), np.int32(1)
    with pytest.raises(xc.FailedPreconditionError, match="thread level 'multiple'"):
        client.execute_async(program, [one])
    assert client.execute_and_transfer(program, [one]) == SIZE
    b = xc.ComputationBuilder(client, "own")
    assert client.transfer(client.wait_for_execution(client.execute_async(b.build(ops.replica_id(b))))) == RANK
    print("done")


def custom_call_fails():
    xc.register_custom_call("check", lambda x: np.int32(1 // (RANK - 1)))
    b = xc.ComputationBuilder(client, "failing")
    failing = b.build(ops.cross_replica_sum(ops.custom_call("check", [b.constant(np.int32(1))], "s32[]")))
    try:
        client.execute(failing)
    finally:
        time.sleep(600)


def wrong_argument():
    client.execute(doubling(1), [np.float32(1) if RANK else np.int32(1)])


def exits_early():
    if not RANK:
        client.execute(doubling(1), [np.int32(1)])


def finalizes_early():
    exits_early()
    MPI.Finalize()
    time.sleep(600)


def loops_differ():
    client.execute(doubling(1 + RANK), [np.int32(1)])
    time.sleep(600)


def shapes_differ():
    client.execute(doubling(1, f"s32[{1000 + RANK}]"), [np.zeros(1000 + RANK, np.int32)])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
