"""Loops and branches whose bodies are compiled once. Outside `jit` they are plain Python.

A body may read and write the arrays around it. Its `Scope` finds out which, and those join the loop's state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order, remap
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.numpy import trees
from xlacore.numpy.array import Array, Kind, as_array, full, new, python_type, result_type, term
from xlacore.numpy.dispatch import StandIn
from xlacore.numpy.refusals import refusal
from xlacore.numpy.scalars import Scalar, is_number
from xlacore.numpy.tracing import Memory, Scope, active, current, stand_in

State = TypeVar("State")


def fori_loop(start: Any, stop: Any, body: Callable[[Any, State], State], state: State) -> State:
    """`for i in range(start, stop): state = body(i, state)`."""
    if active() is None:
        for counter in range(start, stop):
            state = body(counter, state)
        return state
    if any(as_array(x).dtype.kind not in "iu" or as_array(x).ndim for x in (start, stop)):
        raise TypeError("fori_loop: start and stop must be integers")
    first, end = (new(term(x, np.int64), Kind.PYTHON) for x in (start, stop))
    final: State = _Loop((first, state), is_counted=True).run(lambda s: s[0] < end, lambda s: (s[0] + 1, body(*s)))[1]
    return final


def while_loop(condition: Callable[[State], Any], body: Callable[[State], State], state: State) -> State:
    """`while condition(state): state = body(state)`. The state keeps its structure, shapes and types."""
    if active() is None:
        while condition(state):
            state = body(state)
        return state
    final: State = _Loop(state, is_counted=False).run(condition, body)
    return final


def scan(step: Callable[[State, Any], tuple[State, Any]], state: State, xs: Any, length: int | None = None) -> Any:
    """`state, y = step(state, x)` for each row of `xs`. Gives the last state, and the `y`s stacked."""
    inputs, input_structure = trees.flatten(xs)
    lengths = {len(x) for x in inputs if x is not None} | ({int(length)} if length is not None else set())
    if len(lengths) != 1:
        raise ValueError(f"scan: the inputs must have one length; got {sorted(lengths)}")
    (count,) = lengths
    if active() is not None:
        inputs = [x if x is None else as_array(x) for x in inputs]
    outputs: dict[str, Any] = {}

    def body(k: Any, state: State) -> State:
        state, y = step(state, trees.unflatten(input_structure, (x if x is None else x[k] for x in inputs)))
        ys, outputs["structure"] = trees.flatten(y)
        types = [y if y is None else (np.shape(y), result_type(y) if active() else np.result_type(y)) for y in ys]
        if outputs.get("types") != types and ("types" not in outputs or active()):
            outputs["types"], outputs["stacks"] = types, [each and _stack(count, *each, scope) for each in types]
        for stack, each in zip(outputs["stacks"], ys, strict=True):
            if each is not None:
                stack[k] = each
        return state

    scope = current().scope if active() else None
    state = fori_loop(0, count, body, state)
    return state, trees.unflatten(outputs["structure"], iter(outputs["stacks"])) if outputs else None


def _stack(count: int, sizes: Sequence[int], dtype: Any, scope: Scope | None) -> Any:
    """Made within the loop's body, for the scope around the loop."""
    if scope is None:
        return np.empty((count, *sizes), dtype)
    stack = new(full(0, (count, *sizes), dtype))
    stack.memory.scope = stack.memory.home = scope
    return stack


