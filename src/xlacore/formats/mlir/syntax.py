"""Reads MLIR text into operations. The generic form and the pretty forms give the same records."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from xlacore.errors import XlaError
from xlacore.formats.mlir import locations
from xlacore.formats.mlir.attributes import SYMBOL, WORD, AttributeReader, read_symbol
from xlacore.formats.mlir.open_shapes import Type, fixed
from xlacore.formats.mlir.values import Dictionary, Elements
from xlacore.formats.scanner import STRING, token, unquote
from xlacore.limits import MAX_INSTRUCTIONS, check_region_depth
from xlacore.shape import Shape

_NAME = r"%[\w$.\-]++"
_USE = rf"{_NAME}(?:#\d++)?"
_REST = r"[^%\n#]{0,400}+"
# An operation on one line, with one run of operands. What surrounds the run repeats often, and is read only once.
_LINE = re.compile(
    rf"\s*+(?:({_NAME}) = )?({_REST})((?:{_USE}(?:, {_USE})*+)?)({_REST})(?:(#loc\d*+)\)\r?)?(?=\n\s*+[%a-z}}\"])",
    re.ASCII,
)
_RESULT = token(rf"({_NAME})(?: : (\d{{1,9}}))? ([,=])")
_OPERATION = token(rf'({WORD})|"([\w$.\-]++)"')
_OPERAND = token(f"({_USE})")
_ARGUMENT = token(f"({_NAME}) :")
_CARRIED = token(f"({_NAME}) = ({_USE})")
_BLOCK = token(r"\^[\w$.\-]++")
_ALIAS = token(rf"([#!]{WORD}) =")
_HEADER = token(rf"(?:(public|private|nested)\b)? ({SYMBOL})?")
_RESOURCE = r'("[^"\n]{0,500}+"|(?<![\w$.\-])[\w$.\-]++):\s*+"(0x[^"]*+)"'
_CLAUSE = token(
    r"(?P<regions>\((?=\{\s*+\^))|"
    rf"(?P<operand>{_USE})|(?P<end>:)|(?P<skip>[,()]|init :)|(?P<key>{WORD}) =|(?P<word>{WORD})|(?P<symbol>{SYMBOL})"
    rf"|(?P<string>{STRING})|(?P<dictionary>\{{)|(?P<properties>< \{{)|(?P<ranges>\[[-\d\s:,]*+\])|(?P<group>(?=[<\[]))"
)
_SETTING = token(r",? (\w++) = (\d{1,18})")
_TIMES = token(r"x (?=\[)")
_SHARDINGS = token(r"(\w++) = (?=[\[{])")
_MESH_NAME = token(f"({SYMBOL}) = (?=<)")
# These hold an op's dimension numbers, which its pretty form lists directly.
_NESTED = ("dimension_numbers", "dot_dimension_numbers", "scatter_dimension_numbers", "window")


class Form(NamedTuple):
    """What an operation is, apart from its values. Of a pretty form's unnamed parts, words and strings are the
    attributes "$0", "$1", ..., a function is "$symbol" and a bracketed list is "$ranges"."""

    name: str
    attributes: Dictionary
    operand_types: Sequence[Type] | None  # None where the text does not spell them out.
    result_types: Sequence[Type]


class Operation(NamedTuple):
    form: Form
    results: Sequence[str]
    operands: Sequence[str]
    regions: Sequence[Region]
    position: int
    location: str


class Region:
    """A block of operations."""

    def __init__(self, arguments: dict[str, Type], operations: list[Operation]) -> None:
        self.arguments = arguments
        self.operations = operations

    @property
    def argument_shapes(self) -> list[Shape]:
        """For an op that has only the text to tell them."""
        return list(map(fixed, self.arguments.values()))

    @cached_property
    def captures(self) -> list[str]:
        """The values that it uses and does not define."""
        defined, captured = set(self.arguments), dict[str, None]()
        for operation in self.operations:
            for names in (operation.operands, *(region.captures for region in operation.regions)):
                captured.update({name: None for name in names if name not in defined})
            defined.update(operation.results)
        return list(captured)


class Reader(AttributeReader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._lines: dict[tuple[str, str, bool], Operation] = {}  # The first that had the same text around its values.
        self._depth = 0
        self._count = 0

    def read_file(self) -> list[Operation]:
        # Counting assignments refuses an oversized file at once, before any of it is read.
        marks = (" = stablehlo.", ' = "stablehlo.')
        if len(self.text) > 8 * MAX_INSTRUCTIONS and sum(map(self.text.count, marks)) > MAX_INSTRUCTIONS:
            self.refuse_size()
        operations = []
        while self.peek():
            if definitions := self.accept(locations.DEFINITIONS):
                self.locations.blocks.append(definitions[0])
            elif alias := self.accept(_ALIAS):
                if alias[1][0] == "!":
                    self.read_type_alias(alias[1])
                else:
                    self.read_attribute_alias(alias[1])
            elif self.text.startswith("{-#", self.position):
                self.resources.update(
                    (name.strip('"'), data) for name, data in re.findall(_RESOURCE, self.skip_group())
                )
            else:
                operations.append(self._read_operation())
        return operations

    def _read_region(self, arguments: dict[str, Type] | None = None) -> Region:
        self.require("{")
        self._depth += 1
        try:
            check_region_depth(self._depth - 2)  # Less the module and the function.
        except XlaError as error:
            self.reraise(error, self.position)
        if self.accept(_BLOCK):
            arguments = self._read_arguments()[0] if self.peek() == "(" else {}
            self.require(":")
        operations: list[Operation] = []
        text, lines = self.text, self._lines
        while True:
            if line := _LINE.match(text, self.position):
                result, before, uses, after, alias = line.groups()
                operands = [use.removesuffix("#0") for use in uses.split(", ")] if uses else []
                key = (before, after, result is None)
            if line and (first := lines.get(key)):
                results = (result,) if result else ()
                operations.append(Operation(first.form, results, operands, (), line.start(2), alias or first.location))
                self.position = line.end()
            elif self.take("}"):
                break
            else:
                operations.append(operation := self._read_operation())
                if line and not operation.regions and operation.operands == operands and self._is_at(line.end()):
                    lines[key] = operation
            self._count += 1
            if self._count > MAX_INSTRUCTIONS:
                self.refuse_size()
        self._depth -= 1
        return Region(arguments or {}, operations)

    def _is_at(self, position: int) -> bool:
        """Whether only white space lies between the cursor and that position."""
        return not self.text[min(position, self.position) : max(position, self.position)].strip()

    def _read_arguments(self) -> tuple[dict[str, Type], list[Dictionary]]:
        arguments: dict[str, Type] = {}
        attributes = []
        self.require("(")
        while self.another(")", not arguments):
            # A declaration gives types alone.
            name = self.expect(_ARGUMENT, "an argument")[1] if self.peek() == "%" else f"#{len(arguments)}"
            if name in arguments:
                self.fail(f"{name} is defined twice")
            arguments[name] = self.read_type()
            attributes.append(self._optional_dictionary())
            self.read_location()
        return arguments, attributes

    def _optional_dictionary(self) -> Dictionary:
        return self.read_dictionary() if self.take("{") else Dictionary()

    def _read_operation(self) -> Operation:
        groups = []
        while self.peek() == "%":
            group = self.expect(_RESULT, "a result and '='")
            groups.append((group[1], int(group[2] or 1)))
            if group[3] == "=":
                self.peek()
                break
        position, count = self.position, sum(size for _, size in groups)
        pretty, generic = self.expect(_OPERATION, "an operation").groups()
        operands: list[str] = []
        regions: list[Region] = []
        if generic:
            form = self._read_generic(generic, operands, regions)
        else:
            form = self._read_pretty(pretty, count, operands, regions)
        location = self.read_location()
        if count and count != len(form.result_types):
            self.fail(f"{form.name} has {len(form.result_types)} result types, but {count} results", position)
        for key in _NESTED:
            if isinstance(nested := form.attributes.get(key), Dictionary):
                form.attributes.update(nested)
        results = [f"{name}#{k}" if k else name for name, size in groups for k in range(size)]
        return Operation(form, results, [use.removesuffix("#0") for use in operands], regions, position, location)

    def _read_operands(self) -> list[str]:
        operands: list[str] = []
        self.require("(")
        while self.another(")", not operands):
            operands.append(self.expect(_OPERAND, "an operand")[1])
        return operands

    def _read_generic(self, name: str, operands: list[str], regions: list[Region]) -> Form:
        operands += self._read_operands()
        attributes = Dictionary()
        if self.take("<"):
            attributes = self._optional_dictionary()
            self.require(">")
        if self.take("("):
            while self.another(")", not regions):
                regions.append(self._read_region())
        attributes.update(self._optional_dictionary())
        self.require(":")
        return Form(name, attributes, *self._read_signature(0))

    def _read_signature(self, result_count: int) -> tuple[list[Type] | None, list[Type]]:
        if self.take("("):
            types = self.read_types(")")
            self.require("->")
        else:
            types = [self.read_type()]
            while self.take(","):
                types.append(self.read_type())
            if not self.take("->"):
                return None, types[-result_count:]
        return types, self.read_types(")") if self.take("(") else [self.read_type()]

    def _read_pretty(self, name: str, result_count: int, operands: list[str], regions: list[Region]) -> Form:
        attributes = Dictionary()
        match name.rpartition(".")[2]:
            case "module":
                return self._read_module(regions)
            case "func":
                return self._read_function(regions)
            case "while":
                return self._read_while(name, operands, regions)
            case "manual_computation" | "named_computation":
                return self._read_sharded_region(name, operands, regions)
            case "scan":
                return self._read_scan(name, operands, regions)
            case "mesh":
                attributes["sym_name"] = read_symbol(self.expect(_MESH_NAME, "a mesh's name and '='")[1])
                attributes["mesh"] = self.skip_group()
                return Form(name, Dictionary(self._optional_dictionary() | attributes), None, ())
            case "constant":
                attributes = self._optional_dictionary()
                attributes["value"] = value = self.read_attribute()
                if not isinstance(value, Elements):
                    self.fail(f"a constant must be written as dense<...>; got {value!r:.40}")
                return Form(name, attributes, (), (self._shape_of(value),))
            case "return" if self.peek() not in ("%", "{"):
                return Form(name, attributes, (), ())
            case "optimization_barrier" if self.take("()"):
                return Form(name, attributes, (), ())
        self._read_clauses(attributes, operands, regions)
        operand_types, result_types = self._read_signature(result_count)
        if name.endswith(("return", "sharding_group")):  # Their types are their operands'.
            return Form(name, attributes, result_types, ())
        if name.endswith(".reduce"):
            operands[:] = operands[::2] + operands[1::2]
            if self.take("reducer"):
                regions.append(self._read_reducer())
        return Form(name, attributes, operand_types, result_types)

    def _read_clauses(self, attributes: Dictionary, operands: list[str], regions: list[Region]) -> None:
        """Reads what stands between a pretty form's name and its types, which is alike for nearly all ops."""
        unnamed = 0
        while (clause := self.expect(_CLAUSE, "an operand, an attribute or ':'")).lastgroup != "end":
            match clause.lastgroup:
                case "operand":
                    operands.append(clause["operand"])
                case "key":
                    value = self.read_attribute(1)
                    attributes[clause["key"]] = [value, self.read_attribute(1)] if self.accept(_TIMES) else value
                case "word" | "string":
                    attributes[f"${unnamed}"] = clause["word"] or unquote(clause["string"], mlir=True)
                    unnamed += 1
                case "symbol":
                    attributes["$symbol"] = read_symbol(clause["symbol"])
                case "dictionary":
                    attributes.update(self.read_dictionary())
                case "properties":
                    attributes.update(self.read_dictionary())
                    self.require(">")
                case "ranges":
                    attributes["$ranges"] = self._ranges(clause)
                case "regions":
                    while self.another(")", not regions):
                        regions.append(self._read_region())
                case "group":
                    self.skip_group()

    def _ranges(self, clause: re.Match[str]) -> list[list[int]]:
        text = clause["ranges"][1:-1].strip()
        try:
            return [list(map(int, part.split(":"))) for part in text.split(",")] if text else []
        except ValueError:
            self.fail(f"expected ranges such as [0:4, 1:5:2]; got [{text:.40}]", clause.start("ranges"))

    def _read_reducer(self) -> Region:
        pairs = []
        while self.peek() == "(":
            pairs.append(list(self._read_arguments()[0].items()))
            if len(pairs[-1]) != 2:
                self.fail("a reducer lists its arguments in pairs")
        return self._read_region(dict([pair[0] for pair in pairs] + [pair[1] for pair in pairs]))

    def _read_module(self, regions: list[Region]) -> Form:
        symbol = self.expect(_HEADER, "a name")[2]
        attributes = self._optional_dictionary() if self.take("attributes") else Dictionary()
        if symbol:
            attributes["sym_name"] = read_symbol(symbol)
        regions.append(self._read_region())
        return Form("builtin.module", attributes, (), ())

    def _read_function(self, regions: list[Region]) -> Form:
        visibility, symbol = self.expect(_HEADER, "a name").groups()
        if not symbol:
            self.unexpected("a function's name")
        arguments, argument_attributes = self._read_arguments()
        attributes = Dictionary(sym_name=read_symbol(symbol), sym_visibility=visibility or "public")
        types: list[Type] = []
        result_attributes = []
        if self.take("->"):
            if self.take("("):
                while self.another(")", not types):
                    types.append(self.read_type())
                    result_attributes.append(self._optional_dictionary())
            else:
                types.append(self.read_type())
        if self.take("attributes"):
            attributes.update(self._optional_dictionary())
        attributes.update({"arg_attrs": argument_attributes, "res_attrs": result_attributes, "$results": types})
        if self.peek() == "{":
            regions.append(self._read_region(arguments))
        return Form("func.func", attributes, (), ())

    def _read_while(self, name: str, operands: list[str], regions: list[Region]) -> Form:
        names: list[str] = []
        self.require("(")
        while self.another(")", not names):
            carried = self.expect(_CARRIED, "'%argument = %initial'")
            names.append(carried[1])
            operands.append(carried[2])
        types = self._read_signature(0)[1] if self.take(":") else []
        if len(types) != len(set(names)):
            self.fail(f"the loop has {len(set(names))} arguments, but {len(types)} types")
        attributes = self._optional_dictionary() if self.take("attributes") else Dictionary()
        for keyword in ("cond", "do"):
            self.require(keyword)
            regions.append(self._read_region(dict(zip(names, types, strict=False))))
        return Form(name, attributes, types, types)

    def _read_scan(self, name: str, operands: list[str], regions: list[Region]) -> Form:
        inputs = self._read_operands()
        initials = self._read_operands() if self.take("inits") else []
        operands += inputs + initials
        attributes = Dictionary(operandSegmentSizes=[len(inputs), len(initials)])
        while setting := self.accept(_SETTING):
            attributes[setting[1]] = int(setting[2])
        if self.take("attributes"):
            attributes.update(self._optional_dictionary())
        regions.append(self._read_region())
        self.require(":")
        return Form(name, attributes, *self._read_signature(0))

    def _read_sharded_region(self, name: str, operands: list[str], regions: list[Region]) -> Form:
        if self.peek() == "<":
            self.skip_group()
        operands += self._read_operands()
        attributes = Dictionary()
        while listed := self.accept(_SHARDINGS):
            attributes[listed[1]] = self.skip_group()
        regions.append(self._read_region(self._read_arguments()[0]))
        attributes.update(self._optional_dictionary())
        self.require(":")
        return Form(name, attributes, *self._read_signature(0))

    def _shape_of(self, value: Elements) -> Shape:
        try:
            return value.shape
        except XlaError as error:
            self.reraise(error, self.position)
