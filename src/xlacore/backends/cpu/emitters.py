"""The emitter of each kind of fusion."""

from __future__ import annotations

import importlib

from xlacore.backends.cpu.kernel import Kernel
from xlacore.errors import UnimplementedError

# A module of this package and a function in it, imported when a program first needs it.
_EMITTERS = {
    "loops": ("loops", "emit_loops"),
    "dynamic-update-slice": ("loops", "emit_update"),
    "dot": ("dense", "emit_dot"),
    "convolution": ("dense", "emit_convolution"),
    "dft": ("fourier", "emit_dft"),
    "lapack": ("lapack", "emit_lapack"),
    "scatter": ("movement.scatter", "emit_scatter"),
    "reduce-window": ("movement.windows", "emit_reduce_window"),
    "select-and-scatter": ("movement.windows", "emit_select_and_scatter"),
    "scan": ("movement.scan", "emit_scan"),
    "segment-sums": ("movement.segments", "emit_segment_sums"),
    "sort": ("movement.merge_sort", "emit_sort"),
    "order": ("movement.keyed_sort", "emit_order"),
    "sort-values": ("movement.keyed_sort", "emit_sort_values"),
}


def emit_kernel(kernel: Kernel) -> None:
    kind = kernel.fusion["kind"]
    if kind not in _EMITTERS:
        raise UnimplementedError(f"the CPU backend cannot generate code for {kind}")
    module, name = _EMITTERS[kind]
    getattr(importlib.import_module(f"{__package__}.{module}"), name)(kernel)
    kernel.finish()
