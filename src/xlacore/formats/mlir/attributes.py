"""Reads MLIR's types and attributes. Those of unknown dialects are passed over and kept as text."""

from __future__ import annotations

import re
from typing import Any

from xlacore.errors import UnimplementedError, XlaError
from xlacore.formats.mlir.locations import LocationTable
from xlacore.formats.mlir.open_shapes import OpenArray, Type, tuple_type
from xlacore.formats.mlir.values import Dictionary, Elements, Layouts, Symbol, tensor_type
from xlacore.formats.scanner import STRING, Scanner, token, unquote
from xlacore.limits import MAX_TUPLE_NESTING
from xlacore.shape import TOKEN_SHAPE

WORD = r"[A-Za-z_][\w$.]*+"
SYMBOL = rf"@(?:[\w$.\-]++|{STRING})"

_PLAIN_TENSOR = token(r"(tensor<[^<>]*+(?:<[^<>]*+>)?>)")
_TYPE_NAME = token(rf"(!?{WORD})")
_KEY = token(rf"({WORD}|{STRING})( =)?")
_VALUE = token(
    r"(?P<layouts>\[([\w,\s]*+)\] x \[([\w,\s]*+)\] -> \[([\w,\s]*+)\])"
    r"|(?P<ints>\[ (?:-?\d{1,20} (?:, -?\d{1,20} )*+)?\])"
    r"|(?P<number>[-+]?(?:0x[0-9a-fA-F]{1,32}|\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?))(?: : (?:[su]?i|[bt]?f)\w++)?"
    rf"|(?P<string>{STRING})|(?P<symbol>{SYMBOL})(?:::{SYMBOL})*+"
    r"|(?P<dense>dense(?:_resource)? < )|(?P<array>array < \w++ :?)"
    r"|\#(?:stablehlo|mhlo|chlo)(?:< \w++\s++(?P<enum>\w++) >|\.conv < (?P<conv>raw)?|\.\w++ < (?P<struct>))"
    rf"|(?P<word>[#!]?{WORD})"
)
_STRUCT = token(r"< (?=\w++ =)")
_DENSE_END = token("> :")
_LOCATION = token(r"loc (?:\((\#\w++)\)|(?=\())")
_FUTURE = re.compile(r"!stablehlo\.future<(.*)>")
_INTEGER = re.compile(r"-?\d++")


