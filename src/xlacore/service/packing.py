"""Generated code as bytes, which leave out the program's large constants, its closures and its source locations.

The bytes are a pickle. Only the build that wrote them reads them, and they hold machine code, so they are as much
trusted as they would be in any other encoding.
"""

from __future__ import annotations

import functools
import io
import itertools
import pickle
from collections.abc import Sequence
from typing import Any

from xlacore.backends.executable import KernelLabel
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.large_constants import View, Withheld, viewed
from xlacore.hlo.locations import Location, Origin, alternatives, first_found, known, resolve
from xlacore.hlo.outline import Outline, outline_of
from xlacore.shape import Shape

_Row = tuple[str, list[int], dict[str, Any], Shape]  # An opcode, its operands' positions, attributes and a shape.


def pack(code: object, outline: Outline) -> bytes:
    stream = io.BytesIO()
    _Packer(stream, outline).dump(code)
    return stream.getvalue()


def unpack(data: bytes | memoryview, module: HloModule) -> Any:
    """The code, with the constants, closures and locations of any program that has the same fingerprint."""
    return _Unpacker(io.BytesIO(data), module).load()


def with_numbered_origins(module: HloModule) -> HloModule:
    """For profiled code, which names lines. `pack` keeps only the numbers, which hold for every equal program."""
    numbers = itertools.count()
    return module.rewritten(lambda instruction: instruction.with_origin((_numbered, next(numbers), instruction.origin)))


def _numbered(number: int, origin: Origin | None) -> tuple[Location, ...]:
    return resolve(origin)


def _label(name: str, ops: Sequence[Sequence[int]]) -> None:
    """As `_constant`. Each op has its own instruction's number, and then those of the calls around it."""


def _constant(number: int, views: Sequence[View]) -> None:
    """Only its name is stored. `_Unpacker` calls a method in its place."""


def _closure(number: int) -> None:
    """As `_constant`."""


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, outline: Outline) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._closures = {closure: number for number, closure in enumerate(outline.closures)}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Withheld):
            return _constant, (value.number, value.views)
        if isinstance(value, str):  # Of a subclass, since pickle does not ask about a plain one.
            return (_closure, (self._closures[value],)) if value in self._closures else (str, (str.__str__(value),))
        if isinstance(value, KernelLabel):
            return _label, (value.name, [[number for _, number, _ in op] for op in alternatives(value.origin)])
        if isinstance(value, Instruction):
            shapes = [operand.shape for operand in value.operands]
            return _host_op, (value.opcode, shapes, dict(value.attributes), value.shape)
        if isinstance(value, HloComputation):  # In rows, since pickle would recurse along the operands.
            positions = {instruction: position for position, instruction in enumerate(value.instructions)}
            rows = [(i.opcode, [positions[x] for x in i.operands], dict(i.attributes), i.shape) for i in positions]
            return _computation, (value.name, rows, positions[value.root])
        return NotImplemented


def _host_op(opcode: str, shapes: Sequence[Shape], attributes: dict[str, Any], shape: Shape) -> Instruction:
    """Its operands are computed by generated code, so only their shapes are left."""
    from xlacore.hlo import compose
    from xlacore.hlo.ops import DEFINITIONS

    operands = tuple(compose.parameter(number, each) for number, each in enumerate(shapes))
    return Instruction(DEFINITIONS[opcode], operands, attributes, shape)


def _computation(name: str, rows: Sequence[_Row], root: int) -> HloComputation:
    from xlacore.hlo.ops import DEFINITIONS

    made: list[Instruction] = []
    for opcode, operands, attributes, shape in rows:
        made.append(Instruction(DEFINITIONS[opcode], tuple(made[k] for k in operands), attributes, shape))
    return HloComputation(name, made, made[root])


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, module: HloModule) -> None:
        super().__init__(stream)
        self._module, self._outline = module, outline_of(module.entry)

    def find_class(self, module: str, name: str) -> Any:
        constants, closures = self._outline.constants, self._outline.closures
        if (module, name) == (__name__, _constant.__name__):
            return lambda number, views: viewed(constants[number], views)
        if (module, name) == (__name__, _closure.__name__):
            return closures.__getitem__
        if (module, name) == (__name__, _label.__name__):
            return functools.partial(_own_label, [instruction.origin for instruction in self._module.instructions()])
        return super().find_class(module, name)


def _own_label(origins: Sequence[Origin | None], name: str, ops: Sequence[Sequence[int]]) -> KernelLabel:
    return KernelLabel(name, known(first_found((resolve(origins[number]) for number in op) for op in ops)))
