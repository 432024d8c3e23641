"""The cache by content. `tests/test_disk_cache.py` has the folder's safety and bounds."""

import collections
import logging
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn
from support.clients import open_client
from support.computations import axpy, build
from support.stored_programs import X, assert_is_assorted, assert_is_layer, assorted, layer, layer_text, weights

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu import loader, objects
from xlacore.hlo.outline import outline_of
from xlacore.service import toolchain

W, V = weights(0), np.arange(16, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "xlacore")
    monkeypatch.delenv("XLACORE_COLD_COMPILES")
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(toolchain, "_LEAST_SECONDS_FOR_DISK", 0)
    monkeypatch.setattr(objects, "_remembered", collections.OrderedDict())
    return tmp_path / "cache"


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    with open_client(request.param) as client:
        yield client


@pytest.fixture
def cpu():
    with open_client("cpu") as client:
        yield client


def compilations(client):
    return client.stub.compile_cache.compilations


def test_the_same_text_is_parsed_and_compiled_once(client, monkeypatch, caplog):
    monkeypatch.setenv("XLACORE_CACHE_DIR", "")
    profiles = [xc.ExecutionProfile(), xc.ExecutionProfile()]
    for profile in profiles:
        assert_is_layer(client.compile(client.load_stablehlo(layer_text(W)))(X), W)
        monkeypatch.setattr("xlacore.formats.stablehlo.parse_stablehlo", None)
        client.execute(axpy(client), [V, V], profile=profile)
    assert compilations(client) == 2 and [profile.compilation_cache_hit for profile in profiles] == [False, True]
    assert [caplog.text.count(f"layer: {x}") for x in ("parsed in", "compiled in", "cache hit in memory")] == [1, 1, 1]


def test_a_computation_that_was_not_parsed_does_all_that_one_does(cpu):
    parsed, deferred = (cpu.load_stablehlo(layer_text(W)) for _ in range(2))
    assert repr(deferred) == repr(parsed) and "_built" not in vars(deferred.hlo)
    assert cpu.compile(deferred).hlo_text() == cpu.compile(parsed).hlo_text()
    assert cpu.compile(deferred).assembly() == cpu.compile(parsed).assembly()
    assert deferred.snapshot().to_bytes() == parsed.snapshot().to_bytes()
    assert cpu.get_computation_stats(deferred) == cpu.get_computation_stats(parsed)
    assert_is_layer(cpu.compile(build(cpu, lambda x: ops.call(deferred, x), "f32[64,80]"))(X), W)
    assert_is_layer(cpu.compile(cpu.load_stablehlo(layer_text(W)), result_layout="f32[64,48]{0,1}")(X), W)
    assert_is_layer(cpu.load_executable(cpu.compile(cpu.load_stablehlo(layer_text(W))).to_bytes())(X), W)
    tracked = cpu.computation_tracker.resolve(deferred.handle)
    assert tracked.commit(deferred.hlo.root) == 1 and tracked.commit(deferred.hlo.parameters[0]) == 2
    for _ in range(2):  # HLO text spells its constants in decimal.
        assert_is_layer(cpu.compile(cpu.load_hlo(parsed.to_hlo_text()))(X), W)
        with pytest.raises(xc.InvalidArgumentError):
            cpu.load_hlo(layer_text(W))


def test_a_new_client_finds_all_that_the_code_needs_on_disk(client, caplog):
    try:
        xc.register_custom_call("negate", np.abs)
        client.compile(assorted(client))
        xc.unregister_custom_call("negate")
        with open_client(client.platform.name) as second:
            with pytest.raises(xc.UnimplementedError, match="negate"):
                second.compile(assorted(second))
            xc.register_custom_call("negate", np.negative)
            assert_is_assorted(second.compile(assorted(second))(X))
            assert not compilations(second) and "cache hit on disk" in caplog.text
    finally:
        xc.unregister_custom_call("negate")


def in_a_loop(client, w):
    condition = build(client, lambda x: x[0, 0] < 0, "f32[64,80]")
    body = build(client, lambda x: abs(x * x.builder.constant(w)), "f32[64,80]")
    return build(client, lambda x: ops.while_(condition, body, x), "f32[64,80]")


def using(function):
    return lambda client, w: build(client, lambda x: function(x, x.builder.constant(w)), "f32[64,80]")


