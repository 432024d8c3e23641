"""Stops a compile that nobody waits for.

jaxlib may compile on a thread of its own. After Ctrl-C its caller leaves, and PJRT has no way to say so.
"""

from __future__ import annotations

import sys
import time
import traceback
from types import FrameType

from xlacore.cancelling import Poll
from xlacore.errors import CancelledError
from xlacore.jax.plugin import internals

_SECONDS_BETWEEN_LOOKS = 0.1  # A look walks every thread's stack.


def poll_for_callers() -> Poll:
    """Raises once all the calls of JAX's compiler that are now under way have returned. One of them is the caller."""
    callers, next_look = _compiling_frames(), time.perf_counter() + _SECONDS_BETWEEN_LOOKS

    def poll() -> None:
        nonlocal next_look
        if callers and time.perf_counter() > next_look:
            if callers.isdisjoint(_compiling_frames()):
                raise CancelledError("nobody waits for the compile")
            next_look = time.perf_counter() + _SECONDS_BETWEEN_LOOKS

    return poll


def _compiling_frames() -> set[FrameType]:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return {frame for stack in stacks for frame, _ in stack if frame.f_code.co_filename == internals.COMPILER_FILE}
