"""How much stack an object's entry points need: the heaviest chain of calls, over the frames that LLVM laid out."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Collection
from typing import NamedTuple

from xlacore.backends.cpu.aot.entry import Entries
from xlacore.backends.cpu.aot.frames import frame_sizes
from xlacore.backends.cpu.program import GeneratedProgram
from xlacore.errors import InternalError
from xlacore.integer_math import round_up

# For what lies below the last frame: the red zone, or memcpy, and the dynamic linker as it first binds those,
# which saves every vector register.
_LIBRARY_BYTES = 4096
_BARE_LIBRARY_BYTES = 256  # Without a system, only memcpy and the compiler's arithmetic lie there.
_GRANULE = 256
_REFERENCE = re.compile(r"@([\w.$-]+)(\(?)")


class StackNeeds(NamedTuple):
    serial: int
    parallel: int  # On the calling thread, if it runs tasks too.
    task: int
    program: int  # Of what the serial entry calls, on whichever stack.


def stack_needs(program: GeneratedProgram, entries: Entries, assembly: str) -> StackNeeds:
    """Bounds that count every frame but those of the user's own functions."""
    functions, target = program.module.functions, program.module.target
    frames = frame_sizes(assembly, list(functions), target.architecture)
    # A function whose address is taken counts as called, from behind the two that hand a task on.
    callees: dict[str, set[str]] = {}
    passed: set[str] = set()
    for name, function in functions.items():
        found = [pair for pair in _REFERENCE.findall(function.text().partition("\n")[2]) if pair[0] in functions]
        callees[name] = {callee for callee, _ in found}
        passed.update(callee for callee, parenthesis in found if not parenthesis)
        if name in callees[name]:
            if function.recursion_depth is None:
                raise InternalError(f"{name} calls itself to an unknown depth")
            callees[name].remove(name)
            frames[name] *= function.recursion_depth

    def depths(never_called: Collection[str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for name in graphlib.TopologicalSorter(callees).static_order():
            below = max((found[callee] for callee in callees[name]), default=0)
            found[name] = 0 if name in never_called else frames[name] + below
        return found

    serial, parallel = depths(program.threaded_tasks), depths(())
    dispatch, guard = frames[entries.parallel_for], frames[entries.guarded_task]
    needs = (
        frames[entries.serial] if entries.changes_stack else serial[entries.serial] + dispatch,
        parallel[entries.parallel] + dispatch + guard,
        max(parallel[name] for name in passed) + guard,
        serial[entries.shared] + dispatch,
    )
    library = _LIBRARY_BYTES if target.has_system else _BARE_LIBRARY_BYTES
    return StackNeeds(*(round_up(need + library, _GRANULE) for need in needs))
