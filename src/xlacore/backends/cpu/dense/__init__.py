"""Dot and convolution, on one register-tiled emitter.

`operations` restates both as a `contraction` over axes. `scheduler` chooses a `tiling`, a `blocking` and `panels` from
its sizes and strides. `emitter` writes the loops, which pack blocks of operands into panels and call a `microkernel`.
"""
