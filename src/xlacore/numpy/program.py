"""Traces a function, and makes of the trace a program, and the `TracedCall` that runs it."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlacore._ext.memory import ArrayType
from xlacore._ext.traced import Step, TracedCall, number_as
from xlacore.client.local import LocalClient
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, operands_of, post_order, remap
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.numpy import refusals, trees, views
from xlacore.numpy.array import Array, Kind, concatenated, new, python_type, term
from xlacore.numpy.dispatch import StandIn
from xlacore.numpy.inputs import ARRAY_TYPES, Inputs
from xlacore.numpy.masked import Masked
from xlacore.numpy.namespaces import Namespaces
from xlacore.numpy.scalars import Scalar, is_number
from xlacore.numpy.tracing import HostValue, Trace, constant, stand_in
from xlacore.shape import Shape

_Output = tuple[HostValue | int, Callable[[Any], Any] | None]  # A host value or a result's number, and its conversion.
_CONVERSIONS = {Kind.ARRAY: None, Kind.SCALAR: operator.itemgetter(()), Kind.PYTHON: operator.methodcaller("item")}


class Traced:
    """`run` calls the function, given its `Namespaces` and a stand-in for each of the arguments' leaves."""

    def __init__(
        self, name: str, run: Callable[[Namespaces, list[Any]], Any], leaves: Sequence[Any], warns: bool, to_lower: bool
    ) -> None:
        self._name, shared = name, ()
        while True:
            self.trace = trace = Trace(warns)
            self._inputs = Inputs(trace, shared, keeps_layouts=not to_lower)
            trace.namespaces = namespaces = Namespaces(trace, self._inputs)
            self._arguments = [trace.add(HostValue(leaf)) for leaf in leaves]
            with trace.running():
                result = run(namespaces, list(map(namespaces.stand_in, self._arguments)))
            self._leaves, self._structure = trees.flatten(result)
            if to_lower or (groups := self._inputs.overlapping()) is None:
                break
            if any(value.is_drawn for value in trace.host_values):
                raise refusals.unsupported("drawing random numbers while writing to arrays that overlap", "Pass a copy")
            shared, warns = groups, trace.warns  # type: ignore[assignment]
        namespaces.require_no_hidden_draws()
        self._require_unused(namespaces.store_names())

    def _require_unused(self, reassigned: Sequence[HostValue]) -> None:
        used = {*self.trace.parameters, *(x.host for x in self._leaves if type(x) is Scalar)}
        for value in reversed(self.trace.host_values):
            if value.is_pinned or value in used:
                used.update([value, *value.operands])
        if used.intersection(reassigned):
            raise refusals.refusal(
                f"{self._name} both uses a global or a closure's variable and assigns it, which would happen only once",
                "Pass it in, and return its new value",
            )

    def compiled(self, client: LocalClient, fast_math: bool) -> tuple[TracedCall, tuple[Any, ...]]:
        """The call, and its host values for the arguments that were traced."""
        trace, written = self.trace, self._inputs.written()
        with trace.running():
            results = [views.read(each.stand_in.memory.read(), each.view) for each in written]
            outputs = self._outputs(results)
            results += self._status()
        root = make("tuple", *(result.instruction for result in results))
        order = post_order([root], operands_of)
        used, constants = set(order), _constants(trace.host_values, self._arguments)
        stand_ins = {
            value: memory.value.instruction for value, memory in trace.parameters.items() if memory.value is not None
        }
        # With the numbers of their results, so that each is the first choice for its own memory.
        donated = [each.target for each in written if each.is_dense and each.target in stand_ins]
        parameters = list(
            dict.fromkeys([*donated, *(x for x in stand_ins if stand_ins[x] in used and x not in constants)])
        )
        given = {stand_ins[x]: constant(np.asarray(x.value)).instruction for x in stand_ins if x in constants}
        given |= {stand_ins[x]: compose.parameter(number, stand_ins[x].shape) for number, x in enumerate(parameters)}
        module = self._module([given[stand_ins[x]] for x in parameters], root, given)

        values = sorted(trace.host_values, key=lambda value: value.is_drawn)
        numbers = {value: number for number, value in enumerate(values)}
        steps = [
            Step(None, (), x.value, True)
            if x in constants
            else Step(x.function, tuple(map(numbers.__getitem__, x.operands)), x.value, x.is_pinned)
            for x in values
        ]
        call, undrawn = TracedCall(), sum(not value.is_drawn for value in values)
        executable = client.compile(client.load_module(module), donate=range(len(donated)), fast_math=fast_math)
        call.execute = executable._call_with
        call.argument_count, call.steps, call.draws = (
            len(self._arguments),
            tuple(steps[:undrawn]),
            tuple(steps[undrawn:]),
        )
        call.parameters = tuple(numbers[value] for value in parameters)
        call.written = tuple(numbers[each.target] for each in written)
        call.apart = tuple((numbers[a.host], numbers[b.host]) for a, b in self._inputs.must_be_apart())
        call.result_types = tuple(ArrayType(result.shape) for result in results[len(written) :])
        call.outputs = tuple((len(values) + x if isinstance(x, int) else numbers[x], convert) for x, convert in outputs)
        call.finish = trees.builder(self._structure)
        call.raise_error = functools.partial(_raise_error, trace.errors) if trace.errors else None
        return call, tuple(value.value for value in values)

    def _outputs(self, results: list[Term]) -> list[_Output]:
        """Appends what they need to the results. Arrays that share memory in the function do so for its caller too."""
        arrays = [leaf for leaf in self._leaves if type(leaf) is Array and leaf.kind is Kind.ARRAY]
        sharers, returned = collections.Counter(x.memory for x in arrays), dict[Any, int]()

        def number_of(key: Any, read: Callable[[], Term]) -> int:
            if key not in returned:
                returned[key] = len(results)
                results.append(read())
            return returned[key]

        def output(leaf: Any) -> _Output:
            if type(leaf) is Scalar:
                return leaf.host, None
            if type(leaf) is Masked:
                raise refusals.shape_from_values(f"a result of {self._name}", leaf.place)
            if type(leaf) is not Array:
                fixed = self.trace.add(HostValue(getattr(leaf, "__stands_for__", leaf), is_pinned=True))
                return fixed, np.copy if type(leaf) is np.ndarray else None
            if leaf.kind is Kind.ARRAY and not (leaf.layout.shifts or leaf.part):
                if found := self._inputs.viewer(leaf):
                    return found
                memory = leaf.memory
                is_whole = leaf.size == np.prod(memory.sizes) and all(leaf.layout.strides)
                if (is_whole or sharers[memory] > 1) and not memory.is_callers:
                    return number_of(memory, memory.read), None if leaf.layout == views.View.whole(
                        memory.sizes
                    ) else leaf.layout.of
            return number_of(id(leaf), leaf.read), _CONVERSIONS[leaf.kind]

        return list(map(output, self._leaves))

    def _status(self) -> list[Term]:
        trace = self.trace
        return (
            [concatenated([trace.failed_check.read()[None], trace.failed_value.read()[None]], 0)]
            if trace.errors
            else []
        )

    def lowered(self) -> HloModule:
        """With a parameter for each argument's leaf, and the arithmetic of its host values inside."""
        trace = self.trace
        if any(value.is_drawn for value in trace.host_values):
            raise refusals.unsupported("lowering a function that draws random numbers", "Pass them in")
        traced = [x for x in self._arguments if type(x.value) in ARRAY_TYPES or is_number(x.value)]
        parameters = [stand_in(Shape.of(np.asarray(x.value)).row_major()) for x in traced]
        with trace.running():
            results = [term(leaf) for leaf in self._leaves if isinstance(leaf, StandIn | np.ndarray) or is_number(leaf)]
            results += [views.read(each.stand_in.memory.read(), each.view) for each in self._inputs.written()]
            inside: dict[HostValue, Any] = {
                x: new(parameter, Kind.PYTHON if python_type(x.value) else None)
                for x, parameter in zip(traced, parameters, strict=True)
                if not x.is_pinned
            }
            for value in post_order(list(trace.parameters), lambda x: x.operands):
                if value not in inside and not inside.keys().isdisjoint(value.operands) and value.function:
                    function = _converted if value.function is number_as else trace.namespaces.as_traced(value.function)
                    inside[value] = function(*(inside.get(x, x.value) for x in value.operands))
            given = {
                memory.value.instruction: term(inside.get(value, value.value)).instruction
                for value, memory in trace.parameters.items()
                if memory.value is not None
            }
            results += self._status()
        numbered = {x.instruction: compose.parameter(number, x.shape) for number, x in enumerate(parameters)}
        remap(post_order(given.values(), operands_of), rebuilt := dict(numbered))
        root = compose.variadic([result.instruction for result in results])
        return self._module(list(numbered.values()), root, numbered | {old: rebuilt[x] for old, x in given.items()})

    def _module(
        self, parameters: Sequence[Instruction], root: Instruction, given: dict[Instruction, Instruction]
    ) -> HloModule:
        root = remap(post_order([root], operands_of), given)[root]
        return HloModule(self._name, HloComputation.reaching(self._name, parameters, root))


def _constants(values: Sequence[HostValue], arguments: Sequence[HostValue]) -> set[HostValue]:
    """Those that follow from what is pinned, and so need be neither worked out nor checked."""
    constants, given = set[HostValue](), set(arguments)
    for value in values:
        follows = all(x.is_pinned or x in constants for x in value.operands) if value.operands else not value.function
        if follows and value not in given and not value.is_drawn:
            constants.add(value)
    return constants


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    return new(term(value, dtype))


def _raise_error(errors: Sequence[Callable[[int], Exception]], number: int, value: int) -> None:
    raise errors[number - 1](value)
