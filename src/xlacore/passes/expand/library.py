"""Hands large factorisations to LAPACK, where the program may call the host and SciPy is installed."""

from __future__ import annotations

import functools
import importlib.util

from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.hlo.ops.lapack import PREFIXES

# Up to this many rows or columns, an inlined factorisation costs less than the call to the host.
_INLINED_SIZE = 16


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


def library_call(instruction: Instruction) -> Instruction | None:
    """The same factorisation as a call of LAPACK, or None where its expansion should be used."""
    twin = f"lapack-{instruction.opcode}"
    if twin not in DEFINITIONS:
        return None
    matrices = instruction.operands[0].shape
    is_large = min(matrices.dimensions[-2:]) > _INLINED_SIZE and all(x.shape.size for x in instruction.operands)
    if not (is_large and matrices.element_type in PREFIXES and _has_scipy()):
        return None
    return make(twin, *instruction.operands, **instruction.attributes)
