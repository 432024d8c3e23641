"""Keeps an object's kernels off the stack, which is small on many C libraries' threads.

In the JIT a kernel's buffers are in its frame. In an object, those past the first few KiB lie in one area of scratch.
All kernels share it, so it stays in the cache as the stack would. Only the threads of a parallel call, of which
nothing is known beforehand, still take a task's buffers from their stacks.
"""

from __future__ import annotations

from collections.abc import Callable

from xlacore.backends.cpu.abi import Field, slot
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.integer_math import round_up
from xlacore.passes.placement import SCRATCH_ALIGNMENT

# A kernel, its task and a routine of theirs are on the stack at once, and stay far below 64 KiB with this much each.
_FRAME_BYTES = 8 * 1024
AREA_FIELD = len(Field)  # An object's context has one more word than the JIT's: the area's address.


def area(context: Pointer) -> Pointer:
    return slot(context, AREA_FIELD).load_pointer()


class FrameBuffers:
    """Places the buffers that do not fit a function's frame at `base()`, where they take `size` bytes."""

    def __init__(self, function: Function, base: Callable[[], Pointer]) -> None:
        self.size = 0
        self._function, self._find_base = function, base
        self._base: Pointer | None = None
        self._in_frame = 0
        function.off_stack = self._place

    def _place(self, size: int) -> Pointer | None:
        if self._in_frame + size <= _FRAME_BYTES:
            self._in_frame += size
            return None
        return self.take(size)

    def take(self, size: int) -> Pointer:
        offset = self.size
        self.size += round_up(size, SCRATCH_ALIGNMENT)
        with self._function.outermost():
            if self._base is None:
                self._base = self._find_base()
            return self._base + offset
