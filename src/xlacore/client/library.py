"""The process's clients: one of each kind for each platform."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

from xlacore._ext.monitor import Lock
from xlacore._ext.pool import stop_all_pools
from xlacore.backends.platform import Platform
from xlacore.client.local import LocalClient
from xlacore.errors import InvalidArgumentError, NotFoundError, XlaError
from xlacore.forking import no_fork, renew_after_fork
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions

if TYPE_CHECKING:
    from xlacore.client.compile_only import CompileOnlyClient


class _Instances:
    def __init__(self) -> None:
        self.local: dict[str, LocalClient] = {}
        self.compile_only: dict[str, CompileOnlyClient] = {}
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self.lock = Lock(reentrant=True)


_instances = _Instances()


class ClientLibrary:
    """Makes clients once, from any thread.

    With no platform named, it is XLACORE_PLATFORM, else the CPU.
    """

    @staticmethod
    def get_or_create_local_client(
        platform_or_options: Platform | str | LocalClientOptions | None = None,
        allowed_devices: Iterable[int] | None = None,
    ) -> LocalClient:
        """The platform's client. Options that were set must agree with a live one."""
        if isinstance(platform_or_options, LocalClientOptions):
            options = copy.copy(platform_or_options)
        else:
            options = LocalClientOptions(platform_or_options)
        if allowed_devices is not None:
            before = options.allowed_devices
            if before not in (None, options.set_allowed_devices(allowed_devices).allowed_devices):
                raise InvalidArgumentError("allowed_devices differs from the one in the options")
        with no_fork(), _instances.lock:
            options.platform = platform = Platform.get(options.platform)
            if client := _instances.local.get(platform.name):
                client.stub.topology.check_agrees(options)
            else:
                client = _instances.local[platform.name] = LocalClient(LocalService(options))
            return client

    @staticmethod
    def local_client_or_die() -> LocalClient:
        """The default client, or `SystemExit` with the reason."""
        try:
            return ClientLibrary.get_or_create_local_client()
        except XlaError as error:
            raise SystemExit(f"xlacore: {error}") from error

    @staticmethod
    def get_xla_service(platform: Platform | str | None) -> LocalService:
        """The service behind the platform's live client."""
        name = Platform.get(platform).name
        client = _instances.local.get(name)
        if client is None:
            raise NotFoundError(f"the {name} platform has no client; call get_or_create_local_client first")
        return client.stub

    @staticmethod
    def get_or_create_compile_only_client(platform: Platform | str | None = None) -> CompileOnlyClient:
        """The platform's client that builds, loads and compiles ahead of time. It needs no device."""
        with no_fork(), _instances.lock:
            from xlacore.client.compile_only import CompileOnlyClient

            platform = Platform.get(platform)
            if platform.name not in _instances.compile_only:
                _instances.compile_only[platform.name] = CompileOnlyClient(platform)
            return _instances.compile_only[platform.name]

    @staticmethod
    def destroy_local_instances() -> None:
        """Cancels work, and frees threads, code and memory. Arrays that were returned stay valid."""
        with _instances.lock:
            clients: list[LocalClient | CompileOnlyClient] = [
                *_instances.local.values(),
                *_instances.compile_only.values(),
            ]
            _instances.local.clear()
            _instances.compile_only.clear()
        for client in clients:
            client._close()
        stop_all_pools()
