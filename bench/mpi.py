"""An all-reduce in a program beside mpi4py's own `Allreduce` into a buffer that it reuses.

mpiexec -n 2 python bench/mpi.py
"""

import statistics
import time

import numpy as np
import timing  # noqa: F401  # It turns the cache off.
from mpi4py import MPI

import xlacore as xc

WORLD = MPI.COMM_WORLD
ROUNDS = 15


def measure(client, nbytes):
    x = np.random.default_rng(WORLD.rank).random(nbytes // 4, np.float32)
    out, data = np.empty_like(x), client.transfer_to_server(x)
    b = xc.ComputationBuilder(client, "sum")
    program = b.build(xc.ops.cross_replica_sum(b.parameter(0, xc.Shape.of(x))))
    WORLD.Allreduce(x, out)
    np.testing.assert_allclose(client.execute_and_transfer(program, [data]), out, rtol=1e-5)
    calls = max(1, min(50, (4 << 20) // nbytes))
    times = {(lambda: client.execute(program, [data])): [], (lambda: WORLD.Allreduce(x, out)): []}
    for _ in range(ROUNDS):
        for side, seconds in times.items():
            WORLD.Barrier()
            start = time.perf_counter()
            for _ in range(calls):
                side()
            seconds.append(WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / calls)
    return [statistics.median(seconds) for seconds in times.values()]


def main():
    client = xc.ClientLibrary.get_or_create_local_client(xc.LocalClientOptions(communicator=WORLD))
    rows = [(nbytes, *measure(client, nbytes)) for nbytes in (64, 16 << 10, 1 << 20, 16 << 20, 64 << 20)]
    if WORLD.rank == 0:
        print(f"{WORLD.size} ranks\n{'bytes':>10} {'xlacore ms':>11} {'mpi4py ms':>10} {'time':>7}")
        for nbytes, ours, bare in rows:
            print(f"{nbytes:10} {ours * 1e3:11.3f} {bare * 1e3:10.3f} {ours / bare:6.2f}x")


if __name__ == "__main__":
    main()
