"""Kernels that are loop nests: elementwise work, movement and reductions.

`scheduler` cuts a kernel into tiles, and gives each run of its stages a `Nest`, whose vectors `vectorising` chooses.
`emitter` writes the loop over tiles, and `pointwise_emitter` and `reduction_emitter` write the nests.
"""
