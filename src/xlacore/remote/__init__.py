"""The service over gRPC. Only `connect` and `xlacore serve` import grpcio."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from xlacore.errors import UnavailableError

if TYPE_CHECKING:
    from xlacore.remote.client import RemoteClient

TOKEN_VARIABLE = "XLACORE_TOKEN"
_OLDEST_GRPC = (1, 80)  # Earlier ones answer no ping while a thread holds the GIL, so a busy peer is taken for dead.


def connect(
    address: str, token: str | None = None, root_certificates: bytes | str | os.PathLike[str] | None = None
) -> RemoteClient:
    """A client of the server at "host:port". The token is by default XLACORE_TOKEN.

    `root_certificates`, as PEM bytes or a file's path, are whom to trust for TLS. Without them a loopback
    address is reached in the clear, and any other over TLS with the usual public authorities.
    """
    require_grpc()
    from xlacore.remote.client import RemoteClient, RemoteService
    from xlacore.remote.connection import Connection

    token = os.environ.get(TOKEN_VARIABLE, "") if token is None else token
    return RemoteClient(RemoteService(Connection(address, token, root_certificates)))


def require_grpc() -> None:
    if not all(map(importlib.util.find_spec, ("grpc", "grpc_health"))):
        raise UnavailableError("the remote service needs grpcio: pip install 'xlacore[remote]'")
    import grpc

    if tuple(map(int, grpc.__version__.split(".")[:2])) < _OLDEST_GRPC:
        raise UnavailableError(
            f"the remote service needs grpcio {_OLDEST_GRPC[0]}.{_OLDEST_GRPC[1]} or later, and this is "
            f"{grpc.__version__}: pip install 'xlacore[remote]'"
        )
