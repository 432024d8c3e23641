"""The remote client beside a bare grpcio service that moves the same bytes, on loopback.

python bench/remote.py [--mebibytes N] [--rounds N]
"""

import argparse
import contextlib
import os
import secrets
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import grpc
import numpy as np
import timing  # noqa: F401  # It turns the cache off.

import xlacore as xc

CHUNK = 1 << 20
TINY_CALLS = 200


def serve_bare():
    """Raw bytes without protobuf: an upload is kept as its chunks, and a download sends those."""
    kept = []

    def upload(chunks, _):
        kept.clear()
        kept.extend(chunks)
        return b""

    handlers = {
        "Upload": grpc.stream_unary_rpc_method_handler(upload),
        "Download": grpc.unary_stream_rpc_method_handler(lambda *_: iter(kept)),
        "Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request[:64]),
        "Echoes": grpc.stream_stream_rpc_method_handler(lambda requests, _: (r[:64] for r in requests)),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("Bare", handlers)])
    print(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", flush=True)
    server.start()
    server.wait_for_termination()


@contextlib.contextmanager
def started(*arguments, **environment):
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, env=os.environ | environment) as server:
        try:
            yield server.stdout.readline().split()[-1].decode()
        finally:
            server.terminate()


def compare(name, ours, bare, rounds, calls=1):
    times = {ours: [], bare: []}
    for _ in range(rounds + 1):
        for side, seconds in times.items():
            start = time.perf_counter()
            for _ in range(calls):
                side()
            seconds.append((time.perf_counter() - start) / calls)
    our_time, bare_time = (statistics.median(seconds[1:]) for seconds in times.values())
    print(f"{name:52} {our_time * 1e3:10.3f} {bare_time * 1e3:10.3f} {bare_time / our_time:8.0%}", flush=True)


def measure(client, channel, mebibytes, rounds):
    b = xc.ComputationBuilder(client, "tiny")
    tiny = b.build(b.parameter(0, "f32[16]") * 2 + b.parameter(1, "f32[16]"))
    x = np.arange(16, dtype=np.float32)
    on_device = [client.transfer_to_server(x)] * 2
    np.testing.assert_array_equal(client.execute_and_transfer(tiny, [x, x]), x * 3)
    echo, outbox = channel.unary_unary("/Bare/Echo"), SimpleQueue()
    echoes = channel.stream_stream("/Bare/Echoes")(iter(outbox.get, None))

    def with_literals():
        return client.execute_and_transfer(tiny, [x, x])

    def bare_call():
        return np.frombuffer(echo(x.tobytes() * 2), np.float32)

    def bare_exchange():
        outbox.put(x.tobytes() * 2)
        return np.frombuffer(next(echoes), np.float32)

    print(f"{'':52} {'xlacore ms':>10} {'bare ms':>10} {'rate':>8}")
    compare(
        "tiny execute, device data; a bare call", lambda: client.execute(tiny, on_device), bare_call, rounds, TINY_CALLS
    )
    compare("tiny execute, literals; a bare call", with_literals, bare_call, rounds, TINY_CALLS)
    compare("tiny execute, literals; an echo on an open stream", with_literals, bare_exchange, rounds, TINY_CALLS)
    outbox.put(None)

    large = np.arange(mebibytes << 18, dtype=np.int32)
    raw, data = large.view(np.uint8), client.transfer_to_server(large)
    np.testing.assert_array_equal(client.transfer(data), large)

    def bare_upload():
        channel.stream_unary("/Bare/Upload")(raw[i : i + CHUNK].tobytes() for i in range(0, raw.size, CHUNK))

    def bare_download():
        for _ in channel.unary_stream("/Bare/Download")(b""):
            pass

    compare(f"{mebibytes} MiB to the server", lambda: client.transfer_to_server(large), bare_upload, rounds)
    compare(f"{mebibytes} MiB from the server", lambda: client.transfer(data), bare_download, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve-bare", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve_bare:
        return serve_bare()
    token = secrets.token_hex()
    with (
        started("-m", "xlacore", "serve", XLACORE_TOKEN=token) as address,
        started(__file__, "--serve-bare") as bare_address,
        xc.connect(address, token) as client,
        grpc.insecure_channel(bare_address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        measure(client, channel, arguments.mebibytes, arguments.rounds)


if __name__ == "__main__":
    main()
