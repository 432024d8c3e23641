"""Instructions, computations and modules. All three are immutable.

Instructions form a graph through their operands, and belong to no particular computation, so a
rewrite shares whatever it leaves unchanged. Their shapes are row-major: layouts exist only at a
program's boundary. Only an instruction's `origin` is set late, by whoever has just made it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from xlacore._ext.graphs import post_order as post_order
from xlacore._ext.graphs import set_origins
from xlacore.cancelling import check_cancelled
from xlacore.element_type import ElementType
from xlacore.errors import InvalidArgumentError, XlaError
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.definition import Attributes, Kind, OpDefinition
from xlacore.hlo.locations import Location, Origin, blame, resolve
from xlacore.limits import check_region_depth
from xlacore.shape import ProgramShape, Shape

if TYPE_CHECKING:
    from xlacore.hlo.outline import Outline


class Instruction:
    """One application of an operation; `hlo.ops.make` makes checked ones. `instruction["name"]` is an attribute."""

    __slots__ = ("attributes", "called", "definition", "has_effect", "opcode", "operands", "origin", "shape")

    def __init__(
        self,
        definition: OpDefinition,
        operands: tuple[Instruction, ...],
        attributes: Attributes,
        shape: Shape,
        origin: Origin | None = None,
    ) -> None:
        self.definition = definition
        self.opcode = definition.name
        self.operands = operands
        self.attributes = attributes
        self.shape = shape
        self.origin = origin
        self.called: tuple[HloComputation, ...] = ()
        self.has_effect: bool = definition.effectful
        if attributes:
            for name in definition.callee_attributes:
                value = attributes[name]
                self.called += value if isinstance(value, tuple) else (value,)
            if attributes.get("has_side_effect") or (self.called and _any_has_effect(self.called)):
                self.has_effect = True

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    __iter__ = None

    @property
    def location(self) -> Location | None:
        """The line of the user's source that it came from. A fusion has several: see `locations_of`."""
        return next(iter(resolve(self.origin)), None)

    def with_operands(self, operands: Iterable[Instruction]) -> Instruction:
        """This instruction over other operands of the same shapes."""
        check_cancelled()  # Nearly every pass comes here for each instruction.
        operands = tuple(operands)
        if operands == self.operands:
            return self
        return Instruction(self.definition, operands, self.attributes, self.shape, self.origin)

    def remapped(self, new: Mapping[Instruction, Instruction]) -> Instruction:
        """This instruction over what each of its operands has become. One that is not in `new` stays."""
        return self.with_operands(map(new.get, self.operands, self.operands))

    def with_attributes(self, **changes: Any) -> Instruction:
        """This instruction with other values of some attributes, which do not change its shape."""
        return Instruction(self.definition, self.operands, {**self.attributes, **changes}, self.shape, self.origin)

    def with_origin(self, origin: Origin | None) -> Instruction:
        return Instruction(self.definition, self.operands, self.attributes, self.shape, origin)

    def with_called(self, rewrite: Callable[[HloComputation], HloComputation]) -> Instruction:
        """This instruction calling other computations of the same signatures."""
        attributes = dict(self.attributes)
        for name, attribute in self.definition.attributes.items():
            if attribute.kind is Kind.COMPUTATION:
                attributes[name] = rewrite(attributes[name])
            elif attribute.kind is Kind.COMPUTATIONS:
                attributes[name] = tuple(map(rewrite, attributes[name]))
        return Instruction(self.definition, self.operands, attributes, self.shape, self.origin)

    def __repr__(self) -> str:
        return f"<{self.shape} {self.opcode}>"


# Takes an instruction, and the same over its new operands. Gives what is to stand in its place, or None to keep it.
Replace = Callable[[Instruction, Instruction], Instruction | None]


def remap(
    instructions: Iterable[Instruction], new: dict[Instruction, Instruction], replace: Replace | None = None
) -> dict[Instruction, Instruction]:
    """Rebuilds each instruction over what its operands have become, and enters it in `new`, which it returns.

    The instructions come operands first. Those that are in `new` already are passed over. What `replace` makes
    inherits the origin of the instruction that it replaces, and so does an error that it raises.
    """
    if replace is None:
        for old in instructions:
            if old not in new:
                new[old] = old.remapped(new)
        return new
    placed, differs = set(new.values()), bool(new)
    for old in instructions:
        if old in new:
            continue
        result = old.remapped(new) if differs else old
        try:
            replacement = replace(old, result)
        except XlaError as error:
            blame(error, old.origin)
            raise
        if replacement is not None and replacement is not result:
            if old.origin is not None:
                placed.update(result.operands)
                set_origins(replacement, old.origin, placed)
            result, differs = replacement, True
        new[old] = result
        placed.add(result)
    return new