class AttributeReader(Scanner):
    BRACKETS = re.compile(STRING + r'|->|>=|(?P<open>[(\[{<])|(?P<close>[)\]}>])|(?P<quote>")')

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._type_aliases: dict[str, str] = {}
        self._attribute_aliases: dict[str, Any] = {}
        self.resources: dict[str, str] = {}
        self.locations = LocationTable()
        self.has_locations = self.has_open_sizes = False

    def read_type(self, depth: int = 0) -> Type:
        found = self.accept(_PLAIN_TENSOR)
        if not found and self.take("tuple"):
            self._check_depth(depth)
            self.require("<")
            return tuple_type(self.read_types(">", depth + 1))
        start = found.start(1) if found else self.position
        text = found[1] if found else self._type_text()
        if text in ("!stablehlo.token", "!mhlo.token"):
            return TOKEN_SHAPE
        text = future[1] if (future := _FUTURE.fullmatch(text)) else text  # It is never pending here.
        try:
            if text.startswith(("!", "memref")):
                raise UnimplementedError(f"the type {text:.60} is not supported")
            declared = tensor_type(text)
        except XlaError as error:
            self.reraise(error, start)
        self.has_open_sizes |= type(declared) is OpenArray
        return declared

    def read_types(self, closing: str, depth: int = 0) -> list[Type]:
        shapes: list[Type] = []
        while self.another(closing, not shapes):
            shapes.append(self.read_type(depth))
        return shapes

    def _type_text(self) -> str:
        name = self.expect(_TYPE_NAME, "a type")[1]
        if self.text.startswith("<", self.position):
            return name + self.skip_group()
        return self._type_aliases.get(name, name)

    def read_type_alias(self, name: str) -> None:
        self._type_aliases[name] = self._type_text()

    def read_attribute_alias(self, name: str) -> None:
        """Aliases inside it stay names: expanding them has no bound."""
        if location := self.read_location():
            self.locations.others[name] = location
            return
        known, self._attribute_aliases = self._attribute_aliases, {}
        known[name] = self.read_attribute()
        self._attribute_aliases = known

    def read_location(self) -> str:
        """The text of the location that comes next, if any, for `locations` to read."""
        if not (found := self.accept(_LOCATION)):
            return ""
        self.has_locations = True
        return found[1] or self.skip_group()

    def read_dictionary(self, closing: str = "}", depth: int = 0) -> Dictionary:
        """Reads `name = value` pairs, from just after the opening bracket."""
        start, entries = self.position - 1, Dictionary()
        while self.another(closing, not entries):
            key, has_value = self.expect(_KEY, "an attribute's name").groups()
            entries[key.strip('"')] = self.read_attribute(depth + 1) if has_value else True
        entries.text = self.text[start : self.position] if depth else ""
        return entries

    def read_attribute(self, depth: int = 0) -> Any:
        self._check_depth(depth)
        found = self.accept(_VALUE)
        if not found:
            return self._read_bracketed(depth)
        match found.lastgroup:
            case "ints":
                return list(map(int, _INTEGER.findall(found["ints"])))
            case "number":
                return _number(found["number"])
            case "string":
                return unquote(found["string"], mlir=True)
            case "enum":
                return found["enum"]
            case "symbol":
                return read_symbol(found["symbol"])
            case "layouts":
                return Layouts(*(part.replace(",", " ").split() for part in found.group(2, 3, 4)))
            case "dense":
                return self._read_elements("resource" in found["dense"])
            case "array":
                return self._read_list(">", depth)
            case "struct" if _KEY.match(self.text, self.position) or self.peek() == ">":
                return self._read_struct(found.start(), depth)
            case "conv":
                return self.read_dictionary(">", depth)
            case "word":
                return self._read_word(found["word"])
            case None:
                layouts = self.read_attribute(depth + 1)
                self.require(">")
                return layouts
        return self._skip_struct(found.start())

    def _read_struct(self, start: int, depth: int) -> Any:
        key = _KEY.match(self.text, self.position)
        return self._skip_struct(start) if key and not key[2] else self.read_dictionary(">", depth)

    def _skip_struct(self, start: int) -> str:
        self.position = self.text.rindex("<", start, self.position)
        return self.skip_group()

    def _read_word(self, word: str) -> Any:
        if word in ("true", "false"):
            return word == "true"
        if word in self._attribute_aliases:
            return self._attribute_aliases[word]
        while self.text.startswith(("<", "(", "["), self.position):
            group = self.skip_group()
            if word.startswith("#sdy"):
                return word + group
            if word.startswith(("sparse", "opaque", "#")) and self.take(":"):
                self._type_text()
        return word

    def _read_bracketed(self, depth: int) -> Any:
        if self.take("["):
            return self._read_list("]", depth)
        if self.take("{"):
            return self.read_dictionary("}", depth)
        if self.accept(_STRUCT):
            return self.read_dictionary(">", depth)
        opening = self.peek()
        if opening not in ("<", "("):
            self.unexpected("an attribute's value")
        text = self.skip_group()
        if opening == "(" and self.take("->"):  # A function's type.
            text += self.skip_group() if self.peek() == "(" else self._type_text()
        return text

    def _read_list(self, closing: str, depth: int) -> list[Any]:
        items: list[Any] = []
        while self.another(closing, not items):
            items.append(self.read_attribute(depth + 1))
        return items

    def _read_elements(self, is_resource: bool) -> Elements:
        start, end = self.position, self.text.find(">", self.position)
        if end < 0:
            self.fail("this constant is never closed; is the file cut short?")
        self.position = end
        self.expect(_DENSE_END, "':' and the constant's type")
        body = self.text[start:end].rstrip()
        if is_resource:
            return Elements(body.strip('"'), self._type_text(), self.resources)
        return Elements(body, self._type_text())

    def _check_depth(self, depth: int) -> None:
        if depth >= MAX_TUPLE_NESTING:
            self.fail(f"types and attributes nest at most {MAX_TUPLE_NESTING} deep")


def read_symbol(text: str) -> Symbol:
    return Symbol(unquote(text[1:], mlir=True) if text[1] == '"' else text[1:])


def _number(text: str) -> int | float:
    if "x" in text:
        return int(text, 16)
    return int(text) if len(text) <= 20 and text.lstrip("+-").isdigit() else float(text)
