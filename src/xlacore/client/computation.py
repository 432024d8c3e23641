"""A built computation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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
        self._kind_of_client = (tracker.platform, tracker.runs_here)

    def snapshot(self) -> SessionModule:
        """This version and everything that it calls, in a form that can be saved."""
        from xlacore.formats.snapshot import SessionModule

        return SessionModule(HloModule(self.name, self.hlo))

    def to_hlo_text(self) -> str:
        """The program as written, in XLA's text format."""
        return str(HloModule(self.name, self.hlo))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (*self._kind_of_client, self.snapshot())

    def __copy__(self) -> Computation:
        return self

    def __deepcopy__(self, memo: object) -> Computation:
        return self

    def __repr__(self) -> str:
        return f"<Computation {self.name}{self.hlo.program_shape.abridged()}, version {self.version}>"

    def _repr_svg_(self) -> str | None:
        """For a notebook."""
        from xlacore.formats.graphviz import draw_graph

        return draw_graph(HloModule(self.name, self.hlo))


def _unpickle(platform: str, runs_here: bool, snapshot: SessionModule) -> Computation:
    from xlacore.client.library import ClientLibrary

    if runs_here:
        return ClientLibrary.get_or_create_local_client(platform).load_snapshot(snapshot)
    return ClientLibrary.get_or_create_compile_only_client(platform).load_snapshot(snapshot)
