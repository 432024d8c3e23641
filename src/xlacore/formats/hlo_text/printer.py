"""Writes a module as HLO text."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator

from xlacore.element_type import PRED
from xlacore.formats.hlo_text.fields import quote, write_field
from xlacore.formats.hlo_text.literals import write_literal
from xlacore.formats.hlo_text.spellings import ALWAYS_WRITTEN, OWN_PREFIX, SPELLINGS, is_native
from xlacore.hlo.definition import Kind
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.locations import locations_of, summarize
from xlacore.shape import Shape

# XLA's lexer reads these as something other than a name, unless a "%" comes first.
_KEYWORD = re.compile(
    r"true|false|inf|nan|HloModule|ENTRY|ROOT|maximal|replicated|manual|unknown|unreduced|shard_as|shard_like"
    r"|last_tile_\w+|File\w+|FunctionNames|StackFrames|pred|token|opaque|buffer|tuple|(?:[sufc]|bf)\d\w*"
)


def print_hlo(module: HloModule) -> str:
    """Text that XLA's parser and `parse_hlo` accept, unless it has the ops that only passes make."""
    numbers = itertools.count(1)
    names = {computation: f"%{identifier(computation.name)}.{next(numbers)}" for computation in module.computations}
    parts = [_header(module)]
    for computation in module.computations:
        body = "".join(f"  {line}\n" for line in _lines(computation, names.__getitem__, numbers))
        parts.append(f"{'ENTRY ' * (computation is module.entry)}{names[computation]} {{\n{body}}}")
    return "\n\n".join(parts) + "\n"


def identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])|[^\w.\-]", "_", name, flags=re.ASCII)


def _header(module: HloModule) -> str:
    name, config, entry = identifier(module.name), module.config, module.entry
    shapes = Shape.tuple(*entry.program_shape.parameters)
    result = config.result_layout or entry.result_layout
    if config.argument_layouts is not None:
        shapes = Shape.tuple(*config.argument_layouts)
    fields = [f"HloModule {'%' * bool(_KEYWORD.fullmatch(name))}{name}"]
    if donated := [f"({p['number']}, {{}})" for p in entry.parameters if p["donated"]]:
        fields.append(f"buffer_donor={{ {', '.join(donated)} }}")
    fields.append(f"entry_computation_layout={{{shapes}->{result}}}")
    if config.replica_count > 1:
        fields.append(f"replica_count={config.replica_count}")
    return ", ".join(fields)


def _lines(
    computation: HloComputation, name_of: Callable[[HloComputation], str], numbers: Iterator[int]
) -> Iterator[str]:
    names: dict[Instruction, str] = {}
    for instruction in computation.instructions:
        opcode, shape = instruction.opcode, instruction.shape
        stem, inside = opcode, ", ".join([names[operand] for operand in instruction.operands])
        if opcode == "parameter":
            given, shape, inside = instruction["name"], instruction["shape"], instruction["number"]
            stem = identifier(given or opcode)
            fields = {"metadata": f"{{op_name={quote(given)}}}"} if given and (stem != given or stem == opcode) else {}
        elif opcode == "constant":
            inside, fields = write_literal(instruction["literal"]), {}
        elif is_native(instruction):
            fields = native_fields(instruction, name_of)
        else:
            opcode, fields = "custom-call", _custom_call_fields(instruction)
        suffix = "".join(f", {key}={text}" for key, text in fields.items())
        if opcode in ("send", "recv"):  # HLO starts a transfer with one instruction, and awaits it with another.
            data = instruction.operands[0].shape if opcode == "send" else shape.elements[0]
            started = f"%{opcode}.{next(numbers)}"
            yield f"{started} = ({data}, u32[], token[]) {opcode}({inside}){suffix}"
            stem = opcode = f"{opcode}-done"
            inside = started
        if opcode == "fusion" and (source := summarize(locations_of(instruction))):
            suffix += f"  // {source}"
        name = names[instruction] = f"%{stem}.{next(numbers)}"
        yield f"{'ROOT ' * (instruction is computation.root)}{name} = {shape} {opcode}({inside}){suffix}"


def native_fields(instruction: Instruction, name_of: Callable[[HloComputation], str]) -> dict[str, str]:
    """The `key=value` fields that give an instruction's attributes."""
    if instruction.opcode == "conditional":
        branches = instruction["branches"]
        if instruction.operands[0].shape.element_type is PRED:
            return {"true_computation": name_of(branches[0]), "false_computation": name_of(branches[1])}
        return {"branch_computations": write_field(Kind.COMPUTATIONS, branches, name_of)}
    fields: dict[str, str] = {}
    spelled: set[str] = set()
    for spelling in SPELLINGS.get(instruction.opcode, ()):
        fields |= spelling.write(instruction)
        spelled.update(spelling.names)
    for name, (kind, default) in instruction.definition.attributes.items():
        if name not in spelled and (instruction[name] != default or name in ALWAYS_WRITTEN):
            fields[name] = write_field(kind, instruction[name], name_of)
    return fields


def _custom_call_fields(instruction: Instruction) -> dict[str, str]:
    fields = {"custom_call_target": quote(OWN_PREFIX + instruction.opcode)}
    if instruction.has_effect:
        fields["custom_call_has_side_effect"] = "true"
    if instruction.attributes:
        fields["backend_config"] = quote(json.dumps(instruction.attributes, default=str))
    return fields
