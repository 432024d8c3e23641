"""Tells from a file's bytes whether it is text, MLIR bytecode, a JAX export, or no program at all."""

from __future__ import annotations

import re

from xlacore.errors import InvalidArgumentError

BYTECODE_MAGIC = b"ML\xefR"
_LOOKED_AT = 4096  # Any binary format has a control character within so many bytes.
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1f]")
_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0?(?:[\t-~]\0){8}")  # UTF-16 and UTF-32.
# What people bring by mistake, by how it begins. Protocol Buffers have no mark, but for a first field's usual tag.
_OTHER_KINDS = {
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": "compressed: unpack it first",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch model or an .npz",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x7fELF": "machine code",
    rb"(?s:.{4})(?:TFL3|\0{4}\{\")|GGUF|\x89HDF": "another runtime's model or weights",
    rb"[\t-\r -~]*+\x1b\[": "text with a terminal's colour codes",
    rb"[\t-\r -~]{64}": "text with a stray control character",
    rb"\x08[\x01-\x1f][\x12\x1a\x28\x3a\x42]|\n": "a Protocol Buffer, such as ONNX or a serialized HLO module",
}


def is_export(data: bytes) -> bool:
    """Whether it is what JAX's `Exported.serialize` gives: a FlatBuffer, which has no mark, around bytecode."""
    root_offset = int.from_bytes(data[:4], "little")
    return root_offset < min(len(data), _LOOKED_AT) and root_offset % 4 == 0 and BYTECODE_MAGIC in data


def is_serialized(data: bytes) -> bool:
    return data.startswith(BYTECODE_MAGIC) or is_export(data)


def decode(data: bytes) -> str:
    """The text, or an error that says what else this is."""
    if is_serialized(data):
        raise InvalidArgumentError("this is MLIR bytecode, not text; `load_stablehlo` reads it")
    if _WIDE_TEXT.match(data):
        raise InvalidArgumentError("the program is UTF-16 or UTF-32 text; save it as UTF-8")
    if _CONTROL_CHARACTER.search(data, 0, _LOOKED_AT):
        raise no_program(next((kind for start, kind in _OTHER_KINDS.items() if re.match(start, data)), None))
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"the program is not UTF-8 text ({error}); save it as UTF-8") from None


def no_program(kind: str | None) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"this is no program that xlacore reads{f'; it seems to be {kind}' if kind else ''}. xlacore reads StableHLO "
        "as text or as MLIR bytecode, serialized JAX exports, HLO text, and its own snapshots and saved executables"
    )
