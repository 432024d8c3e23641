"""`xlacore serve` in a process of its own, and what each end does when the other dies."""

import datetime
import ipaddress
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.processes import run_python
from support.servers import TOKEN, eventually, serve, serve_command

import xlacore as xc
from xlacore import ops
from xlacore.remote.server import Server, Tls
from xlacore.service.execution import running

ENDLESS = """
import signal, sys, numpy as np, xlacore as xc
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
client = xc.connect(*sys.argv[1:])
data = client.transfer_to_server(np.zeros(1 << 20))
b = xc.ComputationBuilder(client, "condition")
condition = b.build(b.parameter(0, "u32[]") != 1)
b = xc.ComputationBuilder(client, "body")
body = b.build(b.parameter(0, "u32[]") + 2)
b = xc.ComputationBuilder(client, "endless")
endless = b.build(xc.ops.while_(condition, body, b.parameter(0, "u32[]")))
try:
    client.execute(endless, [np.uint32(0)])
except KeyboardInterrupt:
    print(client.transfer(data).size, flush=True)
input()
client.execute_async(endless, [np.uint32(0)])
input()
"""


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    folder, pem = tmp_path_factory.mktemp("tls"), serialization.Encoding.PEM
    (folder / "cert").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return Tls(folder / "cert", folder / "key")


def test_the_options_with_tls_and_a_fresh_token(tls, tmp_path):
    (tmp_path / "targets.py").write_text("import xlacore; xlacore.register_custom_call('twice', lambda x: x * 2)")
    options = ["--tls-cert", tls.certificate_chain, "--tls-key", tls.private_key, "--max-memory", 8 << 20]
    options += ["--import", "targets", "--allow-custom-call", "twice", "--replicas", 2]
    with serve_command(*options, token="", cwd=tmp_path) as (process, address):
        token = process.stdout.readline().split()[-1]
        with pytest.raises(xc.UnavailableError):
            xc.connect(address, token)
        with pytest.raises(xc.UnauthenticatedError):
            xc.connect(address, TOKEN, tls.certificate_chain)
        with xc.connect(address, token, tls.certificate_chain.read_bytes()) as client:
            with pytest.raises(xc.ResourceExhaustedError, match="8388608"):
                client.transfer_to_server(np.zeros(9 << 20, np.uint8))
            b = xc.ComputationBuilder(client, "program")
            x = b.parameter(0, "f32[]")
            with pytest.raises(xc.ResourceExhaustedError, match="8388608"):
                client.execute(b.build(ops.broadcast(x, [4 << 20])), [np.float32(1)])
            total = b.build(ops.cross_replica_sum(ops.custom_call("twice", [x], "f32[]")))
            assert client.execute_and_transfer(total, [np.float32(1)]) == 4


def test_a_key_that_is_no_key_is_named(tls):
    with pytest.raises(xc.InvalidArgumentError, match="PEM certificate and its unencrypted key"):
        Server(TOKEN, tls=Tls(tls.certificate_chain, tls.certificate_chain))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_a_server_that_ends_or_freezes_is_unavailable_within_seconds(ending):
    with serve_command() as (process, address), xc.connect(address, TOKEN) as client, ThreadPoolExecutor(1) as pool:
        b = xc.ComputationBuilder(client, "blocked")
        ops.outfeed(b.constant(np.float32(1)))
        blocked = pool.submit(client.execute, b.build(ops.infeed(b, "f32[]")))
        client.transfer_from_outfeed("f32[]", timeout=20)
        process.send_signal(ending)
        assert isinstance(blocked.exception(10), xc.UnavailableError)
        start = time.monotonic()
        for _ in range(3):
            with pytest.raises(xc.UnavailableError):
                client.create_channel_handle()
        assert time.monotonic() - start < 2
        if ending == signal.SIGTERM:
            assert process.wait(4) == 0


def test_a_signal_that_lands_on_another_thread_stops_the_server():
    source = """
        import builtins, signal, threading
        from xlacore.cli import main

        builtins.print = lambda *_, **__: threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()
        main(["serve"])
    """
    assert run_python(source, timeout=20, XLACORE_TOKEN=TOKEN).returncode == 0


@pytest.mark.parametrize("killed", [True, False])
def test_ctrl_c_stops_a_clients_call_and_its_end_frees_everything(killed):
    with serve(xc.LocalClientOptions("cpu")) as server, xc.connect(server.address, TOKEN) as observer:
        before = observer.memory_stats()["bytes_in_use"]
        command = [sys.executable, "-c", ENDLESS, server.address, TOKEN]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            try:
                eventually(lambda: running._executions, 30)
                process.send_signal(signal.SIGINT)
                assert process.stdout.readline() == f"{1 << 20}\n"
                eventually(lambda: not running._executions)
                print(file=process.stdin, flush=True)
                eventually(lambda: running._executions)
                assert observer.memory_stats()["bytes_in_use"] >= before + (8 << 20)
                if not killed:
                    print(file=process.stdin, flush=True)
                    assert process.wait(10) == 0
            finally:
                process.kill()
        eventually(lambda: not running._executions and observer.memory_stats()["bytes_in_use"] <= before)
