"""How a client lives with its process: signals, forks, exits, idleness and long use."""

import signal
import sys
import threading
import time

import pytest
from support.computations import BLOCKED_KINDS, assert_works, blocked_work
from support.processes import run_python

import xlacore as xc

pytestmark = [pytest.mark.resources, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def assert_ctrl_c_stops(call):
    """The signal is raised on another thread, where the system may deliver it too."""
    sent = []
    timer = threading.Timer(0.05, lambda: (sent.append(time.monotonic()), signal.raise_signal(signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
        assert time.monotonic() - sent[0] < 0.5
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("kind", BLOCKED_KINDS)
def test_ctrl_c_stops_blocked_work(local, kind):
    computation, arguments = blocked_work(local, kind)
    executable = local.compile(computation)
    handle = local.execute_async(computation, arguments)
    assert_ctrl_c_stops(lambda: local.wait_for_execution(handle))
    with pytest.raises(xc.CancelledError):
        local.wait_for_execution(handle, timeout=0.5)
    assert_ctrl_c_stops(lambda: executable(*arguments))
    assert_ctrl_c_stops(lambda: local.execute(computation, arguments))
    assert_ctrl_c_stops(lambda: local.execute_parallel([xc.ComputationInstance(computation, arguments)] * 2))
    assert_works(local)


def test_ctrl_c_at_any_moment_leaves_the_queues_usable():
    run_python("""
        import contextlib, random, signal
        from xlacore.service.queues import Queue

        queue = Queue("outfeed", set())
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(5000):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-4))
                while True:
                    with contextlib.suppress(xc.DeadlineExceededError):
                        queue.take(None, timeout=1e-6)
        queue.discard(0)
    """)


@pytest.mark.parametrize("reentrant", [False, True])
def test_ctrl_c_at_any_moment_leaves_no_lock_held(reentrant):
    run_python(f"""
        import contextlib, random, signal
        from concurrent.futures import ThreadPoolExecutor
        from xlacore._ext.monitor import Lock

        outer = Lock(reentrant={reentrant})
        inner = outer if {reentrant} else Lock()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(2000):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-4))
                while True:
                    with outer, inner:
                        pass
        with ThreadPoolExecutor(1) as other:
            assert all(other.map(lambda lock: lock.native.acquire(False), [outer, inner]))
    """)


def test_a_signal_handler_can_use_the_client():
    run_python("""
        import signal, threading

        client = xc.ClientLibrary.get_or_create_local_client("cpu")
        signal.signal(signal.SIGUSR1, lambda *_: client.reset_device())
        threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1]).start()
        try:
            client.transfer_from_outfeed("f32[]", timeout=20)
        except xc.CancelledError:
            pass
    """)


def test_a_thread_with_a_small_stack_can_run_anything():
    run_python("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from support.platforms import build, client_for

        x = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
        factor = lambda x: [xc.ops.lu(x)[0], x.apply("pivoted-qr")[0]]
        computation = build(lambda x: [x @ x, xc.ops.fft(x, "RFFT", [512]), *factor(x)], "f32[512,512]")
        executable = client_for("cpu").compile(computation)

        def work():
            return *executable(x[:512, :512]), xc.relayout(x, [0, 1])

        for size in (128 << 10, 1 << 20):
            threading.stack_size(size)
            with ThreadPoolExecutor(1) as thread:
                assert all(map(np.array_equal, thread.submit(work).result(), work()))
    """)


def test_fork_and_exit_while_another_thread_is_in_lapack():
    run_python("""
        import os, threading, time
        from support.platforms import build, client_for

        executable = client_for("cpu").compile(build(lambda x: x.apply("pivoted-qr"), "f32[400,400]"))
        x, runs = np.random.default_rng(0).standard_normal((400, 400), np.float32), []

        def work():
            while True:
                runs.append(executable(x)[1][0])

        threading.Thread(target=work, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(int(np.isnan(executable(x)[0]).any()))
            assert os.waitpid(child, 0)[1] == 0
            count = len(runs)
            while len(runs) < count + 2:
                time.sleep(0.001)
    """)


def test_ctrl_c_stops_every_replica():
    service = xc.LocalService(xc.LocalClientOptions("cpu", number_of_replicas=3))
    executable = xc.LocalClient(service).compile((work := blocked_work(xc.LocalClient(service), "loop"))[0])
    assert_ctrl_c_stops(lambda: executable(*work[1]))
    time.sleep(0.05)
    assert not [thread for thread in threading.enumerate() if thread.name == "xlacore endless"]


def test_python_exits_cleanly_with_work_pending():
    process = run_python("""
        import threading, time
        from support.computations import *

        for platform in ("cpu", "interpreter"):
            client = xc.ClientLibrary.get_or_create_local_client(platform)
            for kind in BLOCKED_KINDS:
                work = blocked_work(client, kind)
                client.execute_async(*work)
                threading.Thread(target=client.execute, args=work, daemon=True).start()
        time.sleep(0.1)
        print(time.time())
    """)
    assert not process.stderr and time.time() - float(process.stdout) < 4


def test_a_forked_child_compiles_and_runs_while_the_parent_does():
    run_python("""
        import itertools, multiprocessing, threading
        from support.computations import *

        client = xc.ClientLibrary.get_or_create_local_client()
        done = threading.Event()

        def compile_and_run(size):
            ones = np.ones(size, np.float32)
            assert (client.execute_and_transfer(axpy(client, f"f32[{size}]"), [ones, ones]) == 3).all()

        def keep_compiling():
            for size in itertools.takewhile(lambda _: not done.is_set(), itertools.count(500_000)):
                compile_and_run(size)

        def child():
            compile_and_run(1_000_000)
            try:
                client.wait_for_execution(pending)
            except xc.CancelledError:
                xc.ClientLibrary.destroy_local_instances()
                assert_works(xc.ClientLibrary.get_or_create_local_client())
            else:
                raise AssertionError

        pending = client.execute_async(*blocked_work(client, "infeed"))
        compiler = threading.Thread(target=keep_compiling, daemon=True)
        compiler.start()
        for _ in range(6):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(30)
            assert process.exitcode == 0
        done.set()
        compiler.join()
        client.transfer_to_infeed(np.float32(3))
        assert client.transfer(client.wait_for_execution(pending)) == 3
    """)


def test_the_pool_is_capped_idles_without_using_the_processor_and_ends_with_its_client():
    source = """
        import os, time

        threads = lambda: len(os.listdir("/proc/self/task"))
        before = threads()
        client = xc.ClientLibrary.get_or_create_local_client()
        assert threads() == before
        client.transfer_to_server(np.ones(1 << 20))
        assert threads() == before + 4
        time.sleep(0.1)
        start = time.process_time()
        time.sleep(0.2)
        assert time.process_time() - start < 0.005
        xc.ClientLibrary.destroy_local_instances()
        time.sleep(0.02)
        assert threads() == before
    """
    run_python(source, XLACORE_NUM_THREADS="5", OPENBLAS_NUM_THREADS="1")


def test_memory_stays_flat():
    run_python("import sys, support.soak; sys.argv[1:] = ['--fraction', '0.02']; support.soak.main()")


def test_a_first_result_imports_no_optional_library():
    run_python("""
        import sys
        from support.computations import axpy

        client, ones = xc.ClientLibrary.get_or_create_local_client(), np.ones(16, np.float32)
        assert client.execute_and_transfer(axpy(client), [ones, ones])[0] == 3
        lazy = {"google.protobuf", "grpc", "jax", "scipy", "mpi4py", "ml_dtypes", "importlib.metadata"}
        assert not lazy & set(sys.modules)
        assert xc.Shape.array("bfloat16", [2]).dtype.name == "bfloat16"
    """)
