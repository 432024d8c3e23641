"""The walk: each instruction is rewritten, folded or found again as it is added to one graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from xlacore._ext.graphs import set_origins
from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.hlo.locations import Fused
from xlacore.hlo.structure import Interner, attributes_key
from xlacore.passes.simplify import arithmetic, barriers, control, movement
from xlacore.passes.simplify.bounds import Bounds
from xlacore.passes.simplify.folding import fold

_RULES = {**movement.RULES, **arithmetic.RULES}
# A rewrite's result is rewritten in turn. Ordinary ones end within ten steps; this stops one that follows a long chain.
_MAX_OPEN_REWRITES = 32


class Graph:
    """Simplified instructions of a computation and of the regions inside it.

    A loop's body joins the graph of its caller, so constants fold into it, and what does not depend on the
    loop's state is seen to lie outside. `levels` says, for each instruction, how many regions enclose
    the innermost thing that it depends on.
    """

    def __init__(self, intern: Interner | None = None) -> None:
        self.intern = intern or Interner()
        self.levels: dict[Instruction, int] = {}
        self.level = 0
        self.trip_counts: dict[int, int | None] = {}  # Of the open regions, by level.
        self.bounds = Bounds()
        self.effects: list[Instruction] = []
        self._open_rewrites = 0
        self._known: dict[Hashable, Instruction] = {}
        self._regions: set[HloComputation] = set()
        self._applied: dict[HloComputation, HloComputation] = {}

    def simplified(self, computation: HloComputation) -> HloComputation:
        root = self.inline(computation, [self.pin(parameter) for parameter in computation.parameters])
        return HloComputation.reaching(computation.name, computation.parameters, root, self.effects)

    def pin(self, instruction: Instruction) -> Instruction:
        """Adds an instruction as it is, tied to the current region."""
        self.levels[instruction] = self.level
        if instruction.has_effect:
            self.effects.append(instruction)
        return instruction

    def intern_region(self, region: HloComputation) -> HloComputation:
        """Equal bodies are compiled once, so the one that is kept takes on the source lines of the others."""
        kept = self.intern(region)
        if kept is region:
            self._regions.add(kept)
        elif kept in self._regions:
            for ours, theirs in zip(kept.instructions, region.instructions, strict=True):
                # What is in the graph may be the caller's own instruction, and not a copy that was made for the region.
                if theirs.origin is not None and theirs.origin is not ours.origin and ours not in self.levels:
                    ours.origin = Fused([ours.origin, theirs.origin])
        return kept

    def inline(self, computation: HloComputation, arguments: Sequence[Instruction]) -> Instruction:
        added = dict(zip(computation.parameters, arguments, strict=True))
        for instruction in computation.instructions:
            if instruction not in added:
                added[instruction] = self.add(instruction, tuple([added[operand] for operand in instruction.operands]))
        return added[computation.root]

    def add_all(self, root: Instruction) -> Instruction:
        """Adds an expression over instructions of the graph."""
        added: dict[Instruction, Instruction] = {}
        for new in post_order([root], lambda i: () if i in self.levels else i.operands):
            added[new] = new if new in self.levels else self.add(new, tuple([added[o] for o in new.operands]))
        return added[root]

    def add(self, instruction: Instruction, operands: tuple[Instruction, ...]) -> Instruction:
        """The simplest form of the instruction over operands that are in the graph."""
        opcode = instruction.opcode
        if opcode == "loop":
            return control.add_loop(self, instruction, operands)
        if opcode == "switch":
            return control.add_switch(self, instruction, operands)
        if instruction.called and instruction.opcode != "on-bytes":
            instruction = instruction.with_called(self._simplified_applied)
        if instruction.has_effect:
            # A new object, since an effect may be inlined twice over the same operands.
            attributes, shape, origin = instruction.attributes, instruction.shape, instruction.origin
            return self.pin(Instruction(instruction.definition, operands, attributes, shape, origin))
        key = (opcode, operands, attributes_key(instruction))
        result = self._known.get(key)
        if result is None:
            result = instruction.with_operands(operands)
            if self._open_rewrites < _MAX_OPEN_REWRITES and (simpler := self._simpler(result)):
                if result.origin is not None:
                    set_origins(simpler, result.origin, self.levels)
                self._open_rewrites += 1
                result = self.add_all(simpler)
                self._open_rewrites -= 1
            elif opcode in ("custom-call", "on-bytes"):  # It may fail, so it must run only where the program runs it.
                return self.pin(result)
            else:
                self.levels[result] = max([self.levels[operand] for operand in operands], default=0)
            self._known[key] = result
        return result

    def _simpler(self, instruction: Instruction) -> Instruction | None:
        rule = _RULES.get(instruction.opcode)
        if simpler := fold(instruction) or (rule and rule(instruction)):
            return simpler
        if instruction.definition.elementwise:
            if instruction.operands[-1].shape.element_type.is_integer and (simpler := self.bounds.simpler(instruction)):
                return simpler
            return arithmetic.under_broadcast(instruction) or arithmetic.under_transpose(instruction)
        if instruction.opcode == "dot":
            return control.across_steps(self, instruction)
        return barriers.narrowed(self, instruction) if instruction.opcode == "barrier" else None

    def _simplified_applied(self, computation: HloComputation) -> HloComputation:
        if computation not in self._applied:
            result = self.intern(Graph(self.intern).simplified(computation))
            self._applied[computation] = self._applied[result] = result
        return self._applied[computation]
