"""The CPU's passes, in order."""

from __future__ import annotations

from xlacore.backends.cpu.linalg.padding import pad_in_place
from xlacore.backends.cpu.linalg.selection import use_kernels
from xlacore.backends.cpu.machine import Machine
from xlacore.codegen.registers import runs_in_registers, stays_in_registers
from xlacore.element_type import F32
from xlacore.hlo.ir import Instruction
from xlacore.passes import pipeline
from xlacore.passes.channels_last import put_channels_last
from xlacore.passes.expand.short_dots import expand_tiny_products
from xlacore.passes.forwarding import forward_stores
from xlacore.passes.fusion import FusionPolicy
from xlacore.passes.loop_layouts import transpose_around_loops
from xlacore.passes.packed_weights import PanelWidths, pack_weights
from xlacore.passes.pass_manager import Pass, on_each_instruction, on_each_region, on_entry
from xlacore.passes.quantised_weights import store_quantised_by_rows
from xlacore.passes.reductions import cpu_block_terms, cpu_extreme_terms
from xlacore.passes.repeated_kernels import mark_repeated_kernels
from xlacore.passes.row_blocks import block_wide_products
from xlacore.passes.steps_ahead import compute_steps_ahead
from xlacore.passes.thin_dots import thin_dots_as_reductions


def cpu_passes(machine: Machine, standalone: bool = False, explains: bool = False) -> list[Pass]:
    """A `standalone` program, as in an object file, calls no library. Fusion `explains` itself only for reading."""
    policy = FusionPolicy(
        runs_directly=runs_in_registers,
        row_bytes=machine.tile_buffer_bytes,
        far_bytes=machine.far_bytes,
        overlapped_tile_bytes=2 * machine.tile_buffer_bytes,
        sums_column_blocks=True,
        updates_read_in_place=True,
        dots_dequantise=True,
        explains=explains,
    )
    return [
        Pass("linalg", lambda module: use_kernels(module, machine)),
        *([] if standalone else [pipeline.LAPACK]),
        pipeline.FLATTEN,
        pipeline.SMALL_TYPES,
        Pass("expand-fft", on_each_instruction(_expand_fft), when=pipeline.has_complex),
        pipeline.SPLIT_COMPLEX,
        Pass(
            "tiny-dots", on_each_instruction(lambda i: expand_tiny_products(i, machine.target.has_fma)), optional=True
        ),
        pipeline.SIMPLIFY,
        Pass("loop-layouts", on_entry(transpose_around_loops), optional=True),
        pipeline.ACTIVATIONS,
        Pass("channels-last", on_each_region(lambda c: put_channels_last(c, machine.lanes(F32))), optional=True),
        Pass("row-blocks", on_each_region(block_wide_products), optional=True),
        Pass("pack-weights", lambda module: pack_weights(module, _panel_widths(machine)), optional=True),
        pipeline.DEAD_STATE,
        Pass("steps-ahead", on_each_region(compute_steps_ahead), optional=True),
        Pass("forward-stores", on_each_region(forward_stores), optional=True),
        pipeline.COMBINE_ALL_REDUCES,
        Pass("quantised-weights", store_quantised_by_rows, optional=True),
        Pass("thin-dots", on_each_region(lambda c: thin_dots_as_reductions(c, policy.large_bytes)), optional=True),
        pipeline.algorithms(selects_directly=True),
        pipeline.REGROUP,
        pipeline.block_reductions(cpu_block_terms),
        pipeline.split_extremes(cpu_extreme_terms),
        Pass("pad-in-place", on_each_instruction(pad_in_place), optional=True),
        pipeline.CONCATENATE,
        pipeline.FILLS,
        pipeline.fuse(policy),
        pipeline.SHARE_SLICES,
        Pass("mark-repeated", on_each_instruction(mark_repeated_kernels), optional=True),
        pipeline.LIVE_RANGES,
        pipeline.DROP_BARRIERS,
        pipeline.SCHEDULE,
        pipeline.straight_lines(stays_in_registers),
    ]


def _panel_widths(machine: Machine) -> PanelWidths:
    """Those of the register tiles that keep the multipliers busy."""
    return PanelWidths(machine.vector_bytes, (4, 3, 2) if machine.vector_registers > 16 else (2, 3))


def _expand_fft(instruction: Instruction) -> Instruction | None:
    if instruction.opcode != "fft":
        return None
    from xlacore.passes.expand.fourier import expand_fft

    return expand_fft(instruction)
