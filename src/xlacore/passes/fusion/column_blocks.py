"""Joins the sums of a large matrix's columns to a kernel that passes over its rows, so that it is read once.

A long sum over rows has been cut into blocks: `x.sum(0)` of f32[4096,256] first reduces f32[64,64,256] to
f32[64,256]. Each block is 64 consecutive rows, which it adds in order. A kernel that takes a few rows at a time can
add those to the block's sums while they are in cache, if all of a block's rows go to one task. So `(A @ x) @ A`, the
gradient of a regression, and that of a layer norm each make one pass. A sum of everything, such as a loss or a norm,
is cut into blocks of rows too, and joins the kernel that computes its terms in the same way.
"""

from __future__ import annotations

from xlacore.cancelling import check_cancelled
from xlacore.hlo.indexing import Read, Trace, free_point
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_div
from xlacore.passes.fusion.groups import Group, reason_against_tiles
from xlacore.passes.fusion.kernel_order import KernelOrder
from xlacore.passes.fusion.rules import MAX_FUSED_OPERATIONS, FusionPolicy, is_long_reduce
from xlacore.passes.fusion.stages import Stages

_LEAST_BLOCKS = 16  # Each is a task, and with fewer the threads would wait for the last.
_MAX_READERS = 16  # Of one array, that are tried as partners. That keeps the pass linear.


def is_column_block(stage: Instruction, rows: int, block_rows: int) -> bool:
    """Whether it reduces each block of so many consecutive rows, of that many in all."""
    if not is_long_reduce(stage) or not stage.shape.is_array or stage["dimensions"][0] != 1:
        return False
    return bool(stage.operands[0].shape.dimensions[:2] == (ceil_div(rows, block_rows), block_rows))


def join_column_blocks(order: KernelOrder, stages: Stages, policy: FusionPolicy) -> None:
    for columns in order.in_order(order.groups.values()):
        check_cancelled()
        stage = columns.stages[0]
        if stage.opcode != "reduce" or order.groups[stage] is not columns:
            continue
        terms = stage.operands[0].shape
        if terms.nbytes < policy.far_bytes or terms.rank < 2 or terms.dimensions[0] < _LEAST_BLOCKS:
            continue
        blocks, block_rows = terms.dimensions[:2]
        if not all(is_column_block(each, blocks * block_rows, block_rows) for each in columns.stages):
            continue
        by_row = _read_by_row(columns, block_rows)
        for partner in _partners(order, columns, by_row, policy):
            if _can_take(partner, columns, by_row, stages, policy) and (merged := order.merge(partner, columns)):
                merged.shared, merged.block_rows = partner.shared[:1], block_rows
                break


def _read_by_row(columns: Group, block_rows: int) -> set[Instruction]:
    """The inputs of which each term reads only its own row."""
    by_row, elsewhere = set[Instruction](), set[Instruction]()
    for stage in columns.stages:
        point = free_point(stage.operands[0].shape.dimensions)
        trace = Trace({*columns.inputs, *columns.stages})
        for read in trace.follow(Read(stage.operands[0], point), Read(stage.operands[1], ())).reads:
            (by_row if read.point[:1] == (point[0] * block_rows + point[1],) else elsewhere).add(read.operand)
    return set() if elsewhere.union(by_row).intersection(columns.stages) else by_row - elsewhere


def _partners(order: KernelOrder, columns: Group, by_row: set[Instruction], policy: FusionPolicy) -> list[Group]:
    """The groups that write or read one of its large arrays, the latest first."""
    arrays = [x for x in columns.inputs if x in by_row and x.shape.nbytes >= policy.far_bytes]
    nodes = [node for x in arrays for node in (order.groups.get(x), *order.readers(x)[:_MAX_READERS])]
    return order.in_order(node for node in nodes if isinstance(node, Group) and node is not columns)[::-1]


def _can_take(partner: Group, columns: Group, by_row: set[Instruction], stages: Stages, policy: FusionPolicy) -> bool:
    last, block_rows = partner.stages[-1], columns.stages[0].operands[0].shape.dimensions[1]
    if stages.kinds[last] != "loops" or not last.shape.is_array or not partner.shared:
        return False
    rows = partner.shared[0]
    if partner.block_rows not in (0, block_rows) or not is_column_block(columns.stages[0], rows, block_rows):
        return False
    row_stages = [stage for stage in partner.stages if not is_column_block(stage, rows, block_rows)]
    handed = [x for x in columns.inputs if x in partner.body]
    return (
        len(partner.body) + len(columns.body) <= MAX_FUSED_OPERATIONS
        and all(x in by_row and x in row_stages for x in handed)
        and partner.inputs.keys().isdisjoint(columns.stages)
        and not reason_against_tiles(row_stages, (rows,), policy)
    )
