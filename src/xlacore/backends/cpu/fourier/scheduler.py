"""Schedules the transforms of a `dft`.

A line is the input of one transform. Each task takes a vector of lines and copies it to the stack, where each element
is a vector of real parts and one of imaginary parts. Steps of butterflies work on that in place, one for each radix,
and leave the results in digit-reversed order. With 16 lanes, 1000 rows of 96 elements are 63 tasks, each of which
transposes 16 rows in, takes steps of radix 8, 4 and 3, and transposes them out.

Other radices would round differently, so there is no alternative.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cpu.heroes import work
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.hlo.fourier import radices
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div

# A butterfly's code grows as the square of its radix. A larger one is a loop, in one routine for all.
_MOST_UNROLLED_RADIX = 13
_COPY_CYCLES = 8  # To bring a vector of elements to the stack, and to take it back.


class Step(NamedTuple):
    """Splits each transform of `span` elements into `radix` shorter ones."""

    radix: int
    span: int
    is_unrolled: bool


@dataclass(frozen=True, eq=False, repr=False)
class DftSchedule(Schedule):
    lanes: int
    width: int  # The lines of a task. Any spare lanes repeat the last.
    counts: tuple[int, ...]  # The tasks, along each dimension but the transformed one.
    steps: tuple[Step, ...]
    whole_steps: int  # So many pass over the whole buffer; each transform that they leave then takes the rest.
    transposes_in: bool  # Whether a line's elements are neighbours in the operands, rather than the lines.
    transposes_out: bool

    def describe(self) -> Iterator[str]:
        yield f"{self.width} transforms in each task, in vectors of {self.lanes} lanes"
        yield "steps of radix " + ", ".join(f"{s.radix}{'' if s.is_unrolled else ' (a loop)'}" for s in self.steps)
        if self.whole_steps:
            yield f"depth first after {self.whole_steps} of them"
        reading, writing = ("rows, transposed" if t else "columns" for t in (self.transposes_in, self.transposes_out))
        yield f"reads {reading}; writes {writing}"


def schedule_dft(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    outer, length, *inner = hero.operands[0].shape.dimensions
    *others, lines = outer, *inner  # The lanes run along the last of these.
    lanes = machine.lanes(hero.shape.element_type)
    width = min(lanes, lines)
    counts = (*others, ceil_div(lines, width))
    steps, span = [], length
    for radix in radices(length) or ():
        steps.append(Step(radix, span, radix <= _MOST_UNROLLED_RADIX))
        span //= radix
    cached_elements = machine.caches.first // 2 // (2 * machine.vector_bytes)  # Half of the cache, in pairs of vectors.
    whole_steps = sum(step.span > cached_elements for step in steps[:-1])
    element_cycles = sum(step.radix for step in steps) + work(fusion) + _COPY_CYCLES
    section = Section(math.prod(counts), math.prod(counts) * length * element_cycles)
    yield DftSchedule(
        (section,), lanes, width, counts, tuple(steps), whole_steps, not inner, not inner or hero["to_last"]
    )
