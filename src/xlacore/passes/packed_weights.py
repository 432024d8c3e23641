"""Packs a product's weights once, where they are constant or do not change in a loop, and not each time that it runs.

    x @ w.T    w: f32[1536,384]        x @ p.transpose(1, 0, 2).reshape(384, 1536)    p: f32[24,384,64]

A *panel* is as many columns as a register tile has, for all the terms in turn. The movement that undoes the packing
fuses into the kernel, which so reads the panels where they lie. A constant is packed as its program is loaded or its
object is written. A loop gets its invariant packed as a further operand, and `dead-state` then drops the first.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

from xlacore.element_type import ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, remap
from xlacore.hlo.large_constants import Rearrangement, is_large, view_constant
from xlacore.hlo.ops import make
from xlacore.hlo.ops.contraction import accumulator_type
from xlacore.hlo.ops.rules import other_dimensions, pick, ranking
from xlacore.passes.rewrite import CONTROL_FLOW
from xlacore.passes.simplify.control import trip_count

_SIDES = ("lhs", "rhs")
_LEAST_STEPS = 4  # Of a loop. Packing into scratch costs about twice as much as packing onto the stack.
_LEAST_ROWS = 2  # One row reads each weight once, as fast from where it lies, unless it has to convert it too.
_MOST_UNCUT_VECTORS = 8  # So few columns are one panel, if no tile's width divides them.
_LEAST_WIDTH = 8  # The kernel cuts its axes into no shorter pieces.


class PanelWidths(NamedTuple):
    vector_bytes: int
    vectors: tuple[int, ...]  # In a row of a register tile, best first.

    def dividing(self, columns: int, element_type: ElementType, run: int) -> int | None:
        """The result's rows are stored in runs of that length, whose ends no vector may cross."""
        lanes = self.vector_bytes // element_type.itemsize
        widths = [count * lanes for count in self.vectors if count * lanes >= _LEAST_WIDTH]
        whole = columns if lanes // 2 <= columns <= _MOST_UNCUT_VECTORS * lanes else None
        return next((width for width in widths if columns % width == 0 and 0 in (run % width, width % run)), whole)


def pack_weights(module: HloModule, widths: PanelWidths) -> HloModule:
    if not any(instruction.opcode in ("dot", "convolution") for instruction in module.instructions()):
        return module
    entry, _ = _Packer(module, widths).region(module.entry, invariants=())
    return module if entry is module.entry else HloModule(module.name, entry, module.config)


class _Weights(NamedTuple):
    """A product's operand: the `source`, reshaped to `sizes`, transposed by `order`, and converted."""

    source: Instruction
    sizes: tuple[int, ...]
    order: tuple[int, ...]
    types: list[ElementType]  # That it is converted to, in turn.

    @staticmethod
    def of(operand: Instruction) -> _Weights:
        order, types = tuple(range(operand.shape.rank)), list[ElementType]()
        while operand.opcode in ("transpose", "convert"):
            if operand.opcode == "convert":
                types.insert(0, operand.shape.element_type)
            else:
                order = pick(operand["dimensions"], order)
            operand = operand.operands[0]
        source = operand.operands[0] if operand.opcode == "reshape" else operand
        return _Weights(source, operand.shape.dimensions, order, types)


