"""Checks that memory stays flat over long use. `make soak` runs it in full, and the tests run a small part."""

import argparse
import contextlib
import gc
import os
import pathlib
import sys
import threading

import numpy as np

import xlacore as xc
from xlacore import ops

MIB = 1 << 20


def footprint():
    """Resident bytes, memory mappings and threads."""
    gc.collect()
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    mappings = len(pathlib.Path("/proc/self/maps").read_text().splitlines())
    return np.array([pages * os.sysconf("SC_PAGE_SIZE"), mappings, len(os.listdir("/proc/self/task"))])


def scaled(client, factor, size=16):
    builder = xc.ComputationBuilder(client, "scaled")
    return builder.build(ops.tanh(builder.parameter(0, f"f32[{size}]")) * factor)


def calls(client):
    computation, values = scaled(client, 2), np.ones(16, np.float32)
    executable, donating = client.compile(computation), client.compile(computation, donate=[0])

    def step(_):
        client.transfer(donating.run([client.execute(computation, [client.transfer_to_server(executable(values))])]))

    return step


def service_calls(client):
    builder = xc.ComputationBuilder(client, "echo")
    ops.outfeed(ops.infeed(builder, "f32[256]"))
    echo, values = builder.build(), np.ones(256, np.float32)

    def step(index):
        handle = client.execute_async(echo, profile=xc.ExecutionProfile())
        client.transfer_to_infeed(values[index % 2 :])  # Every other run fails.
        with contextlib.suppress(xc.InvalidArgumentError):
            client.wait_for_execution(handle)
            client.transfer_from_outfeed("f32[256]")

    return step


def programs(client):
    def step(index):
        size = 1000 + index
        assert client.execute_and_transfer(scaled(client, index, size), [np.full(size, 50, np.float32)])[-1] == index

    return step


def clients(_):
    def step(index):
        with contextlib.closing(xc.LocalService(xc.LocalClientOptions("cpu", number_of_replicas=2))) as service:
            client = xc.LocalClient(service)
            client.execute(scaled(client, index, MIB // 4), [np.ones(MIB // 4, np.float32)])

    return step


STEPS = {calls: 1_000_000, service_calls: 100_000, programs: 5000, clients: 500}


def growth_of(step, steps):
    """How much the footprint grows over so many steps, after a tenth as many to warm up."""
    warm = steps // 10 + 5
    for index in range(warm + steps):
        if index == warm:
            before = footprint()
        step(index)
    for thread in threading.enumerate():
        if thread.name.startswith("xlacore"):
            thread.join()
    return footprint() - before


def growth(scenario, steps):
    with contextlib.closing(xc.LocalService(xc.LocalClientOptions("cpu"))) as service:
        return growth_of(scenario(xc.LocalClient(service)), steps)


def main(scenarios=STEPS, measure=growth):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1, help="of the full number of steps")
    fraction, is_flat = parser.parse_args().fraction, True
    for scenario, full in scenarios.items():
        steps = round(full * fraction)
        resident, mappings, threads = measure(scenario, steps)
        is_flat &= resident < 8 * MIB and mappings < 30 and threads <= 0
        print(f"{steps} {scenario.__name__}: {resident / MIB:+.1f} MiB, {mappings:+} mappings, {threads:+} threads")
    sys.exit(0 if is_flat else "the footprint grew")


if __name__ == "__main__":
    main()
