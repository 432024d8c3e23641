"""Compiles a program into an object file and a header, for C."""

from __future__ import annotations

from xlacore.backends.aot import AotCompilationResult, require_c_name
from xlacore.backends.cpu.aot.constants import TABLE, reserve_constants, with_constants
from xlacore.backends.cpu.aot.entry import define_entries, move_stack_to_scratch
from xlacore.backends.cpu.aot.header import write_header
from xlacore.backends.cpu.aot.interface import Interface
from xlacore.backends.cpu.aot.stack import stack_needs
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.passes import cpu_passes
from xlacore.backends.cpu.program import generate
from xlacore.codegen import llvm
from xlacore.codegen.target import Target
from xlacore.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from xlacore.hlo.custom_calls import is_python_target
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.locations import blame
from xlacore.passes.pass_manager import dump, run_passes

_LIBRARY_PREFIXES = ("lapack_", "blas_", "cusolver_", "cu_", "ducc_")
_SERIAL_STACK_BYTES = 48 * 1024  # Of 64 KiB, this leaves room for the thread's own data and the caller's frames.
_SIGNAL_BYTES = 64 * 1024  # On a stack in scratch, a signal handler finds as much as a small thread's would give it.


def compile_object(module: HloModule, machine: Machine) -> AotCompilationResult:
    require_c_name("the entry point", module.name)
    for instruction in module.instructions():  # Before a pass can rename or remove one.
        if instruction.definition.effectful:
            _require_standalone(module.name, instruction)
    optimized = run_passes(module, cpu_passes(machine, standalone=True))
    for instruction in optimized.instructions():
        _require_standalone(module.name, instruction)
    target, program = machine.target, generate(optimized, machine, ".run", standalone=True)
    interface = Interface(module, optimized, program)
    sizes = tuple(buffer.shape.nbytes for buffer in (*interface.arguments, *interface.results))
    _require_addressable(module.name, max([*sizes, interface.scratch_size]), target)
    offsets = reserve_constants(program)
    entries = define_entries(program, interface, TABLE)
    if target.has_system:  # A frame that overflows a small stack then meets its guard page, and cannot reach over it.
        program.module.attributes += ["uwtable", '"probe-stack"="inline-asm"', '"frame-pointer"="non-leaf"']
    text = program.module.text()
    assembly = llvm.emit_assembly(text, target)
    needs = stack_needs(program, entries, assembly)
    # What is left in the frames is spilled registers, so this takes hundreds of small arrays live at once.
    # A custom call stays on the thread's stack, since its need is unknown and scratch has no guard page.
    if needs.serial > _SERIAL_STACK_BYTES and not interface.custom_calls:
        entries = move_stack_to_scratch(program.module, interface, entries, needs.program + _SIGNAL_BYTES)
        text = program.module.text()
        assembly = llvm.emit_assembly(text, target)
        needs = stack_needs(program, entries, assembly)
    if module.config.debug_options.dump_to is not None:
        dump(module, "ll", text)
        dump(module, "s", assembly)
    data = with_constants(llvm.emit_object(text, target), program, offsets)
    return AotCompilationResult(data, write_header(interface, target, needs), sizes, interface.scratch_size)


def _require_addressable(name: str, size: int, target: Target) -> None:
    """Half of the address space is the most that a C object, or a difference of pointers, can span."""
    if size >= 1 << 8 * target.pointer_bytes - 1:
        raise ResourceExhaustedError(f"{name} needs a buffer of {size} bytes, which {target.triple} cannot address")


def _require_standalone(name: str, instruction: Instruction) -> None:
    if not instruction.definition.on_host or instruction.opcode == "on-bytes":  # The op inside it has its own turn.
        return
    what, need = instruction.opcode, "xlacore's runtime" if instruction.has_effect else "a library"
    if instruction.opcode == "custom-call":
        target = instruction["target"]
        what, need = f"custom-call {target!r}", "a library"
        if is_python_target(target) or target.endswith("python_cpu_callback"):
            need = "Python"
        elif not target.startswith(_LIBRARY_PREFIXES):
            require_c_name("a custom call", target)
            if target in (name, f"{name}_parallel", f"{name}_call"):
                raise InvalidArgumentError(f"the custom call {target!r} has the name of an entry point")
            return
    refusal = UnimplementedError(f"{name}: {what} needs {need}, so it cannot be compiled ahead of time")
    raise blame(refusal, instruction.origin)
