"""The client's calls, transfers, layout conversions and handles, beside their peers.

Usage: python bench/runtime.py [SECTION ...] [--largest BYTES]. Writes bench/results/runtime.json too.
"""

import argparse
import functools
import itertools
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
LAYOUT_SIZES = {
    "64 bytes to 4 KiB": (64, 256, 1024, 4096),
    "16 to 256 KiB": (16 << 10, 64 << 10, 256 << 10),
    "1 to 64 MiB": (MIB, 4 * MIB, 16 * MIB, 64 * MIB),
    "256 MiB to 1 GiB": (256 * MIB, 1024 * MIB),
}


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
            verdict = f"target {wanted:5.2f}x  {'met' if speedup >= wanted else 'MISSED'}" if wanted else ""
            print(f"{name:70} {speedup:7.2f}x  {verdict}")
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
    traced, in_place = xc.jit(lambda a, b: a * 2 + b), xc.jit(lambda a, b: np.maximum(a, b, out=a))
    for result in (traced(a, b), traced(a, 1.0)):
        np.testing.assert_array_equal(result, a * 2 + b)
    names = {**locals(), "add": np.add, "x": on_device[0], "y": on_device[1]}
    for path, statement, peer, their_statement, wanted in [
        ("executable", "executable(a, b)", "np.add", "add(a, b)", 1 / 1.5),
        ("jit", "traced(a, b)", "np.add", "add(a, b)", 1 / 2),
        ("jit, with a number", "traced(a, 1.0)", "np.add", "add(a, b)", 1 / 2),
        ("jit, in place", "in_place(a, b)", "np.add", "add(a, b)", 1 / 2),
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


def layout_cases(sizes):
    """Each listed layout at each element size, the sizes of the arrays in rotation; then as many drawn at random."""
    rng, cases = random.Random(sizes[0]), [(*layout, np.dtype(t)) for layout in LAYOUTS for t in ELEMENTS]
    for dtype in [case[2] for case in cases]:
        pattern = [0, *rng.choices([0, 0, 0, 0, 2, 3, 3, 5, 7, 16, 29, 32], k=rng.randint(1, 5))]
        order = ascending = list(range(len(pattern)))
        while order == ascending:
            order = rng.sample(ascending, len(pattern))
        cases.append((rng.sample(pattern, len(pattern)), tuple(order), dtype))
    for (pattern, order, dtype), size in zip(cases, itertools.cycle(sizes)):
        dimensions = odd_dimensions(pattern, size / dtype.itemsize)
        if math.prod(dimensions) * dtype.itemsize <= 2 * size:
            yield dimensions, order, dtype
    side = math.isqrt(sizes[-1] // 4)
    yield from [((side, side), (1, 0), np.dtype(np.float32)), ((side, 4 * side), (1, 0), np.dtype(np.uint8))]


def layouts(client, table, largest):
    random_bytes = np.random.default_rng(0).integers(1 << 62, size=min(largest, 1 << 30) // 4).view(np.uint8)
    every = []
    for band, sizes in LAYOUT_SIZES.items():
        against_numpy, against_copy = [], []
        cases = list(layout_cases(sizes)) if sizes[-1] <= largest else []
        for dimensions, order, dtype in cases[:: 1 if sizes[0] < 256 * MIB else 11]:
            array = random_bytes[: math.prod(dimensions) * dtype.itemsize].view(dtype).reshape(dimensions)
            expected, layout = array.transpose(order).copy(), order[::-1]
            assert np.array_equal(xc.relayout(array, layout).transpose(order).view(np.uint8), expected.view(np.uint8))
            names = {**globals(), **locals(), "destination": expected.reshape(dimensions)}
            statements = ["xc.relayout(array, layout)", "np.copyto(destination, array)"]
            ours, copy = in_turn(statements, names, seconds=0.004, rounds=7)
            (theirs,) = in_turn(["array.transpose(order).copy()"], names, seconds=0.004, rounds=1)
            case = str(xc.Shape.array(dtype, dimensions, layout))
            against_numpy.append(table.add("relayout", case, ours, "NumPy", theirs))
            against_copy.append(table.add("", "", ours, "np.copyto", copy))
        if cases:
            within = f"{sum(speedup >= 0.5 for speedup in against_copy)} of {len(against_copy)} within twice"
            table.target(f"layouts, {band}, against NumPy", None, *against_numpy)
            table.target("    against np.copyto", 0.5, *against_copy)
            table.target(f"    the worst of them ({within})", 0.5, min(against_copy))
            every += against_numpy
    table.target("layouts of every size against NumPy", 3, *every)


def handles(client, table, largest):
    """A handle is looked up, released and replaced, while ever more are alive.

    Ten handles in use show the map's own cost. A thousand scattered ones add the cache misses of reaching them.
    """
    scalar, live, times = np.zeros((), np.float32), [], []

    def look_up_and_replace(indices):
        for index in indices:
            client.get_shape(live[index])
            client.unregister(live[index])
            live[index] = client.transfer_to_server(scalar)

    for count in (10, 1000, 100_000, 1_000_000):
        live += [client.transfer_to_server(scalar) for _ in range(count - len(live))]
        rng = random.Random(0)
        in_use = rng.sample(range(count), 10) * 100, rng.choices(range(count), k=1000)
        times.append(in_turn([functools.partial(look_up_and_replace, indices) for indices in in_use], rounds=15))
        speedups = [
            table.add("handles", f"{count} live, {label}", seconds / 1000, "10 live", first / 1000)
            for label, seconds, first in zip(("ten in use", "scattered"), times[-1], times[0], strict=True)
        ]
    table.target("ten handles in use, with a million live against ten", 1 / 1.5, speedups[0])
    table.target("scattered handles, with a million live against ten", None, speedups[1])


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
