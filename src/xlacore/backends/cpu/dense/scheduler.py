"""Schedules a dot or a convolution: the register tile first, then the blocks, and from those the rest.

`relu(x @ w)` on f32[1024,1024] with AVX-512 takes tiles of 6 rows by 64 columns. `w` is packed, since its rows lie
4 KiB apart and each is read by 171 tiles; `x` is read in place. A sum is three chains of 342 terms, after which the
tile goes through the epilogue into the result.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cpu.dense.blocking import Blocking, choose_blocking, for_all_cores, with_same_sums
from xlacore.backends.cpu.dense.contraction import Axis, Contraction, volume
from xlacore.backends.cpu.dense.microkernel import Factor, Microkernel, Size
from xlacore.backends.cpu.dense.operations import convolution_contraction, dot_contraction
from xlacore.backends.cpu.dense.panels import Panel, lay_out_panel
from xlacore.backends.cpu.dense.prefetching import NextBlock, choose_next_block, prefetches_columns, prefetches_epilogue
from xlacore.backends.cpu.dense.tiling import (
    CALL_CYCLES,
    MAX_ROWS,
    Tiling,
    packed_operands,
    ranked_tilings,
    without_clipping,
)
from xlacore.backends.cpu.dense.weight_check import WeightCheck, plan_weight_check
from xlacore.backends.cpu.loops.vectorising import registers_side_by_side
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.hlo.index import Index, Symbol
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div
from xlacore.passes.fusion.rules import operation_cost

_EPILOGUE_CYCLES = 1  # For one instruction on one vector.
_ADDING_CYCLES = 3  # For one vector of one share.
_LONG_LOOP = 32  # Of so many terms, a microkernel loses nothing by taking its sizes as arguments.
_COLD_SHARE = 0.05  # The loops around the microkernel are not optimised if they take less of the time than this.
_COSTLY_BLOCKS = 1.2  # Fetching and idle threads alone add about this to a tiling's price.
_NEAR_TIE = 1.2  # Packing an operand again for each block seldom adds more.
_CLEAR_GAIN = 0.97  # Estimates that are closer than this say nothing.
_OTHER_TILINGS = 4  # That are listed as alternatives. Later ones are seldom within a fifth of the best.


class VaryingCount(NamedTuple):
    """The count of a microkernel's loop: the length of this call's chain along an axis, times a number."""

    axis: Axis
    times: int = 1


class WrappedRow(NamedTuple):
    """The distance from a register tile's first row to a later one, in the operand with these strides."""

    number: int
    strides: Mapping[Axis, int]


@dataclass(frozen=True, eq=False, repr=False)
class DenseSchedule(Schedule):
    """A task is one block of the kept axes and one share of the sum. A second section adds up several shares."""

    contraction: Contraction
    tiling: Tiling
    blocking: Blocking
    panels: Sequence[Panel | None]  # For each operand, unless it is read in place.
    next_block: NextBlock | None
    prefetches_epilogue: bool
    epilogue_lanes: int
    microkernel: Microkernel
    writes_result: bool  # Whether the microkernel does. If not, its sums pass through the stack and the epilogue.
    is_cold: bool
    weight_check: WeightCheck | None  # If there is one, its section comes first.

    def describe(self) -> Iterator[str]:
        tiling, blocking = self.tiling, self.blocking
        kept = [axis for axis in blocking.tile if not axis.is_summed]
        summed = [axis for axis in blocking.tile if axis.is_summed]
        names = {axis: f"{'r' if axis.is_summed else 'i'}{k}" for axes in (kept, summed) for k, axis in enumerate(axes)}
        yield "for " + ", ".join(f"{name} < {axis.size}" for axis, name in names.items())
        shares = f", in {blocking.shares} shares of the sum" if blocking.shares > 1 else ""
        yield f"blocks of {' x '.join(str(blocking.block[axis]) for axis in names)}{shares}"
        yield (
            f"register tiles of {tiling.rows} along {names[tiling.row_axis]} by {tiling.columns} along "
            f"{names[tiling.column_axis]}, {tiling.lanes} lanes along {names[tiling.lane_axis]}, "
            f"chains of {math.prod(blocking.tile[axis] for axis in summed)} terms"
        )
        if wrap := tiling.wrap:
            yield f"rows wrap over {wrap.extent} along {names[wrap.axis]}, as {wrap.tiles} register tiles"
        if tiling.clipped:
            yield f"passes over the padding along {', '.join(names[span.tap] for span in tiling.clipped if span.tap)}"
        if self.contraction.mirrored:
            yield "computes one triangle, and mirrors it"
        for side, panel, factor in zip(("lhs", "rhs"), self.panels, self.microkernel.factors, strict=True):
            if panel is None:
                yield f"{side} is read in place{', and prefetched' * factor.prefetches}"
            else:
                kibibytes = panel.size * self.contraction.type.itemsize / 1024
                yield f"{side} is {'transposed and ' * panel.transposes}packed into {kibibytes:.3g} KiB"
        if self.next_block:
            is_lhs = self.next_block.operand is self.contraction.operands[0]
            yield f"the next block of {'lhs' if is_lhs else 'rhs'} is prefetched"


