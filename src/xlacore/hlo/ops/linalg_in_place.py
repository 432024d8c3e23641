"""The internal op by which the CPU factors and solves in place.

`linalg[*arrays]` updates its first `updated` operands, and gives them. Each array has one batch dimension, and a
complex one is two operands, its `parts`. Only the first `columns` of the first array's columns count; the rest are
zeros that pad its rows, and are undefined afterwards.

| algorithm | arrays | does |
|---|---|---|
| cholesky | a | The upper factor, over the upper triangle. Where that fails, its last element is NaN. |
| lu | a, pivots | As `lu`. |
| thin_lu | a, pivots | As `lu`, on the transpose of no more columns than a vector holds. |
| solve | b, a | `op(a) x = b`. The flags say if `op` `transposes` and `conjugates`, and if `op(a)` is `lower`. |
| qr | a, taus | As `qr`, on the transpose. |
| hessenberg | a, taus | As `hessenberg`, on the transpose. |
| tridiagonal | a, taus | As `tridiagonal` from the lower triangle, on the transpose. The other becomes undefined. |
| bidiagonal | a, taus, zeros, zeros | As `linalg.bidiagonal`, on transposes. Both matrices are padded. |
| reflect | x, a, taus | As `householder-multiply`, on transposes; the adjoint if it `conjugates`. |
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.hlo.definition import Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import linalg
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.attributes import FLAG, INT, STRING
from xlacore.hlo.ops.rules import bare_or_tuple, variadic_value

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator


def _meaning(op: Instruction, x: Array, *others: Array) -> Sequence[Array]:
    algorithm = op["algorithm"]
    if algorithm == "cholesky":
        return linalg.cholesky(x, lower=False)
    if algorithm == "lu":
        return linalg.lu(x)
    if algorithm == "solve":
        a = others[0].mT if op["transposes"] else others[0]
        a = a.conj() if op["conjugates"] else a
        return linalg.triangular_solve(a, x, True, op["lower"], op["unit_diagonal"], "NO_TRANSPOSE")
    if algorithm == "reflect":
        results = linalg.householder_multiply(x.mT, others[0].mT[:, : op["columns"]], others[1], op["conjugates"])
    elif algorithm == "bidiagonal":
        results = linalg.bidiagonal(x.mT)
        others[1][..., : x.shape[1]], results[2] = results[2].mT, others[1]
    elif algorithm == "tridiagonal":
        results = linalg.tridiagonal(x.mT, lower=True)[::3]
    else:
        results = getattr(linalg, algorithm.removeprefix("thin_"))(x.mT)
    return [results[0].mT, *results[1:]]


@np.errstate(all="ignore")
def _evaluate(_: Evaluator, op: Instruction, operands: Sequence[Array]) -> Any:
    parts, columns = op["parts"], op["columns"]
    wide: list[Array] = [x.astype(np.float64) for x in operands]
    if parts == 2:
        wide = [np.stack(pair, -1).view(np.complex128)[..., 0] for pair in zip(wide[::2], wide[1::2], strict=False)]
    first, *others = _meaning(op, wide[0][..., :columns], *wide[1:])
    wide[0][..., :columns] = first
    results = [part for x in (wide[0], *others) for part in ((x.real, x.imag) if np.iscomplexobj(x) else (x,))]
    return variadic_value([x.astype(shape.dtype) for x, shape in zip(results, op.shape.leaves(), strict=True)])


def _cost(op: Instruction) -> Cost:
    """To the leading order, for a square matrix."""
    batch, rows, _ = op.operands[0].shape.dimensions
    terms = (
        op.operands[-1].shape.dimensions[-1] if op["algorithm"] in ("solve", "reflect") else min(rows, op["columns"])
    )
    return Cost(flops=_THIRDS[op["algorithm"]] * batch * rows * op["columns"] * terms // 3)


_THIRDS = {
    "cholesky": 1,
    "lu": 2,
    "thin_lu": 3,
    "solve": 3,
    "qr": 4,
    "tridiagonal": 4,
    "bidiagonal": 8,
    "hessenberg": 10,
    "reflect": 12,
}
_FLAGS = ("lower", "transposes", "conjugates", "unit_diagonal", "starts_as_identity")

DEFINITIONS = (
    OpDefinition(
        "linalg",
        lambda shapes, attributes: bare_or_tuple(shapes[: attributes["updated"]]),
        _evaluate,
        {"algorithm": STRING, "updated": INT, "parts": INT, "columns": INT, **dict.fromkeys(_FLAGS, FLAG)},
        cost=_cost,
        internal=True,
    ),
)