class HloComputation:
    """A function. `instructions` lists operands before their users, and effects in the order in which they run."""

    outline: Outline | None = None  # Once `outline_of` has been asked for it.

    def __init__(
        self, name: str, instructions: Iterable[Instruction], root: Instruction, result_layout: Shape | None = None
    ) -> None:
        if result_layout is not None and result_layout.row_major() != root.shape:
            raise InvalidArgumentError(f"{name}: the result's layout must be one of {root.shape}; got {result_layout}")
        check_cancelled()
        self.name = name
        self.result_layout = result_layout or root.shape  # What callers get by default, when this is the entry.
        self.instructions = tuple(instructions)
        self.root = root
        notable = [i for i in self.instructions if i.has_effect or i.called or i.opcode == "parameter"]
        self.parameters = tuple(sorted([i for i in notable if i.opcode == "parameter"], key=lambda i: i["number"]))
        numbers = [parameter["number"] for parameter in self.parameters]
        if numbers != list(range(len(numbers))):
            raise InvalidArgumentError(f"{name}: parameters must be numbered from 0 without gaps; got {numbers}")
        self.effects = tuple([i for i in notable if i.has_effect])
        self.has_effect: bool = bool(self.effects)
        self.callees = tuple(dict.fromkeys([callee for i in notable for callee in i.called]))
        # Bounded, so code may recurse over called computations, except those of a `call`.
        self.nesting: int = 0
        if self.callees:
            self.nesting = max(c.nesting + (i.opcode != "call") for i in notable for c in i.called)
            check_region_depth(self.nesting)

    @staticmethod
    def reaching(
        name: str, parameters: Iterable[Instruction], root: Instruction, effects: Iterable[Instruction] = ()
    ) -> HloComputation:
        """The computation of the parameters, the effects in order, the root, and all that these use."""
        return HloComputation(name, post_order([*parameters, *effects, root], operands_of), root)

    @cached_property
    def program_shape(self) -> ProgramShape:
        """The signature, with its declared layouts."""
        return ProgramShape(
            tuple(parameter["shape"] for parameter in self.parameters),
            tuple(parameter["name"] or f"p{parameter['number']}" for parameter in self.parameters),
            self.result_layout,
        )

    @cached_property
    def donated(self) -> tuple[int, ...]:
        """The numbers of the parameters that are marked as donated."""
        return tuple(number for number, parameter in enumerate(self.parameters) if parameter["donated"])

    def rewritten(self, replace: Replace, new: dict[Instruction, Instruction] | None = None) -> HloComputation:
        """After `remap`, and without what is then unused. If nothing changes, it is this computation."""
        new = remap(self.instructions, {} if new is None else new, replace)
        if all(map(operator.is_, new, new.values())):
            return self
        parameters, effects = ([new[old] for old in olds] for olds in (self.parameters, self.effects))
        return HloComputation.reaching(self.name, parameters, new[self.root], effects)

    def users(self) -> dict[Instruction, list[Instruction]]:
        """The distinct users of each instruction, in order."""
        users: dict[Instruction, list[Instruction]] = {instruction: [] for instruction in self.instructions}
        for instruction in self.instructions:
            for operand in dict.fromkeys(instruction.operands):
                users[operand].append(instruction)
        return users

    def __repr__(self) -> str:
        return f"<computation {self.name}: {len(self.instructions)} instructions>"


@dataclass(frozen=True, eq=False)
class HloModule:
    """A whole program, with the choices that it is compiled under."""

    name: str
    entry: HloComputation
    config: HloModuleConfig = field(default_factory=HloModuleConfig)

    # What `str` gives. The formats are built on this module, so the package's root supplies the one for HLO text.
    printer: ClassVar[Callable[[HloModule], str]]

    @cached_property
    def computations(self) -> tuple[HloComputation, ...]:
        """Every computation once, callees before callers."""
        return tuple(callees_first(self.entry))

    @cached_property
    def element_types(self) -> frozenset[ElementType]:
        shapes = {instruction.shape for computation in self.computations for instruction in computation.instructions}
        return frozenset(leaf.element_type for shape in shapes for leaf in shape.leaves())

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.computations:
            yield from computation.instructions

    def rewritten(
        self,
        replace: Callable[[Instruction], Instruction] = lambda instruction: instruction,
        kept: Callable[[HloComputation], Iterable[Instruction]] = lambda computation: computation.instructions,
    ) -> HloModule:
        """With each `kept` instruction replaced by one of the same shape. `replace` gets it over its new operands."""
        done: dict[HloComputation, HloComputation] = {}

        def relink(old: Instruction, rebuilt: Instruction) -> Instruction:
            return replace(rebuilt).with_called(done.__getitem__) if old.called else replace(rebuilt)

        for computation in self.computations:
            new = remap(kept(computation), {}, relink)
            root = new[computation.root]
            done[computation] = HloComputation(computation.name, new.values(), root, computation.result_layout)
        return HloModule(self.name, done[self.entry], self.config)

    def __str__(self) -> str:
        return HloModule.printer(self)

    def __repr__(self) -> str:
        return f"<HloModule {self.name}{self.entry.program_shape.abridged()}>"


def _any_has_effect(computations: Iterable[HloComputation]) -> bool:
    return any(computation.has_effect for computation in computations)


def callees_first(computation: HloComputation, done: Container[HloComputation] = ()) -> list[HloComputation]:
    """The computation and all that it calls, at any depth, less those that are done."""
    if computation in done:
        return []
    return post_order([computation], lambda caller: [callee for callee in caller.callees if callee not in done])


operands_of: Callable[[Instruction], Sequence[Instruction]] = operator.attrgetter("operands")
