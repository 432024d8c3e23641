"""A server in this process. The client's contract tests run against one too."""

import gc
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.collective_cases import REPLICAS, check_collectives
from support.platforms import reducer
from support.proxy import Link
from support.servers import TOKEN, eventually, serve

import xlacore as xc
from xlacore import ops
from xlacore.formats.snapshot.envelope import seal
from xlacore.formats.snapshot.message import encode
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.passes.pass_manager import Pass, on_entry
from xlacore.remote import connection, payload, session
from xlacore.remote.protocol import CLIENT_KEY, MAX_MESSAGE_BYTES, SERVICE, messages
from xlacore.remote.server import Server
from xlacore.remote.session import Permissions
from xlacore.service.execution import running

ONE = np.float32(1)
AUTHORIZED = ("authorization", f"Bearer {TOKEN}")


@pytest.fixture(scope="module")
def server():
    permissions = Permissions(frozenset({"allowed"}), max_program_bytes=4 << 20, max_instructions=5000)
    with serve(xc.LocalClientOptions("cpu"), permissions=permissions) as server:
        yield server


@pytest.fixture
def client(server):
    with xc.connect(server.address, TOKEN) as client:
        yield client


@pytest.fixture
def other(server):
    with xc.connect(server.address, TOKEN) as client:
        yield client


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


@pytest.fixture
def calls(monkeypatch):
    """The name of each call that reaches the server."""
    seen, admit = [], session.Session._admit
    monkeypatch.setattr(
        session.Session, "_admit", lambda self, name, *rest: (seen.append(name), admit(self, name, *rest))
    )
    return seen


def program(client, build):
    b = xc.ComputationBuilder(client, "program")
    return b.build(build(b))


def fed(client):
    return program(client, lambda b: ops.infeed(b, "f32[]"))


def raw_call(client, literals=(), **fields):
    return client.stub._connection.call(messages.Request(**fields), literals)


def busy():
    return len(running._executions)


def test_building_is_free_and_a_program_is_sent_once(client, calls):
    b = xc.ComputationBuilder(client, "chain")
    x = b.parameter(0, "f32[]")
    for _ in range(100):
        x = x + 1
    chain = b.build(x)
    assert calls == []
    assert [client.execute_and_transfer(chain, [ONE]) for _ in range(2)] == [101, 101]
    assert calls == ["load_snapshot", "execute_and_transfer", "execute_and_transfer"]


