"""Brings a program into the lowered form of `hlo.ops.lowered`.

Calls are inlined, tuples and tokens dissolve, composite ops expand, empty arrays stop being computed, and the
entry takes and gives its array leaves as they lie in memory.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore._ext.graphs import set_origins
from xlacore.errors import ResourceExhaustedError, XlaError
from xlacore.hlo import compose
from xlacore.hlo.calls import Activation, run_calls
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, post_order
from xlacore.hlo.locations import Origin, blame, inlined
from xlacore.hlo.ops import make
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.limits import MAX_INSTRUCTIONS
from xlacore.passes.empty import without_empty_operands
from xlacore.passes.expand import expand
from xlacore.shape import Shape

# A value as `hlo.values` has it, with instructions for arrays.
_Tree = Any


def flatten(module: HloModule) -> HloModule:
    _check_inlined_size(module)
    entry, config = module.entry, module.config
    layouts = config.argument_layouts or entry.program_shape.parameters
    result_layout = config.result_layout or entry.root.shape
    parameters: list[Instruction] = []
    arguments = []
    for number, layout in enumerate(layouts):
        leaves = []
        for leaf in layout.leaves():
            order = leaf.minor_to_major[::-1]
            stored = leaf.with_dimensions(leaf.dimensions[d] for d in order)
            parameters.append(make("parameter", number=len(parameters), shape=stored, donated=number in config.donate))
            leaves.append(compose.transpose(parameters[-1], map(order.index, range(leaf.rank))))
            parameters[-1].origin = leaves[-1].origin = entry.parameters[number].origin
        arguments.append(from_leaves(layout, iter(leaves)))
    body = _Body({})
    results = zip(leaves_of(body.inline(entry, arguments)), result_layout.leaves(), strict=True)
    root = make("tuple", *itertools.starmap(_as_stored, results))
    config = dataclasses.replace(config, argument_layouts=tuple(layouts), result_layout=result_layout)
    return HloModule(module.name, HloComputation.reaching(entry.name, parameters, root, body.effects), config)


def _as_stored(result: Instruction, layout: Shape) -> Instruction:
    stored = compose.transpose(result, layout.minor_to_major[::-1])
    set_origins(stored, result.origin, [result])
    return stored


def _check_inlined_size(module: HloModule) -> None:
    sizes: dict[HloComputation, int] = {}
    for computation in module.computations:
        instructions = computation.instructions
        sizes[computation] = len(instructions) + sum(sizes[callee] for i in instructions for callee in i.called)
    if sizes[module.entry] > MAX_INSTRUCTIONS:
        raise ResourceExhaustedError(
            f"{module.name} has {sizes[module.entry]} instructions once its calls are inlined; "
            f"the limit is {MAX_INSTRUCTIONS}"
        )


def _unpack(instruction: Instruction) -> _Tree:
    shape = instruction.shape
    if shape.is_tuple:
        return tuple(map(_unpack, compose.arrays_of(instruction)))
    return instruction if shape.is_array else None


def _pack(tree: _Tree) -> Instruction:
    if isinstance(tree, Instruction):
        return tree
    return make("after-all") if tree is None else make("tuple", *map(_pack, tree))


def _empty(shape: Shape) -> Instruction:
    return compose.constant(np.zeros(shape.dimensions, shape.dtype))


class _Body:
    """One lowered computation in the making."""

    def __init__(self, applied: dict[HloComputation, HloComputation], site: Origin | None = None) -> None:
        self.effects: list[Instruction] = []
        self._applied = applied
        self._site = site  # Of the call, loop or conditional that is being inlined.

    def inline(self, computation: HloComputation, arguments: Sequence[_Tree]) -> _Tree:
        return run_calls(self._lower_all, computation, arguments)

    def _lower_all(self, computation: HloComputation, arguments: Sequence[_Tree]) -> Activation:
        trees, site = dict(zip(computation.parameters, arguments, strict=True)), self._site
        for instruction in computation.instructions:
            operands = [trees[operand] for operand in instruction.operands]
            if instruction.opcode == "call":
                self._site = inlined(instruction.origin, site)
                trees[instruction] = yield instruction["to_apply"], operands
                self._site = site
            elif instruction not in trees:
                try:
                    trees[instruction] = self._lower(instruction, operands)
                except XlaError as error:
                    blame(error, inlined(instruction.origin, site))
                    raise
        return trees[computation.root]

    def _lower(self, instruction: Instruction, operands: list[_Tree]) -> _Tree:
        opcode, shape = instruction.opcode, instruction.shape
        if opcode == "tuple":
            return tuple(operands)
        if opcode == "get-tuple-element":
            return operands[0][instruction["index"]]
        if opcode == "copy":
            return operands[0]
        if opcode == "opt-barrier":
            return self._barrier(instruction, operands[0])
        if opcode == "after-all":
            return None
        if opcode == "call":  # From an expansion.
            return self._inside(instruction, self.effects).inline(instruction["to_apply"], operands)
        if opcode == "while":
            return self._while(instruction, operands[0])
        if opcode == "conditional":
            return self._conditional(instruction, operands[0], operands[1:])
        if not instruction.has_effect and not shape.nbytes:
            return from_leaves(shape, map(_empty, shape.leaves()))
        original, instruction = instruction, instruction.with_operands(map(_pack, operands))
        if instruction is original and opcode in ("iota", "broadcast"):
            # It is the same in every call. A copy, and so all that is computed from it, can take this call's line.
            instruction = instruction.with_origin(original.origin)
        if self._site is not None and instruction is not original:
            instruction.origin = inlined(original.origin, self._site)
        replacement = None
        if 0 in [operand.shape.size for operand in instruction.operands]:
            replacement = without_empty_operands(instruction)
        replacement = replacement or expand(instruction)
        if replacement is None:
            return self._emit(instruction.with_called(self._lower_applied) if instruction.called else instruction)
        trees = dict(zip(instruction.operands, operands, strict=True))
        if (origin := instruction.origin or self._site) is not None:
            set_origins(replacement, origin, trees)
        for new in post_order([replacement], lambda i: () if i in trees else i.operands):
            if new not in trees:
                trees[new] = self._lower(new, [trees[operand] for operand in new.operands])
        return trees[replacement]

    def _inside(self, caller: Instruction, effects: list[Instruction]) -> _Body:
        body = _Body(self._applied, inlined(caller.origin, self._site))
        body.effects = effects
        return body

    def _emit(self, instruction: Instruction) -> _Tree:
        if instruction.has_effect:
            self.effects.append(instruction)
        return _unpack(instruction)

    def _lower_applied(self, computation: HloComputation) -> HloComputation:
        """A reducer or a comparator, which keeps its signature."""
        if computation not in self._applied:
            root = _pack(_Body(self._applied).inline(computation, computation.parameters))
            self._applied[computation] = HloComputation.reaching(computation.name, computation.parameters, root)
        return self._applied[computation]

    def _region(
        self, control: Instruction, computation: HloComputation, operands: Sequence[Instruction], bare: bool = False
    ) -> HloComputation:
        """The computation with a parameter for each operand, in place of its one parameter that they make up."""
        parameters = [compose.parameter(number, operand.shape) for number, operand in enumerate(operands)]
        body = self._inside(control, [])
        result = body.inline(computation, [from_leaves(computation.parameters[0].shape, iter(parameters))])
        root = result if bare else make("tuple", *leaves_of(result))
        return HloComputation.reaching(computation.name, parameters, root, body.effects)

    def _results(self, original: Instruction, lowered: Instruction) -> _Tree:
        lowered.origin = inlined(original.origin, self._site)
        return from_leaves(original.shape, iter(self._emit(lowered)))

    def _barrier(self, instruction: Instruction, operand: _Tree) -> _Tree:
        leaves = list(leaves_of(operand))
        held = iter(compose.arrays_of(make("barrier", *[leaf for leaf in leaves if leaf.shape.size])))
        return from_leaves(instruction.shape, (next(held) if leaf.shape.size else leaf for leaf in leaves))

    def _while(self, instruction: Instruction, initial: _Tree) -> _Tree:
        state = list(leaves_of(initial))
        condition = self._region(instruction, instruction["condition"], state, bare=True)
        body = self._region(instruction, instruction["body"], state)
        return self._results(instruction, make("loop", *state, condition=condition, body=body, carried=len(state)))

    def _conditional(self, instruction: Instruction, selector: Instruction, arguments: Sequence[_Tree]) -> _Tree:
        passed = [list(leaves_of(argument)) for argument in arguments]
        pairs = zip(instruction["branches"], passed, strict=True)
        branches = [self._region(instruction, branch, own) for branch, own in pairs]
        return self._results(instruction, make("switch", selector, *itertools.chain(*passed), branches=branches))
