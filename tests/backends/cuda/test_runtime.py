"""Graphs, memory, transfers, cancelling and tuning. tests/client and tests/service run their contracts here too."""

import functools
import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.gpu import driver, packages
from support.gpu.cases import ADD
from support.gpu.libraries import LIBRARY
from support.gpu.simulator import is_simulated
from support.platforms import build, counted_loop

import xlacore as xc
from xlacore import ops
from xlacore.backends.cuda import planning, tuning
from xlacore.backends.cuda.kernels.kernel import Schedule
from xlacore.backends.cuda.runtime import devices, libraries, transfers
from xlacore.backends.cuda.runtime.driver import open_gpu, opened
from xlacore.hlo.ir import HloModule

X = np.arange(256 * 256, dtype=np.float32).reshape(256, 256) % 5


def layers(x):
    return ops.reduce(ops.rem(x @ x, 3), 0, ADD, [0]) + x[0]


def expected_layers(x):
    return (x @ x % 3).sum(0) + x[0]


def test_a_program_is_one_graph_launch_whatever_its_arguments(client, calls):
    executable, inputs = (
        client.compile(build(layers, "f32[256,256]")),
        [client.transfer_to_server(X + k) for k in range(5)],
    )
    for data in inputs[:2]:
        executable.run([data])
    calls.clear()
    for k, data in enumerate(inputs):
        assert_array_equal(executable.run([data]), expected_layers(X + k))
    assert set(calls) == {"graph", "synchronize"} and calls["graph"] == 5


def test_graphs_follow_the_large_arrays_that_libraries_are_given(client, monkeypatch):
    monkeypatch.setattr(planning, "BOUNCED_BYTES", 0)
    executable, inputs = (
        client.compile(build(layers, "f32[256,256]")),
        [client.transfer_to_server(X + k) for k in range(10)],
    )
    order = [0, 0, 0, 1, 1, 0, *range(10), 0, 0, 0]
    results = [executable.run([inputs[k]], wait=False) for k in order]
    for k, result in zip(order, results, strict=True):
        assert_array_equal(result, expected_layers(X + k))


def test_a_failed_recording_is_reported_and_loses_nothing(client, calls, monkeypatch):
    def invalidated(stream):
        stream.recorded = None
        return packages.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None

    monkeypatch.setattr(open_gpu(0).bindings, "cuStreamEndCapture", invalidated)
    executable = client.compile(build(lambda x: -x, "f32[256,256]"))
    with pytest.warns(RuntimeWarning, match="INVALIDATED"):
        for _ in range(3):
            assert_array_equal(executable(X), -X)


def test_queued_runs_keep_their_order_and_reuse_donated_memory(client, calls):
    executable = client.compile(build(lambda x: x * 2 + 1, "f32[100]"), donate=[0])
    data = executable.run([np.zeros(100, np.float32)])
    calls.clear()
    for _ in range(9):
        data = executable.run([data], wait=False)
    assert not calls["synchronize"] and not calls["allocate"]
    assert_array_equal(data, np.full(100, 1023))


def test_threads_share_an_executable_and_its_table(client):
    def program(x):
        return ops.while_(build(lambda x: x[0] < 20, x.shape), build(lambda x: x[::-1] + 1, x.shape), x)

    executable = client.compile(build(program, "s32[40000]"))
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(executable, [np.r_[k, [k * 100] * 39_998, k].astype(np.int32) for k in range(8)]))
    assert [result[1] for result in results] == [k * 99 + 20 for k in range(8)]


@pytest.mark.parametrize("size", [4, 100, 100_000])
@pytest.mark.parametrize("is_counted", [False, True])
def test_an_endless_loop_lets_others_run_and_can_be_cancelled(client, size, is_counted, monkeypatch):
    if is_simulated():  # The simulator is far slower than the estimates.
        monkeypatch.setattr("xlacore.backends.cuda.serial.KERNEL_SECONDS", 1e-4)
        monkeypatch.setattr("xlacore.backends.cuda.plan.UNROLLED_SECONDS", 1e-5)
        monkeypatch.setattr("xlacore.backends.cuda.runtime.executable.QUEUED_SECONDS", 1e-5)

    def endless(x):
        if is_counted:
            return counted_loop(2**31 - 1, lambda _, x: (x[::-1] + 1,), x)[0]
        return ops.while_(build(lambda x: x[0] >= 0, x.shape), build(lambda x: x[::-1] + 1, x.shape), x)

    handle = client.execute_async(build(endless, f"f32[{size}]"), [np.zeros(size, np.float32)])
    time.sleep(0.1)
    assert_array_equal(client.execute_and_transfer(build(lambda x: -x, "f32[256,256]"), [X]), -X)
    client.cancel_execution(handle)
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(handle, timeout=5)


