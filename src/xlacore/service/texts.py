"""Reads a program's text, and puts off parsing one that was seen before: its code may well be in the store."""

from __future__ import annotations

import binascii
import functools
import pickle
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from xlacore import log
from xlacore._ext.pool import DefaultFloatMode
from xlacore.forking import no_fork
from xlacore.hlo.ir import HloModule
from xlacore.hlo.large_constants import LARGE_BYTES
from xlacore.hlo.outline import outline_of
from xlacore.service.store import Store, digest
from xlacore.service.summary import Summary

# A longer text is nearly all constants, which are decoded either way, and a program that is put off keeps its text.
_LONGEST_TEXT = 64 << 20
_LEAST_SECONDS_FOR_DISK = 0.003  # Compiling takes ten times as long as parsing, so its code will be on disk too.
_RESOURCE_HEADER_DIGITS = 8  # MLIR's `dense_resource` begins with an alignment.


def read_text(store: Store, parse: Callable[..., HloModule], text: str | bytes, *options: Any) -> HloModule:
    """`parse(text, *options)`, where that depends on nothing else. The name of `parse` is part of the key."""
    start = time.perf_counter()
    with no_fork(), DefaultFloatMode():
        if not (store.is_on and isinstance(text, str | bytes) and len(text) <= _LONGEST_TEXT):
            return parse(text, *options)
        data = text if isinstance(text, bytes) else text.encode(errors="surrogatepass")
        key = digest(f"{parse.__name__} {type(text).__name__} {options}".encode(), data)
        if found := store.get(key):
            summary: Summary = pickle.loads(found.data)
            module = summary.module(functools.partial(parse, text, *options), functools.partial(_decode, data))
            log.info("%s: its text is known %s, and is not parsed", module.name, found.place)
            return module
        module = parse(text, *options)
        seconds = time.perf_counter() - start
        log.info("%s: parsed in %.3f s", module.name, seconds)
        offsets = _locate(outline_of(module.entry).constants, data)
        if offsets is not None:
            entry = pickle.dumps(Summary.of(module, offsets), pickle.HIGHEST_PROTOCOL)
            store.put(key, entry, seconds >= _LEAST_SECONDS_FOR_DISK)
        return module


def _decode(text: bytes, offset: int, size: int) -> bytes:
    return binascii.unhexlify(memoryview(text)[offset : offset + 2 * size])


def _locate(constants: Sequence[NDArray[Any]], text: bytes) -> list[int] | None:
    """Where the text spells each constant's bytes in hexadecimal, as MLIR prints them; None if one is not so spelt."""
    starts: dict[bytes, int] = {}  # By a digest of the bytes that are spelt from there on.
    sizes = {constant.nbytes for constant in constants}
    for found in re.finditer(rb'"0x([0-9A-Fa-f]{%d,}+)"' % (2 * LARGE_BYTES), text) if constants else ():
        for start in (found.start(1), found.start(1) + _RESOURCE_HEADER_DIGITS):
            if (size := (found.end(1) - start) // 2) in sizes:
                starts[digest(b"", _decode(text, start, size))] = start
    digests = [digest(b"", constant.tobytes()) for constant in constants]
    return [starts[each] for each in digests] if starts.keys() >= set(digests) else None
