"""Pieces for algorithms over [batch, rows, columns] arrays.

A position is a Python integer in unrolled code and a term inside a loop. Shapes are static, so a
loop works on whole rows or columns and masks what it has not reached.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xlacore.element_type import F32, S32
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.term import Term
from xlacore.passes.expand.tracing import as_call, repeat

Position: TypeAlias = int | Term
ROWS, COLUMNS = 1, 2
BLOCK = 32


def is_unrolled(steps: int, matrices: Term) -> bool:
    """Straight-line code pays only while it stays in registers. A loop runs nearly as fast, and compiles sooner."""
    return steps <= 1 or (steps <= 4 and matrices.shape.size <= 64)


def matrix_expansion(algorithm: Callable[..., Sequence[Term]]) -> Callable[[Instruction], Instruction]:
    """The algorithm sees one batch dimension, at least f32, and never an empty first operand or result."""

    def build(*operands: Term, **attributes: Any) -> Term | Sequence[Term]:
        batch, element_type = operands[0].shape.dimensions[:-2], operands[0].element_type
        flat = [x.reshape((math.prod(batch), *x.shape.dimensions[len(batch) :])) for x in operands]
        results = algorithm(*(x.astype(F32) if element_type.is_narrow_float else x for x in flat), **attributes)
        results = [
            x.astype(element_type) if element_type.is_narrow_float and x.element_type is F32 else x for x in results
        ]
        results = [x.reshape(batch + x.shape.dimensions[1:]) for x in results]
        return results if len(results) > 1 else results[0]

    as_traced_call = as_call(build)

    def expansion(instruction: Instruction) -> Instruction:
        leaves = list(instruction.shape.leaves())
        if leaves[0].size:
            return as_traced_call(instruction)
        return compose.variadic([compose.full(0, leaf) for leaf in leaves])

    return expansion


def sweep(
    length: int, block: int, step: Callable[..., Sequence[Term]], *state: Term, backward: bool = False
) -> Sequence[Term]:
    """Runs `state = step(start, size, *state)` over consecutive blocks. Only the last may be smaller."""
    count, rest = divmod(length, block)
    result: Sequence[Term] = step(count * block, rest, *state) if rest and backward else state
    if not is_unrolled(count, state[0]):
        result = repeat(count, lambda i, *xs: step((count - 1 - i if backward else i) * block, block, *xs), *result)
    else:
        for i in range(count)[:: -1 if backward else 1]:
            result = step(i * block, block, *result)
    return step(count * block, rest, *result) if rest and not backward else result


def size_of(x: Term, dimension: int) -> int:
    return x.shape.dimensions[dimension]


def zeros(like: Term, sizes: Sequence[int]) -> Term:
    return Term(compose.full(0, like.shape.with_dimensions(sizes)))


def numbers(x: Term, dimension: int) -> Term:
    """The s32 position along one dimension, shaped to broadcast against `x`."""
    sizes = [size if d == dimension else 1 for d, size in enumerate(x.shape.dimensions)]
    return Term(compose.iota(S32, sizes, dimension))


def identity(like: Term) -> Term:
    ones = (numbers(like, ROWS) == numbers(like, COLUMNS)).astype(like.element_type)
    return ones.broadcast_to(like.shape.dimensions)


def _starts(x: Term, dimension: int, start: Position) -> list[Instruction]:
    position = start.instruction if isinstance(start, Term) else compose.scalar(start, S32)
    return [position if d == dimension else compose.scalar(0, S32) for d in range(x.shape.rank)]


def take(x: Term, dimension: int, start: Position, size: int) -> Term:
    if isinstance(start, int):
        return Term(compose.slice_in_dim(x.instruction, start, start + size, dimension))
    sizes = [size if d == dimension else whole for d, whole in enumerate(x.shape.dimensions)]
    return x.apply("dynamic-slice", *_starts(x, dimension, start), sizes=sizes)


def put(x: Term, dimension: int, start: Position, update: Term) -> Term:
    return update if update.shape == x.shape else x.apply("dynamic-update-slice", update, *_starts(x, dimension, start))


def conjugate(x: Term) -> Term:
    return x.apply("real").apply("complex", -x.apply("imag")) if x.element_type.is_complex else x


def transposed(x: Term) -> Term:
    return x.transpose((0, 2, 1))


def adjoint(x: Term) -> Term:
    return conjugate(transposed(x))


def real(x: Term) -> Term:
    return x.apply("real") if x.element_type.is_complex else x


def pivot_size(x: Term) -> Term:
    """What LAPACK chooses pivots by."""
    return abs(real(x)) + abs(x.apply("imag")) if x.element_type.is_complex else abs(x)


def divided_by_real(x: Term, divisor: Term) -> Term:
    if x.element_type.is_complex:
        return (x.apply("real") / divisor).apply("complex", x.apply("imag") / divisor)
    return x / divisor


def product(x: Term, y: Term) -> Term:
    if size_of(x, COLUMNS) == 1:
        return x * y
    return Term(compose.matmul(x.instruction, y.instruction, "HIGHEST"))
