"""The services behind JAX, one for each number of replicas.

They are not `ClientLibrary`'s, so a program's own clients come and go without harming JAX.
"""

from __future__ import annotations

import functools

from xlacore.hlo.ir import HloModule
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions
from xlacore.service.program import Program
from xlacore.service.signature import make_module


@functools.cache
def service_for(replica_count: int) -> LocalService:
    return LocalService(LocalClientOptions("cpu", number_of_replicas=replica_count))


def service_of(program: Program) -> LocalService:
    return service_for(program.module.config.replica_count)


def compile_module(module: HloModule, replica_count: int, fast_math: bool) -> Program:
    """JAX keeps its own executables, so these bypass the tracker. Their code is still cached by content."""
    toolchain = service_for(replica_count).toolchain
    module = make_module(module.name, module.entry, donate=None, fast_math=fast_math, replica_count=replica_count)
    return toolchain.build(module, toolchain.key(module))[0]
