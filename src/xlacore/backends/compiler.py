"""The interface of every platform's compiler, and their registry."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from xlacore._ext.monitor import Lock
from xlacore.backends.built_in import BUILT_IN, instantiate
from xlacore.backends.executable import Executable
from xlacore.backends.platform import Platform, find_platform
from xlacore.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, UnimplementedError
from xlacore.forking import no_fork, renew_after_fork
from xlacore.hlo.ir import HloModule, Instruction

if TYPE_CHECKING:
    from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult

STAGES = ("hlo", "optimized", "schedule", "llvm", "asm", "dot")


class Compiler(abc.ABC):
    """Turns modules into executables for one platform. One instance serves all threads, and needs no device."""

    @property
    @abc.abstractmethod
    def platform_id(self) -> str:
        """The name of its platform."""

    def __repr__(self) -> str:
        return f"<Compiler for {self.platform_id}>"

    @abc.abstractmethod
    def run_hlo_passes(self, module: HloModule) -> HloModule:
        """The optimised module. If its entry's signature differs, its config holds the one that callers see."""

    @abc.abstractmethod
    def run_backend(self, module: HloModule) -> Executable:
        """Generates code for the output of `run_hlo_passes`."""

    def generate_code(self, module: HloModule) -> Any:
        """As `run_backend`, but the code is plain data, for the platform's `Loader`."""
        raise UnimplementedError(f"the {self.platform_id} platform's code has no form as data")

    def compile(self, module: HloModule) -> Executable:
        """Runs the passes, and then the backend."""
        return self.run_backend(self.run_hlo_passes(module))

    def compile_ahead_of_time(
        self, modules: Sequence[HloModule], options: AotCompilationOptions, metadata: bool = False
    ) -> list[AotCompilationResult]:
        """One result for each module, whose name is its entry point's."""
        wanted = "metadata for ahead-of-time compilation" if metadata else "ahead-of-time compilation"
        raise UnimplementedError(f"the {self.platform_id} platform has no {wanted}")

    def compute_backend_configs(self, instruction: Instruction, device: Any = None) -> list[Any]:
        """The schedules worth trying for an instruction."""
        return []

    def compute_default_backend_config(self, instruction: Instruction, device: Any = None) -> Any:
        return None

    def show(self, module: HloModule, stage: str) -> str:
        """The program as text at one of `STAGES`."""
        if stage not in STAGES:
            raise InvalidArgumentError(f"a stage is one of {', '.join(STAGES)}; got {stage!r}")
        if stage == "llvm":
            raise UnimplementedError(f"the {self.platform_id} platform does not use LLVM")
        if stage == "schedule":
            raise UnimplementedError(f"the {self.platform_id} platform has no kernels to schedule")
        if stage == "asm":
            return self.compile(module).assembly()
        if stage == "dot":
            from xlacore.formats.graphviz import print_graph

            return print_graph(self.run_hlo_passes(module))
        return str(module if stage == "hlo" else self.run_hlo_passes(module))

    @staticmethod
    def register_compiler_factory(platform_id: Platform | str, factory: Callable[[], Compiler]) -> None:
        """Says how to make a platform's compiler when it is first needed."""
        if not callable(factory):
            raise InvalidArgumentError(f"a compiler's factory is a callable; got {factory!r}")
        with _registry.lock:
            if platform_id in _registry.factories:
                raise FailedPreconditionError(f"the platform {str(platform_id)!r} has a compiler already")
            _registry.factories[platform_id] = factory

    @staticmethod
    def get_for_platform(platform: Platform | str) -> Compiler:
        """The platform's one compiler."""
        if (made := _registry.compilers.get(platform)) is not None:
            return made
        with no_fork():
            if isinstance(platform, str) and platform not in _registry.factories:
                platform = find_platform(platform) or platform  # Loading it registers its compiler.
            with _registry.lock:
                if platform not in _registry.compilers:
                    if platform not in _registry.factories:
                        raise NotFoundError(f"no compiler is registered for the platform {str(platform)!r}")
                    _registry.compilers[platform] = _registry.factories[platform]()
                return _registry.compilers[platform]


class _Registry:
    def __init__(self) -> None:
        self.factories: dict[Platform | str, Callable[[], Compiler]] = {
            name: functools.partial(instantiate, backend.compiler) for name, backend in BUILT_IN.items()
        }
        self.compilers: dict[Platform | str, Compiler] = {}
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self.lock = Lock(reentrant=True)  # A factory may build on another platform's compiler.


_registry = _Registry()
