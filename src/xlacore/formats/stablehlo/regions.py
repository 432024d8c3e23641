"""Translations of the operations that have regions or call functions.

An HLO computation sees only its parameters, so whatever a region uses from outside becomes an
operand too. Constants are simply shared.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlacore.errors import UnimplementedError
from xlacore.formats import foreign
from xlacore.formats.mlir.syntax import Region
from xlacore.formats.mlir.values import Dictionary, Symbol
from xlacore.formats.stablehlo.application import Application, Translation, is_constant
from xlacore.formats.stablehlo.linear import padding, ragged_dot
from xlacore.formats.stablehlo.sizes import is_known, value_of
from xlacore.hlo import compose
from xlacore.hlo.compose import elements, unpack, variadic
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.hlo.ops.gather_scatter import SCATTER_NUMBERS
from xlacore.hlo.ops.rules import require
from xlacore.literal import Array
from xlacore.shape import Shape


class Closure:
    """What some regions use from outside. `lifted` lists the values that have to be passed in."""

    def __init__(self, op: Application, *regions: Region) -> None:
        self._scope = op.scope
        outer = op.scope.values
        self._captured = {name: outer[name] for region in regions for name in region.captures if name in outer}
        self.lifted = [value for value in dict.fromkeys(self._captured.values()) if not is_constant(value)]

    def run(
        self, region: Region, arguments: Sequence[Instruction], lifted: Sequence[Instruction]
    ) -> tuple[Sequence[Instruction], list[Instruction]]:
        """A region's results and effects, with `lifted` standing in for the outer values."""
        inner = dict(zip(self.lifted, lifted, strict=True))
        captured = {name: inner.get(value, value) for name, value in self._captured.items()}
        return self._scope.run(region, arguments, captured)


def _while(op: Application) -> Instruction:
    closure, count = Closure(op, *op.take_regions(2)), len(op.operands)
    initial = make("tuple", *op.operands, *closure.lifted)
    computations = {}
    for role, region in zip(("condition", "body"), op.regions, strict=True):
        state = compose.parameter(0, initial.shape, "state")
        carried = elements(state)
        results, effects = closure.run(region, carried[:count], carried[count:])
        root = make("tuple", *results, *carried[count:]) if role == "body" else variadic(results)
        computations[role] = HloComputation.reaching(f"while_{role}", [state], root, effects)
    return variadic(elements(op.record(make("while", initial, **computations)))[:count])


def _conditional(op: Application) -> Instruction:
    (selector,) = op.take(1)
    if op.scope.has_open_sizes and op.regions and is_known(selector) and not selector.shape.rank:
        return _run_inline(op, _chosen(op.regions, value_of(selector)), [])  # Another's sizes may be impossible.
    operands: list[Instruction] = []
    branches: list[HloComputation] = []
    for region in op.regions:
        closure = Closure(op, region)
        operands.append(variadic(closure.lifted))
        parameter = compose.parameter(0, operands[-1].shape)
        results, effects = closure.run(region, [], unpack(parameter, len(closure.lifted)))
        branches.append(HloComputation.reaching(f"branch_{len(branches)}", [parameter], variadic(results), effects))
    return make("conditional", selector, *operands, branches=branches)


def _chosen(branches: Sequence[Region], selector: Array) -> Region:
    number = int(not selector if selector.dtype == bool else selector)
    return branches[number if 0 <= number < len(branches) else -1]


