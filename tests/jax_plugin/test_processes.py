"""How a process comes to use the plugin, and how it ends."""

import importlib.metadata
import pathlib
import re
import tomllib

import pytest
from support.processes import run_python

from xlacore.jax.internals import TRIED_VERSIONS


def test_a_process_that_does_not_ask_gets_jaxlib_and_imports_nothing():
    source = """
        import subprocess, sys
        check = "import jax, sys; print(jax.devices()[0].device_kind, 'xlacore' in sys.modules)"
        subprocess.run([sys.executable, "-c", check], check=True)
    """
    assert run_python(source, JAX_PLATFORMS="cpu").stdout.split() == ["cpu", "False"]


def test_the_option_and_xlas_flag_do_as_the_variables():
    source = """
        import jax
        jax.config.update("jax_platforms", "xlacore,cpu")
        print(len(jax.devices()), jax.devices() == jax.devices("cpu"), jax.devices()[0].device_kind)
    """
    process = run_python(source, JAX_PLATFORMS="", XLA_FLAGS="--xla_force_host_platform_device_count=3")
    assert process.stdout == "3 True xlacore cpu\n"


@pytest.mark.parametrize("name", ["jax._src.interpreters.mlir.make_ir_context", "jaxlib.xla_client.make_c_api_client"])
def test_a_moved_private_name_gets_one_clear_error(name):
    process = run_python(f"import jax, jaxlib\ndel {name}\njax.devices()", JAX_PLATFORMS="xlacore", check=False)
    last = process.stderr.splitlines()[-1]
    assert process.returncode == 1
    assert name in last
    assert all(version in last for version in (*TRIED_VERSIONS, importlib.metadata.version("jax")))


def test_the_extra_is_bounded_to_the_versions_tried():
    project = tomllib.loads((pathlib.Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    oldest, minor = re.fullmatch(r"jax>=(.*),<0\.(\d+)", project["optional-dependencies"]["jax"][0]).groups()
    assert (oldest, int(minor) - 1) == (TRIED_VERSIONS[0], int(TRIED_VERSIONS[1].split(".")[1]))


@pytest.mark.resources
def test_a_forked_child_computes_and_the_parent_exits_under_busy_threads():
    source = """
        import os, threading, time, warnings
        import jax, jax.numpy as jnp
        from jax.experimental.buffer_callback import buffer_callback

        warnings.simplefilter("ignore")
        total, x = jax.jit(lambda a: (a * 2).sum()), jnp.ones(1 << 20)
        spin = jax.jit(lambda a: jax.lax.while_loop(lambda v: v != 0, lambda v: v * 3, a))
        copy = buffer_callback(lambda _, out, v: out.fill(bool(v)), jax.ShapeDtypeStruct((), bool))
        calling = jax.jit(lambda a: jax.lax.while_loop(lambda v: v, copy, a))
        total(x), spin(0), calling(False)
        for function, argument in ((spin, 1), (calling, True)):
            threading.Thread(target=function, args=(argument,), daemon=True).start()
        time.sleep(0.1)
        if not (child := os.fork()):
            os._exit(int(np.asarray(total(x)) != 1 << 21))
        print(os.waitpid(child, 0)[1])
        kept = np.asarray(x), x, total
    """
    process = run_python(source, JAX_PLATFORMS="xlacore")
    assert (process.stdout, process.stderr) == ("0\n", "")


def test_jaxs_persistent_cache_spares_a_second_process_the_compiler(tmp_path):
    source = """
        import sys, jax
        print(jax.jit(lambda x: jax.numpy.cumsum(x) + 1)(np.arange(3)), "xlacore.passes.pipeline" in sys.modules)
    """
    options = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    outputs = [run_python(source, JAX_PLATFORMS="xlacore", **options).stdout for _ in range(2)]
    assert outputs == ["[1 2 4] True\n", "[1 2 4] False\n"]


def test_a_second_process_neither_reads_nor_compiles_what_the_first_ran(tmp_path):
    source = """
        import os, sys, jax
        from xlacore.jax.plugin import bytecode

        def read(*arguments, original=bytecode.read):
            reads.append(arguments)
            return original(*arguments)

        reads, bytecode.read = [], read
        table, spec, sums = np.arange(2000) * int(os.environ["SCALE"]), jax.P("i"), []
        total = jax.shard_map(lambda x: jax.lax.psum(x, "i") + x, mesh=jax.make_mesh((2,), ("i",)), out_specs=spec)
        noting = jax.jit(lambda x: jax.debug.callback(sums.append, (x * table).sum(), ordered=True))
        noting(jax.numpy.ones(2000, int))
        with jax.set_mesh(jax.make_mesh((2,), ("i",))):
            result = jax.jit(lambda x: total(x * 2))(jax.device_put(np.arange(2), spec))
        print(int(sums[0]), result, bool(reads), "xlacore.passes.pipeline" in sys.modules)
        print(noting.lower(table).compile().cost_analysis()["flops"] > 0)
    """
    options = {"JAX_PLATFORMS": "xlacore", "JAX_NUM_CPU_DEVICES": "2", "XLACORE_COLD_COMPILES": ""}
    options["JAX_EMBEDDED_CONSTANTS_MAX_BYTES"] = "100000"  # Or newer JAX passes the table as an argument.
    outputs = [run_python(source, XLACORE_CACHE_DIR=str(tmp_path), SCALE=each, **options).stdout for each in "112"]
    assert outputs == [
        "1999000 [2 4] True True\nTrue\n",
        "1999000 [2 4] False False\nTrue\n",
        "3998000 [2 4] True False\nTrue\n",
    ]


@pytest.mark.resources
def test_ctrl_c_ends_a_compile_and_not_only_the_wait_for_it():
    source = """
        import os, signal, threading, time, jax
        from xlacore.cancelling import check_cancelled
        from xlacore.jax.plugin import client

        ended = threading.Event()

        def compile_forever(*_):
            try:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    check_cancelled()
                    time.sleep(0.001)
            finally:
                ended.set()

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        original, client.compile_module = client.compile_module, compile_forever
        try:
            jax.numpy.arange(3)
        except KeyboardInterrupt:
            client.compile_module = original
            print(ended.wait(30), jax.numpy.arange(3))
    """
    assert run_python(source, JAX_PLATFORMS="xlacore").stdout == "True [0 1 2]\n"


def test_one_of_several_processes_is_refused_rather_than_run_alone():
    source = "import jax\njax._src.distributed.global_state.num_processes = 2\njax.devices()"
    assert "runs JAX in one process" in run_python(source, JAX_PLATFORMS="xlacore", check=False).stderr


@pytest.mark.resources
def test_an_exit_waits_for_jaxlibs_thread_rather_than_parking_it():
    source = """
        import os, signal, time, jax
        from xlacore.jax.plugin import client

        def compile_slowly(*_):
            try:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(2)
                raise xc.CancelledError("too slow")
            finally:
                os.write(1, b"left\\n")

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        client.compile_module = compile_slowly
        try:
            jax.numpy.arange(3)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert sorted(run_python(source, JAX_PLATFORMS="xlacore", timeout=60).stdout.split()) == ["interrupted", "left"]
