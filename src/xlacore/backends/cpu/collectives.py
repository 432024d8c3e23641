"""Small collectives, which one replica of each group runs for all: see `_ext/gathering.pyx`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.pool import ThreadPool
from xlacore.backends.host_ops import store
from xlacore.errors import InvalidArgumentError
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.collectives import COLLECTIVES, groups_of, part_in
from xlacore.literal import Array

_MOST_BYTES = 64 << 10  # Above this, it repays waking each replica to copy its own result.


def group_table(sites: Sequence[Instruction], replica_count: int) -> NDArray[np.int32]:
    """The number of each replica's group at each host site, or -1 where that is no small collective."""
    table = np.full((len(sites), replica_count), -1, np.int32)
    for row, site in zip(table, sites, strict=True):
        if site.opcode in COLLECTIVES and site.shape.nbytes <= _MOST_BYTES:
            with contextlib.suppress(InvalidArgumentError):  # It is raised if the site is ever reached.
                for number, group in enumerate(groups_of(site, replica_count)):
                    row[list(group)] = number
    return table


def run_for_group(
    evaluator: Evaluator,
    pool: ThreadPool,
    instruction: Instruction,
    buffers: dict[int, tuple[list[Array], list[Array]]],
) -> None:
    """`buffers` has the operands and the results of each replica in this one's group."""
    collective = part_in(evaluator, instruction, buffers[evaluator.environment.replica_id][0])
    values = collective.combine([buffers[replica][0] for replica in collective.group])
    for replica, value in zip(collective.group, values, strict=True):
        store(value, buffers[replica][1], pool)
