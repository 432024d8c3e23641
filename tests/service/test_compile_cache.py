import gc
import threading
import time
import traceback
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.computations import axpy, build

import xlacore as xc
from xlacore.codegen import llvm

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


class Leaving(xc.LocalService):
    """Its callers are threads, which leave once `has_left()` holds on theirs."""

    def __init__(self, has_left):
        super().__init__(xc.LocalClientOptions("cpu"))
        self.has_left = has_left

    def poll(self):
        if self.has_left():
            raise xc.CancelledError("the caller has gone")


def is_within(function):
    return any(frame.f_code.co_name == function for frame, _ in traceback.walk_stack(None))


@pytest.mark.parametrize("stage", ["flatten", "simplify", "fuse", "emit_kernel", "results"])
def test_a_compile_sees_a_cancel(stage, monkeypatch):
    generate = llvm._generator.generate  # Slowed, so that there is a wait for its results.
    monkeypatch.setattr(llvm, "_generator", types.SimpleNamespace(generate=lambda *x: time.sleep(0.2) or generate(*x)))
    client = xc.LocalClient(service := Leaving(lambda: is_within(stage)))
    computation = build(client, lambda a: xc.ops.tanh(a @ a) * 2, "f32[64,64]")
    with pytest.raises(xc.CancelledError):
        client.compile(computation)
    service.has_left = lambda: False
    assert client.execute_and_transfer(computation, [np.ones((64, 64), np.float32)])[0, 0] == 2


@pytest.mark.parametrize("leaver", ["compiler", "waiter"])
def test_a_caller_who_leaves_does_not_hurt_another(leaver):
    compiling, waiting, starts = threading.Event(), threading.Event(), []

    def has_left():
        role = threading.current_thread().name.partition("_")[0]
        if role == "waiter":
            waiting.set()
            if not is_within("wait"):
                starts.append(role)
        elif not compiling.is_set():
            compiling.set()
            waiting.wait(10)
            if leaver == "waiter":
                futures["waiter"].exception(10)
            return False
        return role == leaver

    client, futures = xc.LocalClient(Leaving(has_left)), {}
    computation = axpy(client)
    with ThreadPoolExecutor(1, "compiler") as compiler, ThreadPoolExecutor(1, "waiter") as waiter:
        futures["waiter"] = waiter.submit(lambda: compiling.wait(10) and client.compile(computation))
        futures["compiler"] = compiler.submit(client.compile, computation)
    assert futures["waiter" if leaver == "compiler" else "compiler"].result()(X, X)[1] == 3
    assert isinstance(futures["waiter"].exception(), xc.CancelledError) == (leaver == "waiter")
    assert waiting.is_set() and not starts  # The waiter never had to compile.
