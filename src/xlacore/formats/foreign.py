"""Ops and custom calls of XLA and JAX that both importers spell with xlacore's own ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from xlacore.element_type import S32, ElementType
from xlacore.errors import UnimplementedError
from xlacore.formats import lapack
from xlacore.formats.mlir.attributes import AttributeReader
from xlacore.formats.mlir.values import Dictionary
from xlacore.hlo import compose
from xlacore.hlo.associativity import is_complex_log_add_exp
from xlacore.hlo.compose import unpack, variadic
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require, require_array
from xlacore.hlo.term import Term
from xlacore.limits import MAX_RANK
from xlacore.shape import Shape

PARTITIONED = "a program over several partitions must be StableHLO with Shardy's shardings, not HLO or GSPMD's"
# These say where or how a value is stored, which on one device changes nothing.
_MARKS = frozenset({
    "Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape", "LayoutConstraint", "annotate_device_placement",
    "xla.sdy.FuncResultSharding", "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape",
    "xla.sdy.PropagationBarrier", "MoveToHost", "MoveToDevice",
})  # fmt: skip
_UNARY = {
    **{f"mhlo.{name}": name for name in ("erf", "tan", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")},
    **{f"{device}_{name}_ffi": name for device in ("cpu", "cu", "hip") for name in ("lgamma", "digamma")},
}


class CustomCall(NamedTuple):
    """A custom call as a program's text gives it."""

    target: str
    operands: Sequence[Instruction]
    shape: Shape
    backend_config: str
    has_side_effect: bool
    called: Sequence[HloComputation]
    attributes: Dictionary = Dictionary()  # In StableHLO, all of the op's: its layouts, aliases and so on.

    @property
    def config(self) -> Dictionary:
        reader = AttributeReader(self.backend_config)
        return reader.read_dictionary() if reader.take("{") else Dictionary()


Meanings = Mapping[str, Callable[[CustomCall], Instruction]]


def is_known(target: str) -> bool:
    """Whether XLA or JAX defines this custom call."""
    return target in _MEANINGS or bool(lapack.TARGET.fullmatch(target))


def custom_call(call: CustomCall) -> Instruction:
    """The meaning of a custom call that XLA or JAX defines, or else a call of the registered target."""
    if call.target in _MEANINGS:
        return _MEANINGS[call.target](call)
    if is_known(call.target):
        return lapack.translate(call.target, call.operands, call.shape, call.config)
    if call.called:
        raise UnimplementedError(f"the custom call {call.target!r} takes computations, which is not supported")
    attributes = {name: getattr(call, name) for name in ("target", "shape", "has_side_effect", "backend_config")}
    return make("custom-call", *call.operands, **attributes)


def _mark(call: CustomCall) -> Instruction:
    marked = variadic(call.operands)
    if marked.shape != call.shape:
        raise UnimplementedError(PARTITIONED)
    return marked


def _top_k(call: CustomCall) -> Instruction:
    values = next(call.shape.leaves(), call.shape)
    require(values.rank, "{} cannot give {}", call.target, call.shape)
    return make("topk", *call.operands, k=values.dimensions[-1])