@pytest.mark.parametrize(
    ("program", "expected", "dtype"),
    [
        (in_a_loop, lambda w: abs(X * w), np.float32),
        (using(lambda x, w: x[0, :3] + w[5, :3] * w[0, 0]), lambda w: X[0, :3] + w[5, :3] * w[0, 0], np.float32),
        (using(lambda x, w: ops.real(w) * x - ops.imag(w)), lambda w: w.real * X - w.imag, np.complex64),
        (using(lambda x, w: ops.convert_element_type(w, "f32") * x), lambda w: w.astype(X.dtype) * X, float8_e4m3fn),
        (using(lambda x, w: w), lambda w: w, np.complex128),
        (using(lambda x, w: ops.transpose(w, [1, 0]) @ x), lambda w: w.T @ X, np.float32),
    ],
)
def test_programs_that_differ_in_large_constants_share_code(client, folder, program, expected, dtype):
    for seed in range(2):
        w = weights(seed, (64, 80, 2 if np.dtype(dtype).kind == "c" else 1))
        w = (w @ [1, 1j][: w.shape[-1]]).astype(dtype)
        np.testing.assert_allclose(client.compile(program(client, w))(X), expected(w), atol=1e-4)
        stored = b"".join(path.read_bytes() for path in folder.iterdir())
        assert w.tobytes()[:64] not in stored and w.real.tobytes()[:64] not in stored
    assert compilations(client) == 1


def test_code_that_holds_a_large_constant_is_not_cached(cpu, folder, caplog, monkeypatch):
    monkeypatch.setattr(objects, "_LEAST_STORED_EFFORT", 0)
    for table in (np.arange(2000, dtype=np.int32), -np.arange(2000, dtype=np.int32)):

        def rank(i, table=table):
            return ops.dynamic_slice(i.builder.constant(table), [i], [1])[0]

        less = build(cpu, lambda a, b, rank=rank: rank(a) < rank(b), "s32[]", "s32[]")
        executable = cpu.compile(build(cpu, lambda x, less=less: ops.sort(x, less), "s32[3]"))
        for each in (executable, cpu.load_executable(executable.to_bytes())):
            assert each(np.int32([5, 9, 1])).tolist() == sorted([5, 9, 1], key=table.__getitem__)
    assert "holds a large constant" in caplog.text and not folder.exists()


def test_whatever_changes_a_program_changes_its_fingerprint(cpu):
    add, multiply = (build(cpu, function, "f32[]", "f32[]") for function in (ops.add, ops.mul))

    def constants(x, first, second):
        return ops.tuple(*map(x.builder.constant, (first, second)))

    def one_constant_twice(x):
        constant = x.builder.constant(W)
        return ops.tuple(constant, constant)

    functions = [
        lambda x: x + 0.0, lambda x: x + -0.0, lambda x: x + 1, lambda x: x - 1, lambda x: 1 - x,
        lambda x: x[1:], lambda x: x[:-1],
        lambda x: ops.reduce(x, 1, add, [0]), lambda x: ops.reduce(x, 1, multiply, [0]),
        lambda x: x + V, lambda x: x + V[::-1], lambda x: [x + 1, x][1], one_constant_twice,
        lambda x: constants(x, W, -W), lambda x: constants(x, W, W.T), lambda x: constants(x, W, W.view(np.int32)),
        lambda x: ops.custom_call("a", [x], "f32[]"), lambda x: ops.custom_call("b", [x], "f32[]"),
    ]  # fmt: skip
    first, second = (
        [outline_of(build(cpu, function, "f32[16]", name=name).hlo).fingerprint for function in functions]
        for name in "ab"
    )
    assert first == second and len(set(first)) == len(functions)


def test_every_option_and_the_processor_are_in_the_key(cpu, monkeypatch, tmp_path):
    choices = [
        {},
        {"fast_math": True},
        {"donate": [0]},
        {"result_layout": "f32[4,4]{0,1}"},
        {"argument_layouts": ["f32[4,4]{0,1}", None]},
        {"debug_options": xc.DebugOptions(disable_passes="fuse")},
    ]
    for options in choices * 2:
        cpu.compile(axpy(cpu, "f32[4,4]"), **options)
    assert compilations(cpu) == len(choices)
    with open_client("cpu", number_of_replicas=2) as pair:
        pair.compile(axpy(pair, "f32[4,4]"))
        assert compilations(pair) == 1
    other = loader.host_processor()._replace(cpu="another")
    monkeypatch.setattr(loader, "host_processor", lambda: other)
    cpu.compile(axpy(cpu, "f32[4,4]"))
    assert compilations(cpu) == len(choices) + 1
    monkeypatch.setenv("XLACORE_FLAGS", f"--dump_to={tmp_path / 'dump'}")
    for _ in range(2):
        cpu.compile(layer(cpu, W))
        assert (tmp_path / "dump" / "layer.s").exists()
        shutil.rmtree(tmp_path / "dump")


