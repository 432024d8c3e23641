"""Reads HLO text, as XLA, JAX and `print_hlo` write it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping

from xlacore._ext.graphs import set_origins
from xlacore.errors import InvalidArgumentError, UnimplementedError, XlaError
from xlacore.formats.hlo_text.bitcast import bitcast
from xlacore.formats.hlo_text.fields import Line
from xlacore.formats.hlo_text.literals import read_literal
from xlacore.formats.hlo_text.metadata import DebugTables, has_source_lines
from xlacore.formats.hlo_text.translate import translate
from xlacore.formats.locations import FileLines
from xlacore.formats.scanner import STRING, Scanner, as_text, token, unquote
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, operands_of, post_order, remap
from xlacore.hlo.locations import Origin, blame
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require
from xlacore.hlo.tokens import shape_without_tokens, without_tokens
from xlacore.limits import MAX_INSTRUCTIONS, check_region_depth
from xlacore.shape import Shape, read_shape

_NAME = r"%?([A-Za-z_][\w.\-]*+)"
_MODULE = token(rf"HloModule\s++{_NAME}")
_DEBUG_TABLE = token(
    rf"(?:FileNames|FunctionNames|FileLocations|StackFrames)\b(?:\s++\d++\s++(?:{STRING}|\{{[^}}]*+\}}))*+"
)
_COMPUTATION = token(rf"(ENTRY\s++)?{_NAME}")
_INSTRUCTION = token(rf"(ROOT\s++)?{_NAME} = ")
_OPCODE = token(r"([a-z][a-z0-9\-]*+) (?=\()")
_PLAIN_OPERANDS = re.compile(r"\(([\w.\-%#, ]*+)\)", re.ASCII)
_TYPED = token(r"(?=\(|\w++\[)")
_OPERAND = token(r"%?([\w.\-#]++)")
_NUMBER = token(r"\( (\d{1,9}) \)")
_KEY = token(r", ([\w\-]++) = ")
_PLAIN_VALUE = re.compile(rf'(?:[^\s,(){{}}\[\]"]++|{STRING}|\{{[^{{}}"]*+\}})*+')
_ARRAY_LITERAL = re.compile(r"\(((?:[^()]++|\([^()]*+(?:\([^()]*+\)[^()]*+)*+\))*+)\)")
_SCALAR_LITERAL = token(r"[\w.+\-]++(?:\(\w++\))?")
_OP_NAME = re.compile(rf"op_name\s*+=\s*+({STRING})")
_ALIASED_PARAMETER = re.compile(r"\(\s*+(\d{1,9})\s*+,")
_SUFFIX = re.compile(r"\.\d++$")
_TILED = re.compile(r":[^}]*?T\(")
_CALLEE = token(_NAME)
_CALLEE_KEYS = frozenset({
    "to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation",
})  # fmt: skip
_CALLEE_LIST_KEYS = frozenset({"branch_computations", "called_computations"})


def parse_hlo(text: str | bytes, path: str | None = None) -> HloModule:
    """The module's entry, with all that it calls. If its metadata names no lines, ops get their own, in `path`."""
    return _Parser(as_text(text), path).read_module()


@dataclasses.dataclass
class _Scope:
    """What one computation has defined so far, by name."""

    values: dict[str, Instruction] = dataclasses.field(default_factory=dict)
    shape_positions: dict[str, int] = dataclasses.field(default_factory=dict)  # Only the text has their layouts.
    transfers: dict[str, Line] = dataclasses.field(default_factory=dict)  # Each send and recv, for its "-done".
    fields: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Of the latest instruction.


