"""The choices that a module is compiled under."""

from __future__ import annotations

from dataclasses import dataclass, field

from xlacore.shape import Shape


@dataclass(frozen=True)
class DebugOptions:
    """Ways to look inside the compiler."""

    dump_to: str | None = None
    disable_passes: tuple[str, ...] = ()
    verify_passes: bool = False
    # An LLVM processor name to generate code for instead of the host's, such as "x86-64-v3".
    cpu: str | None = None


@dataclass(frozen=True)
class HloModuleConfig:
    """Everything besides the program that changes the generated code, so also the compile cache's key."""

    argument_layouts: tuple[Shape, ...] | None = None  # None: as the parameters declare them.
    result_layout: Shape | None = None  # None: row-major.
    donate: tuple[int, ...] = ()  # Parameter numbers.
    fast_math: bool = False
    replica_count: int = 1
    profile_kernels: bool = False
    debug_options: DebugOptions = field(default_factory=DebugOptions)
