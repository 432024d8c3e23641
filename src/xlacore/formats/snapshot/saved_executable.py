"""The file of a saved executable: a program's options, its snapshot and its code. docs/caching.md describes it."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.formats.snapshot.envelope import EXECUTABLE_MAGIC, Envelope, seal
from xlacore.hlo.config import HloModuleConfig

FORMAT_VERSION = 1
_OPTION_TYPES = {
    "argument_layouts": list,
    "result_layout": str,
    "donate": list,
    "fast_math": bool,
    "replica_count": int,
}


class SavedExecutable(NamedTuple):
    options: dict[str, Any]  # Those of `_OPTION_TYPES`.
    platform: str
    build: str  # Only this build of xlacore may look into `code`.
    snapshot: memoryview
    code: memoryview


def write(config: HloModuleConfig, platform: str, build: str, snapshot: list[Any], code: bytes) -> list[Any]:
    """The file, in pieces. The snapshot is in pieces too, which are not copied."""
    message = {
        "format_version": FORMAT_VERSION,
        "options": {
            "argument_layouts": list(map(str, config.argument_layouts or ())),
            "result_layout": str(config.result_layout),
            "donate": config.donate,
            "fast_math": bool(config.fast_math),
            "replica_count": int(config.replica_count),
        },
        "platform": platform,
        "build": build,
        "snapshot_size": sum(map(len, snapshot)),
        "code_size": len(code),
    }
    return list(seal(json.dumps(message).encode(), [snapshot, [code]], EXECUTABLE_MAGIC))


def read(data: memoryview) -> SavedExecutable:
    envelope = Envelope(data, EXECUTABLE_MAGIC)
    try:
        message = json.loads(bytes(envelope.message))
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"the saved executable's message is malformed: {error}") from None
    if (version := _field(message, "format_version", int)) > FORMAT_VERSION:
        raise UnimplementedError(
            f"the saved executable has format version {version}, which is newer than this xlacore "
            f"reads (up to {FORMAT_VERSION}); upgrade xlacore"
        )
    options = _field(message, "options", dict)
    return SavedExecutable(
        {name: _field(options, name, kind) for name, kind in _OPTION_TYPES.items()},
        _field(message, "platform", str),
        _field(message, "build", str),
        envelope.next_block(_field(message, "snapshot_size", int)),
        envelope.next_block(_field(message, "code_size", int)),
    )


def _field(message: object, name: str, kind: type) -> Any:
    value = message.get(name) if isinstance(message, dict) else None
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise InvalidArgumentError(f"the saved executable is malformed: it lacks a valid {name}")
    return value