def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands) if predicate else if_false(*operands)`. Both give the same structure, shapes and types."""
    if not isinstance(predicate, StandIn) or (type(predicate) is Array and predicate.known() is not None):
        return if_true(*operands) if predicate else if_false(*operands)
    trace, selector = current(), _truth(predicate)
    branches = []
    for function in (if_true, if_false):
        with trace.region() as scope:
            leaves, structure = trees.flatten(function(*operands))
            branches.append(_Branch(scope, structure, leaves, [term(x) if _is_value(x) else None for x in leaves]))
    first, second = branches
    _require_same_structure(first.structure, second.structure, "the branches' results")
    kinds, results = [], []
    for a, b, x, y in zip(first.leaves, second.leaves, first.terms, second.terms, strict=True):
        if x is None or y is None:
            _require_same_structure(a, b, "the branches' results")
        elif a is not b:
            dtype = result_type(a, b)
            x, y = (t.astype(dtype) if python_type(leaf) else t for leaf, t in ((a, x), (b, y)))
            _require_same_type(x, y, "the branches' results")
            kinds.append(Kind.PYTHON if python_type(a) and python_type(b) else None)
            results.append((x, y))
    memories = list(first.scope.captures | second.scope.captures)
    changed = list(first.scope.changes | second.scope.changes)
    computations = []
    for number, branch in enumerate(branches):
        inputs = _stand_ins(branch.scope, memories)
        written = [branch.scope.changes.get(memory, inputs[memory]) for memory in changed]
        computations.append(
            _computation("branch", list(inputs.values()), _tuple([*(r[number] for r in results), *written]))
        )
    given = _tuple([memory.read() for memory in memories])
    outcome = _elements(make("conditional", selector.instruction, given, given, branches=computations))
    for memory, value in zip(changed, outcome[len(results) :], strict=True):
        memory.write(value)
    made = map(new, outcome, kinds)
    pairs = zip(first.leaves, second.leaves, strict=True)
    return trees.unflatten(first.structure, (a if a is b or not _is_value(a) else next(made) for a, b in pairs))


class _Branch(NamedTuple):
    scope: Scope
    structure: trees.Structure
    leaves: list[Any]
    terms: list[Term | None]


class _Loop:
    """An array that the body changes in place and returns is left as itself, like one that it closes over."""

    def __init__(self, state: Any, is_counted: bool) -> None:
        (self._leaves, self._structure), self._is_counted = trees.flatten(state), is_counted
        self._carried = {k: x for k, x in enumerate(self._leaves) if _is_value(x)}
        self._parameters: dict[int, Term] = {}

    def run(self, condition: Callable[[Any], Any], body: Callable[[Any], Any]) -> Any:
        while not self._trace(condition, body):
            pass
        return trees.unflatten(self._structure, iter(self._build()))

    def _state(self) -> list[Any]:
        kinds = {k: Kind.PYTHON if python_type(x) else as_array(x).kind for k, x in self._carried.items()}
        return [new(self._parameters[k], kinds[k]) if k in kinds else x for k, x in enumerate(self._leaves)]

    def _trace(self, condition: Callable[[Any], Any], body: Callable[[Any], Any]) -> bool:
        """False if it has learnt something that the trace assumed otherwise."""
        trace = current()
        self._parameters = {k: stand_in(term(x).shape) for k, x in self._carried.items()}
        earlier, earlier_checks = len(trace.no_longer_known), len(trace.errors)
        with trace.region() as self._body_scope:
            state = self._state()
            following, structure = trees.flatten(body(trees.unflatten(self._structure, iter(state))))
            _require_same_structure(self._structure, structure, "the state, before and after a step,")
            self._following = {k: term(following[k]) for k in self._carried}
        with trace.region() as self._condition_scope:
            self._proceeds = _truth(condition(trees.unflatten(self._structure, iter(self._state()))))
            has_checks = len(trace.errors) > earlier_checks
            if has_checks and not self._is_counted:  # Or it might never end.
                self._proceeds &= trace.failed_check.read() == 0
        if self._condition_scope.changes.keys() - {trace.failed_check, trace.failed_value}:
            raise refusal("a loop's condition changes an array", "Do that in its body")
        is_settled = all(self._body_scope.encloses(memory.home) for memory in trace.no_longer_known[earlier:])
        for k, (before, after) in enumerate(zip(state, following, strict=True)):
            is_settled &= self._settle(k, before, after)
        if is_settled:
            for k in self._carried:
                _require_same_type(self._parameters[k], self._following[k], "the state, before and after a step,")
            self._overwritten = [x for k, x in self._carried.items() if type(x) is Array and state[k].memory.is_written]
        return is_settled

    def _settle(self, k: int, before: Any, after: Any) -> bool:
        if k not in self._carried:
            if after is not before:
                raise refusal("a step changes a part of the state in place, or replaces what is no array", "Return it")
            return True
        initial = self._carried[k]
        if after is before and before.memory.is_written and type(initial) is Array:
            del self._carried[k]
            return False
        if python_type(initial) and python_type(after) is not python_type(initial):  # As a sum that starts from 0.
            dtype, kind = result_type(initial, after), Kind.PYTHON if python_type(after) else None
            if kind is None or dtype != before.dtype:
                self._carried[k] = new(term(initial, dtype).broadcast_to(self._following[k].shape.dimensions), kind)
                return False
        if python_type(after):
            self._following[k] = self._following[k].astype(result_type(before, after))
        return True

    def _build(self) -> list[Any]:
        memories = list(self._body_scope.captures | self._condition_scope.captures)
        parameters = list(self._parameters.values())
        in_body, in_condition = (_stand_ins(scope, memories) for scope in (self._body_scope, self._condition_scope))
        following = [*self._following.values(), *(self._body_scope.changes.get(m, in_body[m]) for m in memories)]
        loop = make(
            "while",
            _tuple([*map(term, self._carried.values()), *(memory.read() for memory in memories)]),
            condition=_computation("condition", [*parameters, *in_condition.values()], self._proceeds.instruction),
            body=_computation("body", [*parameters, *in_body.values()], _tuple(following)),
        )
        results = _elements(loop)
        finals = dict(zip(memories, results[len(parameters) :], strict=True))
        for memory in self._body_scope.changes:
            memory.write(finals[memory])
        for memory, value in self._condition_scope.changes.items():  # Its checks, which hold for the last state.
            given = zip([*parameters, *in_condition.values()], results, strict=True)
            new_values = {old.instruction: final.instruction for old, final in given}
            memory.write(Term(remap(post_order([value.instruction], operands_of), new_values)[value.instruction]))
        for initial in self._overwritten:
            _lose(initial.memory)
        self._parameters = dict(zip(self._carried, results, strict=False))
        return self._state()


def _lose(memory: Memory) -> None:
    """In Python only the first step would have changed it."""
    memory.is_lost, memory.known = True, None
    if memory.is_callers:
        memory.read()


def _is_value(leaf: Any) -> bool:
    return type(leaf) in (Array, Scalar, np.ndarray) or is_number(leaf)


def _truth(predicate: Any) -> Term:
    if (truth := term(predicate, bool)).shape.size != 1:
        raise ValueError("The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()")
    return truth.reshape(())


def _require_same_structure(first: Any, second: Any, what: str) -> None:
    if isinstance(first, StandIn) or isinstance(second, StandIn) or first != second:
        raise refusal(f"{what} differ in their structure", "Give them the same tuples, lists and keys")


def _require_same_type(first: Term, second: Term, what: str) -> None:
    if first.shape != second.shape:
        a, b = (f"{x.element_type.dtype}{list(x.shape.dimensions)}" for x in (first, second))
        raise refusal(f"{what} are {a} and {b}", "Give them one shape and type, with `astype` or np.broadcast_to")


def _stand_ins(scope: Scope, memories: Sequence[Memory]) -> dict[Memory, Term]:
    return {m: scope.captures[m].stand_in if m in scope.captures else stand_in(m.read().shape) for m in memories}


def _tuple(values: Sequence[Term]) -> Instruction:
    return make("tuple", *(value.instruction for value in values))


def _elements(whole: Instruction) -> list[Term]:
    return list(map(Term, compose.elements(whole)))


def _computation(name: str, inputs: Sequence[Term], root: Instruction) -> HloComputation:
    """Over one tuple, whose elements the inputs stand for."""
    parameter = compose.parameter(0, _tuple(inputs).shape)
    elements = {x.instruction: element for x, element in zip(inputs, compose.elements(parameter), strict=True)}
    return HloComputation.reaching(name, [parameter], remap(post_order([root], operands_of), elements)[root])