def _approximate_top_k(call: CustomCall) -> Instruction:
    """The exact answer meets any recall target."""
    inputs, dimension = call.operands[: len(call.operands) // 2], call.config.of(int, "reduction_dim")
    require(len(call.called) == 1 and inputs, "ApproxTopK takes inputs, their initial values and one comparator")
    ordered = make("sort", *inputs, dimension=dimension, to_apply=call.called[0], is_stable=True)
    kept = next(call.shape.leaves(), call.shape)
    require(kept.rank == inputs[0].shape.rank, "ApproxTopK cannot give {} from {}", call.shape, inputs[0].shape)
    count = kept.dimensions[dimension]
    return variadic([compose.slice_in_dim(x, 0, count, dimension) for x in unpack(ordered, len(inputs))])


def _csr_dot(call: CustomCall) -> Instruction:
    require(len(call.operands) == 4, "{} takes 4 operands; got {}", call.target, len(call.operands))
    values, row_starts, columns, dense = call.operands
    return make("csr-dot", values, columns, row_starts, dense)


def _perturbed_solve(call: CustomCall) -> Instruction:
    return make("tridiagonal-solve", *call.operands[3:], *call.operands[:3], perturb_singular=True)


def _uninitialised(call: CustomCall) -> Instruction:
    return compose.full(0, require_array(call.shape, role="the result"))


_MEANINGS: Meanings = {
    "cpu_csr_sparse_dense_ffi": _csr_dot,
    "tridiagonal_solve_perturbed_ffi": _perturbed_solve,
    "AllocateBuffer": _uninitialised,
    "Qr": lambda call: make("qr", *call.operands),
    "ProductOfElementaryHouseholderReflectors": lambda call: make("householder-product", *call.operands),
    **dict.fromkeys(_MARKS, _mark),
    **dict.fromkeys(_UNARY, lambda call: make(_UNARY[call.target], *call.operands)),
    **dict.fromkeys(("TopK", "mhlo.topk"), _top_k),
    "dce_sink": lambda _: variadic([]),  # It only keeps JAX from dropping a value.
    "control_dep": lambda _: variadic([]),  # A hint to XLA's scheduler, which changes no value.
    "ApproxTopK": _approximate_top_k,
}


def multiply_high(*operands: Instruction) -> Instruction:
    """The upper half of the full product of two integers."""
    element_type = make("multiply", *operands).shape.element_type
    require(element_type.is_integer, "mulhi: the operands must be integers; got {}", element_type)
    x, y = Term(operands[0]), Term(operands[1])
    if element_type.bits < 64:
        wide = ElementType.of(f"{str(element_type)[0]}{2 * element_type.bits}")
        product: Term = x.astype(wide) * y.astype(wide)
        return (product >> element_type.bits).astype(element_type).instruction
    # Long multiplication in halves. `>>` extends the sign of a signed type, which makes this right for both.
    mask = (1 << 32) - 1
    lowest = ((x & mask) * (y & mask)).apply("shift-right-logical", 32)
    first = (x >> 32) * (y & mask) + lowest
    second = (x & mask) * (y >> 32) + (first & mask)
    return ((x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)).instruction


def with_scalars(opcode: str, operands: Sequence[Instruction]) -> Instruction:
    """A select whose predicate, or a clamp whose bounds, may be scalars."""
    require(len(operands) == 3, "takes 3 operands; got {}", len(operands))
    sizes, places = operands[1].shape.dimensions, (0,) if opcode == "select" else (0, 2)
    spread = [
        compose.broadcast_to(x, sizes) if k in places and x.shape.is_array and not x.shape.rank else x
        for k, x in enumerate(operands)
    ]
    return make(opcode, *spread)


def compare(operands: Sequence[Instruction], direction: str, order: str) -> Instruction:
    """A comparison under any of the names that its order has had."""
    order = order.removesuffix("ORDER")
    if order not in ("", "NOTYPE", "FLOAT", "SIGNED", "UNSIGNED", "PARTIAL", "TOTAL", "WEAK"):
        raise UnimplementedError(f"the order {order:.40} is not supported")
    is_float = all(x.shape.element_type.is_float for x in operands)
    if is_float and order == "WEAK":  # The zeros are equal, and so are all NaNs, which come last.
        operands = [(x != x).select(math.nan, (x == 0).select(0, x)).instruction for x in map(Term, operands)]
    return make("compare", *operands, direction=direction, total_order=is_float and order in ("TOTAL", "WEAK"))


def window_reducer(reducer: HloComputation) -> HloComputation:
    """JAX's complex `logaddexp` gives NaN for two initial values. XLA skips padding, where we combine it."""
    if len(reducer.parameters) != 2 or not is_complex_log_add_exp(reducer):
        return reducer
    a, b = map(Term, reducer.parameters)
    are_initial = (a.apply("real") == -math.inf) & (b.apply("real") == -math.inf)
    return HloComputation.reaching(reducer.name, reducer.parameters, are_initial.select(a, reducer.root).instruction)


def dimension_size(x: Instruction, dimension: int) -> Instruction:
    require(0 <= dimension < x.shape.rank, "{} has no dimension {}", x.shape, dimension)
    return compose.scalar(x.shape.dimensions[dimension], S32)


def of_one_type(factors: Sequence[Instruction], result_type: ElementType) -> Sequence[Instruction]:
    """The operands of a product, converted to the result's type if theirs differ. A small type would round them."""
    if len({x.shape.element_type for x in factors}) == 1:
        return factors
    return [compose.convert(x, result_type.working) for x in factors]


def stricter(precisions: Iterable[str]) -> str:
    """One precision for both operands of a product. Only HIGH permits less than the full type."""
    return max(precisions, key=lambda name: {"HIGH": 0, "DEFAULT": 1}.get(name, 2), default="DEFAULT")


def convolution_dimensions(labels: Iterable[Sequence[str]]) -> list[list[int]]:
    """From the labels of the input, the kernel and the output: where their lettered and spatial dimensions are."""
    places = []
    for given, letters in zip(labels, ("bf", "oi", "bf"), strict=True):
        order = [*letters, *map(str, range(min(len(given), MAX_RANK) - 2))]
        require(sorted(given) == sorted(order), "expected the labels {} in some order; got {!s:.80}", order, given)
        places.append(list(map(given.index, order)))
    return places


def group_size(groups: Sequence[Sequence[int]], operand: Shape, result: Shape, dimension: int) -> int:
    """How many replicas a gather or a scatter joins. Where no groups are listed, the shapes tell."""
    if groups and groups[0]:
        return len(groups[0])
    require(0 <= dimension < min(operand.rank, result.rank), "{} has no dimension {}", operand, dimension)
    smaller, larger = sorted(shape.dimensions[dimension] for shape in (operand, result))
    return larger // smaller if smaller else 1
