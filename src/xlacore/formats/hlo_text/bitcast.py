"""XLA's `bitcast`, the one op whose value depends on layouts: it reads an array's memory under another shape."""

from __future__ import annotations

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.elementwise import bitcast_width
from xlacore.hlo.ops.rules import pick, require
from xlacore.shape import Shape


def bitcast(x: Instruction, source: Shape, target: Shape) -> Instruction:
    """The array that lies in memory as `target` says, where `x` lies as `source` says."""
    fits = source.is_array and target.is_array and source.nbytes == target.nbytes
    require(fits, "takes an array of as many bytes as {}; got {}", target, source)
    stored = compose.transpose(x, source.minor_to_major[::-1])
    if source.element_type is not target.element_type:
        widths = [bitcast_width(shape.element_type) for shape in (source, target)]
        require(min(widths) >= 8 or len(set(widths)) == 1, "cannot read the bytes of {} as {}", source, target)
        parts = target.element_type.bits // source.element_type.bits
        stored = compose.reshape(stored, (target.size, parts) if parts > 1 else (source.size,))
        stored = make("bitcast-convert", stored, element_type=target.element_type)
    major_to_minor = target.minor_to_major[::-1]
    stored = compose.reshape(stored, pick(target.dimensions, major_to_minor))
    return compose.transpose(stored, map(major_to_minor.index, range(target.rank)))
