"""The client's calls, transfers, layout conversions and handles, beside their peers.

Usage: python bench/runtime.py [SECTION ...] [--largest BYTES]. Writes bench/results/runtime.json too.
"""

import argparse
import math
import random
import statistics
import time

import numpy as np
from timing import format_seconds, in_turn, save

import xlacore as xc

MIB = 1 << 20

# Dimensions, and the order in which they are to lie, slowest first. A 0 is sized to fill the bytes asked for.
LAYOUTS = [
    ((0, 0), (1, 0)),
    ((0, 3), (1, 0)),
    ((3, 0), (1, 0)),
    ((0, 0, 3), (1, 0, 2)),
    ((0, 3, 3), (0, 2, 1)),
    ((0, 0, 0), (2, 1, 0)),
    ((0, 0, 0), (1, 0, 2)),
    ((7, 0, 0, 3), (0, 3, 1, 2)),
    ((0, 61, 29, 29), (0, 2, 3, 1)),
    ((0, 0, 0, 0), (3, 1, 0, 2)),
    ((0, 3, 0, 5, 0), (4, 1, 3, 0, 2)),
    ((0, 0, 0, 0, 0, 0), (5, 4, 3, 2, 1, 0)),
    ((0, 0, 3, 0, 0, 3), (2, 0, 5, 4, 1, 3)),
]
ELEMENTS = [np.uint8, np.float16, np.float32, np.float64, np.complex128]


class Table:
    def __init__(self):
        self.rows, self.targets = [], []

    def add(self, path, case, ours, peer, theirs):
        """Returns how many times faster xlacore is."""
        self.rows.append({"path": path, "case": case, "seconds": ours, "peer": peer, "peer_seconds": theirs})
        print(
            f"{path:19} {case:50} {format_seconds(ours):>9} {theirs / ours:7.2f}x  {peer} {format_seconds(theirs)}",
            flush=True,
        )
        return theirs / ours

    def target(self, name, wanted, *speedups):
        self.targets.append({"name": name, "speedup": statistics.geometric_mean(speedups), "wanted": wanted})

    def finish(self):
        print()
        for name, speedup, wanted in map(dict.values, self.targets):
            print(f"{name:70} {speedup:7.2f}x  target {wanted:5.2f}x  {'met' if speedup >= wanted else 'MISSED'}")
        save("runtime", vars(self))


def calls(client, table, largest):
    import jax

    builder = xc.ComputationBuilder(client, "axpy")
    computation = builder.build(builder.parameter(0, "f32[16]") * 2 + builder.parameter(1, "f32[16]"))
    a, b = np.arange(16, dtype=np.float32), np.ones(16, np.float32)
    executable, jitted = client.compile(computation), jax.jit(lambda a, b: a * 2 + b)
    data, on_device = [client.transfer_to_server(x) for x in (a, b)], jax.device_put((a, b))
    for result in (executable(a, b), client.execute(computation, data), executable.run(data), jitted(*on_device)):
        np.testing.assert_array_equal(np.asarray(result), a * 2 + b)
    names = {**locals(), "add": np.add, "x": on_device[0], "y": on_device[1]}
    for path, statement, peer, their_statement, wanted in [
        ("executable", "executable(a, b)", "np.add", "add(a, b)", 1 / 1.5),
        ("execute", "client.execute(computation, data)", "jax.jit", "jitted(x, y)", 8),
        ("run", "executable.run(data)", "jax.jit", "jitted(x, y)", None),
        ("transfer_to_server", "client.transfer_to_server(a)", "jax.device_put", "jax.device_put(a)", 40),
    ]:
        ours, theirs = in_turn([statement, their_statement], names, rounds=9)
        speedup = table.add(path, "16 floats", ours, peer, theirs)
        if wanted:
            table.target(f"{path} of 16 floats against {peer}", wanted, speedup)


