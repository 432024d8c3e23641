"""Whole random programs, and the table of every step for every element type."""

import random

from support import program_steps  # noqa: F401 - It fills STEPS.
from support.platforms import Output, Program, client_for
from support.program_pool import STEPS, Pool, preferred_types, random_step

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu.passes import cpu_passes
from xlacore.backends.cpu.targets import jit_machine
from xlacore.hlo.ir import operands_of, post_order
from xlacore.passes.pass_manager import optional_names

OPTIONAL_PASSES = optional_names(cpu_passes(jit_machine(None)))


def _pool(seed, types, limit, **options):
    return Pool(
        random.Random(seed), xc.ComputationBuilder(client_for("interpreter"), "random"), types, limit, **options
    )


def _finished(pool, results):
    """`results` holds (op, Output) pairs."""
    root = ops.tuple(pool.builder, *(op for op, _ in results))
    return Program(pool.builder.build(root), pool.arguments, [output for _, output in results])


def random_program(seed, steps, limit=None, types=None):
    """With one seed, a program of more steps extends one of fewer. `limit` is about the most elements in an array."""
    choices = random.Random(seed)
    types = types or preferred_types(choices)
    pool = _pool(seed, types, limit or choices.choice((20, 20, 300, 300, 3000, 3000, 3000, 200_000)))
    for _ in range(steps):
        random_step(pool)
    # What nothing uses is a result, so little is dead and much can fuse. So are a few others, some of them twice.
    ends = [x.instruction for x in pool.values] + [x.instruction for x, _ in pool.rounded]
    used = {operand for instruction in post_order(ends, operands_of) for operand in instruction.operands}
    kept = [x for x in pool.values if x.instruction not in used] + pool.subset(pool.values, 0.08)
    program = _finished(pool, [(x, Output(f"result {n}, {x!r}")) for n, x in enumerate(kept)] + pool.rounded)
    program.donate = pool.subset(range(len(pool.arguments)), choices.choice((0, 0.5, 1)))
    if choices.random() < 0.2:
        shapes = program.computation.hlo.root.shape.elements
        program.result_layout = xc.Shape.tuple(
            *(s if s.is_tuple else xc.Shape.array(s.dtype, s.dimensions, pool.shuffled(range(s.rank))) for s in shapes)
        )
    if choices.random() < 0.15:
        program.disable_passes = tuple(pool.subset(OPTIONAL_PASSES, 0.4))
    program.counts_as_large = choices.random() < 0.3
    return program


def structural_program(element_type, steps=tuple(STEPS), seed=0, edges=0.1):
    """Each step once, on its own parameters of that type if it accepts them."""
    pool, results = _pool(f"{element_type} {seed}", [element_type], 300, edges=edges), []
    for step in steps:
        pool.values = []
        step(pool)
        results += [(x, Output(f"{step.__name__}, {x!r}")) for x in pool.values if x.instruction.operands]
    return _finished(pool, results + pool.rounded)
