"""Fusion: chooses what is stored and what is recomputed, and gathers the stored values into kernels.

It takes three steps in each region. `stages` chooses the values that are stored. `groups` puts those that can share
tiles into one kernel; for large arrays, `column_blocks` and `overlapped_tiles` then merge some of those.
`fusions` makes an instruction of each group.
"""

from __future__ import annotations

from xlacore.hlo.ir import HloComputation
from xlacore.hlo.structure import Interner
from xlacore.passes.fusion.column_blocks import join_column_blocks
from xlacore.passes.fusion.fusions import make_fusions
from xlacore.passes.fusion.groups import group_stages
from xlacore.passes.fusion.kernel_order import KernelOrder
from xlacore.passes.fusion.overlapped_tiles import join_stencils
from xlacore.passes.fusion.rules import FusionPolicy
from xlacore.passes.fusion.stages import choose_stages
from xlacore.passes.rewrite import in_every_region

__all__ = ["FusionPolicy", "fuse"]


def fuse(computation: HloComputation, policy: FusionPolicy) -> HloComputation:
    """Afterwards every kernel is a fusion, and equal kernels share one computation."""
    intern = Interner()

    def fuse_region(region: HloComputation) -> HloComputation:
        stages = choose_stages(region, policy)
        order = KernelOrder(region, stages, group_stages(region, stages, policy))
        if policy.enabled and policy.sums_column_blocks:
            join_column_blocks(order, stages, policy)
        if policy.enabled and policy.overlapped_tile_bytes:
            join_stencils(order, stages, policy)
        return make_fusions(region, stages, order, intern, policy.explains)

    return in_every_region(computation, fuse_region)
