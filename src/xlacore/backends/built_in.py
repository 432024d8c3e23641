"""The platforms that come with xlacore.

Each part is a reference in the syntax of an entry point, as an outside platform's is. So the registries depend on no
backend, and a process imports only the parts that it uses.
"""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple


class Backend(NamedTuple):
    platform: str
    compiler: str
    loader: str | None  # None if its executables have no form as data.


BUILT_IN = {
    "cpu": Backend("platform:Platform", "cpu.compiler:CpuCompiler", "cpu.loader:CpuLoader"),
    "interpreter": Backend("platform:Platform", "interpreter:InterpreterCompiler", None),
    "cuda": Backend("cuda.platform:CudaPlatform", "cuda.compiler:CudaCompiler", "cuda.loader:CudaLoader"),
}


def instantiate(reference: str, *arguments: Any) -> Any:
    module, name = reference.split(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)(*arguments)
