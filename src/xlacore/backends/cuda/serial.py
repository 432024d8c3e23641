"""Gathers what one block can run by itself into kernels: runs of small instructions, small loops and switches.

No kernel runs for long. A loop that might is cut into stretches, which the host launches and can cancel between.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from xlacore.backends.cuda.estimates import KERNEL_SECONDS, work_of
from xlacore.backends.cuda.kernels.serial import FUSION_SHARED_BYTES, SMALL_SHARED_BYTES, trial_kernel
from xlacore.backends.cuda.plan import VECTOR_BYTES
from xlacore.codegen.registers import fits_registers, runs_in_registers
from xlacore.codegen.target import Target
from xlacore.element_type import S32
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, post_order, remap
from xlacore.hlo.locations import fused
from xlacore.hlo.ops import make
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.fusion.rules import VIEWS, operation_cost, updated_operands
from xlacore.passes.rewrite import as_fusion
from xlacore.passes.simplify.control import trip_count

# A block gets through this many elements in about the time of a launch.
BLOCK_ELEMENTS = 1 << 15
_SECONDS_PER_OPERATION, _SECONDS_PER_LOAD, _SECONDS_PER_FUSION, _SECONDS_PER_ELEMENT = 2e-9, 2e-7, 5e-7, 1e-10
# These bound the assembler's time, and a kernel's parameters.
_MOST_INSTRUCTIONS, _MOST_ARRAYS = 1000, 200
_RUN_STATE = ("rng-state", "replica-id")
_FREE = frozenset({"parameter", "constant", "tuple", "get-tuple-element", "undefined", "after-all", *VIEWS})


def outline_serial(entry: HloComputation, target: Target) -> HloComputation:
    """Afterwards every instruction that computes is a fusion or a library's, and each loop has its `trips` or None."""
    return _Outliner(target).region(entry)


