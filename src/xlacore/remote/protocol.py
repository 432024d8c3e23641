"""What both ends agree on, beyond service.proto: names, errors, profiles, and what counts as loopback."""

from __future__ import annotations

import builtins
import contextlib
import ipaddress
from pathlib import Path
from typing import Any

import numpy as np

from xlacore import errors
from xlacore.backends.executable import KernelTime
from xlacore.formats.locations import location_fields, location_from
from xlacore.formats.protobuf import load_messages
from xlacore.service.profile import ExecutionProfile

messages = load_messages(Path(__file__).with_name("service.proto"))

PROTOCOL_VERSION = 1
SERVICE = messages.DESCRIPTOR.services_by_name["Xla"].full_name
CLIENT_KEY = "xlacore-client"
MAX_MESSAGE_BYTES = 16 << 20
HANDLES_PER_CALL = 1 << 24

# Each end speaks this often on the keep-alive stream, so that the other hears it while a payload flows the other way.
HEARTBEAT_SECONDS = 1.0
_WINDOW_BYTES = 8 << 20  # A stream's bytes in flight: more than Linux lets TCP have by default.
_STALLED_SEND_SECONDS = 60  # TCP's user timeout, which a slow tunnel's closed window also runs down.

_LONGEST_ERROR = 1 << 16
_PROFILE_FIELDS = [
    field.name for field in messages.Profile.DESCRIPTOR.fields if field.name not in ("kernels", "timeline")
]


def transport_options(quiet_seconds: int, answer_seconds: int) -> dict[str, int]:
    """gRPC's options for either end, which pings a peer that has been quiet so long, and waits so long for an answer.

    No other ping may be sent. On a slow link it would queue behind a payload, and its timeout would end the connection.
    """
    return {
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.keepalive_time_ms": 1000 * quiet_seconds,
        "grpc.http2.ping_timeout_ms": 1000 * answer_seconds,
        "grpc.keepalive_timeout_ms": 1000 * _STALLED_SEND_SECONDS,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.http2.ping_on_rst_stream_percent": 0,
        "grpc.http2.bdp_probe": 0,  # It sizes windows and frames by pings, so here they are fixed.
        "grpc.http2.lookahead_bytes": _WINDOW_BYTES,
        "grpc.http2.max_frame_size": _WINDOW_BYTES,
    }


def is_loopback(host: str) -> bool:
    """By its spelling alone: a name that resolves to loopback now may not do so later."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_valid_token(token: object) -> bool:
    return isinstance(token, str) and token.isascii() and token.isprintable() and token != ""


def error_message(error: BaseException) -> Any:
    if isinstance(error, MemoryError) and not isinstance(error, errors.XlaError):
        error = errors.ResourceExhaustedError(f"the server is out of memory: {error}")
    known = [kind.__name__ for kind in type(error).__mro__ if kind.__module__ in ("builtins", errors.__name__)]
    text = str(error) if known[0] == type(error).__name__ else f"{type(error).__name__}: {error}"
    return messages.Error(classes=known, message=text[:_LONGEST_ERROR].encode(errors="backslashreplace"))


def error_from(message: Any) -> Exception:
    """The nearest class that is xlacore's or Python's own. Nothing is imported on a server's word."""
    for name in message.classes:
        kind = getattr(errors, name, None) or getattr(builtins, name, None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            with contextlib.suppress(TypeError):  # A few take more than a message.
                return kind(message.message)
    return errors.InternalError(message.message)


def profile_message(profile: ExecutionProfile) -> Any:
    fields = {name: getattr(profile, name) for name in _PROFILE_FIELDS}
    kernels = [{**k._asdict(), "locations": list(map(location_fields, k.locations))} for k in profile.kernels]
    return messages.Profile(kernels=kernels, timeline=profile.timeline.ravel().tolist(), **fields)


def fill_profile(profile: ExecutionProfile, message: Any) -> None:
    for name in _PROFILE_FIELDS:
        setattr(profile, name, getattr(message, name))
    profile.flop_count = int(profile.flop_count)
    kernels = [KernelTime(k.name, k.calls, k.time_ns, tuple(map(location_from, k.locations))) for k in message.kernels]
    profile.set_kernels(kernels, np.array(message.timeline, np.int64).reshape(-1, 3))
