"""XLA's client, service and compiler as a small Python wheel."""

import importlib
from typing import TYPE_CHECKING, Any

from xlacore import installation as installation
from xlacore.backends.compiler import Compiler
from xlacore.backends.devices import Devices
from xlacore.backends.executable import Executable, Run
from xlacore.backends.platform import Platform
from xlacore.client.client import Client, ComputationInstance
from xlacore.client.computation import Computation
from xlacore.client.library import ClientLibrary
from xlacore.client.loading import ComputationStats
from xlacore.client.local import LocalClient, LocalExecutable
from xlacore.element_type import ElementType
from xlacore.errors import (
    CancelledError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    XlaError,
)
from xlacore.hlo.config import DebugOptions, HloModuleConfig
from xlacore.hlo.custom_calls import register_custom_call, unregister_custom_call
from xlacore.hlo.ir import HloModule
from xlacore.literal import Literal, relayout
from xlacore.service.handles import ChannelHandle, DeviceHandle, ExecutionHandle, GlobalData
from xlacore.service.interface import ServiceInterface
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions
from xlacore.service.profile import ExecutionProfile
from xlacore.service.tracker import ComputationHandle, ComputationTracker, UserComputation, VersionedComputationHandle
from xlacore.shape import ProgramShape, Shape

if TYPE_CHECKING:
    from xlacore import jax as jax
    from xlacore import ops
    from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult
    from xlacore.client.builder import ComputationBuilder, Op
    from xlacore.client.compile_only import AotComputationInstance, CompileOnlyClient
    from xlacore.formats.snapshot import SessionModule
    from xlacore.numpy import TracingError, UnrollingWarning, cond, fori_loop, jit, scan, while_loop
    from xlacore.remote import connect

__version__ = "0.2.0"

__all__ = [
    "AotCompilationOptions",
    "AotCompilationResult",
    "AotComputationInstance",
    "CancelledError",
    "ChannelHandle",
    "Client",
    "ClientLibrary",
    "CompileOnlyClient",
    "Compiler",
    "Computation",
    "ComputationBuilder",
    "ComputationHandle",
    "ComputationInstance",
    "ComputationStats",
    "ComputationTracker",
    "DeadlineExceededError",
    "DebugOptions",
    "DeviceHandle",
    "Devices",
    "ElementType",
    "Executable",
    "ExecutionHandle",
    "ExecutionProfile",
    "FailedPreconditionError",
    "GlobalData",
    "HloModule",
    "HloModuleConfig",
    "InternalError",
    "InvalidArgumentError",
    "Literal",
    "LocalClient",
    "LocalClientOptions",
    "LocalExecutable",
    "LocalService",
    "NotFoundError",
    "Op",
    "Platform",
    "ProgramShape",
    "ResourceExhaustedError",
    "Run",
    "ServiceInterface",
    "SessionModule",
    "Shape",
    "TracingError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnrollingWarning",
    "UserComputation",
    "VersionedComputationHandle",
    "XlaError",
    "cond",
    "connect",
    "fori_loop",
    "jit",
    "ops",
    "register_custom_call",
    "relayout",
    "scan",
    "unregister_custom_call",
    "while_loop",
]  # fmt: skip


def _print_hlo(module: HloModule) -> str:
    from xlacore.formats.hlo_text import print_hlo  # Slow to import, and most programs print nothing.

    return print_hlo(module)


HloModule.printer = _print_hlo

_MODULES_OF_LAZY_NAMES = {
    **dict.fromkeys(("AotCompilationOptions", "AotCompilationResult"), "xlacore.backends.aot"),
    **dict.fromkeys(("AotComputationInstance", "CompileOnlyClient"), "xlacore.client.compile_only"),
    **dict.fromkeys(("ComputationBuilder", "Op"), "xlacore.client.builder"),
    "SessionModule": "xlacore.formats.snapshot",
    "connect": "xlacore.remote",
    **dict.fromkeys(
        ("TracingError", "UnrollingWarning", "cond", "fori_loop", "jit", "scan", "while_loop"), "xlacore.numpy"
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports what not every program needs when it is first used."""
        if name in ("jax", "ops"):
            return importlib.import_module(f"xlacore.{name}")
        if name not in _MODULES_OF_LAZY_NAMES:
            raise AttributeError(f"module 'xlacore' has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(_MODULES_OF_LAZY_NAMES[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
