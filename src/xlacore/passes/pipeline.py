"""The passes that native backends share. Each backend lists those that it runs, in its own `passes.py`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.passes import fusion
from xlacore.passes.activations import compare_after_maximum
from xlacore.passes.algorithms import choose_algorithms
from xlacore.passes.all_reduce_combiner import combine_all_reduces
from xlacore.passes.concatenation import assemble_in_place
from xlacore.passes.dead_state import drop_dead_state
from xlacore.passes.fills import fill_for_each_update
from xlacore.passes.flatten import flatten
from xlacore.passes.fusion.sharing import share_sliced_kernels
from xlacore.passes.library_calls import use_lapack
from xlacore.passes.live_ranges import shorten_live_ranges, without_barriers
from xlacore.passes.pass_manager import Pass, on_each_instruction, on_each_region, on_entry
from xlacore.passes.reductions import regroup_in_order, split_extreme, split_reduction
from xlacore.passes.simplify import simplify
from xlacore.passes.straight_lines import cut_straight_lines
from xlacore.passes.update_order import order_updates


def has_small_types(module: HloModule) -> bool:
    return any(element_type.is_small for element_type in module.element_types)


def has_complex(module: HloModule) -> bool:
    return any(element_type.is_complex for element_type in module.element_types)


def _store_as_bytes(entry: HloComputation) -> HloComputation:
    from xlacore.passes.expand.small_types import store_as_bytes

    return store_as_bytes(entry)


def _split_complex(entry: HloComputation) -> HloComputation:
    from xlacore.passes.expand.complex import split_complex

    return split_complex(entry)


LAPACK = Pass("lapack", use_lapack)
FLATTEN = Pass("flatten", flatten)
SMALL_TYPES = Pass("small-types", on_entry(_store_as_bytes), when=has_small_types)
SPLIT_COMPLEX = Pass("split-complex", on_entry(_split_complex), when=has_complex)
SIMPLIFY = Pass("simplify", on_entry(simplify), optional=True)
DEAD_STATE = Pass("dead-state", on_each_region(drop_dead_state), optional=True)
ACTIVATIONS = Pass("activations", on_each_region(compare_after_maximum), optional=True)
COMBINE_ALL_REDUCES = Pass(
    "combine-all-reduces",
    on_each_region(combine_all_reduces),
    optional=True,
    when=lambda module: module.config.replica_count > 1,
)
REGROUP = Pass("regroup", on_each_instruction(regroup_in_order), when=lambda module: module.config.fast_math)
FILLS = Pass("fills", on_each_region(fill_for_each_update), optional=True)
CONCATENATE = Pass("concatenate", on_each_instruction(assemble_in_place), optional=True)
SHARE_SLICES = Pass("share-slices", on_each_region(share_sliced_kernels), optional=True)
LIVE_RANGES = Pass("live-ranges", on_each_region(shorten_live_ranges), optional=True)
DROP_BARRIERS = Pass("drop-barriers", on_each_region(without_barriers))
SCHEDULE = Pass("schedule", on_each_region(order_updates), optional=True)


def algorithms(selects_directly: bool) -> Pass:
    """`selects_directly`: whether the `order` kernel is fastest alone wherever `sorts.is_short_selection` holds."""

    def run(module: HloModule) -> HloModule:
        return on_each_region(lambda c: choose_algorithms(c, selects_directly, module.config.fast_math))(module)

    return Pass("algorithms", run)


def block_reductions(block_terms: Callable[[Instruction, Sequence[int], str], int | None]) -> Pass:
    """`block_terms(operand, dimensions, opcode)` says how many terms of a reduction go first, if not all."""
    return Pass("block-reductions", on_each_instruction(lambda reduce: split_reduction(reduce, block_terms)))


def split_extremes(part_terms: Callable[[Instruction, Sequence[int]], int | None]) -> Pass:
    """`part_terms(values, dimensions)` says how many terms each part of an argmax has, if it is to have parts."""
    return Pass("split-extremes", on_each_instruction(lambda reduce: split_extreme(reduce, part_terms)))


def fuse(policy: fusion.FusionPolicy) -> Pass:
    """Disabled, it still gives every op a kernel of its own."""
    return Pass(
        "fuse",
        on_entry(lambda entry: fusion.fuse(entry, policy)),
        optional=True,
        fallback=on_entry(lambda entry: fusion.fuse(entry, dataclasses.replace(policy, enabled=False))),
    )


def straight_lines(is_small: Callable[[Instruction], bool]) -> Pass:
    """`is_small` tells the instructions that may move into a function of their own."""
    return Pass("straight-lines", on_each_region(lambda region: cut_straight_lines(region, is_small)))
