"""The text of `xlacore show --stage schedule`, for a module whose fusions have their `reasons`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from xlacore.backends.executable import KernelLabel
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.locations import summarize


def schedule_report(machine: str, kernels: Iterable[Instruction], schedule: Callable[[Instruction], object]) -> str:
    """The kernels come in the order that numbers them in a profile. `schedule` gives one's, or None if it has none."""
    paragraphs = [machine]
    for number, kernel in enumerate(kernels):
        label, chosen = KernelLabel.of(kernel, number), schedule(kernel)
        lines = ["runs on the host" if chosen is None else str(chosen), *_stages(kernel)]
        source = f"  {summarize(label.locations)}" if label.locations else ""
        paragraphs.append("\n  ".join([label.name + source, *"\n".join(lines).splitlines()]))
    return "\n\n".join(paragraphs if len(paragraphs) > 1 else [machine, "No kernels: all of it runs in registers."])


def _stages(kernel: Instruction) -> Iterator[str]:
    if kernel.opcode == "fusion":
        computation: HloComputation = kernel["computation"]
        for position, reason in zip(kernel["stages"], kernel["reasons"].splitlines(), strict=False):
            stage = computation.instructions[position]
            yield f"stores {stage.opcode} {stage.shape}: {reason}"
