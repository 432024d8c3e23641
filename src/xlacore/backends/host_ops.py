"""Runs the ops that generated code leaves to the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlacore._ext.copying import copy_array
from xlacore._ext.pool import ThreadPool
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import Instruction
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.literal import Array


def run_on_host(
    evaluator: Evaluator, pool: ThreadPool, instruction: Instruction, operands: list[Array], results: list[Array]
) -> None:
    leaves = iter(operands)
    values = [from_leaves(operand.shape, leaves) for operand in instruction.operands]
    evaluator.environment.destinations = results
    try:
        value = instruction.definition.evaluate(evaluator, instruction, values)
    finally:
        evaluator.environment.destinations = None
    store(value, results, pool)


def store(value: Any, results: list[Array], pool: ThreadPool) -> None:
    for destination, leaf in zip(results, leaves_of(value), strict=True):
        if leaf is not destination:
            copy_array(destination, np.asarray(leaf), pool)
