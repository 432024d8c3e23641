"""A compile meets Ctrl-C, a cancel, a fork or an exit."""

import signal
import time

import pytest
from support.processes import run_python

pytestmark = pytest.mark.resources

# `compile_(computation)` for each way to LLVM. Over "cuda" it gives PTX, and needs no device.
COMPILERS = {
    "jit": "client = client_for('cpu'); compile_ = client.compile",
    **{
        name: f"client = xc.ClientLibrary.get_or_create_compile_only_client('{platform}'); "
        "compile_ = lambda c: client.compile_ahead_of_time([xc.AotComputationInstance(c)])"
        for name, platform in (("object", "cpu"), ("ptx", "cuda"))
    },
}
PRELUDE = """
        import os, random, signal, sys, threading, time
        from support.computations import assert_works, build
        from support.platforms import client_for

        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def layers(x, count):
            for _ in range(count):
                x = xc.ops.tanh(x @ x)[1:, 1:]
            return x

        def on_first_code_generation(action):
            from types import SimpleNamespace
            from xlacore.codegen import llvm

            real, once = llvm._generator.generate, [action]
            llvm._generator = SimpleNamespace(generate=lambda *arguments: (once and once.pop()(), real(*arguments))[1])
"""


@pytest.mark.parametrize("way", COMPILERS)
def test_ctrl_c_at_any_moment_of_small_compiles(way):
    process = run_python(
        f"""{PRELUDE}
        {COMPILERS[way]}
        compile_(build(client, lambda x: x + 1, "f32[4]"))
        for _ in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 6e-3))
                while True:
                    compile_(build(client, lambda x: x + 1, "f32[4]"))
            except KeyboardInterrupt:
                pass
        other = threading.Thread(target=assert_works, args=[client_for("cpu")], daemon=True)
        other.start(), other.join(20)
        assert not other.is_alive()
        start = time.monotonic()
        threading.Thread(target=lambda: os.fork() or os._exit(0)).start()
        while time.monotonic() < start + 0.1 or threading.active_count() > 1:
            assert time.monotonic() < start + 4  # The fork does not take this thread to be compiling still.
    """,
        timeout=60,
        PYTHONWARNINGS="ignore",
    )
    assert not process.stderr


def test_ctrl_c_during_the_imports_of_a_first_compile():
    run_python("""
        import contextlib, random, signal
        from support.computations import assert_works, build

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        client = xc.ClientLibrary.get_or_create_local_client("cpu")
        computation, executable, delay = build(client, xc.ops.schur, "f32[80,80]"), None, 0.002
        while executable is None:
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay := delay * 1.1)
                executable = client.compile(computation)
                signal.setitimer(signal.ITIMER_REAL, 0)
        assert "lapack" in executable.hlo_text() and executable(4 * np.eye(80, dtype="f"))[0][3, 3] == 4
    """)


def test_ctrl_c_is_not_lost_while_programs_are_freed():
    process = run_python(f"""{PRELUDE}
        client = client_for("cpu")
        for _ in range(20):
            computations = [build(client, lambda x: x + 1, "f32[4]") for _ in range(10)]
            [client.compile(computation) for computation in computations]
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-4))
                del computations
                for _ in range(500):
                    time.sleep(0.01)
                raise AssertionError
            except KeyboardInterrupt:
                computations = None
            assert client.memory_stats()["compile_cache_bytes"] == 0
    """)
    assert not process.stderr


@pytest.mark.parametrize("way", COMPILERS)
def test_ctrl_c_does_not_wait_for_llvm(way):
    run_python(f"""{PRELUDE}
        {COMPILERS[way]}
        interrupted, waited = threading.Event(), []
        on_first_code_generation(lambda: (signal.raise_signal(signal.SIGALRM), waited.append(interrupted.wait(0.5))))
        try:
            compile_(build(client, lambda x: x + 1, "f32[4]"))
        except KeyboardInterrupt:
            interrupted.set()
        while not waited:
            time.sleep(0.01)
        assert waited == [True]
        compile_(build(client, lambda x: x + 2, "f32[4]"))
    """)


@pytest.mark.parametrize(("ending", "status"), [("raise", -signal.SIGINT), ("sys.exit(3)", 3)])
def test_python_ends_cleanly_while_llvm_is_at_work(ending, status):
    process = run_python(
        f"""{PRELUDE}
        on_first_code_generation(lambda: signal.setitimer(signal.ITIMER_REAL, 0.01))
        try:
            client_for("cpu").compile(build(client_for("cpu"), lambda x: layers(x, 12), "f32[200,200]"))
        except KeyboardInterrupt:
            {ending}
    """,
        check=False,
    )
    assert process.returncode == status


def test_the_command_line_ends_at_once(tmp_path):
    process = run_python(
        f"""{PRELUDE}
        from xlacore.cli import main

        with open({str(tmp_path / "add.hlo")!r}, "w") as file:
            file.write("HloModule add\\nENTRY add {{ x = f32[4] parameter(0)\\nROOT y = f32[4] add(x, x) }}")
        on_first_code_generation(lambda: (print(time.time(), flush=True), signal.alarm(1), time.sleep(30)))
        sys.exit(main(["compile", file.name, "-o", file.name[:-3] + "o"]))
    """,
        check=False,
    )
    assert process.returncode == 128 + signal.SIGINT and time.time() - float(process.stdout) < 10


def test_a_fork_during_the_first_compile_of_several_kernels():
    process = run_python(
        f"""{PRELUDE}
        client = client_for("cpu")
        computation = build(client, lambda x: layers(x, 6), "f32[100,100]")
        compiler = threading.Thread(target=client.compile, args=[computation])
        compiler.start()
        while "xlacore.passes.pipeline" not in sys.modules:
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            client.compile(build(client, lambda x: layers(x, 5), "f32[100,100]"))
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        compiler.join()
    """,
        XLACORE_NUM_THREADS="2",
        PYTHONWARNINGS="ignore",
    )
    assert not process.stderr