def schedule_dense(fusion: Instruction, machine: Machine) -> Iterator[DenseSchedule]:
    hero = hero_of(fusion)
    restate = dot_contraction if hero.opcode == "dot" else convolution_contraction
    contraction = restate(fusion["computation"], hero, machine.target)
    others = ranked_tilings(contraction, machine)
    if hero.opcode == "dot" and _has_short_axes(contraction, others[0], machine):
        joined = dot_contraction(fusion["computation"], hero, machine.target)
        if joined.join_short_axes() and (ranked := ranked_tilings(joined, machine))[0].cycles < others[0].cycles:
            contraction, others = joined, ranked
    best, packed, blocking = _best_with_blocks(contraction, others, machine)
    best, blocking = for_all_cores(blocking, contraction, best, packed, machine)
    yield _schedule(fusion, machine, contraction, best, packed, blocking)

    packings = itertools.product(*[(True,) if must else (False, True) for must in best.must_pack])
    options = [(best, packed) for packed in packings]
    alike = [tiling for tiling in others if tiling != best and _spread_of_terms(tiling) == _spread_of_terms(best)]
    options += [(tiling, packed_operands(contraction, tiling, machine)) for tiling in alike[:_OTHER_TILINGS]]
    for tiling, packed in options:
        if other := with_same_sums(blocking, contraction, tiling, packed, machine):
            yield _schedule(fusion, machine, contraction, tiling, packed, other)


def _has_short_axes(contraction: Contraction, best: Tiling, machine: Machine) -> bool:
    """Whether it has more axes than a product of matrices, and the multipliers would be idle half the time."""
    least = volume(contraction.axes) / (machine.lanes(contraction.type) * machine.throughput.multiply_adds)
    return len(contraction.axes) > 3 and best.cycles > 2 * least


def _best_with_blocks(
    contraction: Contraction, ranked: Sequence[Tiling], machine: Machine
) -> tuple[Tiling, tuple[bool, ...], Blocking]:
    """A tiling's price has each operand packed once. If its blocks add much to that, simpler ones get a hearing."""

    def blocked(tiling: Tiling) -> tuple[Tiling, tuple[bool, ...], Blocking]:
        packed = packed_operands(contraction, tiling, machine)
        return tiling, packed, choose_blocking(contraction, tiling, packed, machine)

    first, _, blocking = chosen = blocked(ranked[0])
    if blocking.cycles < _COSTLY_BLOCKS * first.cycles:
        return chosen
    near = [tiling for tiling in ranked if tiling.cycles < _NEAR_TIE * first.cycles]
    rivals = [tiling for tiling in near if sum(tiling.must_pack) < sum(first.must_pack)][:1]
    rivals += [without_clipping(first)] if first.clipped else []
    best = min(map(blocked, rivals), key=lambda each: each[-1].cycles, default=chosen)
    return best if best[-1].cycles < _CLEAR_GAIN * blocking.cycles else chosen


def _spread_of_terms(tiling: Tiling) -> tuple[Axis, int] | None:
    return (tiling.lane_axis, tiling.lanes) if tiling.lane_axis.is_summed else None


def _schedule(
    fusion: Instruction,
    machine: Machine,
    contraction: Contraction,
    tiling: Tiling,
    packed: Sequence[bool],
    blocking: Blocking,
) -> DenseSchedule:
    computation: HloComputation = fusion["computation"]
    hero, width = hero_of(fusion), machine.lanes(contraction.type)
    panels = [
        lay_out_panel(operand, blocking.block, tiling.lane_axis, tiling.lanes, width) if is_packed else None
        for operand, is_packed in zip(contraction.operands, packed, strict=True)
    ]
    writes_result = is_one_chain(blocking) and _sums_are_the_result(contraction, tiling, hero, computation.root)
    next_block = choose_next_block(contraction, tiling, blocking, panels, machine)
    microkernel = _microkernel(machine, contraction, tiling, blocking, panels, next_block, writes_result)

    vectors, tiles = hero.shape.size / tiling.sum_lanes, hero.shape.size / (tiling.rows * tiling.columns)
    operations = sum(operation_cost(i) for i in computation.instructions if i.definition.elementwise)
    epilogue = vectors * _EPILOGUE_CYCLES * operations
    outside_microkernel = epilogue + blocking.packing_cycles + tiles * CALL_CYCLES
    outside_microkernel += 0 if writes_result else tiles * tiling.registers * tiling.store_cycles
    blocks = math.prod(ceil_div(axis.size, blocking.block[axis]) for axis in blocking.order)
    sections: tuple[Section, ...] = (Section(blocks, blocking.cycles + epilogue),)
    if blocking.shares > 1:
        adding = blocking.shares * vectors * _ADDING_CYCLES
        sections = Section(blocks * blocking.shares, blocking.cycles), Section(blocks, adding + epilogue)
    is_cold = outside_microkernel < _COLD_SHARE * blocking.cycles
    prefetches = blocking.shares == 1 and prefetches_epilogue(contraction, tiling, machine)
    if check := plan_weight_check(contraction, machine) if tiling.clipped else None:
        sections = check.section, *sections
    return DenseSchedule(
        sections,
        contraction,
        tiling,
        blocking,
        panels,
        next_block,
        prefetches,
        _epilogue_lanes(tiling, registers_side_by_side(machine, operations, hero.shape.size, is_repeated=False)),
        microkernel,
        writes_result,
        is_cold,
        check,
    )


