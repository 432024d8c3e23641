"""Sorts, scans and scatters give the same bits for any number of threads, and as objects for other processors."""

import numpy as np
import pytest
from support.arrays import assert_matches
from support.movement_cases import (
    F64,
    S32,
    cumulative_case,
    scatter_case,
    select_and_scatter_case,
    sort_case,
    top_k_case,
    window_case,
)
from support.objects import AARCH64, HOST, run_objects
from support.platforms import build

import xlacore as xc
from xlacore.service.local import LocalService


@pytest.fixture(scope="module")
def calls():
    """Computations with their arguments, and what the default client gives."""
    rng = np.random.default_rng(0)
    indices = rng.integers(-1, 1002, 60_013, np.int32)
    cases = [
        sort_case(rng, (40_009,), ["f32"]),
        sort_case(rng, (20_011,), ["f64", "s32"], pattern="close"),
        sort_case(rng, (301, 5), ["f16", "u8"]),
        top_k_case(rng, (9, 3001), 10),
        cumulative_case(rng, (40_009, 3), 0, reducer="affine"),
        window_case(rng, (3, 30, 41), (1, 3, 3), (1, 2, 2), "SAME", reducer="max"),
        select_and_scatter_case(rng, (9, 19, 37), (1, 3, 3), (1, 2, 2), [(0, 0), (1, 1), (1, 1)]),
        scatter_case(rng, (1001,), indices, indices.shape, ([], [0], [0], 1), dtype=F64),
        scatter_case(rng, (1001,), indices, indices.shape, ([], [0], [0], 1), dtype=S32),
        scatter_case(rng, (1001, 200), indices[:3001], (3001, 200), ([1], [0], [0], 1)),
        # Its rounding depends on the vector width, so it comes last, and only threads are compared on it.
        cumulative_case(rng, (300_007,), 0)._replace(arguments=(rng.random(300_007, np.float32),)),
    ]
    return [
        (build(case.function, *map(xc.Shape.of, case.arguments)), case.arguments, case.compile()(*case.arguments))
        for case in cases
    ]


@pytest.mark.parametrize("threads", [1, 5])
def test_the_thread_count_changes_nothing(calls, threads):
    service = LocalService(xc.LocalClientOptions("cpu", intra_op_parallelism_threads=threads))
    try:
        for computation, arguments, expected in calls:
            assert_matches(xc.LocalClient(service).compile(computation)(*arguments), expected)
    finally:
        service.close()


@pytest.mark.parametrize("toolchain", [HOST, AARCH64], ids=["host", "aarch64"])
def test_objects_give_the_same_bits(calls, toolchain, tmp_path):
    if not toolchain.is_installed:
        pytest.skip(f"needs {toolchain.compiler[0]}")
    flat = [(c, arguments, result if isinstance(result, tuple) else (result,)) for c, arguments, result in calls[:-1]]
    assert_matches(tuple(run_objects(tmp_path, flat, toolchain)), tuple(expected for _, _, expected in flat))
