"""The schedules of fusions on a GPU. A thread computes scalars; only its loads and stores are wide."""

from __future__ import annotations

from collections.abc import Callable

from xlacore.backends.cuda.kernels.kernel import Kernel
from xlacore.backends.cuda.kernels.loops import emit_loops, emit_update
from xlacore.backends.cuda.kernels.scan import emit_scan
from xlacore.backends.cuda.kernels.scatter import emit_scatter
from xlacore.backends.cuda.kernels.sort import emit_order, emit_sort
from xlacore.backends.cuda.kernels.windows import emit_reduce_window, emit_select_and_scatter

EMITTERS: dict[str, Callable[[Kernel], None]] = {
    "loops": emit_loops,
    "dynamic-update-slice": emit_update,
    "scatter": emit_scatter,
    "reduce-window": emit_reduce_window,
    "select-and-scatter": emit_select_and_scatter,
    "scan": emit_scan,
    "sort": emit_sort,
    "order": emit_order,
}
