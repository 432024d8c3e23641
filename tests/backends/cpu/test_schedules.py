"""The machine's description, and the schedules of loops and products on machines that we do not have."""

import math

import numpy as np
import pytest
from support.machines import AVX2, AVX512, MACHINES, MANY_CORES, NEON, SMALL_CACHE, optimized, run_on, schedules_on
from support.platforms import build, client_for, counted_loop, reducer

import xlacore as xc
from xlacore import host, ops
from xlacore.backends.cpu import autotuning
from xlacore.backends.cpu.aot.targets import object_machine
from xlacore.backends.cpu.dense.scheduler import DenseSchedule
from xlacore.backends.cpu.schedule import STACK_BYTES
from xlacore.backends.cpu.targets import jit_machine
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloModule
from xlacore.host import KIB, MIB, Caches
from xlacore.passes.fusion.reasons import Apart, Stored

ADD, MAX = reducer(ops.add, "f32"), reducer(ops.max, "f32")


def total(x, *axes):
    return ops.reduce(x, 0, ADD, axes)


def centred(x):
    return x - total(x * x, 1)[:, None]


def convolved(x, w):
    return ops.conv(x, w, [1, 1], "SAME")


def numpy_convolved(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)


# A function over ops, the same over NumPy, and the arguments' dimensions.
CASES = {
    "elementwise": (lambda x, y: x * y + x, lambda x, y: x * y + x, [(700, 901), (700, 901)]),
    "transposed": (lambda x: ops.transpose(x, [1, 0]) * 2, lambda x: x.T * 2, [(515, 700)]),
    "short rows": (lambda x: x[:, ::-1] + 1, lambda x: x[:, ::-1] + 1, [(70001, 3)]),
    "row sums": (lambda x: total(x, 1), lambda x: x.sum(1), [(600, 1000)]),
    "column sums": (lambda x: total(x, 0), lambda x: x.sum(0), [(1000, 600)]),
    "tiles": (centred, lambda x: x - (x * x).sum(1, keepdims=True), [(3001, 100)]),
    "update": (
        lambda x, y: ops.dynamic_update_slice(x, y * 2, [np.int32(7), np.int32(0)]),
        lambda x, y: np.concatenate([x[:7], y * 2, x[407:]]),
        [(500, 300), (400, 300)],
    ),
    "product": (lambda x, y: ops.max(x @ y, 0), lambda x, y: np.maximum(x @ y, 0), [(301, 900), (900, 270)]),
    "long sum": (lambda x, y: x @ y, lambda x, y: x @ y, [(24, 60000), (60000, 40)]),
    "matrix times vector": (lambda x, y: x @ y, lambda x, y: x @ y, [(1500, 1100), (1100,)]),
    "convolution": (convolved, numpy_convolved, [(2, 48, 30, 30), (40, 48, 3, 3)]),
}


def computation_of(function, *dimensions):
    return build(function, *(xc.Shape.array("f32", each) for each in dimensions))


def default_on(machine, function, *dimensions):
    (kernel,) = schedules_on(machine, computation_of(function, *dimensions))
    return kernel[0]


@pytest.mark.parametrize("name", CASES)
def test_every_alternative_and_any_number_of_cores_give_the_same_bits(name, rng):
    function, in_numpy, dimensions = CASES[name]
    computation, arguments = computation_of(function, *dimensions), [rng.random(d, np.float32) for d in dimensions]
    exact = in_numpy(*(argument.astype(float) for argument in arguments))
    default = run_on(AVX512, computation, arguments)
    np.testing.assert_allclose(default, exact, rtol=2e-6)
    np.testing.assert_allclose(run_on(SMALL_CACHE, computation, arguments), exact, rtol=2e-6)
    for cores in (1, 16, 256):
        np.testing.assert_array_equal(run_on(AVX512._replace(cores=cores), computation, arguments), default)
    count = max(map(len, schedules_on(AVX512, computation)))
    assert count > 1
    for number in range(1, count):
        np.testing.assert_array_equal(run_on(AVX512, computation, arguments, number), default)


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
@pytest.mark.parametrize("name", CASES)
def test_schedules_fit_their_machine(name, machine):
    function, _, dimensions = CASES[name]
    for kernel in schedules_on(machine, computation_of(function, *dimensions)):
        assert len(set(kernel)) == len(kernel)
        for schedule in kernel:
            assert 0 < schedule.cycles < math.inf
            if isinstance(schedule, DenseSchedule):
                packed_bytes = 4 * sum(panel.size for panel in schedule.panels if panel)
                assert packed_bytes <= min(STACK_BYTES, machine.caches.second)
                assert schedule.tiling.registers < machine.vector_registers
                assert 4 * schedule.tiling.lanes <= machine.vector_bytes
            else:
                half_the_registers = machine.vector_bytes * machine.vector_registers // 2
                assert all(4 * nest.vectors.lanes <= half_the_registers for nest in schedule.nests)


def test_register_tiles_follow_the_registers():
    tilings = [default_on(each, lambda x, y: x @ y, (960, 960), (960, 960)).tiling for each in (AVX512, AVX2, NEON)]
    assert [(tiling.rows, tiling.columns, tiling.lanes) for tiling in tilings] == [(6, 64, 16), (6, 16, 8), (6, 16, 4)]


def test_tiles_follow_the_first_level_cache():
    tiles = [default_on(each, centred, (4096, 256)).tile for each in (SMALL_CACHE, AVX512, NEON)]
    assert tiles == [(4,), (16,), (32,)]


def test_rows_too_long_for_a_small_cache_are_not_fused():
    computation = computation_of(centred, (64, 16384))
    kernels = [
        sum(i.opcode == "fusion" for i in optimized(m, computation).instructions()) for m in (AVX512, SMALL_CACHE)
    ]
    assert kernels == [1, 2]


