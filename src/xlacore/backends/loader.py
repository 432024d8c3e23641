"""The interface by which a platform makes an executable of stored code, without importing its compiler."""

from __future__ import annotations

import abc
from typing import Any

from xlacore.backends.built_in import BUILT_IN, instantiate
from xlacore.backends.executable import Executable
from xlacore.hlo.config import DebugOptions
from xlacore.hlo.ir import HloModule


class Loader(abc.ABC):
    """Loads what `Compiler.generate_code` gave, perhaps in another process."""

    @abc.abstractmethod
    def target(self, options: DebugOptions) -> str:
        """Names the processor that code is generated for here under these options, and the version of LLVM."""

    def tuning(self) -> str:
        """Names what else code is scheduled for here. Code that was scheduled for something else still runs."""
        return ""

    @abc.abstractmethod
    def fits(self, code: Any) -> bool:
        """Whether this process has all else that code for its `target` relies on."""

    @abc.abstractmethod
    def load(self, module: HloModule, code: Any) -> Executable:
        """`module` is the output of the passes. It may be deferred, so only its signature and config are cheap."""


def has_lapack() -> bool:
    from xlacore.hlo.ops import lapack  # Most loaded programs need no op's definition, and those are slow to import.

    return lapack.has_lapack()


def loader_for(platform_id: str) -> Loader | None:
    """None for a platform whose executables have no form as data. Its programs are compiled wherever they run."""
    reference = BUILT_IN[platform_id].loader if platform_id in BUILT_IN else None
    return instantiate(reference) if reference else None
