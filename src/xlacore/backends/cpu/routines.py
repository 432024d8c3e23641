"""Compiles and loads the routines that programs share, each once in a process."""

from __future__ import annotations

from xlacore.backends.cpu.linking import LoadedCode
from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.codegen.target import Target

# There are only a few routines for each target, so none is ever dropped.
_loaded: dict[tuple[Target, str], LoadedCode] = {}


def imports_of(module: Module) -> dict[str, int]:
    """The address of each function in the libraries and the routines that the module requires."""
    addresses = dict(module.imports)
    for name, define in (module.routines or {}).items():
        if (module.target, name) not in _loaded:
            own = Module(module.target, links_routines=True)
            define(own, "")
            code = LoadedCode([llvm.emit_object(own.text(), own.target)], name, imports_of(own), own.functions)
            _loaded.setdefault((module.target, name), code)
        addresses |= _loaded[module.target, name].addresses
    return addresses
