"""Plans the search of a convolution's weights for an infinity or a NaN.

Zero times such a weight is NaN, so a kernel passes over its padding only if there is none.
"""

from __future__ import annotations

from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import Axis, Contraction, volume
from xlacore.backends.cpu.dense.panels import Panel, lay_out_panel
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Section

_ENOUGH_TASKS, _LEAST_TASK_ELEMENTS = 256, 2048


class WeightCheck(NamedTuple):
    """A task has one position along the `outer` axes, and reads the rest as if to pack them into the panel."""

    section: Section
    outer: list[Axis]
    panel: Panel


def checking_cycles(contraction: Contraction, machine: Machine) -> float:
    """It is 0 for integers, even those that are converted to floats."""
    weights = contraction.operands[1]
    stored = (*weights.conversions, contraction.type)[0]
    return volume(weights.strides) * stored.itemsize / machine.throughput.streamed_bytes if stored.is_float else 0


def plan_weight_check(contraction: Contraction, machine: Machine) -> WeightCheck | None:
    if not (cycles := checking_cycles(contraction, machine)):
        return None
    weights, lanes = contraction.operands[1], machine.lanes(contraction.type)
    inner, outer = sorted(weights.strides, key=lambda axis: -abs(weights.strides[axis])), list[Axis]()
    while volume(outer) < _ENOUGH_TASKS and volume(inner[1:]) >= _LEAST_TASK_ELEMENTS:
        outer.append(inner.pop(0))
    block = dict.fromkeys(outer, 1) | {axis: axis.size for axis in inner}
    return WeightCheck(Section(volume(outer), cycles), outer, lay_out_panel(weights, block, inner[-1], 1, lanes))