def _epilogue_lanes(tiling: Tiling, most_vectors: int) -> int:
    """A row's vectors go side by side, as far as they divide it."""
    lanes = tiling.sum_lanes
    while tiling.columns % (2 * lanes) == 0 and 2 * lanes <= most_vectors * tiling.sum_lanes:
        lanes *= 2
    return lanes


def is_one_chain(blocking: Blocking) -> bool:
    return all(extent == axis.size for axis, extent in blocking.tile.items() if axis.is_summed)


def sums_row_stride(tiling: Tiling) -> int:
    """Of a tile of sums on the stack."""
    return max(tiling.columns, tiling.sum_lanes)


def _sums_are_the_result(contraction: Contraction, tiling: Tiling, hero: Instruction, root: Instruction) -> bool:
    while root.opcode in ("reshape", "transpose"):
        root = root.operands[0]
    result, anywhere = contraction.result, {axis: Index.of(Symbol(0, axis.size - 1)) for axis in contraction.kept}
    return (
        root is hero
        and not (contraction.mirrored or tiling.wrap)
        and result.conversions == (contraction.type,)
        and result.strides.get(tiling.column_axis, 1) == 1
        and not result.read(anywhere).guard
    )


def _microkernel(
    machine: Machine,
    contraction: Contraction,
    tiling: Tiling,
    blocking: Blocking,
    panels: Sequence[Panel | None],
    next_block: NextBlock | None,
    writes_result: bool,
) -> Microkernel:
    strides = [(panel or operand).strides for operand, panel in zip(contraction.operands, panels, strict=True)]
    if next_block:
        strides.append(next_block.steps)
    counts, steps = zip(*_loops_over_terms(tiling, blocking, strides), strict=True)
    wraps = [bool(tiling.wrap) and tiling.row_axis in each for each in strides]
    factors = tuple(
        Factor(
            (contraction.type,) if panel else operand.conversions,
            0 if wraps[side] else strides[side].get(tiling.row_axis, 0),
            strides[side].get(tiling.column_axis, 0),
            tuple(each[side] for each in steps),
            panel is None and prefetches_columns(operand, tiling, steps[-1][side], machine),
            tuple(WrappedRow(row, strides[side]) for row in range(1, tiling.rows) if wraps[side]),
        )
        for side, (operand, panel) in enumerate(zip(contraction.operands, panels, strict=True))
    )
    lane_axis, last = tiling.lane_axis, counts[-1]
    is_general = (
        not lane_axis.is_summed
        and tiling.rows <= MAX_ROWS
        and tiling.columns % machine.lanes(contraction.type) == 0
        and all(factor.column in (0, 1) for factor in factors)
        and (last if isinstance(last, int) else blocking.tile[last.axis] * last.times) >= _LONG_LOOP
    )
    return Microkernel(
        factors,
        tiling.rows,
        tiling.columns,
        tiling.lanes,
        sums_lanes=lane_axis.is_summed,
        counts=counts,
        row_stride=contraction.result.strides.get(tiling.row_axis, 0) if writes_result else sums_row_stride(tiling),
        is_ragged=lane_axis.is_summed and lane_axis.size % tiling.lanes != 0,
        may_be_empty=bool(contraction.phases or tiling.clipped),
        product=contraction.product,
        is_general=is_general,
        ahead=tuple(each[-1] for each in steps) if next_block else (),
    )


def has_short_chains(blocking: Blocking, axis: Axis) -> bool:
    """Whether the last chain in some block along a summed axis is shorter than the rest."""
    block, chain = blocking.block[axis], blocking.tile[axis]
    return block % chain != 0 or axis.size % block % chain != 0


def _loops_over_terms(
    tiling: Tiling, blocking: Blocking, strides: Sequence[Mapping[Axis, int]]
) -> list[tuple[Size, list[int]]]:
    """Each loop's count, and each operand's step in it. A loop that continues the one inside it joins that."""
    loops: list[tuple[Size, list[int]]] = []
    for axis, count in blocking.tile.items():
        if not axis.is_summed:
            continue
        steps = [each[axis] for each in strides]
        if axis.limit or has_short_chains(blocking, axis) or any(span.tap is axis for span in tiling.clipped):
            loops.append((VaryingCount(axis), steps))
        elif count > 1 and loops and loops[-1][1] == [step * count for step in steps]:
            outer = loops[-1][0]
            loops[-1] = outer * count if isinstance(outer, int) else outer._replace(times=outer.times * count), steps
        elif count > 1:
            loops.append((count, steps))
    return loops or [(1, [0] * len(strides))]
