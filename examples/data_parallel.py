"""Trains a small network with each replica on its own share of the batch. All three give the same weights:

python examples/data_parallel.py                 one replica, on the whole batch
python examples/data_parallel.py --replicas 4    four replicas in this process
mpiexec -n 4 python examples/data_parallel.py    four processes, on one machine or several
"""

import argparse
import importlib.util

import numpy as np

import xlacore as xc
from xlacore import ops

BATCH, INPUTS, HIDDEN, RATE = 480, 8, 32, 0.1


def make_problem():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(BATCH, INPUTS))
    y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3] / 2
    weights = rng.normal(size=(INPUTS, HIDDEN)) / 3, np.zeros(HIDDEN), rng.normal(size=(HIDDEN, 1)) / 6
    return x.astype(np.float32), y.astype(np.float32), tuple(w.astype(np.float32) for w in weights)


def build_training(client, state_shape, steps):
    """The whole training as one loop over (step, loss, weights, x, y)."""
    b = xc.ComputationBuilder(client, "add")
    add = b.build(b.parameter(0, "f32[]") + b.parameter(1, "f32[]"))

    b = xc.ComputationBuilder(client, "unfinished")
    unfinished = b.build(b.parameter(0, state_shape)[0] < steps)

    b = xc.ComputationBuilder(client, "step")
    state = b.parameter(0, state_shape)
    weights, x, y = [state[2][n] for n in range(3)], state[3], state[4]
    hidden = ops.tanh(x @ weights[0] + weights[1])
    error = hidden @ weights[2] - y
    d_output = error * (2 / BATCH)
    d_hidden = d_output @ ops.transpose(weights[2], (1, 0)) * (1 - hidden * hidden)
    gradients = (
        ops.transpose(x, (1, 0)) @ d_hidden,
        ops.reduce(d_hidden, 0, add, [0]),
        ops.transpose(hidden, (1, 0)) @ d_output,
    )
    # These four sums are ready together, so the compiler makes them one collective.
    updated = [w - RATE * ops.cross_replica_sum(g) for w, g in zip(weights, gradients, strict=True)]
    loss = ops.cross_replica_sum(ops.reduce_all(error * error, 0, add)) / BATCH
    step = b.build(ops.tuple(state[0] + 1, loss, ops.tuple(*updated), x, y))

    b = xc.ComputationBuilder(client, "train")
    trained = ops.while_(unfinished, step, b.parameter(0, state_shape))
    return b.build(ops.tuple(trained[1], trained[2]))


def mpi_world():
    """The job's communicator, if this process is one of several ranks."""
    if importlib.util.find_spec("mpi4py") is None:
        return None
    from mpi4py import MPI

    return MPI.COMM_WORLD if MPI.COMM_WORLD.size > 1 else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicas", type=int, help="run this many in this process")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("-o", "--output", metavar="WEIGHTS.npz")
    arguments = parser.parse_args()

    world = None if arguments.replicas else mpi_world()
    replicas = world.size if world else arguments.replicas or 1
    if replicas < 1 or BATCH % replicas:
        parser.error(f"the batch of {BATCH} cannot be shared evenly among {replicas} replicas")
    here = [world.rank] if world else range(replicas)
    options = xc.LocalClientOptions("cpu", number_of_replicas=replicas, communicator=world)
    client = xc.ClientLibrary.get_or_create_local_client(options)

    x, y, weights = make_problem()
    xs, ys = np.split(x, replicas), np.split(y, replicas)
    states = [(np.int32(0), np.float32("nan"), weights, xs[replica], ys[replica]) for replica in here]
    train = build_training(client, xc.Shape.of(states[0]), arguments.steps)
    loss, weights = client.execute_and_transfer(train, [client.transfer_to_replicas(states)])

    if 0 in here:
        print(f"{replicas} {'MPI' if world else 'local'} replicas, {arguments.steps} steps: loss {loss:.6f}")
        print("sum of each weight's magnitudes:", *(f"{np.abs(w).sum():.4f}" for w in weights))
        if arguments.output:
            np.savez(arguments.output, *weights)


if __name__ == "__main__":
    main()