@pytest.mark.parametrize("chunk", [127, 128, 16384, 1 << 20])
def test_literals_stream_in_chunks_with_their_layouts(client, monkeypatch, chunk):
    monkeypatch.setattr(payload, "CHUNK_BYTES", chunk)
    cube = np.arange(3 * 5 * (chunk // 16), dtype=np.float32).reshape(3, 5, -1)
    arrays = [
        cube,
        cube.transpose(1, 2, 0),
        cube[::-1, :, ::2],
        cube.astype(">f8"),
        cube.astype(ml_dtypes.bfloat16),
        cube[:0],
    ]
    data = client.transfer_to_server((tuple(arrays), (), np.bool_(True)))
    returned, empty, flag = client.transfer(data)
    assert (empty, flag) == ((), True)
    for array, back in zip(arrays, returned, strict=True):
        assert np.array_equal(array, back) and xc.Shape.of(array) == xc.Shape.of(back) and back.flags.writeable


def test_replicas_on_the_server():
    with serve(xc.LocalClientOptions("interpreter", REPLICAS)) as server, xc.connect(server.address, TOKEN) as client:
        check_collectives(client, 4, range(REPLICAS))


def test_dropped_data_and_computations_are_freed_without_another_call(client, other):
    before = other.memory_stats()["bytes_in_use"]
    negate = program(client, lambda b: -b.parameter(0, "f32[100000]"))
    data = client.execute(negate, [np.zeros(100_000, np.float32)])
    assert other.memory_stats()["bytes_in_use"] >= before + 400_000
    del data, negate
    eventually(lambda: other.memory_stats()["bytes_in_use"] <= before)
    assert client.memory_stats()["compile_cache_bytes"] == 0


def test_a_dropped_client_ends_its_session():
    with serve() as server:
        xc.connect(server.address, TOKEN).transfer_to_server(ONE)
        gc.collect()
        eventually(lambda: not server._sessions)


def test_errors_keep_their_class_and_only_allowed_targets_are_reached(client):
    class Private(KeyError):
        pass

    reached = []

    def fail(x):
        raise errors[int(x)]

    errors = [xc.NotFoundError("one"), ZeroDivisionError("two"), Private("three"), MemoryError("four")]
    xc.register_custom_call("allowed", fail)
    xc.register_custom_call("registered", reached.append)
    allowed, registered = (
        program(client, lambda b, name=name: ops.custom_call(name, [b.parameter(0, "f32[]")], "f32[]"))
        for name in ("allowed", "registered")
    )
    for number, kind in enumerate([xc.NotFoundError, ZeroDivisionError, KeyError, xc.ResourceExhaustedError]):
        with pytest.raises(kind, match=errors[number].args[0]):
            client.execute(allowed, [np.float32(number)])
    with pytest.raises(xc.FailedPreconditionError, match="does not allow 'registered'"):
        client.execute(program(client, lambda b: ops.call(registered, b.constant(ONE))))
    assert not reached


def test_an_execute_whose_stream_breaks_is_not_sent_again(client):
    runs = []

    def break_the_stream(x):
        runs.append(x)
        stream.replies.cancel()
        return x

    xc.register_custom_call("allowed", break_the_stream)
    once = program(client, lambda b: ops.custom_call("allowed", [b.constant(ONE)], "f32[]"))
    client.memory_stats()
    (stream,) = client.stub._connection._idle
    with pytest.raises(xc.UnavailableError):
        client.execute(once)
    eventually(lambda: not busy() and client.memory_stats()["live_handles"] == 0)
    assert len(runs) == 1


@pytest.mark.parametrize("token", ["wrong", TOKEN + "x", "", None, "é\n"])
def test_the_token_is_required(server, monkeypatch, token):
    monkeypatch.delenv("XLACORE_TOKEN", raising=False)
    with pytest.raises(xc.UnauthenticatedError):
        xc.connect(server.address, token)


def test_every_method_needs_the_token_and_a_call_needs_a_clients_key(client, channel):
    key = client.stub._connection._metadata[-1]
    attempts = [(method.name, [key]) for method in messages.DESCRIPTOR.services_by_name["Xla"].methods]
    for name, metadata in [*attempts, ("Call", [AUTHORIZED, (CLIENT_KEY, "0" * 32)])]:
        replies = channel.stream_stream(f"/{SERVICE}/{name}")(iter([b""]), metadata=metadata)
        assert replies.code() == (
            grpc.StatusCode.UNAVAILABLE if AUTHORIZED in metadata else grpc.StatusCode.UNAUTHENTICATED
        )


def test_clients_cannot_reach_one_another(server, client, other):
    data, channel = client.transfer_to_server(ONE), client.create_channel_handle()
    client.execute(program(client, lambda b: ops.send(b.constant(ONE), channel)))
    client.execute(program(client, lambda b: ops.outfeed(b.constant(ONE))))
    waiting = client.execute_async(fed(client))
    with pytest.raises(xc.InvalidArgumentError, match="another client"):
        other.transfer(data)
    numbers = list(server._sessions[client.stub._connection._metadata[-1][1]]._kept)
    assert numbers
    for number in numbers:
        with pytest.raises(xc.InvalidArgumentError, match="no data"):
            raw_call(other, transfer={"handle": number})
        with pytest.raises(xc.NotFoundError):
            raw_call(other, cancel_execution={"handle": number})
    raw_call(other, release=numbers)
    other.transfer_to_infeed(np.float32(666))
    with pytest.raises(xc.DeadlineExceededError):
        other.transfer_from_outfeed("f32[]", timeout=0)
    eavesdropper = other.execute_async(program(other, lambda b: ops.recv(b, "f32[]", int(channel))))
    with pytest.raises(xc.DeadlineExceededError):
        other.wait_for_execution(eavesdropper, timeout=0.1)
    other.reset_device()
    client.transfer_to_infeed(ONE)
    assert client.transfer(client.wait_for_execution(waiting, timeout=10)) == 1
    assert client.transfer(data) == client.transfer_from_outfeed("f32[]", timeout=0) == 1
    assert client.execute_and_transfer(program(client, lambda b: ops.recv(b, "f32[]", channel))) == 1


def test_blocked_waits_starve_neither_a_cancel_nor_a_health_check(client, channel, calls, monkeypatch):
    monkeypatch.setattr(session, "MAX_WAITING_CALLS", 100)
    handle = client.execute_async(fed(client))
    with ThreadPoolExecutor(100) as pool:
        waits = [pool.submit(client.transfer_from_outfeed, "f32[]", timeout=30) for _ in range(99)]
        execution = pool.submit(client.wait_for_execution, handle, timeout=30)
        eventually(lambda: len(calls) == 102)
        with pytest.raises(xc.ResourceExhaustedError, match="at most 100 calls waiting"):
            client.transfer_from_outfeed("f32[]", timeout=5)
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
        assert health.status == health.SERVING
        client.cancel_execution(handle)
        assert isinstance(execution.exception(5), xc.CancelledError)
        client.close()
        assert all(isinstance(wait.exception(5), xc.FailedPreconditionError) for wait in waits)


def test_asynchronous_executions_count_as_waiting_and_can_still_be_fed(client, monkeypatch):
    monkeypatch.setattr(session, "MAX_WAITING_CALLS", 8)
    waiting = fed(client)
    with pytest.raises(xc.ResourceExhaustedError, match="at most 8 calls waiting"):
        client.execute_parallel([xc.ComputationInstance(waiting, [], device=0)] * 9)
    handles = [client.execute_async(waiting) for _ in range(8)]
    for execute in (client.execute_async, client.execute):
        with pytest.raises(xc.ResourceExhaustedError, match="at most 8 calls waiting"):
            execute(waiting)
    for _ in handles:
        client.transfer_to_infeed(ONE)
    eventually(lambda: not busy())
    handles.append(client.execute_async(waiting))  # Those that have ended no longer count.
    client.transfer_to_infeed(ONE)
    assert [client.transfer(client.wait_for_execution(handle, timeout=10)) for handle in handles] == [1] * 9


def test_a_refused_wait_keeps_its_handle(client, monkeypatch):
    handle = client.execute_async(fed(client))
    client.transfer_to_infeed(ONE)
    with monkeypatch.context() as patch, pytest.raises(xc.ResourceExhaustedError, match="calls waiting"):
        patch.setattr(session, "MAX_WAITING_CALLS", 0)
        client.wait_for_execution(handle)
    assert client.transfer(client.wait_for_execution(handle, timeout=10)) == 1


def sleeps_of(thread):
    try:
        status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
    except OSError:  # It has ended.
        return 0
    return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1])


