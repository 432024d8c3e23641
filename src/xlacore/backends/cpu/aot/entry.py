"""The two functions that an object exports. They give the program the context that the JIT's runtime would."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xlacore.backends.cpu.abi import Field, Status, slot, words
from xlacore.backends.cpu.aot.interface import Interface
from xlacore.backends.cpu.program import Program
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64
from xlacore.passes.buffers import SCRATCH_ALIGNMENT

_POINTER = PointerTo()
_DEFAULT_MXCSR, _MXCSR_FLAGS = 0x1F80, 0x3F


def define_entries(program: Program, interface: Interface, constants: str) -> None:
    """`NAME(arguments, results, scratch)`, and `NAME_parallel(..., parallel_for, pool)`."""
    module = program.module
    shared = _define_shared(program, interface, constants)
    for name, count in ((interface.name, 3), (f"{interface.name}_parallel", 5)):
        entry = module.function(name, [_POINTER] * count, S32, prefix="")
        entry.return_(entry.call_for(shared.name, S32, *entry.parameters, *[entry.null()] * (5 - count)))


def _define_shared(program: Program, interface: Interface, constants: str) -> Function:
    module = program.module
    function = module.function("enter", [_POINTER] * 5, S32)
    arguments, results, scratch, callers_loop, callers_pool = function.parameters
    if interface.scratch_size:
        address = scratch.address()
        with function.when((address == 0) | (address & SCRATCH_ALIGNMENT - 1 != 0), unlikely=True):
            function.return_(function.constant(Status.BAD_SCRATCH, S32))
    if interface.spares:
        given, arguments = arguments, function.stack(S64, len(interface.arguments))
        arguments.copy_from(given, len(interface.arguments))
        for number, offset in interface.spares.items():
            argument = slot(arguments, number).load_pointer()
            with function.when(argument.address() == slot(results, interface.donations[number]).load()):
                (scratch + offset).copy_from(argument, interface.arguments[number].shape.nbytes)
                slot(arguments, number).store_pointer(scratch + offset)

    poll = module.function("never_cancel", [_POINTER], S32)
    poll.return_(poll.constant(Status.OK, S32))
    fields: dict[Field, Value | Pointer] = dict.fromkeys(Field, function.constant(0, S64))
    fields[Field.POLL] = function.symbol(poll.name)
    fields[Field.PARALLEL_FOR] = function.symbol(_define_parallel_for(module).name)
    fields[Field.POOL] = words(function, [callers_loop, callers_pool])
    fields[Field.CONSTANTS] = function.symbol(constants)
    if program.uses_seed:
        fields[Field.SEED] = slot(arguments, len(interface.arguments) - 1).load_pointer(S64).load()
    with _default_float_mode(function):
        status = function.call_for(
            program.entry.name, S32, arguments, results, scratch, words(function, [*fields.values()])
        )
    function.return_(status)
    return function


def _define_parallel_for(module: Module) -> Function:
    """Hands a section to the caller's loop, if there is one. Its threads need the floating-point mode set too."""
    guarded = module.function("guarded_task", [_POINTER, S64, S64])
    section, begin, end = guarded.parameters
    with guarded.when(begin < end), _default_float_mode(guarded):
        guarded.call(slot(section, 0).load_pointer(), slot(section, 1).load_pointer(), begin, end)

    function = module.function("parallel_for", [_POINTER, _POINTER, _POINTER, S64])
    pool, task, closure, count = function.parameters
    callers_loop = slot(pool, 0).load_pointer()
    for is_parallel in function.cases(callers_loop.address() != 0, 2):
        if is_parallel:
            section = words(function, [task, closure])
            function.call(callers_loop, slot(pool, 1).load_pointer(), function.symbol(guarded.name), section, count)
        else:
            function.call(task, closure, function.constant(0, S64), count)
    return function


@contextmanager
def _default_float_mode(function: Function) -> Iterator[None]:
    """Rounds to nearest, keeps subnormals and traps nothing, and then puts back the caller's mode."""
    if function.target.is_x86:
        memory = function.stack(S32, 1)
        function.call("llvm.x86.sse.stmxcsr", memory)
        found = memory.load()
        default, differs = found.like(_DEFAULT_MXCSR), found & ~_MXCSR_FLAGS != _DEFAULT_MXCSR
    else:
        found = function.call_for("llvm.aarch64.get.fpcr", S64)
        default, differs = found.like(0), found != 0

    def enter(mode: Value) -> None:
        with function.when(differs, unlikely=True):
            if function.target.is_x86:
                memory.store(mode)
                function.call("llvm.x86.sse.ldmxcsr", memory)
            else:
                function.call("llvm.aarch64.set.fpcr", mode)

    enter(default)
    yield
    enter(found)
