"""The order in which a region's kernels run, and which two of them can become one without forming a cycle."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.fusion.groups import Group
from xlacore.passes.fusion.rules import beneath_reshapes, updated_operands
from xlacore.passes.fusion.stages import Stages

Node = Group | Instruction  # A kernel, or an instruction outside any.

_MAX_MOVED = 64  # Nodes that a merger may postpone, which keeps the pass linear.


class KernelOrder:
    def __init__(self, computation: HloComputation, stages: Stages, groups: dict[Instruction, Group]) -> None:
        self.groups = groups
        self._root = computation.root
        # What reads each array from memory. A group is named by one of its stages, which outlasts a merger.
        self._readers: dict[Instruction, list[Instruction]] = {computation.root: []}
        self._places: dict[Node, tuple[int, ...]] = {}
        for instruction in reversed(computation.instructions):
            group = groups.get(instruction)
            if group is None:
                is_node = instruction in stages.direct or instruction in self._readers
                is_node |= instruction.opcode == "parameter"
            else:
                is_node = instruction is group.stages[-1]
            if is_node:
                self._places[group or instruction] = (-len(self._places),)
                for source in group.inputs if group else instruction.operands:
                    self._readers.setdefault(source, []).append(instruction)

    def nodes(self) -> list[Node]:
        return sorted(self._places, key=self._places.__getitem__)

    def in_order(self, groups: Iterable[Group]) -> list[Group]:
        return sorted(dict.fromkeys(groups), key=self._places.__getitem__)

    def readers(self, array: Instruction) -> list[Node]:
        return [self.groups.get(reader, reader) for reader in self._readers.get(array, ())]

    def outputs(self, *groups: Group) -> list[Instruction]:
        """The stages that are needed outside these groups."""
        stages = (stage for group in groups for stage in group.stages)
        return [s for s in stages if s is self._root or any(reader not in groups for reader in self.readers(s))]

    def merge(self, first: Group, second: Group) -> Group | None:
        """Makes one group of the two, where the later stood, unless something has to run between them."""
        first, second = self.in_order([first, second])
        postponed = self._waiting_between(first, second)
        if postponed is None:
            return None
        body = first.body | second.body
        inputs = {source: None for source in first.inputs | second.inputs if source not in body}
        merged = Group(first.stages + second.stages, body, inputs, (), is_open=False, is_pointwise=False)
        self.groups.update(dict.fromkeys(merged.stages, merged))
        del self._places[first]
        self._places[merged] = place = self._places.pop(second)
        # Each merger counts lower than the last, so what it postpones comes just after its place.
        self._places.update({node: (*place, len(self._places), k) for k, node in enumerate(postponed)})
        return merged

    def _waiting_between(self, first: Group, second: Group) -> list[Node] | None:
        """The nodes before the second that need the first, in order; None if they cannot all wait."""
        begin, end = self._places[first], self._places[second]
        found: dict[Node, None] = {}
        pending: list[Node] = [first]
        while pending:
            node = pending.pop()
            for source in _inputs(node):  # Read after an update in place, it would have to be copied.
                array = beneath_reshapes(source)
                if any(begin < self._places[x] < end and array in _updated(x) for x in self.readers(source)):
                    return None
            for reader in (reader for array in _made(node) for reader in self.readers(array)):
                if reader is second and node is not first:
                    return None
                if reader is not node and reader not in found and self._places[reader] < end:
                    if len(found) == _MAX_MOVED or (isinstance(reader, Instruction) and reader.has_effect):
                        return None
                    found[reader] = None
                    pending.append(reader)
        return sorted(found, key=self._places.__getitem__)


def _inputs(node: Node) -> Iterable[Instruction]:
    return node.inputs if isinstance(node, Group) else node.operands


def _made(node: Node) -> Sequence[Instruction]:
    return node.stages if isinstance(node, Group) else [node]


def _updated(node: Node) -> list[Instruction]:
    return list(map(beneath_reshapes, updated_operands(_made(node)[-1])))
