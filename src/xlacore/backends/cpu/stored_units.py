"""Keeps a program's units on disk under its name, so that the next process compiles only those that were edited.

One entry for each name is found in one read, where an entry for each unit would take hundreds.
"""

from __future__ import annotations

import pickle
from typing import Any

from xlacore import disk_cache
from xlacore.backends.cpu.machine import Machine
from xlacore.llvm_library import VERSION


def load_units(program_name: str, machine: Machine) -> dict[str, Any]:
    data = disk_cache.get(_key(program_name, machine))
    return {} if data is None else pickle.loads(data)


def store_units(program_name: str, machine: Machine, units: dict[str, Any], earlier: dict[str, Any]) -> None:
    """As many again of the earlier ones stay, since one function is often compiled for two shapes in turn."""
    kept = [(name, unit) for name, unit in earlier.items() if name not in units][: len(units)]
    disk_cache.put(_key(program_name, machine), pickle.dumps(units | dict(kept), pickle.HIGHEST_PROTOCOL))


def _key(program_name: str, machine: Machine) -> bytes:
    return ascii(("units", program_name, machine.identity, VERSION)).encode()