@pytest.mark.parametrize("nbytes", [transfers.DIRECT_BYTES + 1, 3_000_001, 5 * transfers.CHUNK_BYTES + 3])
def test_large_transfers_go_in_chunks(client, nbytes):
    values = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    source = values.copy()
    first, second = client.transfer_to_server(source), client.transfer_to_server(source[::-1])
    source[:] = 0
    assert np.array_equal(client.transfer(first), values) and np.array_equal(client.transfer(second), values[::-1])


@pytest.mark.parametrize("nbytes", [1, transfers.DIRECT_BYTES, transfers.DIRECT_BYTES + 1])
def test_pinned_memory_may_change_once_it_has_been_passed(client, nbytes):
    gpu, copy = open_gpu(0), client.compile(build(lambda x: x + 1, f"u8[{nbytes}]"))
    with gpu.owning():
        source = gpu.cuda.pagelocked_empty((nbytes,), np.uint8)
    source[:] = 1
    data, result = client.transfer_to_server(source), copy.run([source], wait=False)
    source[:] = 9
    assert (client.transfer(data) == 1).all() and (client.transfer(result) == 2).all()


def test_a_large_argument_changes_layout_on_the_device(client, monkeypatch):
    monkeypatch.setattr(devices, "RELAYOUT_BYTES", 0)
    monkeypatch.setattr(devices.Devices, "relayout", None)
    data = client.transfer_to_server(np.asfortranarray(X[:100]))
    assert_array_equal(client.execute_and_transfer(build(lambda x: x + 1, "f32[100,256]"), [data]), X[:100] + 1)


def test_a_full_device_gives_up_its_cache_and_then_refuses(client):
    pool = open_gpu(0).memory
    size = pool.limit * 7 // 20
    held = [pool.allocate(size), pool.allocate(size)]
    with pytest.raises(xc.ResourceExhaustedError, match="cannot allocate .* bytes on GPU 0"):
        client.execute(build(lambda x: ops.broadcast(x, (size,)), "u8[]"), [np.uint8(1)])
    assert_array_equal(client.transfer(client.transfer_to_server(X)), X)
    held.clear()
    assert client.memory_stats()["bytes_cached"] >= 2 * size
    pool.allocate(size * 2)
    client.reset_device()
    assert client.memory_stats()["bytes_cached"] == 0


def test_loading_a_program_takes_room_from_the_cache(client, calls):
    client.reset_device()
    open_gpu(0).memory.allocate(1 << 20)
    with open_gpu(0).owning():
        rest = packages.DeviceAllocation(driver.MEMORY_BYTES - sum(driver._allocated[0].values()) - 256)
        try:
            executable = client.compile(build(lambda x: x * 7 - 3, "f32[100]"))
        finally:
            rest.free()
    assert_array_equal(executable(X[0, :100]), X[0, :100] * 7 - 3)


def test_a_program_that_is_dropped_gives_everything_back(client, calls):
    def use():
        executable = client.compile(build(lambda x: ops.fft(x + x.builder.constant(X), "RFFT", [256]), "f32[256,256]"))
        with ThreadPoolExecutor(1) as thread:
            for _ in range(3):
                thread.submit(executable.run, [X], wait=False).result()

    held = []
    for _ in range(2):
        use()
        gc.collect()
        client.reset_device()
        held.append(driver.allocated_bytes())
    assert held[0] == held[1] and not driver.contexts.ordinals


def test_without_the_libraries_the_same_programs_run(client, monkeypatch):
    monkeypatch.setattr(libraries, "is_found", lambda _: False)
    monkeypatch.setattr(libraries, "lacking", set())
    product, spectrum = client.compile(build(lambda x: [x @ x, ops.fft(x, "RFFT", [256])], "f32[256,256]"))(X)
    assert_array_equal(product, X @ X)
    np.testing.assert_allclose(spectrum, np.fft.rfft(X), atol=1e-3)
    assert "cuBLAS and cuFFT not found" in client.platform.describe_devices()[0]


@pytest.fixture
def unstarted(calls, monkeypatch):
    """Libraries that have not been started yet."""
    for gpu in opened(range(driver.DEVICES)):
        monkeypatch.setattr(gpu, "extras", {})
    monkeypatch.setattr(libraries, "lacking", set())
    monkeypatch.setattr(libraries, "_starts", functools.cache(libraries._starts.__wrapped__))
    yield
    for gpu in opened(range(driver.DEVICES)):
        with gpu.owning():
            gpu.stream.synchronize()
            gpu.extras.clear()