def test_stores_stream_beyond_the_last_level_where_the_processor_can():
    def streams(machine, size):
        return default_on(machine, lambda x: x + 1, (size,)).nests[0].streams

    assert [streams(machine, 1 << 20) for machine in (AVX512, SMALL_CACHE)] == [False, True]
    assert [streams(machine, 1 << 24) for machine in (AVX512, NEON)] == [True, False]


@pytest.mark.parametrize(
    "dimensions", [[(512, 512), (512, 512)], [(32, 200000), (200000, 32)], [(8, 4096), (4096, 8192)]]
)
def test_a_large_product_has_work_for_many_cores(dimensions):
    tasks = default_on(MANY_CORES, lambda x, y: x @ y, *dimensions).sections[0].tasks
    assert tasks / (64 * math.ceil(tasks / 64)) > 0.8  # The share of the cores that are busy.


def test_caches_are_read_as_linux_lists_them(tmp_path):
    listed = [("1", "Data", "64K"), ("1", "Instruction", "128K"), ("2", "Unified", "2048K"), ("3", "Unified", "36864K")]
    for number, facts in enumerate(listed):
        (folder := tmp_path / f"cache/index{number}").mkdir(parents=True)
        for name, fact in zip(("level", "type", "size"), facts, strict=True):
            (folder / name).write_text(fact + "\n")
    assert host.caches(str(tmp_path)) == Caches(64 * KIB, 2 * MIB, 36 * MIB)
    assert host.caches(str(tmp_path / "missing")) is None


def test_the_jit_describes_this_machine_and_an_object_the_named_one():
    assert jit_machine(None).cores == host.usable_cores()
    assert jit_machine(None).caches == (host.caches() or jit_machine(None).caches)
    assert object_machine(xc.AotCompilationOptions(cpu="native")).caches == jit_machine(None).caches
    named = object_machine(xc.AotCompilationOptions(triple="aarch64-unknown-linux-gnu", cpu="neoverse-v1"))
    assert (named.vector_bytes, named.caches.first, named.throughput.multiply_adds) == (16, 64 * KIB, 4)


def shown(computation, platform="cpu", **options):
    config = HloModuleConfig(debug_options=xc.DebugOptions(**options))
    return xc.Compiler.get_for_platform(platform).show(HloModule("test", computation.hlo, config), "schedule")


def softmax_then_columns(x):
    exponentials = ops.exp(x)
    shares = exponentials / total(exponentials, 1)[:, None]
    return shares - total(shares, 0)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_the_report_gives_each_kernel_its_lines_and_its_reasons(platform):
    text = shown(computation_of(softmax_then_columns, (100, 300)), platform)
    first_line = softmax_then_columns.__code__.co_firstlineno + 1
    assert f"test_schedules.py:{first_line}" in text or f",{first_line}" in text
    assert f"stores exponential f32[100,300]: {Stored.EXPENSIVE.value}" in text
    assert f"stores subtract f32[100,300]: {Stored.RESULT.value}" in text
    assert f"it leaves the kernel because {Apart.READ_ELSEWHERE.value}" in text


def test_the_report_names_kernels_as_the_profile_does():
    def steps(x, w):
        return counted_loop(3, lambda _, h: [ops.tanh(h @ h)], x @ w)

    client, computation = client_for("cpu"), computation_of(steps, (40, 40), (40, 40))
    profile, data = xc.ExecutionProfile(per_kernel=True), client.transfer_to_server(np.zeros((40, 40), np.float32))
    client.execute(computation, [data, data], profile=profile)
    headings = [paragraph.split("  ")[0].strip() for paragraph in shown(computation).split("\n\n")[1:]]
    assert len(headings) == 2 and sorted(headings) == sorted(kernel.name for kernel in profile.kernels)


def test_backend_configs_are_the_alternatives_of_an_op_or_of_its_fusion():
    compiler, computation = xc.Compiler.get_for_platform("cpu"), computation_of(lambda x: x @ x, (256, 256))
    (fusion,) = [i for i in optimized(jit_machine(None), computation).instructions() if i.opcode == "fusion"]
    configs = compiler.compute_backend_configs(fusion, 0)
    assert len(set(configs)) == len(configs) > 3 and configs[0] == compiler.compute_default_backend_config(fusion, 0)
    assert compiler.compute_backend_configs(computation.hlo.root, 0) == configs
    for lacking in (computation.hlo.parameters[0], computation_of(ops.exp, (3,)).hlo.root):
        assert compiler.compute_backend_configs(lacking, 0) == []
        assert compiler.compute_default_backend_config(lacking, 0) is None


def test_autotuning_takes_the_fastest_and_keeps_its_choice(monkeypatch, tmp_path, rng):
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(autotuning, "_choices", {})
    timings, measure = [], autotuning._least_seconds

    def third_is_fastest(executables, shapes):
        timings.append(measure(executables, shapes))
        return [1 - 0.5 * (number == 2) for number in range(len(executables))]

    monkeypatch.setattr(autotuning, "_least_seconds", third_is_fastest)
    client, x, tuned = client_for("cpu"), rng.random((200, 200), np.float32), xc.DebugOptions(autotune=True)
    computation = computation_of(lambda x: x @ x, x.shape)
    executable = client.compile(computation, debug_options=tuned)
    assert len(timings) == 1 and all(0 < seconds < 10 for seconds in timings[0])
    np.testing.assert_array_equal(executable(x), client.compile(computation)(x))
    third = xc.Compiler.get_for_platform("cpu").compute_backend_configs(computation.hlo.root)[2]
    autotuning._choices.clear()  # As in another process.
    assert all(line in shown(computation, autotune=True) for line in str(third).splitlines())
    assert len(timings) == 1
