"""Rewrites a lowered program so that each complex array is two real ones.

Complex arrays stay whole only at the edges: the entry's parameters and results, and the operands and results of host
ops. They meet the rest through bitcast-convert to and from a last dimension of 2.

While the pass runs, a split value is a `complex` instruction over its parts. None of those reaches the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xlacore._ext.graphs import set_origins
from xlacore.errors import InternalError
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, callees_first, post_order, remap
from xlacore.hlo.large_constants import view_constant
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.passes.expand import complex_parts
from xlacore.passes.expand.complex_functions import FUNCTIONS
from xlacore.passes.expand.complex_parts import Parts
from xlacore.passes.expand.complex_rewrites import REWRITES
from xlacore.shape import Shape

# Ops that treat both parts alike, each on its own.
_PARTWISE = frozenset({
    "add", "subtract", "negate", "copy", "select", "broadcast", "reshape", "transpose", "reverse", "slice", "pad",
    "concatenate", "dynamic-slice", "dynamic-update-slice", "gather", "segment-sums",
})  # fmt: skip

_IN_OWN_PRECISION: dict[str, Callable[..., Parts | Term]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "multiply": complex_parts.multiply,
    "square": complex_parts.square,
    "compare": complex_parts.compare,
    "maximum": complex_parts.maximum,
    "minimum": complex_parts.minimum,
    "clamp": lambda low, z, high: complex_parts.minimum(complex_parts.maximum(z, low), high),
}

_IN_F64: dict[str, Callable[..., Parts | Term]] = {
    "abs": complex_parts.absolute,
    "sign": complex_parts.sign,
    "divide": complex_parts.divide,
    **FUNCTIONS,
}


def split_complex(computation: HloComputation) -> HloComputation:
    """The entry computation, with the same signature."""
    splitter = _Splitter()
    if not splitter.has_complex(computation):
        return computation
    return splitter.rewrite(computation, computation.parameters, computation.parameters, _whole)


def _is_complex(shape: Shape) -> bool:
    return any(map(_is_complex, shape.elements)) if shape.is_tuple else shape.element_type.is_complex


def _whole(x: Instruction) -> Instruction:
    """The value as it lies in memory."""
    if x.opcode == "tuple":
        return x.with_operands(map(_whole, x.operands))
    if x.opcode != "complex":
        return x
    columns = (compose.reshape(part, (*x.shape.dimensions, 1)) for part in x.operands)
    pairs = make("concatenate", *columns, dimension=x.shape.rank)
    whole = make("bitcast-convert", pairs, element_type=x.shape.element_type)
    set_origins(whole, x.origin, x.operands)
    return whole


def _regroup(shapes: Iterable[Shape], leaves: Iterable[Instruction]) -> list[Instruction]:
    """A value for each shape, from real arrays of which a complex one takes two."""
    rest = iter(leaves)
    return [make("complex", next(rest), next(rest)) if _is_complex(shape) else next(rest) for shape in shapes]


def _is_partwise(reducer: HloComputation) -> bool:
    root = reducer.root
    return root.opcode == "parameter" or (root.opcode == "add" and set(root.operands) <= set(reducer.parameters))


class _Splitter:
    def __init__(self) -> None:
        self._has_complex: dict[HloComputation, bool] = {}
        self._called: dict[tuple[HloComputation, bool], HloComputation] = {}
        self._edges: dict[Instruction, list[Instruction]] = {}

    def has_complex(self, computation: HloComputation) -> bool:
        for each in callees_first(computation, self._has_complex):
            own = any(_is_complex(instruction.shape) for instruction in each.instructions)
            self._has_complex[each] = own or any(self._has_complex[callee] for callee in each.callees)
        return self._has_complex[computation]

    def rewrite(
        self,
        computation: HloComputation,
        parameters: Sequence[Instruction],
        arguments: Sequence[Instruction],
        finish: Callable[[Instruction], Instruction],
    ) -> HloComputation:
        new = dict(zip(computation.parameters, arguments, strict=True))
        effects: list[Instruction] = []
        remap(computation.instructions, new, lambda _, rebuilt: self._split(rebuilt, effects))
        return HloComputation.reaching(computation.name, parameters, finish(new[computation.root]), effects)

    def _leaves(self, x: Instruction) -> Sequence[Instruction]:
        """The real arrays that make up a value."""
        if x.opcode == "complex":
            return x.operands
        if x.opcode == "tuple":
            return [leaf for element in x.operands for leaf in self._leaves(element)]
        if x.shape.is_tuple:
            return self._leaves(make("tuple", *compose.arrays_of(x)))
        if not x.shape.element_type.is_complex:
            return [x]
        if x not in self._edges:
            if x.opcode == "constant":
                self._edges[x] = [view_constant(x, "real"), view_constant(x, "imag")]
            else:
                pairs = Term(x).bitcast(x.shape.element_type.real)
                self._edges[x] = [pairs[..., k].instruction for k in range(2)]
        return self._edges[x]

    def _split_called(self, computation: HloComputation, is_comparator: bool) -> HloComputation:
        """Takes and gives real arrays. A comparator takes the two sides of each in turn."""
        if not self.has_complex(computation):
            return computation
        if (computation, is_comparator) not in self._called:
            parameters: list[Instruction] = []
            arguments = []
            sides = 2 if is_comparator else 1
            for shape in (old.shape for old in computation.parameters[::sides]):
                first, count = len(parameters), sides * (1 + _is_complex(shape))
                parameters += [
                    compose.parameter(first + k, shape.with_type(shape.element_type.real)) for k in range(count)
                ]
                arguments += [_regroup([shape], parameters[first + side :: sides])[0] for side in range(sides)]

            def finish(root: Instruction) -> Instruction:
                return make("tuple", *self._leaves(root)) if _is_complex(root.shape) else root

            self._called[computation, is_comparator] = self.rewrite(computation, parameters, arguments, finish)
        return self._called[computation, is_comparator]

    def _split(self, instruction: Instruction, effects: list[Instruction]) -> Instruction:
        """The new value of an instruction whose operands are new already."""
        opcode, operands, shape = instruction.opcode, instruction.operands, instruction.shape
        if opcode == "get-tuple-element":
            return operands[0].operands[instruction["index"]] if operands[0].opcode == "tuple" else instruction
        if opcode in ("tuple", "complex", "constant"):
            return instruction
        if instruction.definition.on_host:
            instruction = instruction.with_operands(map(_whole, operands))
        elif _is_complex(shape) or any(_is_complex(operand.shape) for operand in operands):
            return self._split_complex(instruction, effects)
        elif instruction.called:
            instruction = instruction.with_called(lambda callee: self._split_called(callee, opcode == "sort"))
        if instruction.has_effect:
            effects.append(instruction)
        return instruction

    def _split_complex(self, instruction: Instruction, effects: list[Instruction]) -> Instruction:
        opcode, operands, element_type = instruction.opcode, instruction.operands, instruction.shape.element_type
        if opcode in _PARTWISE:
            return self._partwise(instruction)
        if opcode in _IN_OWN_PRECISION or opcode in _IN_F64:
            numbers = [Parts(*map(Term, self._leaves(operand))) for operand in operands]  # type: ignore[arg-type]
            if opcode in _IN_F64:
                result = _IN_F64[opcode](*(number.widened() for number in numbers))
            else:
                result = _IN_OWN_PRECISION[opcode](*numbers, **instruction.attributes)
            terms = [result] if isinstance(result, Term) else result[:2]
            return _regroup([instruction.shape], (term.astype(element_type.real).instruction for term in terms))[0]
        if opcode == "bitcast-convert":
            value = Term(_whole(operands[0]))
            for step in (value.element_type.real, element_type.real, element_type):
                value = value if value.element_type is step else value.bitcast(step)
            return value.instruction
        if opcode in REWRITES and (replacement := REWRITES[opcode](instruction)):
            new = {operand: operand for operand in operands}
            added = post_order([replacement], lambda i: () if i in new else i.operands)
            return remap(added, new, lambda _, rebuilt: self._split(rebuilt, effects))[replacement]
        if not instruction.called and opcode != "barrier":
            raise InternalError(f"{opcode} has no rule for complex numbers")
        return self._split_variadic(instruction, effects)

    def _partwise(self, instruction: Instruction, **attributes: object) -> Instruction:
        """Operands that are not complex, such as indices, serve both parts."""
        leaves = [self._leaves(operand) for operand in instruction.operands]
        attributes = {**instruction.attributes, **attributes}
        parts = (make(instruction.opcode, *(x[part] for x in leaves), **attributes) for part in (0, -1))
        return make("complex", *parts)

    def _split_variadic(self, instruction: Instruction, effects: list[Instruction]) -> Instruction:
        """Loops, switches, barriers and the variadic ops take the parts as separate operands."""
        opcode, shape = instruction.opcode, instruction.shape
        if opcode != "sort" and shape.is_array and _is_partwise(reducer := instruction["to_apply"]):
            real = shape.element_type.real
            if reducer.root.opcode == "add" and len(set(reducer.root.operands)) == 2:
                return self._partwise(instruction, to_apply=compose.binary_computation("add", real))
            if reducer.root.opcode == "parameter":
                pair = compose.binary_computation("add", real).parameters
                return self._partwise(
                    instruction, to_apply=HloComputation(reducer.name, pair, pair[reducer.root["number"]])
                )
        attributes = dict(instruction.with_called(lambda c: self._split_called(c, opcode == "sort")).attributes)
        if opcode == "loop":
            attributes["carried"] = sum(1 + _is_complex(element) for element in shape.elements)
        result = make(opcode, *(leaf for x in instruction.operands for leaf in self._leaves(x)), **attributes)
        if result.has_effect:
            effects.append(result)
        values = _regroup(shape.leaves(), self._leaves(result))
        return make("tuple", *values) if shape.is_tuple else values[0]
