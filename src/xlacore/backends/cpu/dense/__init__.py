"""Dot and convolution, on one register-tiled emitter.

`operations` restates both as a `contraction` over axes. `tiling` and `blocking` choose its schedule from sizes and
strides. `nest` emits the loops, which copy blocks of operands (`staging`) and call a `tile`.
"""

from xlacore.backends.cpu.dense.nest import Nest
from xlacore.backends.cpu.dense.operations import convolution_contraction, dot_contraction
from xlacore.backends.cpu.kernel import Kernel


def emit_dot(kernel: Kernel) -> None:
    Nest(kernel, dot_contraction(kernel.computation, kernel.hero, kernel.target)).emit()


def emit_convolution(kernel: Kernel) -> None:
    Nest(kernel, convolution_contraction(kernel.computation, kernel.hero, kernel.target)).emit()
