"""The ways to run a computation, on every kind of client."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.computations import BLOCKED_KINDS, assert_works, axpy, blocked_work, build

import xlacore as xc
from xlacore import ops

X = np.arange(16, dtype=np.float32)


def test_data_and_literals_mix_on_the_first_call_and_later_ones(client):
    computation, data = axpy(client), client.transfer_to_server(X)
    for each in (client, xc.Client(client.stub)):
        for arguments in ([data, data], (X, data), [X, X], [data, data]):
            assert_array_equal(each.transfer(each.execute(computation, arguments)), 3 * X)
            assert_array_equal(each.execute_and_transfer(computation, arguments), 3 * X)


def test_tuples_in_and_out_never_share_memory(client):
    computation = build(
        client, lambda a, b: ops.tuple(a, b, ops.tuple(b, b.builder.constant(X))), "(f32[16], ())", "f32[16]"
    )
    for first in ((X, ()), client.transfer_to_server((X, ())), (client.transfer_to_server(X), ())):
        (a, nothing), b, (c, d) = client.execute_and_transfer(computation, [first, X])
        assert nothing == ()
        for result in (a, b, c, d):
            assert_array_equal(result, np.arange(16))
            result[...] = -1


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([], r"takes 2 arguments; got 1, so parameter 1 \(b\) is missing"),
        ([X, X], "takes 2 arguments; got 3"),
        ([X.astype(np.float64)], r"parameter 1 \(b\) is f32\[16\]; got f64\[16\]"),
        ([X.view(np.int32)], r"parameter 1 \(b\) is f32\[16\]; got s32\[16\]"),
        ([X[:15]], r"parameter 1 \(b\) is f32\[16\]; got f32\[15\]"),
        ([X.reshape(1, 16)], r"parameter 1 \(b\) is f32\[16\]; got f32\[1,16\]"),
        ([(X,)], r"parameter 1 \(b\) is f32\[16\]; got"),
    ],
)
def test_a_wrong_argument_is_named(client, second, message):
    computation = axpy(client)
    client.execute(computation, [X, X])
    for arguments in ([X, *second], [X, *map(client.transfer_to_server, second)]):
        for call in (client.execute, client.execute_and_transfer, client.execute_async):
            with pytest.raises(xc.InvalidArgumentError, match=message):
                call(computation, arguments)


def test_other_wrong_calls(client):
    computation = axpy(client)
    client.execute(computation, [X, X])
    for keywords in [
        {"seed": 1.5}, {"seed": 1 << 64}, {"device": "first"}, {"device": 3}, {"device": -1}, {"profile": True},
        {"output_layout": "f32[15]"}, {"arguments": np.stack([X, X])}, {"arguments": None}, {"computation": "axpy"},
    ]:  # fmt: skip
        with pytest.raises(xc.InvalidArgumentError):
            client.execute(**{"computation": computation, "arguments": [X, X], **keywords})


def test_the_output_layout_binds_only_its_own_call(client):
    computation, square = build(client, lambda a: ops.tuple(a + 1, a), "f32[4,4]{0,1}"), X.reshape(4, 4)
    for layout in (None, "(f32[4,4]{0,1}, f32[4,4])", None):
        data = client.execute(computation, [square], output_layout=layout)
        result = client.execute_and_transfer(computation, [square], output_layout=layout)
        assert str(client.get_shape(data)) == str(xc.Shape.of(result)) == (layout or "(f32[4,4], f32[4,4])")
        assert_array_equal(client.transfer(data), [square + 1, square])
        assert_array_equal(result, [square + 1, square])


def test_seeds_repeat_without_a_recompile_and_zero_is_fresh(client):
    computation = build(client, lambda b: ops.rng_uniform(b.constant(np.float32(0)), 1, "f32[8]"))
    seeds = [7, 7, np.int64(7), -1, (1 << 64) - 1, 8, 0, 0]
    draws = [client.execute_and_transfer(computation, seed=seed).tobytes() for seed in seeds]
    assert [draws.index(draw) for draw in draws] == [0, 0, 0, 3, 3, 5, 6, 7]
    profile = xc.ExecutionProfile()
    assert client.execute_and_transfer(computation, seed=8, profile=profile).tobytes() == draws[5]
    assert profile.compilation_cache_hit


def test_profiles(client):
    computation = build(client, lambda a: ops.exp(a @ a), "f32[64,64]")
    first, second, detailed = xc.ExecutionProfile(), xc.ExecutionProfile(), xc.ExecutionProfile(per_kernel=True)
    for profile in (first, second, detailed):
        client.execute(computation, [np.zeros((64, 64), np.float32)], profile=profile)
        assert 0 < profile.compute_time_ns <= profile.compute_and_transfer_time_ns
        assert profile.executable_size_in_bytes > 0 and "GFLOP/s" in str(profile)
    assert (first.compilation_cache_hit, second.compilation_cache_hit) == (False, True)
    assert first.compile_time_ms > 0 == second.compile_time_ms
    assert not second.kernels and 0 < sum(kernel.time_ns for kernel in detailed.kernels) <= detailed.compute_time_ns
    assert all(kernel.calls == 1 and kernel.name in str(detailed) for kernel in detailed.kernels)
    assert client.get_computation_stats(computation) == (2 * 64**3, 64**2)


def test_tokens_are_dropped_from_the_signature(client):
    computation = build(client, lambda a, b: ops.tuple(b, a, -b), "token[]", "f32[16]")
    assert str(client.get_computation_shape(computation)) == "(b: f32[16]) -> (f32[16], f32[16])"
    assert_array_equal(client.execute_and_transfer(computation, [X]), [X, -X])


def test_a_computation_runs_on_any_live_client(client, cpu):
    assert_array_equal(client.execute_and_transfer(axpy(cpu), [X, X]), 3 * X)


def test_an_async_execution_owns_its_arguments_and_is_waited_for_once(client):
    computation = build(client, lambda a, b: ops.infeed(a.builder, "f32[]") + a + b, "f32[16]", "f32[16]")
    literal, data, profile = X.copy(), client.transfer_to_server(X), xc.ExecutionProfile()
    handle = client.execute_async(computation, [literal, data])
    literal[...] = 0
    client.unregister(data)
    assert_works(client)
    for timeout in (0, 0.01):
        with pytest.raises(xc.DeadlineExceededError):
            client.wait_for_execution(handle, timeout=timeout)
    client.transfer_to_infeed(np.float32(1))
    assert_array_equal(client.transfer(client.wait_for_execution(handle, profile=profile)), 2 * X + 1)
    assert profile.compute_time_ns > 10_000_000
    for call in (client.wait_for_execution, client.cancel_execution):
        with pytest.raises(xc.NotFoundError):
            call(handle)


def test_waiting_for_a_failed_execution_raises_its_error_once(client):
    handle = client.execute_async(*blocked_work(client, "infeed"))
    client.transfer_to_infeed(X)
    with pytest.raises(xc.InvalidArgumentError, match="expects f32"):
        client.wait_for_execution(handle)
    with pytest.raises(xc.NotFoundError):
        client.wait_for_execution(handle)


@pytest.mark.parametrize("kind", BLOCKED_KINDS)
def test_a_cancel_stops_blocked_work(client, kind):
    handle = client.execute_async(*blocked_work(client, kind))
    time.sleep(0.03)
    client.cancel_execution(handle)
    with pytest.raises(xc.CancelledError):
        client.wait_for_execution(handle, timeout=0.5)
    assert_works(client)


def test_devices_keep_their_data_apart(client):
    devices, computation = client.get_device_handles(3), axpy(client)
    assert len(set(devices)) == 3
    data = client.transfer_to_server(X, devices[2])
    result = client.execute(computation, [X, data], device=devices[2])
    assert_array_equal(client.execute_and_transfer(computation, [result, data], device=devices[2]), 7 * X)
    client.execute(computation, [X, X])
    for device in (None, devices[1]):
        with pytest.raises(xc.InvalidArgumentError, match=r"parameter 1 \(b\).* on device 2"):
            client.execute(computation, [X, result], device=device)
    with pytest.raises(xc.ResourceExhaustedError):
        client.get_device_handles(4)
    with pytest.raises(xc.InvalidArgumentError):
        client.get_device_handles(0)


def test_a_device_handle_is_a_group_of_replicas(replicated):
    assert [device.ordinals for device in replicated.get_device_handles(2)] == [(0, 1, 2), (3, 4, 5)]
    with pytest.raises(xc.ResourceExhaustedError):
        replicated.get_device_handles(3)
    instance = xc.ComputationInstance(build(replicated, ops.replica_id))
    for data in replicated.execute_parallel([instance, instance]):
        assert [replicated.transfer(data, replica_id=n) for n in range(3)] == [0, 1, 2]


def test_parallel_instances_run_at_once_on_their_devices(client):
    there, back, profile = client.create_channel_handle(), client.create_channel_handle(), xc.ExecutionProfile()

    def ask(a):
        ops.send(a, there)
        return ops.recv(a.builder, "f32[16]", back)

    def answer(a):
        ops.send(ops.recv(a.builder, "f32[16]", there) * a, back)
        return -a

    second = client.transfer_to_server(X, client.get_device_handles(2)[1])
    results = client.execute_parallel(
        [
            xc.ComputationInstance(build(client, ask, "f32[16]"), [X + 1]),
            xc.ComputationInstance(build(client, answer, "f32[16]"), [second], profile=profile),
        ]
    )
    assert_array_equal([client.transfer(result) for result in results], [(X + 1) * X, -X])
    assert [result.device for result in results] == [0, 1] and profile.compute_time_ns > 0
    assert client.execute_parallel([]) == []
    with pytest.raises(xc.ResourceExhaustedError):
        client.execute_parallel([xc.ComputationInstance(axpy(client), [X, X])] * 4)


def test_one_parallel_failure_cancels_the_rest(client):
    client.transfer_to_infeed(X, device=client.get_device_handles(3)[2])
    with pytest.raises(xc.InvalidArgumentError, match="expects f32"):
        client.execute_parallel([xc.ComputationInstance(*blocked_work(client, k)) for k in ("loop", "recv", "infeed")])
    assert_works(client)


def test_a_reset_affects_one_device(client):
    other = client.get_device_handles(2)[1]
    lost, kept = client.transfer_to_server(X), client.transfer_to_server(X, other)
    loop, (positive,) = blocked_work(client, "loop")
    client.execute(loop, [-positive])
    cancelled = client.execute_async(*blocked_work(client, "recv"))
    waiting = client.execute_async(*blocked_work(client, "infeed"), device=other)
    with ThreadPoolExecutor() as threads:
        synchronous = threads.submit(client.execute, loop, [positive])
        while not synchronous.done():  # The first reset may come before it has begun.
            time.sleep(0.02)
            client.reset_device()
    assert isinstance(synchronous.exception(), xc.CancelledError)
    with pytest.raises(xc.CancelledError, match="reset"):
        client.wait_for_execution(cancelled)
    with pytest.raises(xc.InvalidArgumentError):
        client.transfer(lost)
    client.transfer_to_infeed(np.float32(5), device=other)
    assert client.transfer(client.wait_for_execution(waiting)) == 5
    assert_array_equal(client.transfer(kept), X)
    assert_works(client)


def test_sixteen_threads_share_a_client(client):
    sizes = (16, 200_000)
    computations = {size: axpy(client, f"f32[{size}]") for size in sizes}

    def work(thread):
        for step in range(30 if isinstance(client, xc.LocalClient) else 4):
            size = sizes[step % 3 == thread % 3]
            values = np.arange(size, dtype=np.float32) + thread
            data = client.transfer_to_server(values)
            result = client.execute(computations[size], [data, np.full(size, step, np.float32)])
            client.unregister(data)
            assert np.array_equal(client.transfer(result), 2 * values + step)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))


def test_a_python_scalar_takes_its_parameters_type(client):
    computation = build(client, lambda rate, pair: ops.tuple(rate, pair[0], pair[1]), "f32[]", "(u8[], f16[])")
    calls = [lambda *arguments: client.execute_and_transfer(computation, arguments)]
    if isinstance(client, xc.LocalClient):
        executable = client.compile(computation)
        calls += [executable, lambda *arguments: client.transfer(executable.run(arguments))]
    for call in calls:
        results = call(0.1, (255, 3))
        assert [(x.dtype, x) for x in results] == [(np.float32, np.float32(0.1)), (np.uint8, 255), (np.float16, 3)]
        for bad in ((np.float64(1), (1, 1)), (1j, (1, 1)), (1, (256, 1)), (1, (0.5, 1)), (1, (1,)), ((1,), (1, 1))):
            with pytest.raises(xc.InvalidArgumentError, match="parameter"):
                call(*bad)
