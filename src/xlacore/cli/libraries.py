"""Makes a static or a shared library of an object, with the system's `ar` or `cc`."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from xlacore.errors import FailedPreconditionError

SUFFIXES = (".a", ".so", ".dylib")


def library(path: Path, object_data: bytes) -> bytes:
    """The contents of the library that the path names. The variables `AR` and `CC` choose other tools."""
    member = path.with_suffix(".o").name
    if path.suffix == ".a":
        variable, default, arguments = "AR", "ar", ["rcs", path.name, member]
    else:
        # Custom calls stay undefined until it is loaded, which Apple's linker has to be told.
        is_apple = sys.platform == "darwin"
        naming = ["-undefined", "dynamic_lookup", "-install_name"] if is_apple else ["-soname"]
        options = [word for each in (*naming, f"{'@rpath/' * is_apple}{path.name}") for word in ("-Xlinker", each)]
        variable, default, arguments = "CC", "cc", ["-shared", *options, "-o", path.name, member]
    tool = shlex.split(os.environ.get(variable, "")) or [default]
    advice = f"set {variable} to a tool for the target, or write an object with -o NAME.o"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, member).write_bytes(object_data)
        try:
            ran = subprocess.run([*tool, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise FailedPreconditionError(f"{path}: cannot run {tool[0]} ({error.strerror}); {advice}") from None
        if ran.returncode:
            raise FailedPreconditionError(f"{path}: {tool[0]} failed ({ran.stderr.strip():.400}); {advice}")
        return Path(folder, path.name).read_bytes()
