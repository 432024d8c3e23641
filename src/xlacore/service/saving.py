"""Between a program and a saved executable."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import pickle
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlacore import installation, log
from xlacore.errors import FailedPreconditionError
from xlacore.formats.files import read_file
from xlacore.formats.snapshot import SessionModule, saved_executable
from xlacore.formats.snapshot.saved_executable import SavedExecutable
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloModule
from xlacore.hlo.outline import DeferredComputation, outline_of
from xlacore.service.program import Program
from xlacore.service.signature import make_module
from xlacore.service.summary import Summary
from xlacore.service.toolchain import Toolchain

_LINE_BYTES = 64


class _Code(NamedTuple):
    """The file's block of code, as a pickle."""

    target: str
    config: HloModuleConfig
    summary: Summary
    packed: bytes


def save(toolchain: Toolchain, program: Program, with_locations: bool) -> list[Any]:
    """The file, in pieces. Large constants are only in its snapshot, where the code finds them."""
    if program.saved is None:
        module, loader, code = program.module, toolchain.loader, b""
        if isinstance(module.entry, DeferredComputation):
            module = dataclasses.replace(module, entry=module.entry.built())
        snapshot = list(SessionModule(module).pieces(with_locations))
        if loader is not None and program.code is not None and installation.is_unchanged():
            options = dataclasses.replace(module.config.debug_options, dump_to=None)
            config = dataclasses.replace(module.config, debug_options=options)
            summary = Summary.of(module, _offsets(outline_of(module.entry).constants, snapshot))
            code = pickle.dumps(_Code(loader.target(options), config, summary, program.code), pickle.HIGHEST_PROTOCOL)
        platform = toolchain.platform.name
        program.saved = saved_executable.write(module.config, platform, installation.digest(), snapshot, code)
    return program.saved


def _offsets(constants: Sequence[NDArray[Any]], snapshot: Sequence[Any]) -> list[int]:
    """Where each constant starts. It is one of the pieces, since a snapshot does not copy it."""
    starts = itertools.accumulate(map(len, snapshot), initial=0)
    pieces = [np.frombuffer(piece, np.uint8) for piece in snapshot]
    by_memory = {(piece.ctypes.data, piece.nbytes): start for piece, start in zip(pieces, starts, strict=False)}
    return [by_memory[constant.ctypes.data, constant.nbytes] for constant in constants]


def load(toolchain: Toolchain, source: str | os.PathLike[str] | bytes, replica_count: int) -> Program:
    start = time.perf_counter()
    data = _aligned(source if isinstance(source, bytes | bytearray | memoryview) else read_file(source))
    saved = saved_executable.read(data)
    if (wanted := saved.options["replica_count"]) != replica_count:
        raise FailedPreconditionError(
            f"the executable was compiled for {wanted} replica(s), and this client has {replica_count}"
        )
    loaded = _load_code(toolchain, saved)
    if isinstance(loaded, Program):
        loaded.saved = [data]
        log.info("%s: saved code loaded in %.3f s", loaded.module.name, time.perf_counter() - start)
        return loaded
    module = _parse(saved.snapshot)
    log.info("%s: the saved executable is compiled again, since %s", module.name, loaded)
    module = make_module(module.name, module.entry, **saved.options)
    return toolchain.build(module, toolchain.key(module))[0]


def _aligned(data: bytes | bytearray | memoryview) -> memoryview:
    """A copy in which the constants start at cache lines, as they do within the file."""
    source = np.frombuffer(data, np.uint8)
    copy = np.empty(source.size + _LINE_BYTES, np.uint8)
    copy = copy[-copy.ctypes.data % _LINE_BYTES :][: source.size]
    copy[:] = source
    return copy.data.toreadonly()


def _parse(snapshot: memoryview) -> HloModule:
    return SessionModule.from_bytes(snapshot, copy=False).hlo_module


def _load_code(toolchain: Toolchain, saved: SavedExecutable) -> Program | str:
    """The program, or why the file's code cannot be used."""
    loader, snapshot = toolchain.loader, saved.snapshot
    if loader is None or not saved.code or saved.platform != toolchain.platform.name:
        return "it has no code for this platform"
    if saved.build != installation.digest():
        return "its code is from another build of xlacore"
    code: _Code = pickle.loads(saved.code)
    if code.target != loader.target(code.config.debug_options):
        return "its code is for another processor or version of LLVM"
    module = code.summary.module(
        functools.partial(_parse, snapshot), lambda start, size: snapshot[start : start + size]
    )
    program = toolchain.load(dataclasses.replace(module, config=code.config), code.packed)
    return program or "its code needs a library or a processor that is not here"
