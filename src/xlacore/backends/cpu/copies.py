"""The routine that copies one buffer to another, unless they are the same. Threads share a large copy."""

from __future__ import annotations

from xlacore.backends.cpu.abi import parallel_for, slot
from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.values import minimum
from xlacore.element_type import S64

_NAME = "xlacore.copy"
_CHUNK = 128 * 1024
SHARED_COPY_BYTES = 2 * _CHUNK


def call_copy(context: Pointer, destination: Pointer, source: Pointer, size: int) -> None:
    require_routine(context.function.module, _NAME, _define)
    context.function.call(_NAME, context, destination, source, context.function.constant(size, S64))


def _define(module: Module, linkage: str) -> None:
    task = module.function(f"{_NAME}.chunks", [PointerTo(), S64, S64], prefix=linkage)
    closure, begin, end = task.parameters
    destination, source = (slot(closure, number).load_pointer() + begin * _CHUNK for number in range(2))
    destination.copy_from(source, minimum(end * _CHUNK, slot(closure, 2).load()) - begin * _CHUNK)

    function = module.function(_NAME, [PointerTo(), PointerTo(), PointerTo(), S64], prefix=linkage)
    context, destination, source, size = function.parameters
    with function.when(source.address() != destination.address()):
        for is_large in function.cases(size >= SHARED_COPY_BYTES, 2):
            if is_large:
                chunks = (size + (_CHUNK - 1)) // _CHUNK
                parallel_for(context, task, [destination, source, size], chunks, most_threads=chunks)
            else:
                destination.copy_from(source, size)
