"""The client that compiles for other machines, and needs no device."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xlacore._ext.pool import DefaultFloatMode
from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult
from xlacore.backends.compiler import Compiler
from xlacore.backends.platform import Platform
from xlacore.client.client import checked_list
from xlacore.client.computation import Computation
from xlacore.client.loading import ComputationSource
from xlacore.errors import FailedPreconditionError, InvalidArgumentError
from xlacore.forking import no_fork
from xlacore.formats.closed_over import require_constants
from xlacore.hlo.ir import HloModule
from xlacore.service.signature import make_module
from xlacore.service.tracker import ComputationTracker
from xlacore.shape import Shape


@dataclass
class AotComputationInstance:
    """A computation, and how C will call it. `donate` is by default the parameters that the program marks."""

    computation: Computation
    entry_point_name: str | None = None  # By default the computation's name.
    argument_layouts: Sequence[Shape | str | None] | None = None
    result_layout: Shape | str | None = None
    donate: Iterable[int] | None = None


class CompileOnlyClient(ComputationSource):
    """Builds and loads computations as any client does, and compiles them ahead of time. It cannot run them."""

    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self._compiler = Compiler.get_for_platform(platform)
        self._tracker = ComputationTracker(platform.name, runs_here=False)

    def __repr__(self) -> str:
        return f"<CompileOnlyClient {self.platform.name}>"

    @property
    def computation_tracker(self) -> ComputationTracker:
        if self._tracker.closed:
            raise FailedPreconditionError("the client was destroyed; get a new one")
        return self._tracker

    def compile_ahead_of_time(
        self,
        instances: Iterable[AotComputationInstance],
        options: AotCompilationOptions | None = None,
        metadata: bool = False,
    ) -> list[AotCompilationResult]:
        """An object file and its header for each instance."""
        options = options or AotCompilationOptions()
        if not isinstance(options, AotCompilationOptions):
            raise InvalidArgumentError(f"expected AotCompilationOptions; got {type(options).__name__}")
        modules = [self._module(instance, options) for instance in checked_list("instances", instances)]
        with no_fork(), DefaultFloatMode():
            return self._compiler.compile_ahead_of_time(modules, options, metadata)

    def _module(self, instance: AotComputationInstance, options: AotCompilationOptions) -> HloModule:
        if not isinstance(instance, AotComputationInstance):
            raise InvalidArgumentError(f"expected an AotComputationInstance; got {type(instance).__name__}")
        entry = self._entry(instance.computation)
        require_constants(entry.program_shape)
        return make_module(
            instance.computation.name if instance.entry_point_name is None else instance.entry_point_name,
            entry,
            argument_layouts=instance.argument_layouts,
            result_layout=instance.result_layout,
            donate=instance.donate,
            debug_options=options.debug_options,
        )

    def _close(self) -> None:
        self._tracker.close()
