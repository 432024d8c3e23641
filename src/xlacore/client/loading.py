"""What every client does with computations, whether or not it can run them."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, NamedTuple

from xlacore.client.computation import Computation
from xlacore.errors import InvalidArgumentError
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.tokens import without_tokens
from xlacore.service.texts import read_text
from xlacore.service.tracker import ComputationHandle, ComputationTracker, VersionedComputationHandle
from xlacore.shape import ProgramShape

if TYPE_CHECKING:
    from xlacore.formats.snapshot import SessionModule


class ComputationStats(NamedTuple):
    flop_count: int
    transcendental_count: int


class ComputationSource(abc.ABC):
    """Builds, loads and describes computations."""

    @property
    @abc.abstractmethod
    def computation_tracker(self) -> ComputationTracker: ...

    def load_stablehlo(self, text: str) -> Computation:
        """Reads StableHLO text, in the pretty or the generic form."""
        return self.load_module(read_text(self.computation_tracker.store, _parse_stablehlo, text))

    def load_hlo(self, text: str) -> Computation:
        """Reads HLO text."""
        return self.load_module(read_text(self.computation_tracker.store, _parse_hlo, text))

    def load_module(self, module: HloModule) -> Computation:
        """The computation of a module that was parsed or built already."""
        return self._computation(self.computation_tracker.adopt(module))

    def load_snapshot(self, module: SessionModule) -> Computation:
        return self._computation(self.computation_tracker.load_session_module(module))

    def get_computation_shape(self, computation: Computation) -> ProgramShape:
        return without_tokens(self._entry(computation)).program_shape

    def get_computation_stats(self, computation: Computation) -> ComputationStats:
        """The work of the program as written, with a loop's body counted once."""
        from xlacore.hlo.cost import computation_cost

        return ComputationStats(*computation_cost(self._entry(computation)))

    def _entry(self, computation: Computation) -> HloComputation:
        handle, version = versioned_handle(computation)
        return self.computation_tracker.resolve_any(handle).at(version)

    def _computation(self, handle: ComputationHandle) -> Computation:
        tracker = self.computation_tracker
        return Computation(tracker, handle, tracker.resolve(handle).version)


def _parse_stablehlo(text: str) -> HloModule:
    from xlacore.formats.stablehlo import parse_stablehlo

    return parse_stablehlo(text)


def _parse_hlo(text: str) -> HloModule:
    from xlacore.formats.hlo_text import parse_hlo

    return parse_hlo(text)


def versioned_handle(computation: Computation) -> VersionedComputationHandle:
    if not isinstance(computation, Computation):
        raise InvalidArgumentError(
            f"expected a Computation, from a builder's build() or a client's load_*; got {type(computation).__name__}"
        )
    return VersionedComputationHandle(computation.handle, computation.version)
