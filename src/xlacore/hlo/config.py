"""The choices that a module is compiled under."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field, fields
from typing import Any

from xlacore.errors import InvalidArgumentError
from xlacore.shape import Shape


def _flag(name: str, default: Any) -> Any:
    return field(default_factory=lambda: _parse_flags(os.environ.get("XLACORE_FLAGS", "")).get(name, default))


@dataclass(frozen=True)
class DebugOptions:
    """Ways to look inside the compiler. Each defaults from XLACORE_FLAGS, as in "--dump_to=out --verify_passes"."""

    dump_to: str | None = _flag("dump_to", None)
    disable_passes: tuple[str, ...] = _flag("disable_passes", ())
    verify_passes: bool = _flag("verify_passes", False)
    # An LLVM processor name to generate code for instead of the host's, such as "x86-64-v3" or "sm_80".
    cpu: str | None = _flag("cpu", None)
    # Times the schedules of `Compiler.compute_backend_configs` on the device, and keeps the fastest.
    autotune: bool = _flag("autotune", False)

    def __post_init__(self) -> None:
        passes = self.disable_passes.split(",") if isinstance(self.disable_passes, str) else self.disable_passes
        try:
            object.__setattr__(self, "disable_passes", tuple(filter(None, passes)))
            object.__setattr__(self, "dump_to", self.dump_to and os.fspath(self.dump_to))
        except TypeError:
            raise InvalidArgumentError(f"disable_passes lists names, and dump_to is a path; got {self}") from None


_XLA_FLAG_NAMES = {"xla_dump_to": "dump_to", "xla_disable_hlo_passes": "disable_passes"}
_SWITCH_VALUES = {"": True, "true": True, "1": True, "false": False, "0": False}


@functools.lru_cache(maxsize=8)
def _parse_flags(text: str) -> dict[str, Any]:
    if not text:
        return {}
    import shlex

    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InvalidArgumentError(f"XLACORE_FLAGS: {error}") from None
    types = {option.name: option.type for option in fields(DebugOptions)}
    flags: dict[str, Any] = {}
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        name = _XLA_FLAG_NAMES.get(name, name.replace("-", "_"))
        if name not in types or not (value.lower() in _SWITCH_VALUES if types[name] == "bool" else "=" in word):
            known = " ".join(f"--{each}" + ("" if kind == "bool" else "=VALUE") for each, kind in types.items())
            raise InvalidArgumentError(f"XLACORE_FLAGS: cannot read {word!r}; the flags are {known}")
        flags[name] = _SWITCH_VALUES[value.lower()] if types[name] == "bool" else value
    return flags


@dataclass(frozen=True)
class HloModuleConfig:
    """Everything besides the program that changes the generated code, so also part of the cache's key."""

    argument_layouts: tuple[Shape, ...] | None = None  # None: as the parameters declare them.
    result_layout: Shape | None = None  # None: row-major.
    donate: tuple[int, ...] = ()  # Parameter numbers.
    fast_math: bool = False
    replica_count: int = 1
    profile_kernels: bool = False
    call_cycles: int = 1000  # What a caller spends around each run. Code that is quick beside that is not optimised.
    debug_options: DebugOptions = field(default_factory=DebugOptions)