class _Parser(Scanner):
    def __init__(self, text: str, path: str | None) -> None:
        super().__init__(text)
        self._computations: dict[str, HloComputation] = {}
        self._module_fields: Mapping[str, str] = {}
        self._tables = DebugTables() if has_source_lines(text) else None
        self._lines = None if path is None or self._tables else FileLines(path, text)
        self._count = 0
        self._depth = 0

    def read_module(self) -> HloModule:
        if len(self.text) > 8 * MAX_INSTRUCTIONS and self.text.count(" = ") > MAX_INSTRUCTIONS:
            self.refuse_size()
        if header := self.accept(_MODULE):
            self._module_fields = self._read_fields()
        entry = last = None
        while self.peek() or last is None:
            if table := self.accept(_DEBUG_TABLE):
                if self._tables:
                    self._tables.texts.append(table[0])
            else:
                start = self.expect(_COMPUTATION, "a computation")
                if start[2] in self._computations or (start[1] and entry):
                    self.fail(f"{'ENTRY' if start[1] and entry else start[2]} is defined twice", start.start(2))
                last = self._computations[start[2]] = self._read_computation(_SUFFIX.sub("", start[2]))
                self._read_fields()
                entry = last if start[1] else entry
        try:
            return self._finish(header[1] if header else "module", entry or last)
        except XlaError as error:
            self.reraise(error, header.start(1) if header else 0)

    def _finish(self, name: str, entry: HloComputation) -> HloModule:
        """Applies what the header says of the entry's parameters and result."""
        shapes, result = entry.program_shape.parameters, entry.root.shape
        if signature := self._module_fields.get("entry_computation_layout"):
            parameters, end = read_shape(signature, 1)
            shapes, result = parameters.elements, read_shape(signature, signature.find("->", end) + 2)[0]
            fits = [shape.row_major() for shape in (*shapes, result)] == [
                i.shape for i in (*entry.parameters, entry.root)
            ]
            require(fits, "entry_computation_layout does not match the entry, which is {}", entry.program_shape)
        aliases = " ".join(self._module_fields.get(key, "") for key in ("input_output_alias", "buffer_donor"))
        donated = set(map(int, _ALIASED_PARAMETER.findall(aliases)))
        replaced = {
            old: make("parameter", **{**old.attributes, "shape": shape, "donated": old["number"] in donated})
            for old, shape in zip(entry.parameters, shapes, strict=True)
            if shape != old["shape"] or old["number"] in donated
        }
        if replaced:
            remap(entry.instructions, replaced)
            entry = HloComputation(entry.name, [replaced[old] for old in entry.instructions], replaced[entry.root])
        entry = without_tokens(entry)
        if not result.is_row_major:
            entry = HloComputation(entry.name, entry.instructions, entry.root, shape_without_tokens(result))
        return HloModule(name, entry)

    def _read_computation(self, name: str) -> HloComputation:
        if self.peek() == "(":  # The signature repeats what the instructions say.
            self.skip_group()
            self.require("->")
            self._read_shape()
        self.require("{")
        scope = _Scope()
        values = scope.values
        root = last = None
        while last is None or not self.take("}"):
            is_root, result = (start := self.expect(_INSTRUCTION, "an instruction")).groups()
            if result in values or (is_root and root):
                self.fail(f"{'ROOT' if is_root and root else result} is defined twice", start.start(2))
            self._count += 1
            if self._count > MAX_INSTRUCTIONS:
                self.refuse_size()
            scope.shape_positions[result] = self.position
            shape = self._read_shape()
            opcode = self.expect(_OPCODE, "an opcode and '('")
            scope.fields = {}
            try:
                last = values[result] = self._read_instruction(result, opcode[1], shape, scope)
            except XlaError as error:
                blame(error, self._origin(scope))
                self.reraise(error, opcode.start(1), "" if str(error).startswith(opcode[1]) else f"{opcode[1]}: ")
            if self._tables:
                set_origins(last, self._origin(scope))
            elif self._lines:
                set_origins(last, (self._lines.at, opcode.start(1)))
            root = last if is_root else root
        try:
            return HloComputation(name, post_order(values.values(), operands_of), root or last)
        except XlaError as error:
            self.reraise(error, self.position - 1)

    def _origin(self, scope: _Scope) -> Origin | None:
        return (self._tables.read, scope.fields.get("metadata", "")) if self._tables else None

    def _read_shape(self) -> Shape:
        self.peek()
        try:
            shape, self.position = read_shape(self.text, self.position)
        except XlaError as error:
            self.reraise(error, self.position)
        return shape

    def _read_instruction(self, name: str, opcode: str, shape: Shape, scope: _Scope) -> Instruction:
        if opcode == "parameter":
            number = int(self.expect(_NUMBER, "the parameter's number")[1])
            given = _OP_NAME.search(self._read_fields().get("metadata", ""))
            stem = _SUFFIX.sub("", name)
            return compose.parameter(number, shape, unquote(given[1]) if given else stem * (stem != "parameter"))
        if opcode == "constant":
            constant = self._read_constant(shape.row_major())
            scope.fields = self._read_fields()
            return constant
        names = self._read_operands()
        operands = [scope.values.get(operand) or _element(operand, scope.values) for operand in names]
        fields = scope.fields = self._read_fields()
        line = Line(opcode, shape.row_major(), operands, fields, self._computations, self._module_fields)
        if opcode in ("send", "recv"):
            if line.fields.get("is_host_transfer") == "true":
                raise UnimplementedError("transfers to and from the host are not supported; use infeed and outfeed")
            # Data leaves when its transfer starts, and arrives when it is awaited.
            scope.transfers[name] = line
            return translate(line) if opcode == "send" else line.operand()
        if opcode in ("send-done", "recv-done"):
            started = scope.transfers.get(names[0]) if names else None
            if started is None or started.opcode != opcode[:4]:
                raise InvalidArgumentError(f"its operand must be a {opcode[:4]}")
            result = operands[0] if opcode == "send-done" else translate(dataclasses.replace(started, shape=line.shape))
        elif opcode == "bitcast":
            require(len(names) == 1, "takes 1 operand; got {}", len(names))
            result = bitcast(operands[0], self._layout_of(names[0], scope), self._layout_of(name, scope))
        else:
            result = translate(line)
        require(result.shape == line.shape, "the result is {}, but the text declares {}", result.shape, line.shape)
        return result

    def _layout_of(self, name: str, scope: _Scope) -> Shape:
        """A value's shape as it was declared."""
        stem, *indices = name.split("#")
        shape, end = read_shape(self.text, start := scope.shape_positions[stem])
        if _TILED.search(self.text, start, end):
            raise UnimplementedError("tiled layouts are not supported; load the program from before its optimisation")
        for index in indices:
            require(int(index) < len(shape.elements), "{:.60} is declared as {}", stem, shape)
            shape = shape.elements[int(index)]
        return shape

    def _read_operands(self) -> list[str]:
        if plain := self.accept(_PLAIN_OPERANDS):
            return [name.strip().removeprefix("%") for name in plain[1].split(",")] if plain[1].strip() else []
        names: list[str] = []
        self.require("(")
        while self.another(")", not names):
            if self.accept(_TYPED):
                self._read_shape()
            names.append(self.expect(_OPERAND, "an operand")[1])
        return names

    def _read_constant(self, shape: Shape) -> Instruction:
        if shape.is_array and (found := self.accept(_ARRAY_LITERAL)):
            return compose.constant(read_literal(found[1], shape))
        self.require("(")
        constant = self._read_nested_constant(shape)
        self.require(")")
        return constant

    def _read_nested_constant(self, shape: Shape) -> Instruction:
        require(not shape.is_token, "a token cannot be a constant")
        if shape.is_array:
            text = self.skip_group() if self.peek() in ("{", "(") else self.expect(_SCALAR_LITERAL, "a number")[0]
            return compose.constant(read_literal(text, shape))
        self.require("(")
        parts = []
        for element in shape.elements:
            parts.append(self._read_nested_constant(element))
            self.take(",")
        self.require(")")
        return make("tuple", *parts)

    def _read_fields(self) -> dict[str, str]:
        fields = {}
        while key := self.accept(_KEY):
            if key[1] in _CALLEE_KEYS:
                fields[key[1]] = self._read_callee(key[1])
            elif key[1] in _CALLEE_LIST_KEYS:
                fields[key[1]] = self._read_callees(key[1])
            else:
                fields[key[1]] = self._read_value(key[1])
        return fields

    def _read_callee(self, key: str) -> str:
        """A computation's name. One that is written in place gets a name that no other can have."""
        if self.peek() != "{":
            return self.expect(_CALLEE, "a computation")[1]
        name = str(self.position)
        self._depth += 1
        try:
            check_region_depth(self._depth)
        except XlaError as error:
            self.reraise(error, self.position)
        self._computations[name] = self._read_computation(key)
        self._depth -= 1
        return name

    def _read_callees(self, key: str) -> str:
        names: list[str] = []
        self.require("{")
        while self.another("}", not names):
            names.append(self._read_callee(key))
        return f"{{{','.join(names)}}}"

    def _read_value(self, key: str) -> str:
        start = self.position
        while self.accept(_PLAIN_VALUE) and self.text.startswith(("{", "(", "["), self.position):
            self.skip_group()
        if self.position == start:
            self.unexpected(f"the value of {key}")
        return self.text[start : self.position]


def _element(name: str, values: Mapping[str, Instruction]) -> Instruction:
    """XLA's dumps write `%tuple#1` for a get-tuple-element."""
    stem, *indices = name.split("#")
    is_defined = stem in values and all(index.isdigit() and len(index) < 10 for index in indices)
    require(is_defined, "the operand {:.60} is not defined before this use", name)
    value = values[stem]
    for index in indices:
        value = make("get-tuple-element", value, index=int(index))
    return value