def scalar_function(
    op: Application, region: Region, groups: int, interleaved: bool = False
) -> tuple[HloComputation, list[Instruction]]:
    """A region over scalars as a computation, and the outer values that it needs as further inputs.

    Each input has `groups` parameters: side by side if `interleaved`, else one in each group. A
    reducer (two groups, not interleaved) hands the outer values on unchanged.
    """
    closure = Closure(op, region)
    if any(value.shape.rank or not value.shape.is_array for value in closure.lifted):
        raise UnimplementedError("its region uses an array computed outside it; only scalars and constants can be")
    shapes, extra = region.argument_shapes, [value.shape for value in closure.lifted]
    own = len(shapes) // groups
    if groups == 2 and not interleaved:
        shapes = shapes[:own] + extra + shapes[own:] + extra
        outer = [*range(own, own + len(extra)), *range(len(shapes) - len(extra), len(shapes))]
        first = outer[: len(extra)]
    else:
        outer = list(range(len(shapes), len(shapes) + groups * len(extra)))
        first, shapes = outer[::groups], shapes + [shape for shape in extra for _ in range(groups)]
    parameters = [compose.parameter(number, shape) for number, shape in enumerate(shapes)]
    lifted, is_outer = [parameters[number] for number in first], set(outer)
    results, effects = closure.run(region, [p for k, p in enumerate(parameters) if k not in is_outer], lifted)
    root = variadic([*results, *lifted] if groups == 2 and not interleaved else results)
    return HloComputation.reaching(f"{op.name}_region", parameters, root, effects), closure.lifted


def closed_function(op: Application, region: Region) -> HloComputation:
    computation, lifted = scalar_function(op, region, 1)
    if lifted:
        raise UnimplementedError("its region uses a value computed outside it; only constants can be")
    return computation


def promoted(values: Sequence[Instruction], reducer: HloComputation) -> list[Instruction]:
    """A reducer may work in a wider type than its inputs have."""
    require(len(values) <= len(reducer.parameters), "the region takes too few arguments")
    return [compose.convert(x, p.shape.element_type) for x, p in zip(values, reducer.parameters, strict=False)]


def _spread(scalars: Sequence[Instruction], like: Shape) -> list[Instruction]:
    return [compose.broadcast_to(scalar, like.dimensions) for scalar in scalars]


def _first_results(op: Application, result: Instruction, count: int, extra: int) -> Instruction:
    return variadic(elements(op.record(result))[:count]) if extra else result


def _reduction(op: Application, **attributes: Any) -> Instruction:
    count = len(op.operands) // 2
    require(count and len(op.operands) == 2 * count, "takes inputs and as many initial values")
    if op.attributes.get("$0") == "applies":
        opcode = op.attributes.of(str, "$1").rpartition(".")[2].replace("_", "-")
        reducer, lifted = compose.binary_computation(opcode, op.element_type), list[Instruction]()
    else:
        reducer, lifted = scalar_function(op, op.take_regions(1)[0], groups=2)
    if op.name == "reduce_window":
        reducer = foreign.window_reducer(reducer)
    inputs = promoted(op.operands[:count], reducer) + _spread(lifted, op.operand().shape)
    initial = promoted(op.operands[count:], reducer) + lifted
    result = make(op.name.replace("_", "-"), *inputs, *initial, to_apply=reducer, **attributes)
    return _first_results(op, result, count, len(lifted))


def _window(op: Application, *optional: str) -> dict[str, list[int]]:
    rank = op.operand().shape.rank
    listed = {
        name: op.attributes.ints(name, default=[1] * rank)
        for name in ("window_dimensions", "window_strides", *optional)
    }
    return listed | padding(op, rank)


def _select_and_scatter(op: Application) -> Instruction:
    select, scatter = (closed_function(op, region) for region in op.take_regions(2))
    x, source, initial = op.take(3)
    source, initial = (promoted([value], scatter)[0] for value in (source, initial))
    return make("select-and-scatter", x, source, initial, select=select, scatter=scatter, **_window(op))


def _scatter(op: Application) -> Instruction:
    count = len(op.operands) // 2
    require(count and len(op.operands) == 2 * count + 1, "takes inputs, indices and as many updates as inputs")
    reducer, lifted = scalar_function(op, op.take_regions(1)[0], groups=2)
    inputs, updates = (
        promoted(xs, reducer) + _spread(lifted, xs[0].shape) for xs in (op.operands[:count], op.operands[count + 1 :])
    )
    result = make(
        "scatter",
        *inputs,
        op.operands[count],
        *updates,
        to_apply=reducer,
        index_vector_dim=op.attributes.of(int, "index_vector_dim", default=0),
        **{name: op.attributes.ints(name, default=[]) for name in SCATTER_NUMBERS},
        **{name: op.attributes.of(bool, name, default=False) for name in ("indices_are_sorted", "unique_indices")},
    )
    return _first_results(op, result, count, len(lifted))