def _is_small_step(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    if opcode in _FREE or opcode in ("fusion", "loop", "switch") or instruction.definition.on_host:
        return False
    return opcode in _RUN_STATE or runs_in_registers(instruction, lambda _: True)


def _outlined(
    kind: str, members: Sequence[Instruction], inputs: Sequence[Instruction], root: Instruction
) -> HloComputation:
    """A computation of the members, with a parameter for each input. Other operands, the constants, are taken in."""
    parameters = [compose.parameter(number, x.shape) for number, x in enumerate(inputs)]
    clones = remap([*members, root], dict(zip(inputs, parameters, strict=True)))
    return HloComputation(kind, post_order([*parameters, *clones.values()], lambda i: i.operands), clones[root])


def _with(instruction: Instruction, **attributes: object) -> Instruction:
    """With other attributes, which may be notes for `planning` that the op does not define."""
    return Instruction(
        instruction.definition,
        instruction.operands,
        {**instruction.attributes, **attributes},
        instruction.shape,
        instruction.origin,
    )


def _without_counting(loop: Instruction, users: Sequence[Instruction]) -> HloComputation:
    """The body of a loop whose steps the host counts, less its own count if nothing else reads that."""
    body: HloComputation = loop["body"]
    number = loop["condition"].root.operands[0]["number"]
    counter, results, readers = body.parameters[number], list(body.root.operands), body.users()
    increment, results[number] = results[number], counter
    if any(user.opcode != "get-tuple-element" or user["index"] == number for user in users):
        return body
    if readers[counter] != [increment] or readers[increment] != [body.root] or increment in results:
        return body
    root = make("tuple", *results)
    return HloComputation(body.name, [*(i for i in body.instructions if i not in (increment, body.root)), root], root)


@dataclass(eq=False)
class _Segment:
    """Small instructions that run together, at the `time` of the first."""

    time: int
    members: list[Instruction] = field(default_factory=list)
    inputs: dict[Instruction, None] = field(default_factory=dict)


class _Outliner:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._regions: dict[HloComputation, HloComputation] = {}
        self._seconds: dict[HloComputation, float] = {}

    # What fits one block

    def _region_seconds(self, region: HloComputation) -> float:
        """About how long one block takes over a computation; infinite if it should not try."""
        if region not in self._seconds:
            fits = all(work_of(i) <= BLOCK_ELEMENTS for i in region.instructions if i.opcode == "fusion")
            self._seconds[region] = sum(map(self._step_seconds, region.instructions)) if fits else math.inf
        return self._seconds[region]

    def _step_seconds(self, instruction: Instruction) -> float:
        opcode = instruction.opcode
        if opcode in ("loop", "switch"):
            trips = 1 if opcode == "switch" else trip_count(instruction, instruction.operands)
            return math.inf if trips is None else max(trips, 1) * self._round_seconds(instruction)
        if opcode == "fusion":
            phases = trial_kernel(self._target, instruction).phases
            if any(p.scalars or p.parts > 1 or p.entry.peak_shared_bytes > FUSION_SHARED_BYTES for p in phases):
                return math.inf
            return len(phases) * _SECONDS_PER_FUSION + work_of(instruction) * _SECONDS_PER_ELEMENT
        if opcode == "dynamic-slice":
            return _SECONDS_PER_LOAD
        if _is_small_step(instruction):
            return min(instruction.shape.size, 16) * (1 + operation_cost(instruction)) * _SECONDS_PER_OPERATION
        return 0 if opcode in _FREE else math.inf

    def _round_seconds(self, control: Instruction) -> float:
        """For one step of a loop, or for a switch. A block would be slow to copy a large array."""
        for region in control["branches"] if control.opcode == "switch" else [control["body"]]:
            for number, result in enumerate(region.root.operands):
                if result.shape.size > BLOCK_ELEMENTS and (
                    control.opcode == "switch" or _updated_source(result) is not region.parameters[number]
                ):
                    return math.inf
        return sum(map(self._region_seconds, control.called)) + _SECONDS_PER_OPERATION

    def _fits_kernel(self, control: Instruction) -> bool:
        inside = _inlined(control)
        small = sum(
            round_up(leaf.nbytes, VECTOR_BYTES)
            for i in inside
            if i.opcode in ("fusion", "dynamic-update-slice", "undefined", *_RUN_STATE, *VIEWS)
            for leaf in i.shape.leaves()
            if fits_registers(leaf)
        )
        return (
            len(control.operands) + len(control.shape.elements) <= 2 * _MOST_ARRAYS
            and len(inside) <= 4 * _MOST_INSTRUCTIONS
            and (small <= SMALL_SHARED_BYTES or not any(i.opcode == "fusion" for i in inside))
        )

    # Rewriting

    def _control(self, control: Instruction, users: Sequence[Instruction]) -> Instruction:
        seconds = self._round_seconds(control) if self._fits_kernel(control) else math.inf
        if control.opcode == "switch":
            if seconds > KERNEL_SECONDS:
                return control.with_called(self.region)
            return _with(as_fusion(control, "program"), seconds=seconds)
        trips = trip_count(control, control.operands)
        if trips is not None and max(trips, 1) * seconds <= KERNEL_SECONDS:
            return _with(as_fusion(control, "loop"), seconds=trips * seconds)
        if seconds <= KERNEL_SECONDS and not control["condition"].has_effect:
            steps = min(int(KERNEL_SECONDS / seconds), 2**30)
            body, trips = _stretch(control, steps), trips and ceil_div(trips, steps)
        else:
            body = self.region(control["body"] if trips is None else _without_counting(control, users))
        # The host counts without the condition, so that needs no code.
        condition = self.region(control["condition"]) if trips is None else body
        return _with(control, condition=condition, body=body, trips=trips)

    def region(self, region: HloComputation) -> HloComputation:
        if region in self._regions:
            return self._regions[region]
        segments, users = _segments(region), region.users()
        items = [segments.get(instruction, instruction) for instruction in region.instructions]

        def needs(item: Instruction | _Segment) -> list[Instruction | _Segment]:
            return [segments.get(x, x) for x in (item.inputs if isinstance(item, _Segment) else item.operands)]

        new: dict[Instruction, Instruction] = {}
        order = []
        for item in post_order(items, needs):
            if isinstance(item, Instruction):
                result = item.remapped(new)
                if item.opcode in ("loop", "switch"):
                    result = self._control(result, [item] if item is region.root else users[item])
                elif item.opcode == "dynamic-update-slice":
                    result = as_fusion(result, item.opcode)
                order.append(new.setdefault(item, result))
                continue
            wanted = [m for m in item.members if m is region.root or any(segments.get(u) is not item for u in users[m])]
            computation = _outlined("scalars", item.members, list(item.inputs), make("tuple", *wanted))
            fusion = make("fusion", *[new[x] for x in item.inputs], computation=computation, kind="program")
            fusion.origin = fused(item.members)
            new.update({member: make("get-tuple-element", fusion, index=k) for k, member in enumerate(wanted)})
            order += [fusion, *(new[member] for member in wanted)]
        self._regions[region] = HloComputation(region.name, order, new[region.root])
        return self._regions[region]


def _inlined(control: Instruction) -> list[Instruction]:
    """The instructions of its regions, as often as a kernel would hold them, or else too many."""
    inside: list[Instruction] = []
    pending = list(control.called)
    while pending and len(inside) <= 4 * _MOST_INSTRUCTIONS:
        instructions = pending.pop().instructions
        inside += instructions
        pending += [region for i in instructions if i.opcode in ("loop", "switch") for region in i.called]
    return inside


def _updated_source(value: Instruction) -> Instruction:
    """The array that a chain of updates in place began with."""
    while True:
        maker, number = (value.operands[0], value["index"]) if value.opcode == "get-tuple-element" else (value, 0)
        updated = maker.operands if maker.opcode in VIEWS else updated_operands(maker)
        if number >= len(updated):
            return value
        value = updated[number]


def _segments(region: HloComputation) -> dict[Instruction, _Segment]:
    """A small instruction joins the latest segment if all that it needs is ready by then."""
    segments: dict[Instruction, _Segment] = {}
    ready: dict[Instruction, int] = {}
    latest, last_effect = _Segment(-1), -1
    for time, instruction in enumerate(region.instructions):
        opcode, operands = instruction.opcode, instruction.operands
        owner = segments.get(operands[0]) if operands else None
        if owner and opcode == "get-tuple-element":
            segment = owner
        elif owner is latest and opcode in VIEWS and fits_registers(instruction.shape):
            segment = latest
        elif _is_small_step(instruction) and all(map(fits_registers, instruction.shape.leaves())):
            is_full = len(latest.members) >= _MOST_INSTRUCTIONS or len(latest.inputs) >= _MOST_ARRAYS
            is_late = any(ready[x] > latest.time for x in operands) or (
                instruction.has_effect and last_effect > latest.time
            )
            if is_full or is_late or not latest.members:
                latest = _Segment(time)
            segment = latest
        else:
            is_free = opcode in _FREE and not any(x in segments for x in operands)
            ready[instruction] = max((ready[x] for x in operands), default=-1) if is_free else time
            last_effect = time if instruction.has_effect else last_effect
            continue
        segments[instruction], ready[instruction] = segment, segment.time
        segment.members.append(instruction)
        for operand in operands:
            if segments.get(operand) is not segment and not (
                operand.opcode == "constant" and fits_registers(operand.shape)
            ):
                segment.inputs[operand] = None
    return segments


def _stretch(loop: Instruction, steps: int) -> HloComputation:
    """A body that runs up to so many steps of the loop, in one kernel."""
    carried, shapes = loop["carried"], [operand.shape for operand in loop.operands]
    zero = compose.scalar(0, S32)

    def counted(region: HloComputation, is_body: bool) -> HloComputation:
        """The region with a count of steps after its state."""
        count = compose.parameter(carried, zero.shape)
        new = {p: compose.parameter(k + (k >= carried), p.shape) for k, p in enumerate(region.parameters)}
        remap([old for old in region.instructions if not (is_body and old is region.root)], new)
        if is_body:
            root = make("tuple", *[new[x] for x in region.root.operands], make("add", count, compose.scalar(1, S32)))
        else:
            root = make("and", new[region.root], make("compare", count, compose.scalar(steps, S32), direction="LT"))
        return HloComputation(region.name, post_order([count, *new.values(), root], lambda i: i.operands), root)

    parameters = [compose.parameter(number, shape) for number, shape in enumerate(shapes)]

    def state_of(result: Instruction, name: str) -> HloComputation:
        root = make("tuple", *[make("get-tuple-element", result, index=k) for k in range(carried)])
        return HloComputation.reaching(name, parameters, root, [result])

    regions = {"condition": counted(loop["condition"], False), "body": counted(loop["body"], True)}
    inner = make("loop", *parameters[:carried], zero, *parameters[carried:], carried=carried + 1, **regions)
    fusion = make("fusion", *parameters, computation=state_of(inner, "loop"), kind="loop")
    fusion.origin = loop.origin
    return state_of(_with(fusion, seconds=KERNEL_SECONDS), "stretch")