@pytest.mark.resources
def test_waits_sleep_until_they_are_woken(client, calls):
    def switches_in(action):
        before = {thread: sleeps_of(thread) for thread in threading.enumerate() if thread.name.startswith("xlacore")}
        action()
        return sum(max(sleeps_of(thread) - count, 0) for thread, count in before.items())

    waiting = fed(client)
    handles = [client.execute_async(waiting) for _ in range(200)]
    with ThreadPoolExecutor(60) as pool:
        for handle in handles[:30]:
            pool.submit(client.wait_for_execution, handle)
            pool.submit(client.transfer_from_outfeed, "f32[]")
        try:
            eventually(lambda: len(calls) == 261)
            eventually(lambda: switches_in(lambda: time.sleep(0.3)) < 30)
            assert switches_in(lambda: [client.transfer_to_infeed(ONE) for _ in range(20)]) < 20 * 30
        finally:
            client.close()
    eventually(lambda: not busy())


def test_a_slow_link_carries_long_transfers_both_ways(server):
    def transfer(is_upload):
        with Link(server.address, 5e5 if is_upload else 1e12) as link, xc.connect(link.address, TOKEN) as client:
            data = client.transfer_to_server(values)
            link.rate = 1e12 if is_upload else 5e5
            return np.array_equal(client.transfer(data), values)

    def silence():
        with Link(server.address, 1e12) as link, xc.connect(link.address, TOKEN) as client:
            link.is_silent = True
            with pytest.raises(xc.UnavailableError):
                client.memory_stats()

    values = np.random.default_rng(0).integers(0, 256, 4_500_000, np.uint8)
    with ThreadPoolExecutor(3) as pool:
        noticed = pool.submit(silence)
        assert list(pool.map(transfer, [True, False])) == [True, True]
        noticed.result(0)


