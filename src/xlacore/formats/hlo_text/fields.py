"""An instruction's `key=value` fields, and how each kind of attribute is written in one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlacore.errors import InvalidArgumentError
from xlacore.formats.scanner import STRING, unquote
from xlacore.hlo.definition import Kind
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape

_ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in range(256)]
_INTEGERS = re.compile(r"\{\s*+(?:-?\d{1,20}\s*+(?:,\s*+-?\d{1,20}\s*+)*+)?\}", re.ASCII)
_IOTA_LISTS = re.compile(r"\[(\d{1,4}),(\d{1,4})\]<=\[([\d,]{1,60})\](?:T\(([\d,]{1,60})\))?", re.ASCII)


def quote(text: str) -> str:
    return f'"{"".join(map(_ESCAPES.__getitem__, text.encode(errors="backslashreplace")))}"'


def write_field(kind: Kind, value: Any, name_of: Callable[[HloComputation], str] = str) -> str:
    match kind:
        case Kind.BOOL:
            return "true" if value else "false"
        case Kind.STRING:
            return quote(value)
        case Kind.INTS:
            return f"{{{','.join(map(str, value))}}}"
        case Kind.INT_LISTS:
            return f"{{{','.join(write_field(Kind.INTS, row) for row in value)}}}"
        case Kind.COMPUTATION:
            return name_of(value)
        case Kind.COMPUTATIONS:
            return f"{{{', '.join(map(name_of, value))}}}"
    return str(value)


@dataclass
class Line:
    """An instruction as it is written, with its operands looked up."""

    opcode: str
    shape: Shape
    operands: Sequence[Instruction]
    fields: Mapping[str, str]
    computations: Mapping[str, HloComputation]
    module_fields: Mapping[str, str]

    def operand(self, number: int = 0) -> Instruction:
        require(number < len(self.operands), "takes at least {} operand(s)", number + 1)
        return self.operands[number]

    def read(self, key: str, kind: Kind = Kind.STRING, default: Any = None) -> Any:
        if key not in self.fields:
            require(default is not None, "the attribute {} is missing", key)
            return default
        try:
            return self._convert(self.fields[key], kind)
        except InvalidArgumentError:
            raise
        except ValueError:
            raise InvalidArgumentError(f"{key} must be {kind.value}; got {self.fields[key]:.60}") from None

    def _convert(self, text: str, kind: Kind) -> Any:
        match kind:
            case Kind.BOOL:
                return bool(("false", "true").index(text))
            case Kind.INT:
                return int(text)
            case Kind.FLOAT:
                return float(text)
            case Kind.INTS:
                if not _INTEGERS.fullmatch(text):
                    raise ValueError
                return _integers(text)
            case Kind.INT_LISTS:
                if iota := _IOTA_LISTS.fullmatch(text):
                    return _iota_lists(*iota.groups())
                if _INTEGERS.sub("", text[1:-1]).strip(", "):
                    raise ValueError
                return list(map(_integers, _INTEGERS.findall(text[1:-1])))
            case Kind.COMPUTATION:
                name = text.strip().removeprefix("%")
                require(name in self.computations, "the computation {:.60} is not defined before this use", name)
                return self.computations[name]
            case Kind.COMPUTATIONS:
                return [self._convert(name, Kind.COMPUTATION) for name in text[1:-1].split(",") if name.strip()]
        return unquote(text) if re.fullmatch(STRING, text) else text


def _integers(text: str) -> list[int]:
    return list(map(int, re.findall(r"-?\d+", text)))


def _iota_lists(rows: str, columns: str, sizes: str, order: str | None) -> Any:
    """XLA's compact replica groups, `[2,4]<=[4,2]T(1,0)`."""
    if int(rows) * int(columns) > 1 << 16:
        raise ValueError
    numbers = np.arange(int(rows) * int(columns)).reshape(_integers(sizes))
    return numbers.transpose(_integers(order) if order else range(numbers.ndim)).reshape(int(rows), -1).tolist()
