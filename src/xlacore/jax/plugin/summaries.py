"""Spares a process the translation of bytecode that it or an earlier one has seen: the code may well be stored too."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable, Sequence

from xlacore import log
from xlacore.hlo.ir import HloModule
from xlacore.hlo.outline import outline_of
from xlacore.jax.plugin import ffi
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.propagation import CALL_BACK_WHEN_COMPILED
from xlacore.jax.plugin.services import service_for
from xlacore.jax.plugin.translation import Part, Translation, translate
from xlacore.literal import Array
from xlacore.service.store import digest
from xlacore.service.summary import Summary

_LEAST_SECONDS_FOR_DISK = 0.02  # What took less is written as the process exits.
_MOST_BYTES_SEARCHED = 32 << 20  # For large constants, over all of them. That takes some tens of milliseconds.


def translate_once(code: bytes, options: Options, *, is_fresh: bool) -> Translation:
    """As `translate`. If the bytecode is known, the modules are read only when their instructions are needed."""
    start, store = time.perf_counter(), service_for(1).toolchain.store
    work = functools.partial(translate, code, options, is_fresh=is_fresh)
    if not store.is_on or any(target.encode() in code for target in CALL_BACK_WHEN_COMPILED):
        return work()
    circumstances = (options.replica_count, options.partition_count, options.uses_shardy, ffi.targets())
    key = digest(f"pjrt {circumstances}".encode(), code)
    if found := store.get(key):
        translation = _restore(found.data, code, functools.cache(work))
        log.info("%s: its bytecode is known %s, and is not read", translation.name, found.place)
        return translation
    translation = work()
    if not translation.ffi_calls and (entry := _summarize(translation, code)):
        store.put(key, entry, time.perf_counter() - start >= _LEAST_SECONDS_FOR_DISK)
    return translation


def _summarize(translation: Translation, code: bytes) -> bytes | None:
    summaries = []
    for part in translation.parts:
        if (offsets := _locate(outline_of(part.module.entry).constants, code)) is None:
            return None
        summaries.append((Summary.of(part.module, offsets), *part[1:]))
    return pickle.dumps((translation._replace(parts=[]), summaries), pickle.HIGHEST_PROTOCOL)


def _restore(entry: bytes, code: bytes, work: Callable[[], Translation]) -> Translation:
    def parse(number: int) -> HloModule:
        return work().parts[number].module

    bare, summaries = pickle.loads(entry)
    parts = [
        Part(summary.module(functools.partial(parse, number), lambda start, size: code[start : start + size]), *rest)
        for number, (summary, *rest) in enumerate(summaries)
    ]
    translation: Translation = bare._replace(parts=parts)
    return translation


def _locate(constants: Sequence[Array], code: bytes) -> list[int] | None:
    """Where the bytecode holds each one's bytes. None if that would take long to find, or if one is encoded."""
    if len(constants) * len(code) > _MOST_BYTES_SEARCHED:
        return None
    offsets = [code.find(constant.tobytes()) for constant in constants]
    return None if -1 in offsets else offsets
