"""The options and results of compiling ahead of time."""

from __future__ import annotations

from dataclasses import dataclass

from xlacore.hlo.config import DebugOptions


@dataclass(frozen=True)
class AotCompilationOptions:
    """The target. By default it is this host's triple, with its portable baseline processor."""

    triple: str | None = None
    cpu: str | None = None
    features: str | None = None
    relocation_model: str | None = None
    debug_options: DebugOptions | None = None


@dataclass(frozen=True)
class AotCompilationResult:
    object_file_data: bytes
    header: str
    buffer_sizes: tuple[int, ...]  # The arguments' leaves, then the results'.
    scratch_size: int
