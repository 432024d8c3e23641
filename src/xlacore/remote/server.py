"""The gRPC server: who may connect, and how long a client lives."""

from __future__ import annotations

import gc
import hmac
import secrets
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from xlacore._ext.monitor import Lock
from xlacore.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError, XlaError
from xlacore.remote.protocol import (
    CLIENT_KEY,
    HEARTBEAT_SECONDS,
    PROTOCOL_VERSION,
    SERVICE,
    is_loopback,
    is_valid_token,
    messages,
    transport_options,
)
from xlacore.remote.session import MAX_WAITING_CALLS, Caller, Permissions, Session
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions

# More than can wait, so that a cancel always finds a stream.
_MAX_STREAMS = MAX_WAITING_CALLS + 128
_SPARE_THREADS = 256
_OPTIONS = {
    "grpc.so_reuseport": 0,
    **transport_options(quiet_seconds=15, answer_seconds=5),
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    "grpc.http2.max_ping_strikes": 0,
}


class Tls(NamedTuple):
    """PEM files."""

    certificate_chain: Path
    private_key: Path


class Server:
    """Serves from the moment it is made, until `stop`. Each client gets a `LocalService` of its own."""

    def __init__(
        self,
        token: str,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        tls: Tls | None = None,
        options: LocalClientOptions | None = None,
        permissions: Permissions | None = None,
    ) -> None:
        host = host.strip("[]")
        if not is_valid_token(token):
            raise InvalidArgumentError("a token is a non-empty string of printable ASCII")
        if not 0 <= port < 1 << 16:
            raise InvalidArgumentError(f"a port is from 0 to 65535; got {port}")
        if tls is None and not is_loopback(host):
            raise FailedPreconditionError(
                f"{host!r} is not a loopback address, so it needs TLS: pass --tls-cert and --tls-key"
            )
        self._authorization = f"Bearer {token}".encode()
        self._options = options or LocalClientOptions()
        self._permissions = permissions or Permissions()
        self._sessions: dict[str, Session] = {}
        self._attaching = Lock()
        trial = LocalService(self._options)  # Bad options should stop the server, not each client.
        self.platform = trial.platform
        trial.close()
        # Threads start only when needed. There can be one for every stream allowed, so no call ever queues.
        threads = self._permissions.max_clients * (_MAX_STREAMS + 2) + _SPARE_THREADS
        self._threads = ThreadPoolExecutor(threads, "xlacore serve")
        methods = {"Attach": self._attach, "Call": self._call}
        handlers = {name: grpc.stream_stream_rpc_method_handler(method) for name, method in methods.items()}
        self._server = grpc.server(
            self._threads, [grpc.method_handlers_generic_handler(SERVICE, handlers)], options=list(_OPTIONS.items())
        )
        self._health = health.HealthServicer()
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        spelt = f"[{host}]" if ":" in host else host
        self.address = f"{spelt}:{self._bind(f'{spelt}:{port}', tls)}"
        self._server.start()

    def stop(self) -> None:
        """Cancels every client's work and frees its data. Their calls fail with `UnavailableError`."""
        self._health.enter_graceful_shutdown()
        self._server.stop(None).wait()
        self._threads.shutdown()

    def _bind(self, address: str, tls: Tls | None) -> int:
        try:
            if tls is None:
                return int(self._server.add_insecure_port(address))
            pair = tls.private_key.read_bytes(), tls.certificate_chain.read_bytes()
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")  # gRPC would not say why.
            return int(self._server.add_secure_port(address, grpc.ssl_server_credentials([pair])))
        except ssl.SSLError as error:
            raise InvalidArgumentError(f"TLS needs a PEM certificate and its unencrypted key: {error}") from None
        except RuntimeError:
            raise UnavailableError(f"cannot listen on {address}: it is in use, or is not this machine's") from None

    def _authenticate(self, context: Any) -> dict[str, str]:
        """Returns the call's metadata. No message has been read yet."""
        metadata = dict(context.invocation_metadata())
        if not hmac.compare_digest(metadata.get("authorization", "").encode(), self._authorization):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        return metadata

    def _attach(self, releases: Iterator[bytes], context: Any) -> Iterator[bytes]:
        self._authenticate(context)
        key = secrets.token_hex(16)
        with self._attaching:
            if len(self._sessions) >= self._permissions.max_clients:
                context.abort(
                    grpc.StatusCode.RESOURCE_EXHAUSTED, f"it takes at most {self._permissions.max_clients} clients"
                )
            try:
                session = self._sessions[key] = Session(self._options, self._permissions)
            except XlaError as error:
                context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        # gRPC may abandon this generator without closing it. Its callbacks run on the one thread that serves all.
        if not context.add_callback(lambda: self._threads.submit(self._detach, key)):
            self._detach(key)
        yield messages.Welcome(protocol_version=PROTOCOL_VERSION, client_key=key).SerializeToString()
        releasing = self._threads.submit(_release, session, releases)
        while not wait([releasing], HEARTBEAT_SECONDS).done:
            yield b""

    def _detach(self, key: str) -> None:
        self._sessions.pop(key).close()
        gc.collect()  # An error that nobody collected holds its run's arrays in a cycle, and the server may now idle.

    def _call(self, requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        session = self._sessions.get(self._authenticate(context).get(CLIENT_KEY, ""))
        if session is None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "it has lost this client, and all that it held; connect again")
            return
        if len(session.callers) >= _MAX_STREAMS:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"a client has at most {_MAX_STREAMS} calls at once")
        caller, callers = Caller(), session.callers

        def hang_up() -> None:
            callers.discard(caller)
            caller.hang_up()

        callers.add(caller)
        if not context.add_callback(hang_up):
            hang_up()
        for request in requests:
            yield from session.answer(request, requests, caller)


def _release(session: Session, releases: Iterator[bytes]) -> None:
    for release in releases:
        session.release(messages.Release.FromString(release).handles)