def test_an_old_grpcio_is_refused(server, monkeypatch):
    monkeypatch.setattr(grpc, "__version__", "1.78.2")
    with pytest.raises(xc.UnavailableError, match=r"grpcio 1\.80 or later, and this is 1\.78\.2"):
        xc.connect(server.address, TOKEN)


@pytest.mark.parametrize("call", ["execute", "wait", "outfeed"])
def test_an_abandoned_call_stops_on_the_server_and_takes_nothing(server, client, calls, call):
    waiting = fed(client)
    started = client.execute_async(waiting) if call == "wait" else None  # Or this might be the call that is abandoned.
    blocked = {
        "execute": lambda: client.execute(waiting),
        "wait": lambda: client.wait_for_execution(started),
        "outfeed": lambda: client.transfer_from_outfeed("f32[]"),
    }
    client.memory_stats()
    (stream,) = client.stub._connection._idle
    served = server._sessions[client.stub._connection._metadata[-1][1]]
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(blocked[call])
        eventually(lambda: served._waiting)
        stream.close()
        assert isinstance(future.exception(5), xc.UnavailableError)
    eventually(lambda: not served._waiting and not busy())
    client.transfer_to_infeed(ONE)
    client.execute(program(client, lambda b: ops.outfeed(ops.infeed(b, "f32[]"))))
    assert client.transfer_from_outfeed("f32[]", timeout=0) == 1


def test_a_long_serial_reduction_ends_with_its_client(server, client):
    def reduction(b):
        terms = ops.iota(b, "f32[65536]", 0) * b.parameter(0, "f32[]")
        return ops.reduce(terms[:, None] + terms, 0, reducer(lambda a, b: a * 0.5 + b, "f32"), [0, 1])

    handle = client.execute_async(program(client, reduction), [ONE])
    with pytest.raises(xc.DeadlineExceededError):
        client.wait_for_execution(handle, timeout=0.1)
    client.close()
    eventually(lambda: not busy(), seconds=2)


def test_a_compile_ends_with_its_client(client, monkeypatch):
    def endless(computation):
        started.set()
        try:
            for _ in range(3000):
                computation.root.with_operands(computation.root.operands), time.sleep(0.01)
        finally:
            stopped.set()

    started, stopped = threading.Event(), threading.Event()
    monkeypatch.setattr("xlacore.passes.pipeline.SIMPLIFY", Pass("simplify", on_entry(endless)))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(client.execute, program(client, lambda b: b.constant(np.float32(1)) + 1), [])
        assert started.wait(10)
        client.close()
        assert stopped.wait(10)


def test_programs_are_verified_on_arrival(client):
    x = make("parameter", number=0, shape="f32[2]")
    beyond = Instruction(DEFINITIONS["slice"], (x,), {"starts": (0,), "limits": (99,), "strides": (1,)}, x.shape)
    invalid = b"".join(seal(*encode(xc.HloModule("m", HloComputation.reaching("c", [x], beyond)))))
    for data, message in [
        (invalid, "slice: "),
        (invalid[:-1], "truncated"),
        (b"cos\nsystem\n.", "not an xlacore snapshot"),
    ]:
        with pytest.raises(xc.InvalidArgumentError, match=message):
            raw_call(client, [np.frombuffer(data, np.uint8)], load_snapshot={})


@pytest.mark.parametrize(
    "fields",
    [
        {"values": [{"array": "f32[2]"}], "payload": b"1234"},
        {"values": [{"array": "f32[]"}], "payload": b"12345"},
        {"values": [{"tuple": 4_000_000_000}]},
        {"values": [{"tuple": 1}] * 100},
        {"values": [{"array": "token[]"}]},
        {"values": [{"array": "f32["}]},
        {"values": [{}]},
        {},
    ],
)
def test_malformed_values_are_refused(client, fields):
    with pytest.raises(xc.InvalidArgumentError):
        raw_call(client, transfer_to_server={}, **fields)
    assert client.transfer(client.transfer_to_server(ONE)) == 1


