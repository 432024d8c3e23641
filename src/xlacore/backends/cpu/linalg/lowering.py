"""Restates factorisations and solves as `linalg` ops. Padding and transposing around them fuse with other work."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from xlacore.backends.cpu.linalg.scheduler import padded_length
from xlacore.backends.cpu.machine import Machine
from xlacore.element_type import S32, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.passes.expand.factorisations import steps_of, tridiagonal_by
from xlacore.passes.expand.matrices import (
    COLUMNS,
    ROWS,
    identity,
    matrix_expansion,
    numbers,
    real,
    size_of,
    transposed,
    zeros,
)
from xlacore.shape import Shape


@functools.cache
def lowering(opcode: str, machine: Machine) -> Callable[[Instruction], Instruction]:
    return matrix_expansion(getattr(Lowering(machine), opcode.replace("-", "_")))


def _parts(x: Term) -> list[Instruction]:
    return [make(part, x.instruction) for part in ("real", "imag")] if x.element_type.is_complex else [x.instruction]


def _room(a: Term, count: int, element_type: ElementType | None = None) -> Term:
    """For so many pivots or scales of each matrix."""
    return Term(make("undefined", shape=Shape.array(element_type or a.element_type, (size_of(a, 0), count))))


class Lowering:
    """It has a method for each op."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def _padded(self, x: Term, algorithm: str) -> Term:
        length = size_of(x, COLUMNS)
        extra = padded_length(length, x.element_type.real, self._machine, algorithm) - length
        return Term(compose.pad_in_dim(x.instruction, compose.scalar(0, x.element_type), COLUMNS, 0, extra))

    def _run(self, algorithm: str, updated: Sequence[Term], read: Sequence[Term] = (), **flags: bool) -> list[Term]:
        """What becomes of the updated arrays. The first of them is padded meanwhile."""
        first, columns = updated[0], size_of(updated[0], COLUMNS)
        written = [part for x in (self._padded(first, algorithm), *updated[1:]) for part in _parts(x)]
        attributes = {"algorithm": algorithm, "columns": columns, "parts": len(_parts(first)), "updated": len(written)}
        result = make("linalg", *written, *(part for x in read for part in _parts(x)), **attributes, **flags)
        parts = map(Term, compose.arrays_of(result))
        joined = [
            next(parts).apply("complex", next(parts)) if x.element_type.is_complex else next(parts) for x in updated
        ]
        return [joined[0][:, :, :columns], *joined[1:]]

    def cholesky(self, a: Term, lower: bool) -> list[Term]:
        (factor,) = self._run("cholesky", [transposed(a) if lower else a])
        last, depth = real(factor[:, -1:, -1:]), numbers(a, ROWS) - numbers(a, COLUMNS)
        triangle = (depth >= 0).select(transposed(factor), 0) if lower else (depth <= 0).select(factor, 0)
        return [(last == last).select(triangle, math.nan)]

    def triangular_solve(
        self, a: Term, b: Term, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
    ) -> list[Term]:
        transposes = left_side != (transpose_a == "NO_TRANSPOSE")
        flags = {"lower": lower != transposes, "transposes": transposes, "conjugates": transpose_a == "ADJOINT"}
        (x,) = self._run("solve", [b if left_side else transposed(b)], [a], unit_diagonal=unit_diagonal, **flags)
        return [x if left_side else transposed(x)]

    def lu(self, a: Term) -> list[Term]:
        room, lanes = _room(a, steps_of(a), S32), self._machine.lanes(a.element_type.real)
        if not size_of(a, COLUMNS) <= lanes < size_of(a, ROWS):
            return self._run("lu", [a, room])
        factors, pivots = self._run("thin_lu", [transposed(a), room])  # Its rows would be mostly padding.
        return [transposed(factors), pivots]

    def qr(self, a: Term) -> list[Term]:
        factors, taus = self._run("qr", [transposed(a), _room(a, steps_of(a))])
        return [transposed(factors), taus]

    def hessenberg(self, a: Term, algorithm: str = "hessenberg") -> list[Term]:
        reduced, taus = self._run(algorithm, [transposed(a), _room(a, steps_of(a) - 1)])
        return [transposed(reduced), taus]

    def tridiagonal(self, a: Term, lower: bool) -> Sequence[Term]:
        return tridiagonal_by(lambda hermitian: self.hessenberg(hermitian, "tridiagonal"), a, lower)

    def bidiagonal(self, a: Term) -> list[Term]:
        """For tall matrices. Gives the reflectors from the left and their scales, and then those from the right.

        The two diagonals of the form are those of the two matrices of reflectors.
        """
        batch, _, count = a.shape.dimensions
        blank = [_room(a, count), self._padded(zeros(a, (batch, count, count)), "bidiagonal"), zeros(a, (batch, count))]
        left, taus, right, right_taus = self._run("bidiagonal", [transposed(a), *blank])
        return [transposed(left), taus, transposed(right[:, :, :count]), right_taus]

    def _reflected(self, columns: Term, a: Term, taus: Term, **flags: bool) -> list[Term]:
        vectors = self._padded(transposed(a[:, :, : size_of(taus, 1)]), "reflect")
        return [transposed(self._run("reflect", [columns], [vectors, taus], **flags)[0])]

    def householder_multiply(self, x: Term, a: Term, taus: Term, adjoint: bool) -> list[Term]:
        return self._reflected(transposed(x), a, taus, conjugates=adjoint)

    def householder_product(self, a: Term, taus: Term) -> list[Term]:
        return self._reflected(identity(transposed(a)), a, taus, starts_as_identity=True)
