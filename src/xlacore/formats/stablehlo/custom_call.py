"""The translation of `custom_call`, with the calls that stand for ops in a program with symbolic shapes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.formats import foreign
from xlacore.formats.mlir.open_shapes import OpenArray, fixed
from xlacore.formats.mlir.values import Dictionary
from xlacore.formats.stablehlo import collectives, sizes
from xlacore.formats.stablehlo.application import Application, Translation
from xlacore.hlo.compose import variadic
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import bare_or_tuple, require
from xlacore.shape import Shape

_DYNAMIC_APPROXIMATE_TOP_K = "stablehlo.dynamic_approx_top_k"


def _custom_call(op: Application) -> Instruction:
    attributes = op.attributes
    target = str(attributes.of(str, "$symbol", "call_target_name"))
    if translation := collectives.CUSTOM_CALLS.get(target) or _WITH_SIZES.get(target):
        return translation(op)
    operands, results = _operands_and_results(op, target)
    if target == _DYNAMIC_APPROXIMATE_TOP_K:  # Its last operand is k, which the results' sizes tell too.
        target, operands = "ApproxTopK", operands[:-1]
    configs = [attributes.get(name) for name in ("backend_config", "mhlo.backend_config", "mhlo.attributes")]
    texts = [config.text if isinstance(config, Dictionary) else config for config in configs]
    call = foreign.CustomCall(
        target,
        operands,
        bare_or_tuple(results),
        next((text for text in texts if text and isinstance(text, str)), ""),
        attributes.of(bool, "has_side_effect", default=False),
        _called(op),
        attributes,
    )
    return op.scope.custom_calls.get(target, foreign.custom_call)(call)


def _called(op: Application) -> list[HloComputation]:
    return [op.scope.function(str(name)) for name in op.attributes.of(list, "called_computations", default=[])]


def _operands_and_results(op: Application, target: str) -> tuple[Sequence[Instruction], list[Shape]]:
    """Some operands may only give the results' sizes. The calls of XLA that have none keep their operand's."""
    if numbers := op.attributes.ints("indices_of_shape_operands", default=[]):
        require(len(numbers) == len(op.result_types) and min(numbers) >= 0, "needs a shape operand for each result")
        operands = [x for number, x in enumerate(op.operands) if number not in numbers]
        return operands, [op.sized_by(operand, result) for result, operand in enumerate(numbers)]
    results = []
    for declared in op.result_types:
        if isinstance(declared, OpenArray) and foreign.is_known(target):
            declared = declared.filled(op.operand().shape.dimensions) or declared
        results.append(fixed(declared))
    return op.operands, results


def _shape_assertion(op: Application) -> Instruction:
    """Its message has a numbered place for each operand after the first."""
    if not (op.operands and all(sizes.is_known(x) and not x.shape.rank for x in op.operands)):
        raise UnimplementedError("a shape assertion may depend only on the arguments' shapes")
    holds, *values = map(sizes.value_of, op.operands)
    if holds:
        return variadic([])
    places = {f"{{{number}}}": str(value) for number, value in enumerate(values)}
    message = op.attributes.of(str, "error_message").partition(" Please see http")[0]
    raise InvalidArgumentError(re.sub(r"\{\d+\}", lambda place: places.get(place[0], place[0]), message))


def _dynamic_reduce_window(op: Application) -> Instruction:
    names, called = ("window_dimensions", "window_strides", "base_dilations", "window_dilations"), _called(op)
    first = len(op.operands) - len(names) - 1
    require(first >= 2 and len(called) == 1, "takes inputs, initial values, a window in five parts, and a reducer")
    *window, padding = map(op.static_operand, range(first, len(op.operands)))
    return make(
        "reduce-window",
        *op.operands[:first],
        to_apply=foreign.window_reducer(called[0]),
        padding_low=padding[::2],
        padding_high=padding[1::2],
        **dict(zip(names, window, strict=True)),
    )


def _dynamic_top_k(op: Application) -> Instruction:
    require(not op.take(2)[1].shape.rank, "k must be a scalar")
    return make("topk", op.operand(), k=op.static_operand(1)[0])


def _dynamic_random_bits(op: Application) -> Instruction:
    algorithm = op.attributes.of(str, "rng_algorithm")
    return make("rng-bit-generator", op.take(2)[0], shape=op.sized_by(1, result=1), algorithm=algorithm)


_WITH_SIZES: dict[str, Translation] = {
    "shape_assertion": _shape_assertion,
    "stablehlo.dynamic_reduce_window": _dynamic_reduce_window,
    "stablehlo.dynamic_top_k": _dynamic_top_k,
    "stablehlo.dynamic_rng_bit_generator": _dynamic_random_bits,
    "stablehlo.shape_refinement_operand_wrapper": lambda op: op.operand(),
}
TRANSLATIONS: dict[str, Translation] = {"custom_call": _custom_call}
