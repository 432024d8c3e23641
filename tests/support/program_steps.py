"""The steps of random programs. Each adds one op, or a common pattern, with random attributes, to a `Pool`.

A step goes in the module of its family. The order of these imports decides which program a seed gives.
"""

# ruff: noqa: F401, I001
from support import program_elementwise
from support.program_movement import broadcast, concatenate, gather, reverse, scatter, slice_, transpose
from support.program_reductions import select_and_scatter, sort, top_k
from support.program_products import convolution, dot
from support import program_mutation
from support.program_composites import batch_norm, fft, rng, rng_bit_generator, solve
from support import program_control, program_patterns