def transfers(client, table, largest):
    copies, in_process = [], []
    for size in (64, 4096, 65536, *(MIB * 4**power for power in range(6))):
        if size > largest:
            break
        array = np.arange(size // 4, dtype=np.int32)
        data, destination = client.transfer_to_server(array), np.zeros_like(array)
        client.transfer_in_process(data, destination)
        assert np.array_equal(destination, array) and np.array_equal(client.transfer(data), array)
        statements = [
            "client.transfer_to_server(array)", "client.transfer(data)", "array.copy()",
            "client.transfer_in_process(data, destination)", "np.copyto(destination, array)",
        ]  # fmt: skip
        to_server, from_server, copy, into, copyto = in_turn(statements, {**locals(), "np": np})
        case = f"{size // MIB} MiB" if size >= MIB else f"{size} bytes"
        speedups = [
            table.add("transfer_to_server", case, to_server, "ndarray.copy", copy),
            table.add("transfer", case, from_server, "ndarray.copy", copy),
            table.add("transfer_in_process", case, into, "np.copyto", copyto),
        ]
        if size >= MIB:
            copies += speedups[:2]
            in_process.append(speedups[2])
    table.target("transfer_to_server and transfer from 1 MiB against ndarray.copy", 2, *copies)
    table.target("transfer_in_process from 1 MiB against np.copyto", 1.4, *in_process)


def odd_dimensions(pattern, elements):
    dimensions = list(pattern)
    while 0 in dimensions:
        share = (elements / math.prod(filter(None, dimensions))) ** (1 / dimensions.count(0))
        dimensions[dimensions.index(0)] = int(share) | 1
    return tuple(dimensions)


def layouts(client, table, largest):
    """Each layout at each element size, with the sizes of the arrays taken in rotation."""
    sizes = [size for size in (MIB, 4 * MIB, 16 * MIB, 64 * MIB) if size <= largest]
    cases = [(4096, 4096), (1, 0), np.dtype(np.float32)], [(2048, 2048), (1, 0), np.dtype(np.uint8)]
    cases = [case for case in cases if math.prod(case[0]) * case[2].itemsize <= largest]
    for index, ((pattern, order), dtype) in enumerate((each, np.dtype(t)) for each in LAYOUTS for t in ELEMENTS):
        cases.append([odd_dimensions(pattern, sizes[index % len(sizes)] // dtype.itemsize), order, dtype])
    random_bytes = np.random.default_rng(0).integers(1 << 62, size=sizes[-1] // 4).view(np.uint8)
    against_numpy, against_copy = [], []
    for dimensions, order, dtype in cases:
        array = random_bytes[: math.prod(dimensions) * dtype.itemsize].view(dtype).reshape(dimensions)
        expected, layout = array.transpose(order).copy(), order[::-1]
        assert np.array_equal(xc.relayout(array, layout).transpose(order).view(np.uint8), expected.view(np.uint8))
        names = {**globals(), **locals(), "destination": expected.reshape(dimensions)}
        statements = ["xc.relayout(array, layout)", "np.copyto(destination, array)"]
        ours, copy = in_turn(statements, names, seconds=0.004, rounds=3)
        (theirs,) = in_turn(["array.transpose(order).copy()"], names, seconds=0.004, rounds=1)
        case = f"{xc.Shape.array(dtype, dimensions, layout)}, {array.nbytes / MIB:.0f} MiB"
        against_numpy.append(table.add("relayout", case, ours, "NumPy", theirs))
        against_copy.append(table.add("", "", ours, "np.copyto", copy))
    table.target("layout conversion against NumPy", 3, *against_numpy)
    table.target("layout conversion against np.copyto", 0.5, *against_copy)
    table.target("the worst layout conversion against np.copyto", 0.5, min(against_copy))


def handles(client, table, largest):
    """A handle is looked up, and the oldest of a working set is replaced, while ever more are alive."""
    scalar, live, times = np.zeros((), np.float32), [], []

    def look_up_and_replace():
        for index in working_set:
            client.get_shape(live[index])
            client.unregister(live[index])
            live[index] = client.transfer_to_server(scalar)

    for count in (10, 1000, 100_000, 1_000_000):
        live += [client.transfer_to_server(scalar) for _ in range(count - len(live))]
        working_set = random.Random(0).choices(range(count), k=1000)
        times.append(in_turn([look_up_and_replace])[0] / len(working_set))
        speedup = table.add("handles", f"{count} live", times[-1], "10 live", times[0])
    table.target("handle lookup and release with a million live against ten", 1 / 1.5, speedup)


def building(client, table, largest):
    def seconds_per_op(count):
        start = time.perf_counter()
        builder = xc.ComputationBuilder(client, "chain")
        x = y = builder.parameter(0, "f32[8]")
        for _ in range(count // 2):
            y = y * x + x
        builder.build(y)
        return (time.perf_counter() - start) / count

    speedups = [
        table.add("building", f"{count} ops, each", min(seconds_per_op(count) for _ in range(3)), "budget", 15e-6)
        for count in (1000, 10_000, 100_000)
    ]
    table.target("the slowest building against 15 µs an op", 1, min(speedups))


def main():
    sections = {section.__name__: section for section in (calls, transfers, layouts, handles, building)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--largest", type=int, default=1 << 30, help="the most bytes in an array")
    arguments = parser.parse_args()
    client, table = xc.ClientLibrary.get_or_create_local_client("cpu"), Table()
    for name in arguments.sections or sections:
        sections[name](client, table, arguments.largest)
    table.finish()


if __name__ == "__main__":
    main()
