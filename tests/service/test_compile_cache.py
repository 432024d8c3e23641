import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.computations import axpy, build

import xlacore as xc

X = np.arange(16, dtype=np.float32)


def test_many_threads_cause_one_compile(make_client):
    client, start = make_client(), threading.Barrier(8)
    computation = axpy(client)

    def run(_):
        profile = xc.ExecutionProfile()
        start.wait()
        client.execute(computation, [X, X], profile=profile)
        return profile.compilation_cache_hit

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(run, range(8))) == [False] + [True] * 7
    client.compile(computation)
    assert client.stub.compile_cache.compilations == 1
    client.compile(computation, fast_math=True)
    assert client.stub.compile_cache.compilations == 2


def test_a_failed_compile_is_not_kept(make_client):
    client = make_client()
    computation = build(client, lambda a: xc.ops.custom_call("late", [a], "f32[16]"), "f32[16]")
    with pytest.raises(xc.UnimplementedError):
        client.execute(computation, [X])
    xc.register_custom_call("late", np.negative)
    assert client.execute_and_transfer(computation, [X])[1] == -1
    xc.unregister_custom_call("late")


def test_the_bound_evicts_what_was_not_used_lately(make_client, monkeypatch):
    monkeypatch.setenv("XLACORE_COMPILE_CACHE_BYTES", "250000")
    client = make_client()
    favourite, first, *others = (build(client, lambda a, n=n: a + n, "f32[16]") for n in range(8))
    executable = client.compile(first)
    for computation in others:
        client.execute(favourite, [X]), client.execute(computation, [X])
        assert 0 < client.memory_stats()["compile_cache_bytes"] <= 250_000
    profile = xc.ExecutionProfile()
    client.execute(first, [X], profile=profile)
    assert not profile.compilation_cache_hit and executable(X)[0] == 1
    assert client.stub.compile_cache.compilations <= 10


def test_a_program_goes_with_its_computation_or_last_executable(make_client):
    client = make_client()
    computation = axpy(client)
    executable = client.compile(computation)
    client.execute(computation, [X, X]), executable.run([X, X], profile=xc.ExecutionProfile())
    code = weakref.ref(client.stub.compile(xc.VersionedComputationHandle(computation.handle, 1))[0].executable)
    gc.disable()
    try:
        del computation
        assert client.memory_stats()["compile_cache_bytes"] == 0 and executable(X, X)[1] == 3
        del executable
        assert code() is None
    finally:
        gc.enable()