def test_limits_are_refused_before_the_payload_is_sent(client, channel, monkeypatch):
    monkeypatch.setattr(payload.Outgoing, "chunks", lambda _: pytest.fail("the payload was sent"))
    with pytest.raises(xc.ResourceExhaustedError, match="programs of at most 4194304 bytes"):
        client.execute(program(client, lambda b: b.constant(np.arange(1 << 20))))
    with pytest.raises(xc.ResourceExhaustedError, match="at most 5000 instructions"):
        client.execute(program(client, lambda b: sum([b.constant(ONE)] * 5001)))
    with pytest.raises(xc.ResourceExhaustedError, match="cannot allocate"):
        raw_call(client, transfer_to_server={}, payload_follows=True, values=[{"array": f"u8[{1 << 50}]"}])
    too_long = iter([bytes(MAX_MESSAGE_BYTES + 1)])
    replies = channel.stream_stream(f"/{SERVICE}/Call")(too_long, metadata=client.stub._connection._metadata)
    assert replies.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_the_limit_on_clients():
    with serve(permissions=Permissions(max_clients=1)) as server:
        with xc.connect(server.address, TOKEN), pytest.raises(xc.ResourceExhaustedError, match="at most 1 clients"):
            xc.connect(server.address, TOKEN)
        eventually(lambda: not server._sessions)
        xc.connect(server.address, TOKEN).close()


def test_it_binds_to_loopback_and_will_not_share_its_port(server):
    host, port = server.address.split(":")
    assert host == "127.0.0.1"
    with pytest.raises(xc.UnavailableError, match="in use"):
        Server(TOKEN, port=int(port))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "server.invalid", "localhost.invalid"])
def test_any_other_address_needs_tls(monkeypatch, host):
    monkeypatch.setattr(grpc, "server", lambda *_, **__: pytest.fail("a server was made"))
    with pytest.raises(xc.FailedPreconditionError, match="needs TLS"):
        Server(TOKEN, host)


def test_the_token_never_leaves_the_machine_in_the_clear(monkeypatch):
    monkeypatch.setattr(grpc, "insecure_channel", lambda *_: "clear")
    monkeypatch.setattr(grpc, "secure_channel", lambda *_: "TLS")
    hosts = ["localhost", "[::1]", "127.0.0.1", "server.invalid", "127.0.0.1.invalid"]
    assert [connection._open_channel(f"{host}:1", None) for host in hosts] == ["clear"] * 3 + ["TLS"] * 2
    for address in ["localhost", "localhost:1/x", "server.invalid@localhost:1", "http://localhost:1", None]:
        with pytest.raises(xc.InvalidArgumentError, match="host:port"):
            connection._open_channel(address, None)


def test_a_missing_file_of_certificates_is_named(tmp_path):
    with pytest.raises(xc.NotFoundError, match=r"No such file.*authority\.pem"):
        xc.connect("localhost:1", TOKEN, tmp_path / "authority.pem")


@pytest.mark.parametrize("listening", [False, True])
def test_a_port_without_a_server_is_unavailable(monkeypatch, listening):
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.3)
    threads = threading.active_count()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        with pytest.raises(xc.UnavailableError):
            xc.connect(f"127.0.0.1:{silent.getsockname()[1]}", TOKEN)
    eventually(lambda: threading.active_count() <= threads)


def test_a_profile_has_the_clients_lines_and_a_timeline(client):
    computation = program(client, lambda b: ops.exp(b.parameter(0, "f32[100]")))
    profile = xc.ExecutionProfile(per_kernel=True)
    client.execute(computation, [np.ones(100, np.float32)], profile=profile)
    (kernel,) = profile.kernels
    assert kernel.locations == (computation.hlo.root.location,) and kernel.locations[0].file == __file__
    assert profile.timeline.tolist() == [[0, 0, kernel.time_ns]]
