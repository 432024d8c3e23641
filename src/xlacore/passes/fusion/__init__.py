"""Fusion: chooses what is stored and what is recomputed, and gathers the stored values into kernels."""

from __future__ import annotations

from xlacore.hlo.ir import HloComputation
from xlacore.hlo.structure import Interner
from xlacore.passes.fusion.groups import group_stages
from xlacore.passes.fusion.outline import outline
from xlacore.passes.fusion.rules import Policy
from xlacore.passes.fusion.stages import choose_stages
from xlacore.passes.rewrite import in_every_region

__all__ = ["Policy", "fuse"]


def fuse(computation: HloComputation, policy: Policy) -> HloComputation:
    """Afterwards every kernel is a fusion, and equal kernels share one computation."""
    intern = Interner()

    def fuse_region(region: HloComputation) -> HloComputation:
        stages = choose_stages(region, policy)
        return outline(region, stages, group_stages(region, stages, policy), intern)

    return in_every_region(computation, fuse_region)
