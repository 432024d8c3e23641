"""Platforms: the kinds of device that programs run on."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from xlacore._ext.monitor import Lock
from xlacore._ext.pool import ThreadPool
from xlacore.backends.built_in import BUILT_IN, instantiate
from xlacore.backends.devices import Devices, HostDevices
from xlacore.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from xlacore.forking import renew_after_fork

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "xlacore.platforms"


class Platform:
    """A kind of device. This base is one whose memory is the host's, so that it needs only a compiler.

    Another package adds one with an `xlacore.platforms` entry point that has the platform's name. It
    refers to a `Platform`, or to a callable that makes one, in a module that registers its compiler.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def id(self) -> str:
        """The key of this platform's compiler."""
        return self.name

    def unavailable_reason(self) -> str | None:
        """Why programs cannot run here; None if they can."""
        return None

    def device_count(self) -> int | None:
        """How many devices are present; None where they are notional, and a client may ask for any number."""
        return None

    def describe_devices(self) -> list[str]:
        """A line about each device that is present."""
        return []

    def open_devices(self, ordinals: tuple[int, ...], pool: ThreadPool) -> Devices:
        """These devices, for one service."""
        return HostDevices(pool)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Platform {self.name}>"

    def __eq__(self, other: object) -> bool:
        """A platform equals its name, which stands for it everywhere."""
        return other == self.name if isinstance(other, str) else self is other

    def __hash__(self) -> int:
        return hash(self.name)

    @staticmethod
    def register(platform: Platform) -> None:
        """Makes a platform reachable by its name."""
        with _registry.lock:
            if platform.name in BUILT_IN or _registry.platforms.setdefault(platform.name, platform) is not platform:
                raise FailedPreconditionError(f"a platform named {platform.name!r} is registered already")

    @staticmethod
    def get(platform: Platform | str | None = None) -> Platform:
        """The platform of that name. With none: XLACORE_PLATFORM, else the CPU."""
        if isinstance(platform, Platform):
            return platform
        if platform is None:
            platform = os.environ.get("XLACORE_PLATFORM") or "cpu"
        if not isinstance(platform, str):
            raise InvalidArgumentError(f'a platform is a Platform or a name such as "cpu"; got {platform!r}')
        found = find_platform(platform)
        if found is None:
            raise NotFoundError(f"there is no platform {platform!r}; there are {', '.join(Platform.names())}")
        return found

    @staticmethod
    def names() -> list[str]:
        """Every platform that is built in, registered or installed, available or not."""
        return list(dict.fromkeys([*BUILT_IN, *_registry.platforms, *sorted(_entry_points().names)]))


class _Registry:
    def __init__(self) -> None:
        self.platforms: dict[str, Platform] = {}
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self.lock = Lock(reentrant=True)  # Loading an entry point may register.


_registry = _Registry()


def find_platform(name: str) -> Platform | None:
    if name.lower() in BUILT_IN:
        name = name.lower()
    with _registry.lock:
        if name not in _registry.platforms:
            if name in BUILT_IN:
                loaded: Any = instantiate(BUILT_IN[name].platform, name)
            elif name in (installed := _entry_points()).names:
                loaded = installed[name].load()
            else:
                return None
            _registry.platforms.setdefault(name, loaded if isinstance(loaded, Platform) else loaded())
        return _registry.platforms[name]


def _entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)
