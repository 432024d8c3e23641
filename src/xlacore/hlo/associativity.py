"""Which reducers may have their terms regrouped. Any other has to take them one at a time, in index order.

Beyond the monoids, four kinds are recognised:

- polynomials, such as a complex product or a composition of affine maps, by expanding both groupings;
- selections, such as an argmax, by trying every order that three values can be in;
- `logaddexp` of real or complex numbers, however it is spelled, by its values;
- the complex maximum and minimum, likewise. Only a NaN, which they may forget, shows how those are grouped.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from xlacore.element_type import PRED, ElementType
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.reducers import MONOIDS, monoids, results_of
from xlacore.hlo.scalar_functions import is_elementwise

State = Sequence[Any]  # A value for each of the reducer's inputs.
_Polynomial = dict[tuple[str, ...], Fraction]  # The coefficient of each sorted product of variables.

_MOST_PRODUCTS = 4096  # Of terms, in one multiplication. Composing 3 × 3 matrices takes a few.
_MOST_SELECTED = 2  # Each input multiplies the cases by 216.
_RING = frozenset({"parameter", "tuple", "constant", "add", "subtract", "multiply", "negate"})
_SELECTING = frozenset({"parameter", "tuple", "compare", "select", "and", "or", "not"})
_LOGARITHMIC = _SELECTING | {
    "constant", "add", "subtract", "negate", "abs", "maximum", "minimum", "exponential", "log", "log-plus-one",
}  # fmt: skip
_PARTS = frozenset({"real", "imag", "complex"})


def is_associative(reducer: HloComputation) -> bool:
    """Whether `(a b) c` is `a (b c)`, but for rounding."""
    return _is_commutative_monoid(reducer) or _holds(reducer, 3, lambda f, a, b, c: (f(f(a, b), c), f(a, f(b, c))))


def keeps_initials(reducer: HloComputation, initials: Sequence[Array]) -> bool:
    """Whether combining the initial values with themselves gives them back, so that leading padding changes nothing."""
    return is_elementwise(reducer) and _same(initials, Evaluator().map(reducer, [*initials, *initials]))


def commutes_with(reducer: HloComputation, initials: Sequence[Array]) -> bool:
    """Whether an associative reducer gives the same wherever among the terms the initial values come."""
    return _is_commutative_monoid(reducer) or _holds(
        reducer, 1, lambda f, a, initial: (f(a, initial), f(initial, a)), initials
    )


def mapped_monoid(reducer: HloComputation) -> tuple[HloComputation, HloComputation] | None:
    """For a reducer such as `total + term * term`: the monoid, and what it adds, over the same parameters."""
    root, total = reducer.root, reducer.parameters[0]
    if root.opcode not in MONOIDS or total not in root.operands or not is_elementwise(reducer):
        return None
    mapped = root.operands[root.operands[0] is total]
    if total in post_order([mapped], operands_of):
        return None
    monoid = Instruction(root.definition, reducer.parameters, {}, root.shape)
    over_parameters = functools.partial(HloComputation.reaching, reducer.name, reducer.parameters)
    return over_parameters(monoid), over_parameters(mapped)


def _is_commutative_monoid(reducer: HloComputation) -> bool:
    if reducer.root.shape.element_type.is_complex:
        return bool(monoids(reducer)) or _is_complex_extreme(reducer) or is_complex_log_add_exp(reducer)
    return bool(monoids(reducer)) or _is_log_add_exp(reducer)


def _holds(
    reducer: HloComputation, variables: int, law: Callable[..., tuple[State, State]], initials: Sequence[Array] = ()
) -> bool:
    """Whether both sides of `law(combine, *variables, initials)` are provably equal."""
    types = [parameter.shape.element_type for parameter in reducer.parameters[: len(reducer.parameters) // 2]]
    if any(t.is_complex or t.is_small for t in types) or not is_elementwise(reducer):
        return False
    opcodes = {instruction.opcode for instruction in reducer.instructions}
    may_round = "constant" in opcodes and any(t.is_float for t in types)  # As `x + 2**23 - 2**23` does, by design.
    if opcodes <= _RING and PRED not in types and not may_round:
        symbols = [[{(f"{v}.{k}",): Fraction(1)} for k in range(len(types))] for v in range(variables)]
        try:
            known = [list(map(_constant, initials))] if initials else []
            left, right = law(lambda a, b: _expanded(reducer, [*a, *b]), *symbols, *known)
        except (OverflowError, ValueError):  # Too many terms, or a constant that is not finite.
            return False
        return left == right
    if opcodes <= _SELECTING and len(types) <= _MOST_SELECTED and _keeps_inputs_apart(reducer):
        samples = [_samples(t, initials[k : k + 1]) for k, t in enumerate(types)]
        columns = [column.ravel() for column in np.meshgrid(*samples * variables)]
        cases = [columns[v * len(types) : (v + 1) * len(types)] for v in range(variables)]
        return _same(*law(lambda a, b: Evaluator().map(reducer, [*a, *b]), *cases, *([initials] if initials else [])))
    return False


def _same(left: Sequence[Array], right: Sequence[Array]) -> bool:
    return all(a.tobytes() == b.tobytes() for a, b in zip(left, right, strict=True))


def _constant(number: Array) -> _Polynomial:
    return {(): Fraction(number.item())} if number else {}


def _expanded(reducer: HloComputation, arguments: Sequence[_Polynomial]) -> list[_Polynomial]:
    values = dict(zip(reducer.parameters, arguments, strict=True))
    for instruction in reducer.instructions:
        if instruction.opcode == "constant":
            values[instruction] = _constant(instruction["literal"])
        elif instruction.opcode not in ("parameter", "tuple"):
            values[instruction] = _apply(instruction.opcode, [values[operand] for operand in instruction.operands])
    return [values[result] for result in results_of(reducer)]


def _apply(opcode: str, operands: Sequence[_Polynomial]) -> _Polynomial:
    total: _Polynomial = collections.defaultdict(Fraction)
    if opcode == "multiply":
        left, right = operands
        if sum(1 + len(term) for term in left) * sum(1 + len(term) for term in right) > _MOST_PRODUCTS:
            raise OverflowError
        for (first, a), (second, b) in itertools.product(left.items(), right.items()):
            total[tuple(sorted(first + second))] += a * b
    else:
        for sign, operand in zip({"add": (1, 1), "subtract": (1, -1), "negate": (-1,)}[opcode], operands, strict=True):
            for term, coefficient in operand.items():
                total[term] += sign * coefficient
    if any(max(abs(c.numerator), c.denominator) >> 1024 for c in total.values()):  # Squaring doubles their length.
        raise OverflowError
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def _keeps_inputs_apart(reducer: HloComputation) -> bool:
    """Whether each input is compared and exchanged only with itself, so that its order is all that matters."""
    count = len(reducer.parameters) // 2
    inputs: dict[Instruction, int | None] = {p: p["number"] % count for p in reducer.parameters}
    for instruction in reducer.instructions:
        met = {inputs.get(operand) for operand in instruction.operands[-2:]}
        if instruction.opcode in ("compare", "select") and (len(met) > 1 or instruction.attributes.get("total_order")):
            return False
        if instruction.opcode in ("and", "or", "not") and instruction.shape.element_type is not PRED:
            return False
        if instruction.opcode == "select":
            inputs[instruction] = met.pop()
    return [inputs.get(result) for result in results_of(reducer)] == list(range(count))


def _samples(element_type: ElementType, initial: Sequence[Array]) -> Array:
    """Values that three can take in any order, and below, at and above any initial value."""
    numbers: list[Any] = [False, True]
    if element_type.is_float:
        numbers = [-np.inf, -0.0, 0.0, np.inf, np.nan, -np.nan]
    elif element_type.is_integer:
        numbers = [np.iinfo(element_type.dtype).min, 1, np.iinfo(element_type.dtype).max]
    return np.append(np.array(numbers, element_type.dtype), np.array(initial, element_type.dtype))


def _is_log_add_exp(reducer: HloComputation) -> bool:
    """With no constants but 0, 1 and infinities, a reducer has no threshold that a grid of values could miss."""
    opcodes, shape = {instruction.opcode for instruction in reducer.instructions}, reducer.root.shape
    if not ("exponential" in opcodes and opcodes <= _LOGARITHMIC and shape.is_array and shape.element_type.is_float):
        return False
    constants = [i["literal"] for i in reducer.instructions if i.opcode == "constant"]
    if not is_elementwise(reducer) or any(abs(float(x)) not in (0, 1, np.inf) for x in constants):
        return False
    a, b = np.meshgrid(*[np.linspace(-8, 8, 33)] * 2)
    (values,) = Evaluator().map(reducer, [a.astype(shape.dtype), b.astype(shape.dtype)])
    tolerance = 16 * float(np.spacing(np.ones((), shape.dtype)))  # Two units in the last place of the largest.
    return bool(np.allclose(values.astype(float), np.logaddexp(a, b), rtol=0, atol=tolerance))


def _complex_pairs(reducer: HloComputation, parts: Array) -> tuple[Array, Array, Array]:
    """Every two numbers that those parts make, and what the reducer gives for them."""
    numbers = np.add.outer(parts, 1j * parts).ravel().astype(reducer.root.shape.dtype)
    a, b = np.meshgrid(numbers, numbers)
    return a, b, Evaluator().map(reducer, [a, b])[0]


def _is_complex_extreme(reducer: HloComputation) -> bool:
    """Comparisons see only how the four parts are ordered, and four values give every order."""
    if not ({i.opcode for i in reducer.instructions} <= _SELECTING | _PARTS and is_elementwise(reducer)):
        return False
    a, b, values = _complex_pairs(reducer, np.arange(4))
    return np.array_equal(values, np.maximum(a, b)) or np.array_equal(values, np.minimum(a, b))


def is_complex_log_add_exp(reducer: HloComputation) -> bool:
    """Whether it gives the principal logarithm of `exp(a) + exp(b)`. Its constants may also be 2, π and 2π."""
    opcodes = {instruction.opcode for instruction in reducer.instructions}
    is_plausible = "exponential" in opcodes and opcodes <= _LOGARITHMIC | _PARTS | {"multiply", "remainder"}
    if not (is_plausible and reducer.root.shape.element_type.is_complex and is_elementwise(reducer)):
        return False
    constants = [abs(complex(i["literal"])) for i in reducer.instructions if i.opcode == "constant"]
    if not all(np.isclose(x, [0, 1, 2, np.pi, 2 * np.pi, np.inf]).any() for x in constants):
        return False
    # With these parts no sum cancels to much less than a half, and none lies on the branch cut.
    a, b, values = _complex_pairs(reducer, np.linspace(-7.25, 7.75, 7))
    tolerance = 256 * float(np.finfo(values.dtype).eps)
    return bool(np.allclose(values, np.log(np.exp(a.astype(complex)) + np.exp(b.astype(complex))), 0, tolerance))