def test_libraries_that_load_but_cannot_start_are_done_without(client, unstarted, monkeypatch):
    monkeypatch.setattr(LIBRARY, "cublasCreate_v2", lambda *_: 1)  # CUBLAS_STATUS_NOT_INITIALIZED
    monkeypatch.setattr(LIBRARY, "cufftPlanMany", lambda *_: 5)  # CUFFT_INTERNAL_ERROR
    with pytest.warns(RuntimeWarning, match="(cuBLAS|cuFFT) cannot start"):
        product, spectrum = client.compile(build(lambda x: [x @ x, ops.fft(x, "RFFT", [256])], "f32[256,256]"))(X)
    assert_array_equal(product, X @ X)
    np.testing.assert_allclose(spectrum, np.fft.rfft(X), atol=1e-3)
    assert "cuBLAS and cuFFT cannot start" in client.platform.describe_devices()[0]


def test_a_library_that_lacks_memory_to_start_is_tried_again(client, unstarted, calls, monkeypatch):
    create, square, pool = LIBRARY.cublasCreate_v2, build(lambda x: x @ x, "f32[256,256]"), open_gpu(0).memory
    monkeypatch.setattr(LIBRARY, "cublasCreate_v2", lambda handle: 1 if pool.held > pool.limit / 2 else create(handle))
    held = pool.allocate(pool.limit * 3 // 5)
    with pytest.raises(xc.ResourceExhaustedError):
        client.compile(square)
    del held  # Into the pool, which must give it back.
    assert_array_equal(client.compile(square)(X), X @ X)
    assert calls["gemm"] == 1


def test_it_is_used_only_when_it_is_named(monkeypatch):
    monkeypatch.delenv("XLACORE_PLATFORM", raising=False)
    assert xc.Platform.get("cuda").unavailable_reason() is None and xc.Platform.get() == "cpu"
    monkeypatch.setenv("XLACORE_PLATFORM", "cuda")
    assert xc.Platform.get() == "cuda"


def test_autotuning_times_each_config_and_keeps_the_fastest(client, monkeypatch):
    computation, compiler = (
        build(lambda x: ops.reduce(x * x, 0, ADD, [1]), "f32[256,256]"),
        xc.Compiler.get_for_platform("cuda"),
    )
    instructions = compiler.run_hlo_passes(HloModule("test", computation.hlo)).entry.instructions
    (fusion,) = [instruction for instruction in instructions if compiler.compute_backend_configs(instruction, 0)]
    configs, timed, measure = compiler.compute_backend_configs(fusion, 0), {}, tuning._seconds
    assert len(configs) > 3 and configs[0] == compiler.compute_default_backend_config(fusion, 0)

    def favouring_one(module, target, schedule):
        timed[schedule] = measure(module, target, schedule)
        return timed[schedule] * (schedule != Schedule(512, 2))

    monkeypatch.setattr(tuning, "_seconds", favouring_one)
    executable = client.compile(computation, debug_options=xc.DebugOptions(autotune=True))
    assert list(timed) == configs and all(0 < seconds < 60 for seconds in timed.values())
    assert ".maxntid 512" in executable.assembly() and "ld.global.v2" in executable.assembly()
    assert_array_equal(executable(X), (X * X).sum(1))


def test_without_pycuda_the_reason_is_given_and_programs_are_still_shown(tmp_path):
    (tmp_path / "program.hlo").write_text(build(lambda x: -x, "f32[100]").to_hlo_text())
    script = """
import sys
sys.modules["pycuda"] = None
from xlacore.cli import main
main(["devices"])
main(["show", "program.hlo", "--platform", "cuda", "--stage", "asm"])
"""
    finished = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "pycuda is not installed; install xlacore[cuda]" in finished.stdout, finished.stderr
    assert ".target sm_90" in finished.stdout


def test_a_profile_has_source_lines_and_a_timeline(client):
    b = xc.ComputationBuilder(client, "lines")
    y = xc.ops.exp(b.parameter(0, "f32[1000]"))
    z = xc.ops.sort(y)
    profile = xc.ExecutionProfile(per_kernel=True)
    client.execute(b.build(z), [np.ones(1000, np.float32)], profile=profile)
    lines = {location for kernel in profile.kernels for location in kernel.locations}
    assert lines == {y.instruction.location, z.instruction.location}
    numbers, starts, times = profile.timeline.T
    assert np.bincount(numbers).tolist() == [kernel.calls for kernel in profile.kernels]
    assert (starts[:-1] + times[:-1] <= starts[1:]).all()
