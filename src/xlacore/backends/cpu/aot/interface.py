"""A program as C sees it: flat lists of buffers, and which of them may share memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from xlacore.backends.cpu.program import GeneratedProgram
from xlacore.element_type import U64
from xlacore.hlo.ir import HloModule
from xlacore.hlo.ops.lowered import host_op
from xlacore.integer_math import round_up
from xlacore.passes.placement import SCRATCH_ALIGNMENT
from xlacore.shape import Shape, array_shape


class Leaf(NamedTuple):
    name: str  # The program's own text, which may hold anything.
    shape: Shape


def _leaves(name: str, shape: Shape) -> Iterator[Leaf]:
    if shape.is_array:
        yield Leaf(name, shape)
    for number, element in enumerate(shape.elements if shape.is_tuple else ()):
        yield from _leaves(f"{name}[{number}]", element)


class Interface:
    """`donations` maps an argument to the result that may be given its memory.

    Those that the program cannot overwrite as it goes are in `spares`, with the place in scratch for a copy.
    """

    def __init__(self, module: HloModule, optimized: HloModule, program: GeneratedProgram) -> None:
        config = optimized.config
        assert config.argument_layouts is not None and config.result_layout is not None
        self.name = module.name
        named = zip(module.entry.program_shape.parameter_names, config.argument_layouts, strict=True)
        self.arguments = [leaf for name, shape in named for leaf in _leaves(name, shape)]
        if program.uses_seed:
            self.arguments.append(Leaf("the seed of the random numbers", array_shape(U64, ())))
        self.results = list(_leaves("result", config.result_layout))
        self.custom_calls = list(map(host_op, program.sites))
        self.scratch_size = round_up(program.scratch_size, SCRATCH_ALIGNMENT)
        self.buffer_area = self.take_scratch(program.buffer_area_size)

        # Pairs go in order, whichever the buffers would favour, so that a state can be passed as its own next value.
        waiting: dict[Shape, deque[int]] = {}
        for number, result in enumerate(self.results):
            waiting.setdefault(result.shape, deque()).append(number)
        self.donations: dict[int, int] = {}
        self.spares: dict[int, int] = {}
        for number, parameter in enumerate(optimized.entry.parameters):
            shape = self.arguments[number].shape
            if parameter["donated"] and waiting.get(shape):
                self.donations[number] = waiting[shape].popleft()
                if not program.may_share(self.donations[number], number):
                    self.spares[number] = self.take_scratch(shape.nbytes)

    def take_scratch(self, size: int) -> int:
        """Adds to the scratch, and returns the offset of what was added."""
        offset = self.scratch_size
        self.scratch_size += round_up(size, SCRATCH_ALIGNMENT)
        return offset
