"""Generated functions that do not depend on the program, such as the core of a sort.

An object file gets its own private copy. The JIT compiles each once in a process, and links programs to it.
"""

from __future__ import annotations

from collections.abc import Callable

from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.codegen.target import Target

# There are only a few routines for each target, so none is ever dropped.
_loaded: dict[tuple[Target, str], llvm.LoadedCode] = {}


def require_routine(module: Module, name: str, define: Callable[[Module, str], None]) -> None:
    """Lets the module call a routine. `define(module, linkage)` makes the function of that name, and perhaps others."""
    if module.routines is not None:
        module.routines[name] = define
    elif name not in module.functions:
        define(module, "private")


def imports_of(module: Module) -> dict[str, int]:
    """The address of each function in the libraries and the routines that the module requires."""
    addresses = dict(module.imports)
    for name, define in (module.routines or {}).items():
        if (module.target, name) not in _loaded:
            own = Module(module.target, links_routines=True)
            define(own, "")
            code = llvm.LoadedCode([llvm.emit_object(own.text(), own.target)], name, imports_of(own), own.functions)
            _loaded.setdefault((module.target, name), code)
        addresses |= _loaded[module.target, name].addresses
    return addresses
