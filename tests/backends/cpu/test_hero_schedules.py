"""The schedules of sorts, scans, scatters, windows, transforms and LAPACK calls, on machines that we do not have."""

import math

import numpy as np
import pytest
from support.arrays import assert_matches
from support.machines import (
    AVX2,
    AVX512,
    MACHINES,
    MANY_CORES,
    NEON,
    SMALL_CACHE,
    optimized,
    run_on,
    runnable,
    schedules_on,
)
from support.movement_cases import (
    F32,
    F64,
    S32,
    Case,
    binary,
    cumulative_case,
    scatter_case,
    select_and_scatter_case,
    sort_case,
    top_k_case,
    window_case,
)
from support.platforms import build, reducer

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu.fourier.scheduler import DftSchedule
from xlacore.backends.cpu.lapack import schedule_lapack
from xlacore.backends.cpu.scan.scheduler import ScanSchedule
from xlacore.backends.cpu.scatter.scheduler import ScatterSchedule, Sharing
from xlacore.backends.cpu.schedule import STACK_BYTES
from xlacore.backends.cpu.segment_sums import SegmentSumsSchedule
from xlacore.backends.cpu.sorting.merge import MergeSortSchedule
from xlacore.backends.cpu.sorting.scheduler import (
    HalvingSchedule,
    NetworkSchedule,
    QuicksortSchedule,
    RangesSchedule,
    RowsSchedule,
    SampleSortSchedule,
    SelectionSchedule,
)
from xlacore.backends.cpu.windows.scheduler import Doubling, ReduceWindowSchedule, SelectAndScatterSchedule
from xlacore.element_type import BF16
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops import make

ELEMENTS, ROWS = ([], [0], [0], 1), ([1], [0], [0], 1)
rng = np.random.default_rng(0)


def normal(*sizes):
    return rng.standard_normal(sizes, np.float32)


def inexact(case):
    """With terms whose sum shows how they were grouped."""
    return case._replace(arguments=(normal(*case.arguments[0].shape),))


def scatter(sizes, count, **options):
    indices = rng.permutation(sizes[0])[:count] if options.get("unique") else rng.integers(-1, sizes[0] + 1, count)
    numbers = ROWS if sizes[1:] else ELEMENTS
    return scatter_case(rng, sizes, indices.astype(np.int32), (count, *sizes[1:]), numbers, **options)


def scatter_columns(rows, columns, count):
    indices = rng.integers(-1, columns + 1, count, np.int32)
    return scatter_case(rng, (rows, columns), indices, (rows, count), ([0], [1], [1], 1))


def merge_sort(length):
    """Its comparator is inconsistent, so the result shows which comparisons were made."""
    less = binary(lambda a, b: a * b < a + b, F32)
    return Case("merge", lambda x: ops.sort(x, less), (normal(length),))


def sparse_product():
    starts = np.arange(0, 3001, 10, dtype=np.int32)
    arguments = (normal(3000), rng.integers(0, 50, 3000, np.int32), starts, normal(50, 300))
    return Case("sparse", lambda x, *others: x.apply("csr-dot", *others), arguments)


