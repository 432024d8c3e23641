"""Between a module and a snapshot's message. The op definitions' schemas drive both directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import PRED
from xlacore.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError, XlaError
from xlacore.formats.locations import location_fields, location_from
from xlacore.formats.protobuf import load_messages
from xlacore.hlo.definition import Kind
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.locations import Location, known, locations_of
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.limits import MAX_INSTRUCTIONS
from xlacore.shape import Shape

FORMAT_VERSION = 1
PROTO = Path(__file__).with_name("snapshot.proto")
_LARGEST_INLINE = 256  # Bytes of a constant. With the most instructions allowed, that stays far below 2 GiB.

Bytes = NDArray[np.uint8]
Entry = TypeVar("Entry")


def encode(module: HloModule, with_locations: bool = True) -> tuple[bytes, list[Bytes]]:
    """The message, and the raw blocks that follow it."""
    try:
        writer = _Writer(module, with_locations)
    except ValueError as error:  # A string that is not Unicode.
        raise InvalidArgumentError(f"{module.name!r} cannot be written as a snapshot: {error}") from None
    return writer.message.SerializeToString(), writer.blocks


def decode(
    data: memoryview, next_block: Callable[[int], memoryview], max_instructions: int = MAX_INSTRUCTIONS
) -> HloModule:
    """The module, with every instruction checked as if it had just been built."""
    from google.protobuf.message import DecodeError

    try:
        message = load_messages(PROTO).SessionModule.FromString(bytes(data))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"the snapshot's message is malformed: {error}") from None
    if message.format_version > FORMAT_VERSION:
        raise UnimplementedError(
            f"the snapshot has format version {message.format_version}, which is newer than this xlacore "
            f"reads (up to {FORMAT_VERSION}); upgrade xlacore"
        )
    if not message.format_version or not message.computations:
        raise InvalidArgumentError("the snapshot is malformed: it lacks a format version or a computation")
    count = sum(len(computation.instructions) for computation in message.computations)
    if count > max_instructions:
        raise ResourceExhaustedError(f"a program has at most {max_instructions} instructions; this one has {count}")
    literals = [_read_literal(literal, next_block) for literal in message.literals]
    reader = _Reader(literals, list(map(location_from, message.locations)))
    for computation in message.computations:
        reader.computations.append(reader.read_computation(computation))
    return HloModule(message.name, reader.computations[-1])


class _Writer:
    def __init__(self, module: HloModule, with_locations: bool) -> None:
        self.message = load_messages(PROTO).SessionModule(format_version=FORMAT_VERSION, name=module.name)
        self.blocks: list[Bytes] = []
        self._computations = {computation: i for i, computation in enumerate(module.computations)}
        self._literals: dict[int, int] = {}
        self._with_locations = with_locations
        self._locations: dict[Location, int] = {}
        for computation in module.computations:
            self._write_computation(computation)
        for location in self._locations:
            self.message.locations.add(**location_fields(location))

    def _write_computation(self, computation: HloComputation) -> None:
        positions = {instruction: i for i, instruction in enumerate(computation.instructions)}
        layout = None if computation.result_layout.is_row_major else str(computation.result_layout)
        root = positions[computation.root]
        add = self.message.computations.add(name=computation.name, root=root, result_layout=layout).instructions.add
        for instruction in computation.instructions:
            stored = add(opcode=instruction.opcode, operands=[positions[operand] for operand in instruction.operands])
            for location in locations_of(instruction) if self._with_locations else ():
                stored.locations.append(self._locations.setdefault(location, len(self._locations)))
            # Defaults are written too, so that a file keeps its meaning if one changes.
            for name, (kind, _) in instruction.definition.attributes.items():
                stored.attributes.add(name=name, **{kind.name.lower(): self._field(kind, instruction[name])})

    def _field(self, kind: Kind, value: Any) -> Any:
        match kind:
            case Kind.INTS:
                return {"values": value}
            case Kind.INT_LISTS:
                return {"lists": [{"values": row} for row in value]}
            case Kind.ELEMENT_TYPE | Kind.SHAPE:
                return str(value)
            case Kind.LITERAL:
                return self._literal(value)
            case Kind.COMPUTATION:
                return self._computations[value]
            case Kind.COMPUTATIONS:
                return {"values": [self._computations[each] for each in value]}
        return value

    def _literal(self, array: NDArray[Any]) -> int:
        if id(array) not in self._literals:
            self._literals[id(array)] = len(self._literals)
            stored = self.message.literals.add(shape=str(Shape.array(array.dtype, array.shape)))
            data = array.reshape(-1).view(np.uint8)
            if data.size <= _LARGEST_INLINE:
                stored.data = data.tobytes()
            else:
                self.blocks.append(data)
        return self._literals[id(array)]


class _Reader:
    def __init__(self, literals: Sequence[NDArray[Any]], locations: Sequence[Location]) -> None:
        self.computations: list[HloComputation] = []
        self._literals, self._locations = literals, locations

    def read_computation(self, stored: Any) -> HloComputation:
        instructions: list[Instruction] = []
        try:
            for each in stored.instructions:
                instructions.append(self._read_instruction(each, instructions))
            layout = Shape.parse(stored.result_layout) if stored.HasField("result_layout") else None
            return HloComputation(stored.name, instructions, _entry(instructions, stored.root, "instruction"), layout)
        except XlaError as error:
            raise type(error)(
                f"in the snapshot, at instruction {len(instructions)} of {stored.name!r}: {error}"
            ) from None

    def _read_instruction(self, stored: Any, earlier: Sequence[Instruction]) -> Instruction:
        if stored.opcode in DEFINITIONS and DEFINITIONS[stored.opcode].internal:
            raise InvalidArgumentError(f"{stored.opcode} is internal to the compiler")
        operands = [_entry(earlier, position, "instruction") for position in stored.operands]
        instruction = make(stored.opcode, *operands, **{each.name: self._attribute(each) for each in stored.attributes})
        if self._locations:
            instruction.origin = known([_entry(self._locations, position, "location") for position in stored.locations])
        return instruction

    def _attribute(self, stored: Any) -> Any:
        field = stored.WhichOneof("value")
        if field is None:
            raise InvalidArgumentError(f"the attribute {stored.name!r} has no value")
        value = getattr(stored, field)
        match Kind[field.upper()]:
            case Kind.INTS:
                return tuple(value.values)
            case Kind.INT_LISTS:
                return tuple(tuple(row.values) for row in value.lists)
            case Kind.LITERAL:
                return _entry(self._literals, value, "literal")
            case Kind.COMPUTATION:
                return _entry(self.computations, value, "computation")
            case Kind.COMPUTATIONS:
                return tuple(_entry(self.computations, position, "computation") for position in value.values)
        return value


def _entry(table: Sequence[Entry], position: int, what: str) -> Entry:
    if not 0 <= position < len(table):
        raise InvalidArgumentError(f"{what} {position} is used, but only {len(table)} come before")
    return table[position]


def _read_literal(stored: Any, next_block: Callable[[int], memoryview]) -> NDArray[Any]:
    shape = Shape.parse(stored.shape)
    if not (shape.is_array and shape.is_row_major):
        raise InvalidArgumentError(f"the snapshot is malformed: a literal must be a row-major array; got {shape}")
    data = stored.data if stored.HasField("data") else next_block(shape.nbytes)
    if len(data) != shape.nbytes:
        raise InvalidArgumentError(f"the snapshot is malformed: {shape} takes {shape.nbytes} bytes; got {len(data)}")
    elements = np.frombuffer(data, np.uint8)
    if shape.element_type is PRED and elements.max(initial=0) > 1:
        raise InvalidArgumentError("the snapshot is malformed: a pred must be 0 or 1")
    return elements.view(shape.dtype).reshape(shape.dimensions)
