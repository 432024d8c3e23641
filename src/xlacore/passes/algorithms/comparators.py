"""What a sort's comparator provably means: a lexicographic order of keys, each a function of one element."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order, remap
from xlacore.hlo.scalar_functions import is_elementwise
from xlacore.hlo.structure import attributes_key

_FIRST, _SECOND = 1, 2  # The element of the pair that a value depends on; both bits, if on both.


class Key(NamedTuple):
    """`expression` is over the comparator's parameters for one element of the pair."""

    expression: Instruction
    descending: bool
    # Whether it is a float whose zeros are equal, and whose NaNs are equal and last. Otherwise its order is total.
    # IEEE's `<` counts as that: it is no order at all over NaNs, so a sort may put them anywhere.
    canonical: bool


def sort_keys(comparator: HloComputation) -> list[Key] | None:
    """The keys, most significant first, or None if the comparator has any other form."""
    return _Reader(comparator).keys() if is_elementwise(comparator) else None


class _Reader:
    def __init__(self, comparator: HloComputation) -> None:
        self._root = comparator.root
        self._sides: dict[Instruction, int] = {}
        self._forms: dict[Instruction, int] = {}  # Equal for the same function of either element.
        forms: dict[Hashable, int] = {}
        for instruction in comparator.instructions:
            side = 0
            if instruction.opcode == "parameter":
                form: Hashable = instruction["number"] // 2
                side = _SECOND if instruction["number"] % 2 else _FIRST
            else:
                form = (instruction.opcode, attributes_key(instruction), *map(self._forms.get, instruction.operands))
            for operand in instruction.operands:
                side |= self._sides[operand]
            self._sides[instruction], self._forms[instruction] = side, forms.setdefault(form, len(forms))

    def keys(self) -> list[Key] | None:
        keys, rest = [], self._root
        while (step := self._leading(rest)) is not None:
            comparison, rest = step
            keys.append(self._key(comparison))
        return [*keys, self._key(rest)] if self._compares(rest, ("LT", "LE", "GT", "GE")) else None

    def _compares(self, comparison: Instruction, directions: tuple[str, ...]) -> bool:
        """Whether it compares one function of the two elements."""
        if comparison.opcode != "compare" or comparison["direction"] not in directions:
            return False
        a, b = comparison.operands
        return self._forms[a] == self._forms[b] and {self._sides[a], self._sides[b]} == {_FIRST, _SECOND}

    def _leading(self, order: Instruction) -> tuple[Instruction, Instruction] | None:
        """Takes apart "this key is less, or it is equal and the rest decides" into that comparison and the rest."""
        options = []
        if order.opcode == "or":
            for less, both in (order.operands, order.operands[::-1]):
                if both.opcode == "and":
                    options += [(less, equal, "EQ", rest) for equal, rest in (both.operands, both.operands[::-1])]
        elif order.opcode == "select":
            test, on_true, on_false = order.operands
            options = [(on_false, test, "EQ", on_true), (on_true, test, "NE", on_false)]
        for less, test, direction, rest in options:
            if self._compares(less, ("LT", "GT")) and self._compares(test, (direction,)):
                key = less.operands[0]
                is_total = not key.shape.element_type.is_float or (less["total_order"] and test["total_order"])
                if is_total and self._forms[key] == self._forms[test.operands[0]]:
                    return less, rest
        return None

    def _key(self, comparison: Instruction) -> Key:
        expression = comparison.operands[0]
        descending = (comparison["direction"] in ("GT", "GE")) == (self._sides[expression] == _FIRST)
        if not expression.shape.element_type.is_float:
            return Key(expression, descending, False)
        source = _canonicalised(expression)
        return Key(source or expression, descending, source is not None or not comparison["total_order"])


def _canonicalised(expression: Instruction) -> Instruction | None:
    """The parameter, if the expression gives it back but for one zero for its zeros and one positive NaN for its NaNs.

    Made only of selects, on tests for zero and for NaN, it treats all values of each of those three classes alike.
    """
    steps = post_order([expression], operands_of)
    parameters = [step for step in steps if step.opcode == "parameter"]
    if len(parameters) != 1 or parameters[0].shape != expression.shape or not all(map(_sees_only_class, steps)):
        return None
    samples = np.array([0.0, -0.0, np.nan, -np.nan, 1.0, -1.0], expression.shape.dtype)
    renumbered = Instruction(parameters[0].definition, (), {**parameters[0].attributes, "number": 0}, expression.shape)
    clones = remap(steps, {parameters[0]: renumbered})
    (values,) = Evaluator().map(HloComputation("key", clones.values(), clones[expression]), [samples])
    zero, nan = (samples[0], samples[2])
    wanted = np.array([zero, zero, nan, nan, *samples[4:]], samples.dtype)
    return parameters[0] if values.tobytes() == wanted.tobytes() else None


def _sees_only_class(step: Instruction) -> bool:
    if step.opcode != "compare":
        return step.opcode in ("parameter", "constant", "select")
    a, b = step.operands
    is_zero_or_nan_test = a is b or any(x.opcode == "constant" and x["literal"] == 0 for x in (a, b))
    return step["direction"] in ("EQ", "NE") and not step["total_order"] and is_zero_or_nan_test
