"""Generated functions that do not depend on the program, such as the core of a sort.

An object file gets its own private copy. The JIT compiles each once, and links it into the programs that call it.
"""

from __future__ import annotations

from collections.abc import Callable

from xlacore.codegen.function import Module


def require_routine(module: Module, name: str, define: Callable[[Module, str], None]) -> None:
    """Lets the module call a routine. `define(module, linkage)` makes the function of that name, and perhaps others."""
    if module.routines is not None:
        module.routines[name] = define
    elif name not in module.functions:
        define(module, "private")
