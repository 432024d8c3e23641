"""The GPU's passes, in order, and the rewrites that are its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from xlacore.backends.cuda.contractions import lower_contraction
from xlacore.backends.cuda.transforms import as_forward_fft
from xlacore.codegen.registers import runs_in_registers
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.reducers import is_order_free
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes import pipeline
from xlacore.passes.algorithms.sorts import values_by_order
from xlacore.passes.fusion.rules import FusionPolicy, HeroRule
from xlacore.passes.pass_manager import Pass, on_each_instruction

_HEROES = {
    "dynamic-update-slice": HeroRule(reads_once=True),
    "scatter": HeroRule(reads_once=True),
    "reduce-window": HeroRule(has_epilogue=True),
    "select-and-scatter": HeroRule(),
    "scan": HeroRule(reads_once=True),
    "sort": HeroRule(reads_once=True),
    "order": HeroRule(reads_once=True),
}
_ROW_TERMS, _COLUMN_TERMS = 4096, 256
_ENOUGH_BLOCKS, _MOST_PARTS = 128, 512


# Whether "cublas" or "cufft" may be called. Without them, dots are generated and transforms run on the host.
HasLibrary = Callable[[str], bool]


def cuda_passes(has_library: HasLibrary, standalone: bool = False, explains: bool = False) -> list[Pass]:
    """For one compile. A `standalone` program, as in a file of PTX, calls nothing on the host."""
    has_cublas = functools.partial(has_library, "cublas")
    policy = FusionPolicy(
        runs_directly=functools.partial(_runs_serially, set()),
        heroes=_HEROES,
        row_bytes=33 * 1024,
        parallel_rows=_ENOUGH_BLOCKS // 2,
        serial_elements=1 << 17,
        explains=explains,
    )
    return [
        *([] if standalone else [pipeline.LAPACK]),
        pipeline.FLATTEN,
        pipeline.SMALL_TYPES,
        Pass("forward-fft", on_each_instruction(lambda i: _for_cufft(i, has_library)), when=pipeline.has_complex),
        pipeline.SPLIT_COMPLEX,
        Pass("expand-segment-sums", on_each_instruction(_without_segment_sums)),
        pipeline.SIMPLIFY,
        pipeline.DEAD_STATE,
        pipeline.ACTIVATIONS,
        pipeline.COMBINE_ALL_REDUCES,
        Pass("lower-contractions", on_each_instruction(lambda i: lower_contraction(i, has_cublas))),
        pipeline.algorithms(selects_directly=False),
        pipeline.REGROUP,
        pipeline.split_extremes(_extreme_terms),
        Pass("sort-by-order", on_each_instruction(values_by_order)),
        pipeline.block_reductions(_block_terms),
        pipeline.CONCATENATE,
        pipeline.FILLS,
        pipeline.fuse(policy),
        pipeline.SHARE_SLICES,
        pipeline.LIVE_RANGES,
        pipeline.DROP_BARRIERS,
        pipeline.SCHEDULE,
    ]


def _for_cufft(instruction: Instruction, has_library: HasLibrary) -> Instruction | None:
    return as_forward_fft(instruction) if instruction.opcode == "fft" and has_library("cufft") else None


def _without_segment_sums(instruction: Instruction) -> Instruction | None:
    if instruction.opcode != "segment-sums":
        return None
    from xlacore.passes.expand.irregular import segment_sums_by_scatter

    return segment_sums_by_scatter(instruction)


def _runs_serially(
    reduced: set[Instruction], instruction: Instruction, is_stored: Callable[[Instruction], bool]
) -> bool:
    """Small arrays that come from a large reduction stay in its kernel, where a kernel of their own would cut it."""
    is_small = runs_in_registers(instruction, is_stored)
    if instruction.opcode == "reduce" and not is_small:
        reduced.add(instruction)
    elif is_small and instruction.shape.size > 1 and not reduced.isdisjoint(instruction.operands):
        reduced.add(instruction)
        return False
    return is_small


def _sharing(x: Instruction, dimensions: Sequence[int]) -> tuple[int, int, bool]:
    """A reduction's terms, how many of them suit one block, and whether its results alone keep the GPU busy."""
    sizes = x.shape.dimensions
    terms = math.prod(sizes[d] for d in dimensions)
    is_column = math.prod(sizes[max((d for d in dimensions if sizes[d] > 1), default=0) + 1 :]) >= 8
    is_busy = x.shape.size >= terms * _ENOUGH_BLOCKS * (256 if is_column else 1)
    return terms, _COLUMN_TERMS if is_column else _ROW_TERMS, is_busy


def _block_terms(x: Instruction, dimensions: Sequence[int], opcode: str) -> int | None:
    """One block reduces all of a result's terms, unless that would leave the GPU idle or a sum inexact."""
    terms, block, is_busy = _sharing(x, dimensions)
    if is_busy:
        if is_order_free(compose.binary_computation(opcode, x.shape.element_type)):
            return None
        block *= 2
    return block if terms > 2 * block else None


def _extreme_terms(x: Instruction, dimensions: Sequence[int]) -> int | None:
    terms, block, is_busy = _sharing(x, dimensions)
    return None if is_busy or terms <= 8 * block else round_up(ceil_div(terms, _MOST_PARTS), block)
