"""A client's end of the transport: its keep-alive stream, and a pool of streams for calls."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import grpc

from xlacore._ext.monitor import Bell
from xlacore.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    XlaError,
)
from xlacore.formats.files import read_file
from xlacore.remote import TOKEN_VARIABLE
from xlacore.remote.payload import Incoming, Outgoing
from xlacore.remote.protocol import (
    CLIENT_KEY,
    HANDLES_PER_CALL,
    HEARTBEAT_SECONDS,
    PROTOCOL_VERSION,
    SERVICE,
    error_from,
    is_loopback,
    is_valid_token,
    messages,
    transport_options,
)
from xlacore.service.handles import GlobalData

_CONNECT_SECONDS = 5.0
_RELEASE_DELAY_SECONDS = 0.1  # How long a dropped handle waits for a call to ride along with.
_MOST_RELEASES = 100_000  # In one message.
_MOST_IDLE_STREAMS = 8
_CHANNEL_OPTIONS = {
    "grpc.enable_retries": 0,  # Nothing is ever sent twice.
    "grpc.use_local_subchannel_pool": 1,
    **transport_options(quiet_seconds=4, answer_seconds=2),
}
_ERRORS = {
    grpc.StatusCode.UNAUTHENTICATED: UnauthenticatedError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ResourceExhaustedError,
}


class _Stream:
    """An open call of gRPC's, which takes half the time per exchange that a new one would."""

    def __init__(self, method: Any, metadata: Sequence[tuple[str, str]]) -> None:
        self._outbox: SimpleQueue[Iterable[bytes] | None] = SimpleQueue()
        self.send = self._outbox.put
        self.replies = method(
            (message for batch in iter(self._outbox.get, None) for message in batch), metadata=metadata
        )

    def close(self) -> None:
        self.replies.cancel()
        self.send(None)


