"""What every client does with computations, whether or not it can run them."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xlacore.client.computation import Computation
from xlacore.errors import InvalidArgumentError
from xlacore.formats import arguments
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.tokens import without_tokens
from xlacore.service.texts import read_text
from xlacore.service.tracker import ComputationHandle, ComputationTracker, VersionedComputationHandle
from xlacore.shape import Dimensions, ProgramShape

if TYPE_CHECKING:
    from xlacore.formats.snapshot import SessionModule


class ComputationStats(NamedTuple):
    """A program's arithmetic operations, and apart from those its calls of math functions."""

    flop_count: int
    transcendental_count: int


class ComputationSource(abc.ABC):
    """Builds, loads and describes computations."""

    @property
    @abc.abstractmethod
    def computation_tracker(self) -> ComputationTracker: ...

    def load_stablehlo(
        self, source: str | bytes | bytearray | memoryview, argument_shapes: Sequence[Any] | None = None
    ) -> Computation:
        """Reads StableHLO text; or, with JAX installed, the bytes of MLIR bytecode or of a serialized export.

        `argument_shapes` fixes symbolic sizes. It has a shape for each parameter, such as "f32[8,19]", or an array.
        """
        shapes = [] if argument_shapes is None else arguments.as_shapes(argument_shapes)
        source = bytes(source) if isinstance(source, bytearray | memoryview) else source
        module = read_text(self.computation_tracker.store, _parse_stablehlo, source, arguments.sizes_of(shapes))
        if argument_shapes is not None:
            arguments.require_takes(module.entry.program_shape, shapes)
        return self.load_module(module)

    def load_hlo(self, text: str) -> Computation:
        """Reads HLO text."""
        return self.load_module(read_text(self.computation_tracker.store, _parse_hlo, text))

    def load_module(self, module: HloModule) -> Computation:
        """The computation of a module that was parsed or built already."""
        return self._computation(self.computation_tracker.adopt(module))

    def load_snapshot(self, module: SessionModule) -> Computation:
        """The computation that a snapshot holds."""
        return self._computation(self.computation_tracker.load_session_module(module))

    def get_computation_shape(self, computation: Computation) -> ProgramShape:
        """Its parameters and its result."""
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


def _parse_stablehlo(source: str | bytes, sizes: Sequence[Dimensions]) -> HloModule:
    from xlacore.formats.serialized import read_stablehlo

    return read_stablehlo(source, sizes)


def _parse_hlo(text: str) -> HloModule:
    from xlacore.formats.hlo_text import parse_hlo

    return parse_hlo(text)


def versioned_handle(computation: Computation) -> VersionedComputationHandle:
    if not isinstance(computation, Computation):
        raise InvalidArgumentError(
            f"expected a Computation, from a builder's build() or a client's load_*; got {type(computation).__name__}"
        )
    return VersionedComputationHandle(computation.handle, computation.version)
