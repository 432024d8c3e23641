"""`ClientLibrary`, and the options of its clients."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.computations import assert_works, axpy, blocked_work
from support.platforms import hide_clients

import xlacore as xc
from xlacore import ClientLibrary, LocalClientOptions, host

X = np.arange(16, dtype=np.float32)


@pytest.fixture(autouse=True)
def no_clients(monkeypatch):
    """Hides the clients that other tests have made."""
    monkeypatch.setenv("XLACORE_PLATFORM", "cpu")
    monkeypatch.delenv("XLACORE_NUM_THREADS", raising=False)
    hide_clients(monkeypatch)
    yield
    ClientLibrary.destroy_local_instances()


def test_every_public_name_exists():
    assert all(getattr(xc, name) is not None for name in xc.__all__)
    assert not hasattr(xc, "nothing")


def test_there_is_one_client_for_each_platform(monkeypatch):
    with pytest.raises(xc.NotFoundError):
        ClientLibrary.get_xla_service("cpu")
    names = [None, "cpu", "CPU", xc.Platform.get("cpu"), LocalClientOptions("cpu")] * 3
    with ThreadPoolExecutor(8) as threads:
        (cpu,) = set(threads.map(ClientLibrary.get_or_create_local_client, names))
    assert cpu is ClientLibrary.local_client_or_die() and cpu.stub is ClientLibrary.get_xla_service("cpu")
    assert cpu.platform == "cpu" and cpu.device_count == host.usable_cores()
    monkeypatch.setenv("XLACORE_PLATFORM", "interpreter")
    assert ClientLibrary.get_or_create_local_client().platform.name == "interpreter"


def test_an_unknown_platform_is_named(monkeypatch):
    with pytest.raises(xc.NotFoundError, match="'tpu'; there are cpu, interpreter, cuda"):
        ClientLibrary.get_or_create_local_client("tpu")
    monkeypatch.setenv("XLACORE_PLATFORM", "tpu")
    with pytest.raises(SystemExit, match="tpu"):
        ClientLibrary.local_client_or_die()


def test_only_options_that_were_set_can_conflict():
    options = LocalClientOptions(device_count=8)
    assert (options.number_of_replicas, options.intra_op_parallelism_threads, options.allowed_devices) == (1, -1, None)
    options.set_platform("cpu").set_number_of_replicas(2).set_intra_op_parallelism_threads(37).set_allowed_devices(
        [7, 2, 4]
    )
    client = ClientLibrary.get_or_create_local_client(options)
    assert client.device_count == 3 and client.get_device_handles(1)[0].ordinals == (2, 4)
    for same in (options, LocalClientOptions(), LocalClientOptions(number_of_replicas=2)):
        assert ClientLibrary.get_or_create_local_client(same, allowed_devices={2, 4, 7}) is client
    for name, value in [
        ("number_of_replicas", 1), ("intra_op_parallelism_threads", -1), ("allowed_devices", [2]), ("device_count", 3)
    ]:  # fmt: skip
        with pytest.raises(xc.FailedPreconditionError, match=name):
            ClientLibrary.get_or_create_local_client(LocalClientOptions(**{name: value}))


@pytest.mark.parametrize(
    "options",
    [
        {"number_of_replicas": 0}, {"number_of_replicas": 1.5}, {"intra_op_parallelism_threads": 0},
        {"intra_op_parallelism_threads": -2}, {"device_count": 0}, {"device_count": 10**9}, {"allowed_devices": []},
        {"allowed_devices": [-1]}, {"allowed_devices": [2], "device_count": 2}, {"allowed_devices": 1},
        {"number_of_replicas": 3, "device_count": 2}, {"platform": 7},
    ],
)  # fmt: skip
def test_a_failed_creation_is_not_cached(options):
    with pytest.raises(xc.InvalidArgumentError):
        ClientLibrary.get_or_create_local_client(LocalClientOptions(**options))
    assert ClientLibrary.get_or_create_local_client(LocalClientOptions(number_of_replicas=99)).device_count >= 99


def test_cores_follow_the_affinity_and_the_tightest_quota(monkeypatch):
    files = {"/proc/self/cgroup": "0::/a/b", "/sys/fs/cgroup//a/cpu.max": "250000 100000"}
    monkeypatch.setattr(host, "_read", lambda path: files.get(path, "max 100000" if "cpu.max" in path else ""))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert (host.default_threads(), host.default_threads(2), host.default_threads(9)) == (3, 1, 1)
    files = {"/proc/self/cgroup": "3:cpu,cpuacct:/", "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100"}
    for quota, cores in (("-1", 8), ("500", 5), ("5000", 8)):
        files["/sys/fs/cgroup/cpu/cpu.cfs_quota_us"] = quota
        assert host.default_threads() == cores
    with monkeypatch.context() as patch, pytest.raises(xc.InvalidArgumentError, match="XLACORE_NUM_THREADS"):
        patch.setenv("XLACORE_NUM_THREADS", "many")
        host.default_threads()


@pytest.mark.parametrize("platform", ["cpu", "interpreter"])
def test_destroying_ends_everything_but_returned_arrays(platform):
    client = ClientLibrary.get_or_create_local_client(platform)
    computation, data = axpy(client), client.transfer_to_server(X)
    executable, view = client.compile(computation), np.asarray(data)
    result = client.execute_and_transfer(computation, [data, data])
    handle = client.execute_async(*blocked_work(client, "loop"))
    with ThreadPoolExecutor() as threads:
        waits = [
            threads.submit(client.wait_for_execution, handle),
            threads.submit(client.transfer_from_outfeed, "f32[]"),
            threads.submit(client.execute, *blocked_work(client, "infeed")),
        ]
        ClientLibrary.destroy_local_instances()
    assert all(isinstance(wait.exception(), xc.CancelledError | xc.FailedPreconditionError) for wait in waits)
    new = ClientLibrary.get_or_create_local_client(platform)
    for use in [
        lambda: client.execute(computation, [X, X]), lambda: client.transfer_to_server(X),
        lambda: client.compile(computation), lambda: client.wait_for_execution(handle), lambda: axpy(client),
        lambda: executable(X, X), lambda: executable.run([X, X]), lambda: np.asarray(data), lambda: new.transfer(data),
        lambda: new.execute(computation, [X, X]), lambda: client.get_device_handles(1), lambda: client.unregister(data),
        lambda: client.transfer_to_infeed(X), lambda: client.load_hlo(computation.to_hlo_text()),
        client.create_channel_handle, client.memory_stats, client.reset_device, lambda: client.transfer(data),
    ]:  # fmt: skip
        with pytest.raises(xc.FailedPreconditionError):
            use()
    assert_works(new)
    assert_array_equal([view, result], [X, 3 * X])


def test_the_compile_only_client_builds_but_cannot_run():
    client = ClientLibrary.get_or_create_compile_only_client("interpreter")
    assert client is ClientLibrary.get_or_create_compile_only_client("interpreter")
    with pytest.raises(xc.NotFoundError):
        ClientLibrary.get_xla_service("interpreter")
    computation = client.load_snapshot(axpy(client).snapshot())
    assert client.get_computation_shape(computation).parameter_names == ("a", "b")
    assert not hasattr(client, "execute")
    with pytest.raises(xc.UnimplementedError, match="interpreter"):
        client.compile_ahead_of_time([xc.AotComputationInstance(computation)])
    ClientLibrary.destroy_local_instances()
    with pytest.raises(xc.FailedPreconditionError):
        axpy(client)