# Each with the type of the default schedule of its main kernel.
CASES = {
    "network": (NetworkSchedule, lambda: sort_case(rng, (301, 5), ["f32"])),
    "network across columns": (NetworkSchedule, lambda: sort_case(rng, (40, 37), ["f64", "s32"], axis=0)),
    "rows": (RowsSchedule, lambda: sort_case(rng, (37, 100), ["f32", "s32"], pattern="close")),
    "long rows": (QuicksortSchedule, lambda: sort_case(rng, (5, 20_011), ["f32"])),
    "ranges": (RangesSchedule, lambda: sort_case(rng, (150_001,), ["f32"])),
    "ranges with ties": (QuicksortSchedule, lambda: sort_case(rng, (2, 40_009), ["f64", "s32"], pattern="close")),
    "ranges of few values": (RangesSchedule, lambda: sort_case(rng, (70_001, 2), ["s8"], axis=0, pattern="few")),
    "the start of a long row": (RangesSchedule, lambda: sort_case(rng, (90_001,), ["f32", "s32"], part=slice(9001))),
    "selection": (SelectionSchedule, lambda: top_k_case(rng, (9, 200), 5, pattern="few")),
    "merges": (MergeSortSchedule, lambda: merge_sort(20_011)),
    "one long sum": (ScanSchedule, lambda: inexact(cumulative_case(rng, (300_007,), 0))),
    "a few long sums": (ScanSchedule, lambda: inexact(cumulative_case(rng, (5, 200_003), 1, reverse=True))),
    "sums of few columns": (ScanSchedule, lambda: inexact(cumulative_case(rng, (40_009, 3), 0))),
    "maxima": (ScanSchedule, lambda: cumulative_case(rng, (3, 100_003), 1, reducer="max", dtype=F64)),
    "sums of columns": (ScanSchedule, lambda: inexact(cumulative_case(rng, (3001, 301), 0))),
    "affine maps": (ScanSchedule, lambda: cumulative_case(rng, (60_013, 3), 0, reducer="affine")),
    "histogram": (ScatterSchedule, lambda: scatter((300,), 60_013, dtype=S32)),
    "sums of elements": (ScatterSchedule, lambda: scatter((1001,), 60_013, dtype=F64)),
    "sums of rows": (ScatterSchedule, lambda: scatter((2003, 100), 9001)),
    "maxima of elements": (ScatterSchedule, lambda: scatter((40,), 60_013, combine=ops.max)),
    "sums of wide rows": (ScatterSchedule, lambda: scatter((7, 5003), 99)),
    "sums of short rows": (ScatterSchedule, lambda: scatter((5003, 3), 60_013, dtype=BF16)),
    "sums into columns": (ScatterSchedule, lambda: scatter_columns(3, 2003, 30_011)),
    "few sums into columns": (ScatterSchedule, lambda: scatter_columns(3001, 5, 7)),
    "unique rows": (ScatterSchedule, lambda: scatter((9001, 9), 7001, unique=True)),
    "pool": (ReduceWindowSchedule, lambda: window_case(rng, (70, 30, 141), (1, 4, 4), (1, 2, 2), "SAME")),
    "moving sum": (ReduceWindowSchedule, lambda: inexact(window_case(rng, (3, 3001), (1, 20), padding="SAME"))),
    "pool's gradient": (
        SelectAndScatterSchedule,
        lambda: select_and_scatter_case(rng, (9, 49, 37), (1, 5, 5), (1, 2, 2), [(0, 0), (1, 1), (1, 1)]),
    ),
    "long pool's gradient": (
        SelectAndScatterSchedule,
        lambda: select_and_scatter_case(rng, (30_011,), (5,), (2,), [(3, 4)]),
    ),
    "one image's gradient": (
        SelectAndScatterSchedule,
        lambda: select_and_scatter_case(rng, (201, 9, 20), (2, 3, 1), (3, 1, 1), [(0, 1), (1, 1), (0, 0)]),
    ),
    "sparse product": (SegmentSumsSchedule, sparse_product),
    "transforms": (DftSchedule, lambda: Case("fft", lambda x: ops.fft(x, "RFFT", [264]), (normal(99, 264),))),
}


def computation_of(case):
    return build(case.function, *map(xc.Shape.of, case.arguments))


def listed(machine, case, kind):
    """The schedules of the first kernel whose default is of that type."""
    return next(found for found in schedules_on(machine, computation_of(case)) if isinstance(found[0], kind))


def default(machine, name):
    kind, make_case = CASES[name]
    return listed(machine, make_case(), kind)[0]


@pytest.mark.parametrize("name", CASES)
def test_every_schedule_gives_the_same_bits(name):
    kind, make_case = CASES[name]
    case = make_case()
    computation, host = computation_of(case), runnable(AVX512)
    expected = run_on(host, computation, case.arguments)
    if case.expected is not None or kind in (ScatterSchedule, SelectAndScatterSchedule):
        case.check()
    for machine in (host, runnable(MANY_CORES)):
        for number in range(len(listed(machine, case, kind))):
            assert_matches(
                run_on(machine, computation, case.arguments, number), expected, name=f"{number} on {machine}"
            )
    for machine in (host._replace(cores=1), SMALL_CACHE):
        assert_matches(run_on(machine, computation, case.arguments), expected, name=str(machine))


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_schedules_obey_the_machine(machine):
    for name, (kind, make_case) in CASES.items():
        case = make_case()
        for schedule in listed(machine, case, kind):
            assert all(section.tasks >= 1 and section.cycles > 0 for section in schedule.sections), name
            assert all(0 < len(line) <= 120 for line in schedule.describe()), name
            if isinstance(schedule, RowsSchedule):
                assert schedule.lanes == machine.lanes(schedule.words.word)
                assert schedule.batch * case.arguments[0].shape[-1] * schedule.words.word.itemsize < STACK_BYTES
            elif isinstance(schedule, NetworkSchedule):
                assert schedule.tiling.lanes <= machine.lanes(schedule.words.word)
            elif isinstance(schedule, ScanSchedule):
                assert schedule.width * schedule.depth <= machine.lanes(F32)
                assert machine.can_stream or not schedule.streams
            elif isinstance(schedule, SegmentSumsSchedule):
                assert schedule.vectors < machine.vector_registers
            elif isinstance(schedule, ScatterSchedule):
                assert schedule.window_lanes * case.arguments[0].itemsize == machine.vector_bytes


def test_vectors_follow_the_registers():
    machines = (AVX512, AVX2, NEON)
    assert [default(machine, "transforms").width for machine in machines] == [16, 8, 4]
    assert [default(machine, "affine maps").depth for machine in machines] == [5, 2, 1]
    assert [default(machine, "moving sum").method for machine in machines] == [Doubling(16), Doubling(8), Doubling(4)]


