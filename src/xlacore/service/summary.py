"""All that is stored of a program whose instructions lie elsewhere, in a text or a snapshot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlacore._ext.pool import DefaultFloatMode
from xlacore.forking import no_fork
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.outline import DeferredComputation, Outline, outline_of
from xlacore.shape import ProgramShape, Shape


class Summary(NamedTuple):
    module_name: str
    entry_name: str
    signature: ProgramShape
    donated: tuple[int, ...]
    outline: Outline  # Without its constants, and with plain strings for its closures.
    constants: tuple[tuple[int, Shape], ...]  # Where each large one starts in the text or the snapshot.

    @staticmethod
    def of(module: HloModule, offsets: Sequence[int]) -> Summary:
        entry, outline = module.entry, outline_of(module.entry)
        places = zip(offsets, map(Shape.of, outline.constants), strict=True)
        bare = outline._replace(constants=(), closures=tuple(map(str.__str__, outline.closures)))
        return Summary(module.name, entry.name, entry.program_shape, entry.donated, bare, tuple(places))

    def module(self, parse: Callable[[], HloModule], read: Callable[[int, int], Any]) -> HloModule:
        """`read(offset, size)` gives the bytes of a constant. `parse` is called only if the instructions are needed."""

        def build() -> HloComputation:
            with no_fork(), DefaultFloatMode():
                return parse().entry

        arrays = [
            np.frombuffer(read(offset, shape.nbytes), np.uint8).view(shape.dtype).reshape(shape.dimensions)
            for offset, shape in self.constants
        ]
        outline = self.outline._replace(constants=tuple(arrays))
        entry = DeferredComputation(build, self.entry_name, self.signature, self.donated, outline)
        return HloModule(self.module_name, entry)
