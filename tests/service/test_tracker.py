import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xlacore as xc
from xlacore import ops


@pytest.fixture
def client():
    service = xc.LocalService(xc.LocalClientOptions("interpreter"))
    yield xc.LocalClient(service)
    service.close()


def versions_and_caller(client):
    b = xc.ComputationBuilder(client, "scale")
    x = b.parameter(0, "f32[]")
    ops.sin(x)
    double = b.build(x * 2)
    caller = xc.ComputationBuilder(client, "caller")
    y = caller.parameter(0, "f32[]")
    caller.parameter(1, "f32[]")
    first = ops.call(double, ops.call(double, y))
    triple = b.build(x * 3)
    return double, triple, caller.build(first + ops.call(triple, y))


def test_versions_keep_their_meaning(client):
    double, triple, caller = versions_and_caller(client)
    assert double.handle == triple.handle != caller.handle
    assert double.version < triple.version
    one = np.float32(1)
    assert [client.execute_and_transfer(each, [one]) for each in (triple, double)] == [3, 2]
    assert client.execute_and_transfer(caller, [one, one]) == 7
    latest = client.load_snapshot(client.stub.computation_tracker.snapshot_computation(double.handle))
    assert latest.handle != double.handle
    assert client.execute_and_transfer(latest, [one]) == 3


@pytest.mark.parametrize("unreachable", [True, False])
def test_a_module_has_each_version_once_and_callees_first(client, unreachable):
    *_, caller = versions_and_caller(client)
    versioned = xc.VersionedComputationHandle(caller.handle, caller.version)
    module = client.stub.computation_tracker.build_hlo_module(versioned, xc.HloModuleConfig(), unreachable)
    assert [computation.name for computation in module.computations] == ["scale", "scale", "caller"]
    assert ("sine" in {instruction.opcode for instruction in module.instructions()}) == unreachable
    assert (" sine(" in str(module)) == unreachable
    assert len(module.entry.parameters) == 2


def test_a_snapshot_runs_in_another_process(client, tmp_path):
    versions_and_caller(client)[2].snapshot().save(tmp_path / "caller")
    code = (
        "import sys, numpy as np, xlacore as xc; c = xc.ClientLibrary.get_or_create_local_client('cpu');"
        "print(c.execute_and_transfer(c.load_snapshot(xc.SessionModule.load(sys.argv[1])), [np.float32(2)] * 2))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "caller"], text=True) == "14.0\n"


def test_a_loaded_programs_result_layout_is_kept(client):
    loaded = client.load_hlo(
        "HloModule m, entry_computation_layout={(f32[2,3]{1,0})->f32[2,3]{0,1}}\n"
        "ENTRY e { p = f32[2,3] parameter(0)\n ROOT n = f32[2,3] negate(p) }"
    )
    stored = client.load_snapshot(xc.SessionModule.from_bytes(loaded.snapshot().to_bytes()))
    for each in (loaded, stored, client.load_hlo(loaded.to_hlo_text())):
        assert str(client.execute(each, [np.ones((2, 3), np.float32)]).shape) == "f32[2,3]{0,1}"


def test_what_does_not_exist_is_named():
    tracker = xc.ComputationTracker()
    handle = tracker.new_computation("empty")
    with pytest.raises(xc.FailedPreconditionError, match="not been built"):
        tracker.snapshot_computation(handle)
    with pytest.raises(xc.NotFoundError, match="no version 1"):
        tracker.build_hlo_module(xc.VersionedComputationHandle(handle, 1))
    with pytest.raises(xc.NotFoundError):
        xc.ComputationTracker().resolve(handle)


def test_a_computation_lives_as_long_as_a_handle():
    tracker = xc.ComputationTracker()
    handle = tracker.new_computation("fleeting")
    number = int(handle)
    assert "fleeting" in str(tracker)
    del handle
    assert "fleeting" not in str(tracker)
    with pytest.raises(xc.NotFoundError):
        tracker.resolve(number)


def test_threads_get_distinct_handles():
    tracker = xc.ComputationTracker()
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(tracker.new_computation, map(str, range(500))))
    assert [tracker.resolve(handle).name for handle in handles] == list(map(str, range(500)))