def test_a_small_cache_brings_prefetches_and_streaming_stores():
    assert [default(machine, "one long sum").streams for machine in (AVX512, SMALL_CACHE)] == [False, True]
    rows = scatter((500, 100), 9001)
    assert not listed(AVX512, rows, ScatterSchedule)[0].prefetched_bytes
    assert listed(SMALL_CACHE, rows, ScatterSchedule)[0].prefetched_bytes


def test_many_cores_get_more_tasks():
    assert [default(machine, "pool").sections[0].tasks for machine in (AVX512, MANY_CORES)] == [70, 70 * 15]


def long_sum(x):
    return ops.reduce_window(x, 0, binary(ops.add, F32), [1, 1 << 24], None, [(0, 0), ((1 << 24) - 1, 0)])


def segment_sum(x, indices, updates):
    return ops.scatter(x, indices, updates, binary(ops.add, x.element_type), ops.ScatterDimensionNumbers(*ROWS))


def pool_gradient(x, source):
    return ops.select_and_scatter(x, binary(ops.ge, F32), [3], [2], "SAME", source, 0, binary(ops.add, F32))


def argmax(x):
    def first_largest(a, i, b, j):
        keeps = (a > b) | (a != a) | (a == b) & (i < j)
        return ops.select(keeps, a, b), ops.select(keeps, i, j)

    positions = ops.iota(x.builder, x.shape.with_type(S32), 0)
    return ops.reduce([x, positions], [-np.inf, 0], reducer(first_largest, F32, S32), [0])


LARGE = {
    "argmax": (argmax, "f32[40000003]"),
    "sort": (ops.sort, "f32[4000000]"),
    "sort of rows": (ops.sort, "f64[3,2000000]"),
    "merge sort": (lambda x: ops.sort(x, binary(lambda a, b: a - b < 0, F32)), "f32[4000000]"),
    "sums": (long_sum, f"f32[4,{1 << 24}]"),
    "segment sums": (segment_sum, "f32[10000,64]", "s32[2000000]", "f32[2000000,64]"),
    "wide segment sums": (segment_sum, "f32[3,1000000]", "s32[50]", "f32[50,1000000]"),
    "histograms": (segment_sum, "s32[100,2]", "s32[9000000]", "s32[9000000,2]"),
    "pool's gradient": (pool_gradient, "f32[4000000]", "f32[2000000]"),
}


@pytest.mark.parametrize("cores", [2, 16, 64])
@pytest.mark.parametrize("name", LARGE)
def test_large_kernels_keep_most_cores_busy(name, cores):
    def elapsed(cores):
        kernels = schedules_on(AVX512._replace(cores=cores), build(*LARGE[name]))
        sections = [section for default, *_ in kernels for section in default.sections]
        return sum(s.cycles / s.tasks * math.ceil(s.tasks / cores) if s.is_parallel else s.cycles for s in sections)

    assert elapsed(1) / elapsed(cores) > cores / 3  # Buckets and samples more than double the work.


def test_few_cores_add_no_work_for_the_sake_of_many():
    def on(machine, name):
        return schedules_on(machine, build(*LARGE[name]))[0][0]

    assert [type(on(machine, "sort")) for machine in (AVX512, MANY_CORES)] == [HalvingSchedule, SampleSortSchedule]
    assert [on(machine, "sums").parts for machine in (AVX512, MANY_CORES)] == [1, 61]
    assert [on(machine, "segment sums").sharing for machine in (AVX512, MANY_CORES)] == [
        Sharing.OWNERS,
        Sharing.BUCKETS,
    ]


def test_a_scatter_is_shared_only_in_ways_that_keep_its_order():
    for case in (scatter((1001,), 60_013), scatter((100, 20), 60_013)):
        ways = {
            schedule.sharing for machine in MACHINES.values() for schedule in listed(machine, case, ScatterSchedule)
        }
        assert not ways & {Sharing.COPIES, Sharing.UNIQUE}
    assert default(AVX512, "histogram").sharing is Sharing.COPIES
    assert default(AVX512, "unique rows").sharing is Sharing.UNIQUE


def test_a_short_selection_could_also_be_a_sort():
    kinds = [type(schedule) for schedule in listed(AVX512, CASES["selection"][1](), SelectionSchedule)]
    assert kinds == [SelectionSchedule, RowsSchedule, RowsSchedule, NetworkSchedule]


@pytest.mark.parametrize(("size", "is_small"), [(20, True), (300, False)])
def test_lapack_calls_are_tasks_and_only_small_work_is_on_the_stack(size, is_small):
    module = optimized(MANY_CORES, build(lambda x: x.apply("eigh", lower=True), f"f32[9,{size},{size}]"))
    (call,) = [i for i in module.instructions() if i.opcode == "lapack"]
    parameters = [compose.parameter(number, x.shape) for number, x in enumerate(call.operands)]
    kernel = HloComputation.reaching("call", parameters, call.with_operands(parameters))
    (schedule,) = schedule_lapack(make("fusion", *call.operands, computation=kernel, kind="lapack"), MANY_CORES)
    assert schedule.sections[0].is_parallel and schedule.work_is_on_stack == is_small
    assert "9 calls of s" in str(schedule)