def _sort(op: Application) -> Instruction:
    comparator, lifted = scalar_function(op, op.take_regions(1)[0], groups=2, interleaved=True)
    shape, dimension = op.operand().shape, op.attributes.of(int, "dimension", default=-1)
    result = make(
        "sort",
        *op.operands,
        *_spread(lifted, shape),
        dimension=dimension + shape.rank * (dimension < 0),
        to_apply=comparator,
        is_stable=op.attributes.of(bool, "is_stable", default=False),
    )
    return _first_results(op, result, len(op.operands), len(lifted))


def _map(op: Application) -> Instruction:
    function, lifted = scalar_function(op, op.take_regions(1)[0], groups=1)
    return make("map", *op.operands, *_spread(lifted, op.operand().shape), to_apply=function)


def _scan(op: Application, attributes: Dictionary) -> Instruction:
    from xlacore.formats.scans import scan

    (region,), count = op.take_regions(1), (attributes.ints("operandSegmentSizes") or [0])[0]
    closure, own = Closure(op, region), len(region.arguments)
    shapes = [*region.argument_shapes, *(value.shape for value in closure.lifted)]
    parameters = [compose.parameter(number, shape) for number, shape in enumerate(shapes)]
    given, effects = closure.run(region, parameters[:own], parameters[own:])
    results, runner = scan(
        op.operands[:count],
        op.operands[count:],
        HloComputation.reaching("scan_region", parameters, make("tuple", *given), effects),
        attributes.of(int, "dimension"),
        is_reverse=attributes.of(bool, "is_reverse", default=False),
        is_associative=attributes.of(bool, "is_associative", default=False),
        captured=closure.lifted,
        length=attributes.of(int, "scan_dim_size") if "scan_dim_size" in attributes else None,
    )
    op.record(runner)
    return variadic(results)


def _call(op: Application) -> Instruction:
    callee = op.scope.function(op.attributes.of(Symbol, "$symbol", "callee", "decomposition"), op.operands)
    call, count = make("call", *op.operands, to_apply=callee), len(op.result_types)
    returned = [callee.root] if count == 1 else callee.root.operands
    if not (op.scope.has_open_sizes and len(returned) == count and any(map(is_known, returned))):
        return call
    results = unpack(op.record(call), count)
    return variadic([own if is_known(own) else result for own, result in zip(returned, results, strict=True)])


def _composite(op: Application) -> Instruction:
    """JAX exports CHLO's functions as composites; ours are faster and more exact than the decompositions."""
    dialect, _, name = op.attributes.of(str, "$0", "name").partition(".")
    if dialect == "chlo":
        opcode, attributes = (
            name.replace("_", "-"),
            op.attributes.of(Dictionary, "composite_attributes", default=Dictionary()),
        )
        if name == "top_k":
            return make("topk", *op.operands, k=attributes.of(int, "k"))
        if name == "ragged_dot":
            return ragged_dot(op, attributes)
        if name == "scan" and op.regions:
            return _scan(op, attributes)
        if opcode in DEFINITIONS and DEFINITIONS[opcode].elementwise and not attributes:
            return make(opcode, *op.operands)
    return _call(op)


def inline(op: Application, arguments: Sequence[Instruction] | None = None) -> Instruction:
    """What the op's one region gives for its operands, or for other arguments."""
    return _run_inline(op, op.take_regions(1)[0], op.operands if arguments is None else arguments)


def _run_inline(op: Application, region: Region, arguments: Sequence[Instruction]) -> Instruction:
    closure = Closure(op, region)
    results, effects = closure.run(region, arguments, closure.lifted)
    op.scope.effects += effects
    return variadic(results)


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("if", "case"), _conditional),
    "named_computation": inline,
    "while": _while,
    "reduce": lambda op: _reduction(op, dimensions=sorted(op.attributes.ints("dimensions"))),
    "reduce_window": lambda op: _reduction(op, **_window(op, "base_dilations", "window_dilations")),
    "select_and_scatter": _select_and_scatter,
    "scatter": _scatter,
    "sort": _sort,
    "map": _map,
    "scan": lambda op: _scan(op, op.attributes),
    "call": _call,
    "composite": _composite,
}
