"""The thread pool, as generated code sees it through its context."""

import ctypes
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xlacore as xc
from xlacore._ext.copying import copy_array
from xlacore._ext.native import Cancellation, NativeProgram
from xlacore._ext.pool import ThreadPool

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Context(ctypes.Structure):
    _fields_ = (
        ("poll", ctypes.c_void_p),
        ("parallel_for", ctypes.CFUNCTYPE(None, ctypes.c_void_p, Task, ctypes.c_void_p, *[ctypes.c_int64] * 2)),
        ("pool", ctypes.c_void_p),
    )


@ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.POINTER(Context))
def capture_context(arguments, results, scratch, context):
    capture_context.seen = Context.from_buffer_copy(context.contents)
    return 0


def parallel_for_of(pool):
    """The pool's `parallel_for(count, task)`, for a Python `task(begin, end)`."""
    code = types.SimpleNamespace(scratch_size=0, work=0, uses_seed=False, aliases={})
    library = types.SimpleNamespace(address=ctypes.cast(capture_context, ctypes.c_void_p).value)
    run = types.SimpleNamespace(donated=(), consume_donated=int, cancellation=Cancellation(), seed=0, replica_id=0)
    NativeProgram(code, library, (), xc.ProgramShape((), (), xc.Shape.tuple()), None).execute([], run, pool, None, None)
    context = capture_context.seen

    def parallel_for(count, task, most_threads=1000):
        context.parallel_for(context.pool, Task(lambda _, *span: task(*span)), None, count, most_threads)

    return parallel_for


def assert_covered(parallel_for, count, also=int):
    spans = []
    parallel_for(count, lambda begin, end: (also(), spans.append((begin, end))))
    begins, ends = zip(*sorted(spans), (count, None), strict=True)
    assert begins == (0, *ends[:-1]) and len(set(begins)) == len(begins)


@pytest.mark.parametrize("threads", [1, 2, 3, 17])
def test_every_item_runs_once(threads):
    parallel_for = parallel_for_of(pool := ThreadPool(threads))
    for count in [*range(40), 271, 272, 273, 100_003, (1 << 63) - 1]:
        assert_covered(parallel_for, count)
    pool.stop()


def test_each_thread_starts_on_its_own_share_and_steals_from_a_slow_one():
    parallel_for, all_in = parallel_for_of(pool := ThreadPool(4)), threading.Barrier(4)
    spans, caller = {}, threading.get_ident()

    def task(begin, end):
        own = spans.setdefault(threading.get_ident(), [])
        own.append((begin, end))
        if len(own) == 1:
            all_in.wait(30)
        while threading.get_ident() == caller and sum(e - b for each in spans.values() for b, e in each) < 6400:
            time.sleep(0.001)

    parallel_for(6400, task)
    assert sorted(own[0][0] for own in spans.values()) == [0, 1600, 3200, 4800]
    assert spans[caller] == [(0, 800)]
    pool.stop()


def test_a_job_has_as_many_threads_as_it_can_feed_and_no_more():
    parallel_for = parallel_for_of(pool := ThreadPool(12))
    for width in (3, 12, 2, 7, 12):
        all_in, seen = threading.Barrier(width), set()

        def task(begin, end, all_in=all_in, seen=seen):
            if threading.get_native_id() not in seen:
                seen.add(threading.get_native_id())
                all_in.wait(30)

        parallel_for(6400, task, width)
        assert len(seen) == width and not all_in.broken
        time.sleep(0.01)  # So that the next job has to wake them.
    pool.stop()


def test_nested_and_concurrent_jobs_finish():
    parallel_for = parallel_for_of(pool := ThreadPool(3))
    inner = []
    with ThreadPoolExecutor(4) as threads:
        nested = lambda: parallel_for(5, lambda begin, end: inner.append(end - begin))  # noqa: E731
        list(threads.map(lambda count: assert_covered(parallel_for, count, nested), range(2, 60)))
    assert inner and sum(inner) % 5 == 0
    pool.stop()


def test_callers_see_the_workers_writes_across_sleeps_and_stops():
    pool = ThreadPool(3)

    def work(thread):
        source, destination = np.empty((2, 80_000), np.int32)
        for step in range(200):
            source[...] = step * thread
            copy_array(destination, source, pool)
            assert (destination == step * thread).all()
            if step % 20 == thread:
                time.sleep(0.002) if step % 40 < 20 else pool.stop()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
