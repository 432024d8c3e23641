"""A profile in the Trace Event format, which Perfetto and Chrome's `about:tracing` open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from xlacore.backends.executable import KernelTime, Timeline

_CALLS_TRACK, _TOTALS_TRACK = 1, 2
_GAP_NS = 2  # Times are floats of microseconds, and a viewer drops a slice that rounds into the one before.


def trace_events(kernels: Sequence[KernelTime], timeline: Timeline) -> Iterator[dict[str, Any]]:
    """A slice for each call. Where the timeline lacks some, a second track has each kernel's total."""
    details = [{"source": ", ".join(map(str, kernel.locations))} if kernel.locations else {} for kernel in kernels]
    yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "xlacore"}}
    is_whole = len(timeline) == sum(kernel.calls for kernel in kernels)
    if len(timeline):
        yield _track(_CALLS_TRACK, "kernels" if is_whole else f"the first {len(timeline):,} calls")
    for number, start_ns, time_ns in timeline.tolist():
        yield _slice(_CALLS_TRACK, kernels[number].name, start_ns, time_ns, details[number])
    if not is_whole:
        yield _track(_TOTALS_TRACK, "the total of each kernel")
        start_ns = 0
        for kernel, own in zip(kernels, details, strict=True):
            yield _slice(_TOTALS_TRACK, kernel.name, start_ns, kernel.time_ns, {**own, "calls": kernel.calls})
            start_ns += kernel.time_ns + _GAP_NS


def _track(track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}


def _slice(track: int, name: str, start_ns: int, time_ns: int, details: dict[str, Any]) -> dict[str, Any]:
    return {
        "ph": "X",
        "pid": 1,
        "tid": track,
        "name": name,
        "ts": start_ns / 1e3,
        "dur": time_ns / 1e3,
        "args": details,
    }
