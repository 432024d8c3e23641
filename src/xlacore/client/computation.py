"""A built computation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlacore.hlo.ir import HloModule
from xlacore.service.tracker import ComputationTracker

if TYPE_CHECKING:
    from xlacore.formats.snapshot import SessionModule


class Computation:
    """One version of a tracked computation, which it keeps alive. Builders and a client's loaders make these."""

    def __init__(self, tracker: ComputationTracker, handle: int, version: int) -> None:
        tracked = tracker.resolve(handle)
        self.name = tracked.name
        self.handle = tracked.handle
        self.version = version
        self.hlo = tracked.at(version)

    def snapshot(self) -> SessionModule:
        """This version and everything that it calls, in a form that can be saved."""
        from xlacore.formats.snapshot import SessionModule

        return SessionModule(HloModule(self.name, self.hlo))

    def to_hlo_text(self) -> str:
        """The program as written, in XLA's text format."""
        return str(HloModule(self.name, self.hlo))

    def __repr__(self) -> str:
        return f"<Computation {self.name}{self.hlo.program_shape}, version {self.version}>"