def test_threads_with_equal_programs_compile_once(cpu):
    start = threading.Barrier(4)

    def run(seed):
        computation = layer(cpu, weights(seed))
        start.wait()
        assert_is_layer(cpu.compile(computation)(X), weights(seed))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(4)))
    assert compilations(cpu) == 1


def test_quick_compiles_stay_off_the_disk_and_memory_is_bounded(monkeypatch, folder):
    monkeypatch.setattr(toolchain, "_LEAST_SECONDS_FOR_DISK", 1000)
    monkeypatch.setenv("XLACORE_COMPILE_CACHE_BYTES", str(8 << 16))  # Room for the code of two.
    with open_client("cpu") as client:
        for size in (1, 2, 1, 3, 1, 2):
            client.compile(axpy(client, f"f32[{size}]"))
        assert compilations(client) == 4 and not folder.exists()


def test_jax_functions_share_code_and_keep_their_own_weights_and_callbacks(caplog):
    jax = pytest.importorskip("jax")
    for seed in range(2):
        w = weights(seed, (80, 1024))

        def function(x, w=w, seed=seed):
            return jax.numpy.tanh(x @ w), jax.pure_callback(lambda first: first + seed, x[0], x[0])

        result, row = xc.jax.jit(function, platform="cpu")(X)
        assert_is_layer(result, w)
        assert (row == X[0] + seed).all()
    assert caplog.text.count("compiled in") == 1


def test_editing_one_layer_compiles_one_layer_in_a_new_process(monkeypatch):
    emitted, emit = [], objects.emit_kernel
    monkeypatch.setattr(objects, "emit_kernel", lambda *arguments: emitted.append(0) or emit(*arguments))
    monkeypatch.setattr(objects, "_LEAST_STORED_EFFORT", 0)
    ws = [weights(0), weights(1, (48, 40)), weights(2, (40, 56))]

    def kernels_emitted(last, expected_last):
        monkeypatch.setattr(objects, "_remembered", collections.OrderedDict())
        emitted.clear()

        def model(x):
            first, second, third = map(x.builder.constant, ws)
            return last(ops.tanh(ops.tanh(x @ first) @ second) @ third)

        with open_client("cpu") as client:
            result = client.compile(build(client, model, "f32[64,80]"))(X)
        np.testing.assert_allclose(result, expected_last(np.tanh(np.tanh(X @ ws[0]) @ ws[1]) @ ws[2]), atol=1e-3)
        return len(emitted)

    assert [kernels_emitted(ops.sin, np.sin), kernels_emitted(ops.cos, np.cos)] == [3, 1]


def test_a_second_process_needs_no_parser_or_compiler_until_a_source_is_edited(folder, tmp_path):
    package = tmp_path / "installed" / "xlacore"
    for part in xc.__path__:
        shutil.copytree(part, package, dirs_exist_ok=True)

    np.save(tmp_path / "x.npy", X)

    def imports_the_compiler(then=""):
        script = f"""
            import sys, xlacore as xc
            import numpy as np
            assert xc.__file__.startswith({str(package)!r})
            {then}
            client = xc.ClientLibrary.local_client_or_die()
            xc.service.toolchain._LEAST_SECONDS_FOR_DISK = xc.service.texts._LEAST_SECONDS_FOR_DISK = 0
            executable = client.compile(client.load_stablehlo(sys.stdin.read()))
            np.save({str(tmp_path / "result.npy")!r}, executable(np.load({str(tmp_path / "x.npy")!r})))
            print(any("xlacore." + name in sys.modules for name in ("passes", "codegen", "formats.mlir", "hlo.ops")))
        """
        # Without `site`, through which an editable install would put its own files first.
        command = [sys.executable, "-S", "-c", textwrap.dedent(script)]
        path = os.pathsep.join([str(package.parent), *sys.path])
        environment = {**os.environ, "PYTHONPATH": path}
        out = subprocess.check_output(command, input=layer_text(W), env=environment, text=True, timeout=120)
        assert_is_layer(np.load(tmp_path / "result.npy"), W)
        return out == "True\n"

    assert [imports_the_compiler() for _ in range(2)] == [True, False]
    edited, entries = package / "passes" / "schedule.py", set(folder.iterdir())
    assert imports_the_compiler(then=f"print('#', file=open({str(edited)!r}, 'a'), flush=True)")
    assert set(folder.iterdir()) == entries  # That process may have held some of each build.
    assert imports_the_compiler() and set(folder.iterdir()) > entries
