"""A cursor over a program's text, which reads whole constructs by regular expression and locates errors."""

from __future__ import annotations

import re
from typing import ClassVar, NoReturn

from xlacore.errors import InvalidArgumentError, ResourceExhaustedError, XlaError
from xlacore.formats import kinds
from xlacore.limits import MAX_INSTRUCTIONS

# Possessive throughout, so that no pattern built from these backtracks.
STRING = r'"(?:[^"\\\n]++|\\.)*+"'

_LINE_UP_TO_A_COMMENT = re.compile(rf'(?:[^"/\n]++|{STRING}?|/(?![/*]))*+(//[^\r\n]*+|/\*(?s:.*?)(?:\*/|\Z)|)')
_ESCAPED_IN_C = rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))"
_ESCAPED_IN_MLIR = rb"\\(?:(?!)()|([0-9a-fA-F]{2})|(.))"
_CONTROL = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"a": b"\a", b"b": b"\b", b"f": b"\f", b"v": b"\v"}


def token(pattern: str) -> re.Pattern[str]:
    """A pattern that may follow white space. A space inside it stands for any, or none."""
    return re.compile(f" (?:{pattern})".replace(" ", r"\s*+"), re.ASCII)


_SPACE = token("")


def as_text(source: str | bytes) -> str:
    """A program's text without its byte-order mark, and with blanks for its comments so that nothing moves."""
    if isinstance(source, bytes):
        source = kinds.decode(source)
    if not isinstance(source, str):
        raise InvalidArgumentError(f"expected the text of a program; got {type(source).__name__}")
    if source.startswith(("ML\xefR", "ML\ufffdR", "ML\udcefR", "MLR")):  # However it was decoded.
        raise InvalidArgumentError("this is MLIR bytecode that was read as text; give `load_stablehlo` its bytes")
    return _without_comments(source.removeprefix("\ufeff"))


def _without_comments(source: str) -> str:
    """Only the lines with a slash are scanned, since the rest may be gigabytes of weights."""
    pieces: list[str] = []
    copied = scanned = 0
    while (slash := source.find("/", scanned)) >= 0:
        found = _LINE_UP_TO_A_COMMENT.match(source, max(scanned, source.rfind("\n", scanned, slash) + 1))
        assert found is not None  # Every part of the pattern is optional.
        scanned = found.end()
        if found[1]:
            pieces += source[copied : found.start(1)], re.sub(r"[^\n]", " ", found[1])
            copied = scanned
    return "".join([*pieces, source[copied:]])


def unquote(quoted: str, *, mlir: bool = False) -> str:
    """The contents of a string literal. MLIR escapes a byte by two hexadecimal digits, and HLO as C does."""
    if "\\" not in quoted:
        return quoted[1:-1]
    escaped = _ESCAPED_IN_MLIR if mlir else _ESCAPED_IN_C
    return re.sub(escaped, _unescape, quoted[1:-1].encode(errors="replace")).decode(errors="backslashreplace")


def _unescape(found: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = found.groups()
    if letter:
        return _CONTROL.get(letter, letter)
    return bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)])


class Scanner:
    # What `skip_group` counts, and what may hide a bracket.
    BRACKETS: ClassVar[re.Pattern[str]] = re.compile(STRING + r'|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<quote>")')

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._located: XlaError | None = None

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self.accept(pattern) or self.unexpected(what)

    def peek(self) -> str:
        """Skips white space, and returns the next character without consuming it ("" at the end)."""
        character = self.text[self.position : self.position + 1]
        if character.isspace():
            self.accept(_SPACE)
            character = self.text[self.position : self.position + 1]
        return character

    def take(self, mark: str) -> bool:
        """Consumes `mark` if it comes next."""
        if self.peek() != mark[0] or (len(mark) > 1 and not self.text.startswith(mark, self.position)):
            return False
        self.position += len(mark)
        return True

    def require(self, mark: str) -> None:
        if not self.take(mark):
            self.unexpected(repr(mark))

    def another(self, closing: str, first: bool) -> bool:
        """Whether a comma-separated list has another item. Consumes the comma or the closing mark."""
        if self.take(closing):
            return False
        if not first and not self.take(","):
            self.unexpected(f"',' or {closing!r}")
        return True

    def skip_group(self) -> str:
        """Passes the bracketed group that opens next, and returns its text."""
        self.peek()
        start, depth = self.position, 0
        for found in self.BRACKETS.finditer(self.text, start):
            if found.lastgroup == "quote":
                self.fail("this string is never closed", found.start())
            depth += (found.lastgroup == "open") - (found.lastgroup == "close")
            if depth <= 0:
                self.position = found.end()
                return self.text[start : self.position]
        self.fail("this bracket is never closed; is the file cut short?", start)

    def unexpected(self, what: str) -> NoReturn:
        if not self.peek():
            self.fail(f"expected {what}, but the text ends here")
        self.fail(f"expected {what}; got {self.text[self.position : self.position + 40].splitlines()[0]!r}")

    def refuse_size(self) -> NoReturn:
        self.fail(f"a program has at most {MAX_INSTRUCTIONS:,} instructions", kind=ResourceExhaustedError)

    def fail(self, message: str, position: int | None = None, kind: type[XlaError] = InvalidArgumentError) -> NoReturn:
        position = self.position if position is None else position
        line, column = self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)
        self._located = kind(f"line {line}, column {column}: {message:.1000}")
        self._located.names_source = True
        raise self._located from None

    def reraise(self, error: XlaError, position: int, context: str = "") -> NoReturn:
        """Raises `error` again with its line and column, unless something further in has added them."""
        if error is self._located:
            raise error
        self.fail(f"{context}{error}", position, type(error))
