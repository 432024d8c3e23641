"""Where in the user's source an instruction came from.

Few compiles are ever asked, so an instruction holds only an *origin*: what it takes to find its lines later. No
fingerprint, pass or emitter looks at origins, so they change neither a cache key nor the code.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from xlacore.errors import CancelledError, XlaError

if TYPE_CHECKING:
    from xlacore.hlo.ir import Instruction

# An op with no line of its own takes that of a call around it, at most this far out. Calls nest without limit.
_MOST_CALLERS = 32
# These do no work in a kernel, and an equal one from any other line may have taken their place.
_INCIDENTAL = frozenset({"parameter", "constant", "iota", "broadcast", "reshape", "tuple", "get-tuple-element"})


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


# `(function, *arguments)`, where that call gives a tuple of locations. One is made for each op, so it is a bare tuple.
Lookup: TypeAlias = tuple[Any, ...]


class CallSite:
    """The origin of an inlined op: its own lines, or if it has none, those of the call."""

    __slots__ = ("callee", "caller")

    def __init__(self, callee: Origin, caller: Origin) -> None:
        self.callee, self.caller = callee, caller


class Fused:
    """The origin of what stands for several ops."""

    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Origin | None]) -> None:
        self.parts = parts


Origin: TypeAlias = Lookup | CallSite | Fused


def known(locations: Iterable[Location]) -> Origin:
    return tuple, tuple(locations)


def inlined(callee: Origin | None, caller: Origin | None) -> Origin | None:
    return callee or caller if callee is None or caller is None else CallSite(callee, caller)


def fused(members: Collection[Instruction]) -> Origin | None:
    """The origin of a kernel. Equal kernels share one computation, so only the fusion itself can hold it."""
    parts = [i.origin for i in members if i.origin is not None and i.opcode not in _INCIDENTAL]
    parts = parts or [i.origin for i in members if i.origin is not None and i.opcode != "parameter"]
    return Fused(parts) if parts else None


def locations_of(instruction: Instruction) -> tuple[Location, ...]:
    """Its distinct locations. A fusion has those of the ops inside it, in their order."""
    return resolve(instruction.origin)


def resolve(origin: Origin | None) -> tuple[Location, ...]:
    return first_found((function(*arguments) for function, *arguments in each) for each in alternatives(origin))


def first_found(ops: Iterable[Iterable[Sequence[Location]]]) -> tuple[Location, ...]:
    """The distinct locations of some ops, each of which has those of its first alternative that is not empty."""
    return tuple(dict.fromkeys(location for op in ops for location in next(filter(None, op), ())))


def alternatives(origin: Origin | None) -> Iterator[Iterator[Lookup]]:
    """For each op that the origin stands for: the lookup of its own lines, and then those of its callers."""
    pending, seen = [origin], set()
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, Fused):
            pending += reversed(each.parts)
        elif each is not None:
            yield itertools.islice(_outwards(each), _MOST_CALLERS)


def _outwards(origin: Origin) -> Iterator[Lookup]:
    pending = [origin]
    while pending:
        if isinstance(each := pending.pop(), CallSite):
            pending += (each.caller, each.callee)
        elif isinstance(each, Fused):  # Only where a module that was optimised is inlined again.
            yield resolve, each
        else:
            yield each


def summarize(locations: Iterable[Location], most_lines: int = 8) -> str:
    """On one line, as in `model.py:3,7 layers.py:40`, with whatever cannot be printed escaped."""
    everything = list(locations)
    lines: dict[str, list[int]] = {}
    for file, line in everything[:most_lines]:
        lines.setdefault(file, []).append(line)
    text = " ".join(f"{file}:{','.join(map(str, sorted(numbers)))}" for file, numbers in lines.items())
    if len(everything) > most_lines:
        text += f" and {len(everything) - most_lines} more"
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def blame(error: XlaError, origin: Origin | None) -> XlaError:
    """Adds the user's line to the error's message, unless something further in has added one. Returns the error."""
    if not (error.names_source or isinstance(error, CancelledError)) and (locations := resolve(origin)):
        error.args, error.names_source = (f"{error} (at {summarize(locations)})",), True
    return error
