"""The bytes that JAX keeps for an executable, in its persistent cache or from `serialize_executable`."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

from xlacore import installation
from xlacore.errors import InvalidArgumentError
from xlacore.jax.plugin.services import service_of
from xlacore.service.program import Program


class Saved(NamedTuple):
    """A ZIP archive. Another build may cut the program up otherwise, so it compiles the bytecode again."""

    bytecode: bytes
    options: bytes
    programs: list[bytes] | None  # A saved executable for each module, if this build wrote them.


def write(bytecode: bytes, options: bytes, programs: Sequence[Program]) -> bytes:
    members = {"program.mlirbc": bytecode, "options.binpb": options}
    for number, program in enumerate(programs):
        # JAX's cache gives these bytes to an equal program from any other line.
        pieces = service_of(program).save_program(program, with_locations=False)
        members[f"{installation.digest()}/{number}.xlaexe"] = b"".join(pieces)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return data.getvalue()


def read(data: bytes) -> Saved:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            programs = [archive.read(name) for name in archive.namelist() if name.startswith(installation.digest())]
            return Saved(archive.read("program.mlirbc"), archive.read("options.binpb"), programs or None)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InvalidArgumentError(f"this executable is damaged, or was not serialized by xlacore: {error}") from None