class _Panels(NamedTuple):
    """An operand's dimensions in their packed order. The `column` dimension is cut, and its `width` comes last."""

    outer: tuple[int, ...]
    column: int
    summed: tuple[int, ...]
    width: int

    def packing(self, weights: _Weights) -> Rearrangement:
        cut, sizes = weights.order[self.column], weights.sizes
        order = [d + (d > cut) for d in pick(weights.order, (*self.outer, self.column, *self.summed))]
        return Rearrangement((*sizes[:cut], sizes[cut] // self.width, self.width, *sizes[cut + 1 :]), (*order, cut + 1))

    def unpacked(self, packed: Instruction, sizes: tuple[int, ...]) -> Instruction:
        dimensions = [*self.outer, self.column, *self.summed, self.column]
        return compose.reshape(compose.transpose(packed, ranking(dimensions)), sizes)


def _panels(product: Instruction, side: int, widths: PanelWidths, run: int) -> _Panels | None:
    """None unless the result's rows run along the operand's columns, so that vectors would too."""
    shape = product.operands[side].shape
    sum_type = accumulator_type(shape.element_type, product.shape.element_type)
    if product.opcode == "dot":
        own, other = _SIDES[side], _SIDES[1 - side]
        batch, summed = product[f"{own}_batch_dims"], product[f"{own}_contracting_dims"]
        summed = pick(summed, ranking(product[f"{other}_contracting_dims"]))
        if not (free := other_dimensions(shape.rank, batch, summed)):
            return None
        outer, column = batch + free[:-1], free[-1]
        width = widths.dividing(shape.dimensions[column], sum_type, run)
    else:
        column, channel, *taps = product["kernel_dimensions"]
        if product["output_dimensions"][1] != shape.rank - 1 or product["batch_group_count"] > 1:
            return None
        outer, summed, features = (), (*taps, channel), shape.dimensions[column]
        # A depthwise convolution's lanes run along its groups.
        in_group = features // product["feature_group_count"]
        width = features if in_group == 1 else widths.dividing(in_group, sum_type, run)
    return None if width is None else _Panels(outer, column, summed, width)


_Request = tuple[int, Rearrangement]  # The number of a loop's operand, and how the body wants it packed.


class _Packer:
    def __init__(self, module: HloModule, widths: PanelWidths) -> None:
        self._widths = widths
        self._done: dict[tuple[HloComputation, int], tuple[HloComputation, list[_Request]]] = {}
        self._constants: dict[tuple[int, Rearrangement], Instruction] = {}
        # How each constant is read; None for as it lies. It is packed only if all agree, so that it is held once.
        self._readings: dict[int, set[Rearrangement | None]] = collections.defaultdict(set)
        # For a value that is split and then transposed, as into the heads of attention, the length of its last part.
        self._runs: dict[Instruction, int] = {}
        self._last: dict[Instruction, int] = {}  # For a value that is transposed, the dimension that then comes last.
        for computation in module.computations:
            self._follow_transposes(computation)
            self._survey(computation)

    def _follow_transposes(self, computation: HloComputation) -> None:
        for instruction in reversed(computation.instructions):
            if instruction.opcode == "transpose" and instruction.shape.rank:
                (operand,) = instruction.operands
                self._last[operand] = instruction["dimensions"][-1]
                if operand.opcode == "reshape":
                    self._runs[operand.operands[0]] = operand.shape.dimensions[-1]
            if instruction in self._runs and (instruction.definition.elementwise or instruction.opcode == "reshape"):
                self._runs.update(dict.fromkeys(instruction.operands, self._runs[instruction]))
            if instruction in self._last and instruction.definition.elementwise:
                self._last.update(dict.fromkeys(instruction.operands, self._last[instruction]))

    def _side(self, product: Instruction) -> int:
        """The operand along which the result's rows run, as it is stored. For `vmap` of `w @ x`, that is `w`."""
        if product.opcode != "dot":
            return 1
        last_of_lhs = product.operands[0].shape.rank - len(product["lhs_contracting_dims"]) - 1
        return 0 if self._last.get(product) == last_of_lhs >= len(product["lhs_batch_dims"]) else 1

    def _survey(self, computation: HloComputation) -> None:
        sources = {i: i for i in computation.instructions if i.opcode == "constant" and is_large(i.shape)}
        for instruction in computation.instructions if sources else ():
            for number, operand in enumerate(instruction.operands):
                if operand not in sources:
                    continue
                if instruction.opcode in ("transpose", "convert", "reshape") and instruction is not computation.root:
                    sources[instruction] = sources[operand]
                    continue
                plan = self._plan(instruction) if number == self._side(instruction) else None
                packing = plan[1].packing(plan[0]) if plan and plan[0].source is sources[operand] else None
                self._readings[id(sources[operand]["literal"])].add(packing)

    def _plan(self, product: Instruction) -> tuple[_Weights, _Panels] | None:
        if product.opcode not in ("dot", "convolution"):
            return None
        side = self._side(product)
        if (panels := _panels(product, side, self._widths, self._runs.get(product, 1))) is None:
            return None
        weights, sizes = _Weights.of(product.operands[side]), product.operands[side].shape.dimensions
        rows = product.shape.size // math.prod(pick(sizes, (*panels.outer, panels.column)))
        is_converted = weights.source.shape.element_type.itemsize < product.shape.element_type.itemsize
        if not is_large(weights.source.shape) or (rows < _LEAST_ROWS and not is_converted):
            return None
        return None if panels.packing(weights).moves_nothing else (weights, panels)

    def region(
        self, region: HloComputation, invariants: tuple[Instruction, ...]
    ) -> tuple[HloComputation, list[_Request]]:
        """The region, with a further parameter for each packing of an invariant parameter that it asks for."""
        key = region, len(invariants)
        if key in self._done:
            return self._done[key]
        asked: dict[_Request, Instruction] = {}

        def packed(source: Instruction, packing: Rearrangement) -> Instruction:
            value = compose.transpose(compose.reshape(source, packing.sizes), packing.order)
            if source not in invariants:
                return value
            number = len(region.parameters) + len(asked)
            return asked.setdefault((source["number"], packing), compose.parameter(number, value.shape))

        def restate(old: Instruction, rebuilt: Instruction) -> Instruction | None:
            if old.opcode in CONTROL_FLOW:
                return self._control(rebuilt, packed)
            if (plan := self._plan(old)) is None:
                return None
            weights, panels = plan
            source, packing = weights.source, panels.packing(weights)
            if source.opcode == "constant" and self._readings[id(source["literal"])] == {packing}:
                value = self._constant(source, packing)
            elif source in invariants and weights.order[panels.column] != len(weights.order) - 1:
                value = packed(source, packing)  # Only a transposition repays the scratch.
            else:
                return None
            side = self._side(old)
            value = panels.unpacked(value, old.operands[side].shape.dimensions)
            for element_type in weights.types:
                value = compose.convert(value, element_type)
            return rebuilt.with_operands([value if k == side else x for k, x in enumerate(rebuilt.operands)])

        new = remap(region.instructions, {}, restate)
        if any(old is not result for old, result in new.items()):
            parameters, effects = [*region.parameters, *asked.values()], [new[each] for each in region.effects]
            region = HloComputation.reaching(region.name, parameters, new[region.root], effects)
        self._done[key] = region, list(asked)
        return self._done[key]

    def _constant(self, constant: Instruction, packing: Rearrangement) -> Instruction:
        key = id(constant["literal"]), packing
        if key not in self._constants:
            self._constants[key] = view_constant(constant, packing)
        return self._constants[key]

    def _control(
        self, control: Instruction, packed: Callable[[Instruction, Rearrangement], Instruction]
    ) -> Instruction:
        steps = trip_count(control, control.operands) if control.opcode == "loop" else 1
        if steps is not None and steps < _LEAST_STEPS:
            if all(self.region(callee, ())[0] is callee for callee in control.called):
                return control
            return control.with_called(lambda callee: self.region(callee, ())[0])
        body, requests = self.region(control["body"], control["body"].parameters[control["carried"] :])
        condition, _ = self.region(control["condition"], ())
        if (body, condition) == (control["body"], control["condition"]):
            return control
        added = body.parameters[len(control.operands) :]
        condition = HloComputation(condition.name, [*added, *condition.instructions], condition.root)
        operands = [*control.operands, *(packed(control.operands[number], packing) for number, packing in requests)]
        return make("loop", *operands, condition=condition, body=body, carried=control["carried"])
