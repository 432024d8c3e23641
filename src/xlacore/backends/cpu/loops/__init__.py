"""Kernels that are loop nests: elementwise work, movement and reductions."""

from xlacore.backends.cpu.loops.stages import emit_loops, emit_update

__all__ = ["emit_loops", "emit_update"]
