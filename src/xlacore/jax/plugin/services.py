"""The services behind JAX, one for each number of replicas.

They are not `ClientLibrary`'s, so a program's own clients come and go without harming JAX.
"""

from __future__ import annotations

import atexit
import functools
from typing import Any

from xlacore.jax.plugin.translation import Part
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions
from xlacore.service.program import Program
from xlacore.service.signature import make_module

_CALL_CYCLES = 10_000  # jaxlib takes about 3 µs around the cheapest call.


@functools.cache
def service_for(replica_count: int) -> LocalService:
    service = LocalService(LocalClientOptions("cpu", number_of_replicas=replica_count))
    # A script has dozens of tiny programs, for its eager ops, and any one of them would have the next run import the
    # compiler.
    atexit.register(service.toolchain.store.write_rest)
    return service


def service_of(program: Program) -> LocalService:
    return service_for(program.module.config.replica_count)


def compile_module(part: Part, fast_math: bool) -> Program:
    """JAX keeps its own executables, so these bypass the tracker. Their code is still cached by content."""
    toolchain = service_for(part.replica_count).toolchain
    choices: dict[str, Any] = {"fast_math": fast_math, "replica_count": part.replica_count, "call_cycles": _CALL_CYCLES}
    module = make_module(part.module.name, part.module.entry, donate=part.donated, **choices)
    return toolchain.build(module, toolchain.key(module))[0]