class Connection:
    """Thread-safe. It never reconnects: once the server has lost it, all that it held there is gone."""

    def __init__(self, address: str, token: str, root_certificates: bytes | str | os.PathLike[str] | None) -> None:
        if not is_valid_token(token):
            raise UnauthenticatedError(f"pass the server's token, which is printable ASCII, or set {TOKEN_VARIABLE}")
        self.address = address
        self._process = os.getpid()
        self._closed = False
        self._loss: Any = None  # What first showed the connection to be lost. Other streams learn of it later.
        self._call_ids = itertools.count(1)
        self._idle: list[_Stream] = []
        self._dropped: deque[int] = deque()
        self._bell = Bell()  # A finaliser may ring it at any time.
        self._release_is_due = False
        self._channel = _open_channel(address, root_certificates)
        self._call_method = self._channel.stream_stream(f"/{SERVICE}/Call")
        self._metadata = [("authorization", f"Bearer {token}")]
        try:
            self._metadata.append((CLIENT_KEY, self._attach()))
        except BaseException:
            self.close()
            raise

    def release(self, number: int) -> None:
        """Frees a handle soon, without waiting."""
        self._dropped.append(number)
        if not self._release_is_due:
            self._release_is_due = True
            self._bell.ring()

    def call(
        self, request: Any, values: Iterable[Any] = (), number_of: Callable[[GlobalData], int] | None = None
    ) -> tuple[Any, Sequence[Any]]:
        """Sends a request at most once. Returns the response and its values, or raises its error."""
        if self._closed or os.getpid() != self._process:
            raise FailedPreconditionError("this client was closed, or belongs to a parent process; connect again")
        request.id = next(self._call_ids)
        outgoing = Outgoing(request, values, number_of)
        head = outgoing.head
        if self._dropped:  # Messages that are joined read as one.
            head += messages.Request(release=self._take_dropped()).SerializeToString()
        stream = self._take_stream()
        try:
            stream.send((head,))
            response = messages.Response.FromString(next(stream.replies))
            if response.go_ahead:
                stream.send(outgoing.chunks())
                response = messages.Response.FromString(next(stream.replies))
            results = Incoming(response).receive(stream.replies) if response.values else ()
        except BaseException as error:
            stream.close()  # After Ctrl-C, this is what stops the work on the server.
            self.release(request.id * HANDLES_PER_CALL)
            if isinstance(error, grpc.RpcError) and error.code() is grpc.StatusCode.UNAVAILABLE:
                self._loss = error
            if isinstance(error, grpc.RpcError | StopIteration):
                raise self._failure(error) from None
            raise
        if len(self._idle) < _MOST_IDLE_STREAMS and not self._closed:
            self._idle.append(stream)
        else:
            stream.close()
        if response.HasField("error"):
            raise error_from(response.error)
        return response, results

    def abandon(self) -> None:
        """Lets the streams end. It takes no lock, so the collector may call it on any thread."""
        self._closed = True
        self._bell.ring()
        for stream in self._idle[:]:
            stream.send(None)

    def close(self) -> None:
        """Also fails the calls in progress."""
        self.abandon()
        if os.getpid() == self._process:
            self._channel.close()

    def _attach(self) -> str:
        self._lifeline = self._channel.stream_stream(f"/{SERVICE}/Attach")(self._releases(), metadata=self._metadata)
        deadline = threading.Timer(_CONNECT_SECONDS, self._lifeline.cancel)
        deadline.start()
        try:
            welcome = messages.Welcome.FromString(next(self._lifeline))
        except (grpc.RpcError, StopIteration) as error:
            if self._lifeline.cancelled():
                raise UnavailableError(f"{self.address} did not answer within {_CONNECT_SECONDS:g} s") from None
            raise self._failure(error) from None
        finally:
            deadline.cancel()
        if welcome.protocol_version != PROTOCOL_VERSION:
            raise FailedPreconditionError(
                f"{self.address} speaks protocol {welcome.protocol_version}, and this xlacore {PROTOCOL_VERSION}"
            )
        threading.Thread(target=_drain, args=[self._lifeline], name="xlacore heartbeats", daemon=True).start()
        return str(welcome.client_key)

    def _releases(self) -> Iterator[bytes]:
        """The dropped handles that no call has carried. An empty message is a heartbeat."""
        while not self._closed:
            if self._release_is_due:
                time.sleep(_RELEASE_DELAY_SECONDS)
                self._release_is_due = False
            yield messages.Release(handles=self._take_dropped()).SerializeToString()
            if not self._dropped:
                self._bell.wait(HEARTBEAT_SECONDS)

    def _take_dropped(self) -> list[int]:
        numbers: list[int] = []
        with contextlib.suppress(IndexError):  # Another thread may take them first.
            while self._dropped and len(numbers) < _MOST_RELEASES:
                numbers.append(self._dropped.popleft())
        return numbers

    def _take_stream(self) -> _Stream:
        if self._loss is not None:  # A new stream would make gRPC connect again, and wait for a frozen server.
            raise self._failure(self._loss)
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            if not self._lifeline.done():
                return _Stream(self._call_method, self._metadata)
        except ValueError:  # Another thread has closed the channel.
            pass
        raise self._failure(self._lifeline)

    def _failure(self, cause: Any) -> XlaError:
        if self._closed:
            return FailedPreconditionError("this client was closed")
        if not isinstance(cause, grpc.RpcError):
            return UnavailableError(f"the server at {self.address} ended the call")
        if error := _ERRORS.get(cause.code()):
            return error(f"the server at {self.address} refused: {cause.details()}")
        return UnavailableError(f"the server at {self.address} is unavailable: {cause.details() or 'it has stopped'}")


def _drain(heartbeats: Iterator[bytes]) -> None:
    """Left unread, they would fill the stream's window and stop."""
    with contextlib.suppress(grpc.RpcError):
        deque(heartbeats, maxlen=0)


def _open_channel(address: str, root_certificates: bytes | str | os.PathLike[str] | None) -> Any:
    try:
        parts = urlsplit(f"//{address}")
        host = parts.hostname if parts.port and parts.netloc == address and "@" not in address else None
    except ValueError:
        host = None
    if not host:
        raise InvalidArgumentError(f'an address is "host:port", as the server prints it; got {address!r}')
    # A proxy would carry the token off this machine, and gRPC would read some hosts, such as "unix", as schemes.
    options = [*_CHANNEL_OPTIONS.items(), ("grpc.enable_http_proxy", int(not is_loopback(host)))]
    target = f"dns:///{address}"
    if root_certificates is None and is_loopback(host):
        return grpc.insecure_channel(target, options)
    if isinstance(root_certificates, str) and "-----BEGIN" in root_certificates:
        root_certificates = root_certificates.encode()
    elif not isinstance(root_certificates, bytes | None):
        root_certificates = read_file(root_certificates)
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(root_certificates), options)
