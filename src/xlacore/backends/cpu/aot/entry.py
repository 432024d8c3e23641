"""The two functions that an object exports. They give the program the context that the JIT's runtime would."""

from __future__ import annotations

from typing import NamedTuple

from xlacore.backends.cpu.abi import Field, Status, element, slot, words
from xlacore.backends.cpu.aot.float_mode import default_float_mode
from xlacore.backends.cpu.aot.interface import Interface
from xlacore.backends.cpu.program import GeneratedProgram
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64, U8
from xlacore.passes.placement import SCRATCH_ALIGNMENT

_POINTER = PointerTo()


class Entries(NamedTuple):
    """The names of the functions around a program."""

    serial: str
    parallel: str
    shared: str
    parallel_for: str
    guarded_task: str
    changes_stack: bool = False


def define_entries(program: GeneratedProgram, interface: Interface, constants: str) -> Entries:
    """`NAME(arguments, results, scratch)`, and `NAME_parallel(..., parallel_for, pool)`."""
    module, names = program.module, (interface.name, f"{interface.name}_parallel")
    guarded_task = _define_guarded_task(module)
    parallel_for = _define_parallel_for(module, guarded_task)
    shared = _define_shared(program, interface, constants, parallel_for)
    for name, count in zip(names, (3, 5), strict=True):
        entry = module.function(name, [_POINTER] * count, S32, prefix="")
        entry.return_(entry.call_for(shared.name, S32, *entry.parameters, *[entry.null()] * (5 - count)))
    return Entries(*names, shared.name, parallel_for.name, guarded_task.name)


def move_stack_to_scratch(module: Module, interface: Interface, entries: Entries, size: int) -> Entries:
    """Defines the serial entry anew, to run the program on a stack of `size` bytes in scratch."""
    top = interface.take_scratch(size) + size
    entry = module.function(entries.serial, [_POINTER] * 3, S32, prefix="")
    scratch = entry.parameters[2]
    _check_scratch(scratch)
    module.declare("llvm.stacksave.p0", "ptr", [])
    own = Pointer(entry, U8, entry.define("call ptr @llvm.stacksave.p0()"), entry.scope)
    entry.call("llvm.stackrestore.p0", scratch + top)
    status = entry.call_for(entries.shared, S32, *entry.parameters, entry.null(), entry.null())
    entry.call("llvm.stackrestore.p0", own)
    entry.return_(status)
    return entries._replace(changes_stack=True)


def _check_scratch(scratch: Pointer) -> None:
    function, address = scratch.function, scratch.address()
    with function.when((address == 0) | (address & SCRATCH_ALIGNMENT - 1 != 0), unlikely=True):
        function.return_(function.constant(Status.BAD_SCRATCH, S32))


def _define_shared(program: GeneratedProgram, interface: Interface, constants: str, parallel_for: Function) -> Function:
    module = program.module
    function = module.function("enter", [_POINTER] * 5, S32)
    arguments, results, scratch, callers_loop, callers_pool = function.parameters
    if interface.scratch_size:
        _check_scratch(scratch)
    if interface.spares:
        size = len(interface.arguments) * module.target.pointer_bytes
        given, arguments = arguments, function.stack(U8, size)
        arguments.copy_from(given, size)
        for number, offset in interface.spares.items():
            argument = element(arguments, number).load_pointer()
            result = element(results, interface.donations[number]).load_pointer()
            with function.when(argument.address() == result.address()):
                (scratch + offset).copy_from(argument, interface.arguments[number].shape.nbytes)
                element(arguments, number).store_pointer(scratch + offset)

    poll = module.function("never_cancel", [_POINTER], S32)
    poll.return_(poll.constant(Status.OK, S32))
    fields: dict[Field, Value | Pointer] = dict.fromkeys(sorted(Field), function.constant(0, S64))
    fields[Field.POLL] = function.symbol(poll.name)
    fields[Field.PARALLEL_FOR] = function.symbol(parallel_for.name)
    pool = words(function, [callers_loop, callers_pool])
    fields[Field.POOL] = pool.unless(callers_loop.address() == 0, function.null())
    fields[Field.CONSTANTS] = function.symbol(constants)
    if program.uses_seed:
        fields[Field.SEED] = element(arguments, len(interface.arguments) - 1).load_pointer(S64).load()
    context = words(function, [*fields.values(), scratch + interface.buffer_area])
    with default_float_mode(function):
        status = function.call_for(program.entry.name, S32, arguments, results, scratch, context)
    function.return_(status)
    return function


def _define_guarded_task(module: Module) -> Function:
    """Runs a task on one of the caller's threads, which need the floating-point mode set too."""
    guarded = module.function("guarded_task", [_POINTER, S64, S64])
    section, begin, end = guarded.parameters
    with guarded.when(begin < end), default_float_mode(guarded):
        guarded.call(slot(section, 0).load_pointer(), slot(section, 1).load_pointer(), begin, end)
    return guarded


def _define_parallel_for(module: Module, guarded: Function) -> Function:
    """Hands a section to the caller's loop. Without one, the context's pool is null."""
    function = module.function("parallel_for", [_POINTER, _POINTER, _POINTER, S64, S64])
    pool, task, closure, count, _ = function.parameters
    for is_parallel in function.cases(pool.address() != 0, 2):
        if is_parallel:
            callers_loop, section = slot(pool, 0).load_pointer(), words(function, [task, closure])
            function.call(callers_loop, slot(pool, 1).load_pointer(), function.symbol(guarded.name), section, count)
        else:
            function.call(task, closure, function.constant(0, S64), count)
    return function
