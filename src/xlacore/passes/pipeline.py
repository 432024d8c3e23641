"""The passes that every native backend runs, in order."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from xlacore import progress
from xlacore.errors import InternalError, InvalidArgumentError, XlaError
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.verifier import verify
from xlacore.passes.activations import compare_after_maximum
from xlacore.passes.algorithms import choose_algorithms
from xlacore.passes.all_reduce_combiner import combine_all_reduces
from xlacore.passes.concatenation import assemble_in_place
from xlacore.passes.dead_state import drop_dead_state
from xlacore.passes.flatten import flatten
from xlacore.passes.fusion import Policy, fuse
from xlacore.passes.fusion.sharing import share_sliced_kernels
from xlacore.passes.live_ranges import shorten_live_ranges, without_barriers
from xlacore.passes.reductions import regroup_in_order, split_reduction
from xlacore.passes.rewrite import Rule, in_every_region, rewrite_instructions
from xlacore.passes.schedule import schedule
from xlacore.passes.simplify import simplify
from xlacore.passes.straight_lines import cut_straight_lines

Pass = Callable[[HloComputation], HloComputation]

# The rest bring the program into a form without which no code can be generated.
OPTIONAL_PASSES = (
    "simplify",
    "dead-state",
    "activations",
    "combine-all-reduces",
    "concatenate",
    "fuse",
    "share-slices",
    "live-ranges",
    "schedule",
)
_MOST_PASSES = 16  # Roughly, for the progress bar.


def _everywhere(rewrite: Pass) -> Pass:
    return functools.partial(in_every_region, rewrite=rewrite)


def _each_instruction(rule: Rule) -> Pass:
    return _everywhere(functools.partial(rewrite_instructions, rule=rule))


def _passes(module: HloModule, policy: Policy) -> Iterator[tuple[str, Pass]]:
    types = {leaf.element_type for shape in {i.shape for i in module.instructions()} for leaf in shape.leaves()}
    if any(t.is_small for t in types):
        from xlacore.passes.expand.small_types import store_as_bytes

        yield "small-types", store_as_bytes
    if any(t.is_complex for t in types):
        from xlacore.passes.expand.complex import split_complex

        yield "split-complex", split_complex
    yield "simplify", simplify
    yield "dead-state", _everywhere(drop_dead_state)
    yield "activations", _everywhere(compare_after_maximum)
    if module.config.replica_count > 1:
        yield "combine-all-reduces", _everywhere(combine_all_reduces)
    yield "algorithms", _everywhere(lambda c: choose_algorithms(c, policy.selects_directly, module.config.fast_math))
    if module.config.fast_math:
        yield "regroup", _each_instruction(regroup_in_order)
    yield "block-reductions", _each_instruction(lambda i: split_reduction(i, policy.block_terms))
    yield "concatenate", _each_instruction(assemble_in_place)
    yield "fuse", functools.partial(fuse, policy=policy)
    yield "share-slices", _everywhere(share_sliced_kernels)
    yield "live-ranges", _everywhere(shorten_live_ranges)
    yield "drop-barriers", _everywhere(without_barriers)
    yield "schedule", _everywhere(schedule)
    if policy.is_straight_line is not None:
        yield "straight-lines", _everywhere(functools.partial(cut_straight_lines, is_small=policy.is_straight_line))


def optimize(module: HloModule, policy: Policy) -> HloModule:
    """The fused and scheduled module, in the lowered form."""
    skipped = set(module.config.debug_options.disable_passes)
    if unknown := skipped - set(OPTIONAL_PASSES):
        raise InvalidArgumentError(f"the passes that can be skipped are {OPTIONAL_PASSES}; got {min(unknown)!r}")
    if "fuse" in skipped:
        skipped.remove("fuse")
        policy = dataclasses.replace(policy, enabled=False)
    progress.report(progress.Activity.OPTIMISING)
    _inspect(module, 0, "input")
    module = flatten(module)
    _inspect(module, 1, "flatten")
    for number, (name, run) in enumerate(_passes(module, policy), 2):
        progress.report(progress.Activity.OPTIMISING, number / _MOST_PASSES)
        if name in policy.rules_before:
            module = HloModule(module.name, _each_instruction(policy.rules_before[name])(module.entry), module.config)
        if name not in skipped:
            module = HloModule(module.name, run(module.entry), module.config)
            _inspect(module, number, name)
    progress.report(progress.Activity.GENERATING_CODE)
    return module


def _inspect(module: HloModule, number: int, name: str) -> None:
    options = module.config.debug_options
    if options.dump_to is not None:
        dump(module, f"{number}.{name}.hlo", str(module))
    if options.verify_passes:
        try:
            verify(module, allow_internal=True)
        except XlaError as error:
            raise InternalError(f"{module.name} is not valid after the pass {name}: {error}") from None


def dump(module: HloModule, suffix: str, text: str) -> None:
    """Writes one form of a module into the folder that its debug options name."""
    folder = Path(module.config.debug_options.dump_to or ".")
    name = "".join(c if c.isalnum() or c in "_-" else "_" for c in module.name[:100])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.{suffix}").write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidArgumentError(f"cannot dump to {folder}: {error.strerror}") from None
