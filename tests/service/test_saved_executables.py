import copy
import json
import logging
import pathlib
import pickle

import numpy as np
import pytest
from support.clients import open_client
from support.computations import axpy, build
from support.processes import run_python
from support.stored_programs import X, assert_is_assorted, assert_is_layer, assorted, layer, weights

import xlacore as xc
from xlacore import installation, ops
from xlacore.backends.cpu import loader
from xlacore.formats.snapshot.envelope import EXECUTABLE_MAGIC, Envelope, seal

FORMAT_1 = pathlib.Path(__file__).with_name("data") / "format1.xlaexe"
W, V = weights(0), np.arange(16, dtype=np.float32)


@pytest.fixture(autouse=True)
def negate(caplog):
    caplog.set_level(logging.INFO, "xlacore")
    xc.register_custom_call("negate", np.negative)
    yield
    xc.unregister_custom_call("negate")


@pytest.fixture
def cpu():
    with open_client("cpu") as client:
        yield client


def test_a_loaded_executable_is_the_one_that_was_saved(make_client, tmp_path, caplog):
    first, second = make_client(), make_client()
    executable = first.compile(assorted(first))
    executable.save(tmp_path / "program")
    loaded = second.load_executable(tmp_path / "program")
    assert ("compiled again" in caplog.text) == (first.platform == "interpreter")
    assert_is_assorted(loaded(X))
    np.testing.assert_equal(loaded(X), executable(X))
    assert (loaded.program_shape, loaded.hlo_text()) == (executable.program_shape, executable.hlo_text())
    assert loaded.to_bytes() == (tmp_path / "program").read_bytes()
    profile = xc.ExecutionProfile(per_kernel=True)
    assert_is_assorted(second.transfer(loaded.run([X], profile=profile)))
    assert profile.kernels and profile.flop_count > X.size


@pytest.mark.parametrize("misfit", [None, "build", "processor", "platform"])
def test_options_are_kept_whether_or_not_the_code_fits(cpu, misfit, monkeypatch, caplog):
    computation = build(cpu, lambda a, b: a * 2 + b, "f32[4,4]", "f32[4,4]")
    options = {"argument_layouts": [None, "f32[4,4]{0,1}"], "result_layout": "f32[4,4]{0,1}"}
    executable = cpu.compile(computation, donate=[0], fast_math=True, **options)
    data = executable.to_bytes()
    if misfit == "build":
        monkeypatch.setattr(installation, "digest", lambda: "another")
    elif misfit == "processor":
        other = loader.host_processor()._replace(cpu="another")
        monkeypatch.setattr(loader, "host_processor", lambda: other)
    with open_client("interpreter" if misfit == "platform" else "cpu") as client:
        loaded = client.load_executable(data)
        assert ("compiled again" in caplog.text) == bool(misfit) and (misfit or "") in caplog.text
        assert loaded.program_shape == executable.program_shape and loaded._program().module.config.fast_math
        square = V.reshape(4, 4)
        donated = client.transfer_to_server(square)
        result = client.transfer(loaded.run([donated, square.T]))
        assert result.flags.f_contiguous and (result == 2 * square + square.T).all() and not donated.is_live


def test_code_that_needs_what_is_missing_is_compiled_again(cpu, monkeypatch, caplog):
    data = cpu.compile(assorted(cpu)).to_bytes()
    monkeypatch.setattr(loader, "has_lapack", lambda: False)
    for module in ("passes.library_calls", "backends.cpu.linalg.selection"):
        monkeypatch.setattr(f"xlacore.{module}.has_lapack", lambda: False)
    loaded = cpu.load_executable(data)
    assert "needs a library" in caplog.text and "lapack" not in loaded.hlo_text()
    assert_is_assorted(loaded(X))


@pytest.mark.skipif("avx2" not in loader.host_processor().features, reason="needs x86-64-v3")
def test_code_for_a_level_fits_every_processor_that_has_it(cpu, monkeypatch, caplog):
    data = cpu.compile(axpy(cpu), debug_options=xc.DebugOptions(cpu="x86-64-v3")).to_bytes()
    host = loader.host_processor()
    for features, fits in ((host.features | {"future"}, True), (host.features - {"avx2"}, False)):
        monkeypatch.setattr(loader, "host_processor", lambda f=features: host._replace(cpu="another", features=f))
        assert (cpu.load_executable(data)(V, V) == 3 * V).all() and ("compiled again" not in caplog.text) == fits


def test_ptx_that_calls_a_missing_library_is_compiled_again(monkeypatch, caplog):
    with open_client("cuda") as client:
        data = client.compile(build(client, lambda x: x @ x, "f32[256,256]")).to_bytes()
        monkeypatch.setattr("xlacore.backends.cuda.runtime.libraries.is_found", lambda _: False)
        monkeypatch.setattr("xlacore.backends.cuda.runtime.libraries.lacking", set())
        assert (client.load_executable(data)(np.ones((256, 256), np.float32)) == 256).all()
        assert "needs a library" in caplog.text


def test_another_process_loads_it_without_the_compiler_or_a_parser(cpu, tmp_path):
    cpu.compile(assorted(cpu)).save(tmp_path / "program")
    run_python(f"""
        import sys
        from support.stored_programs import X, assert_is_assorted
        xc.register_custom_call("negate", np.negative)
        assert_is_assorted(xc.ClientLibrary.local_client_or_die().load_executable({str(tmp_path / "program")!r})(X))
        unwanted = ("passes", "codegen", "backends.cpu.compiler", "formats.stablehlo", "formats.mlir", "formats.hlo_")
        assert not [name for name in sys.modules if name.removeprefix("xlacore.").startswith(unwanted)]
        assert "google.protobuf" not in sys.modules
    """)


def test_weights_are_saved_once(cpu):
    large = weights(0, (80, 4096))
    data = cpu.compile(layer(cpu, large)).to_bytes()
    assert len(data) < 1.1 * large.nbytes
    changing = bytearray(data)
    loaded = cpu.load_executable(changing)
    changing[:] = bytes(len(data))
    assert_is_layer(loaded(X), large)


def test_a_file_of_format_1_still_opens(make_client):
    loaded = make_client().load_executable(FORMAT_1)
    assert str(loaded.program_shape) == "(a: f32[64,80]) -> f32[64,48]{0,1}"
    assert_is_layer(loaded(X), np.cos(np.arange(80 * 48)).reshape(80, 48).astype(np.float32))


def resealed(data, **changes):
    envelope = Envelope(memoryview(data), EXECUTABLE_MAGIC)
    message = json.loads(bytes(envelope.message))
    blocks = [[envelope.next_block(message[size])] for size in ("snapshot_size", "code_size")]
    return b"".join(seal(json.dumps(message | changes).encode(), blocks, EXECUTABLE_MAGIC))


def test_bad_files_are_refused(cpu, tmp_path):
    computation = layer(cpu, W)
    data = cpu.compile(computation).to_bytes()
    for position in range(0, len(data), 97):
        with pytest.raises(xc.InvalidArgumentError, match="truncated"):
            cpu.load_executable(data[:position])
        with pytest.raises(xc.InvalidArgumentError):
            cpu.load_executable(data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :])
    for bad, error, words in [
        (computation.snapshot().to_bytes(), xc.InvalidArgumentError, "is a snapshot"),
        (b"module {}" * 9, xc.InvalidArgumentError, "not an xlacore saved executable"),
        (resealed(data, format_version=2), xc.UnimplementedError, "upgrade"),
        (resealed(data, options={}), xc.InvalidArgumentError, "argument_layouts"),
        (resealed(data, code_size=1 << 40), xc.InvalidArgumentError, "lacks"),
        (tmp_path / "missing", xc.NotFoundError, "missing"),
        (3, xc.InvalidArgumentError, "path"),
    ]:
        with pytest.raises(error, match=words):
            cpu.load_executable(bad)


def test_it_needs_its_custom_calls_and_its_replicas(cpu):
    data = cpu.compile(assorted(cpu)).to_bytes()
    with open_client("cpu", number_of_replicas=2) as pair:
        with pytest.raises(xc.FailedPreconditionError, match="1 replica"):
            pair.load_executable(data)
        summed = pair.load_executable(pair.compile(build(pair, ops.cross_replica_sum, "f32[16]")).to_bytes())
        assert (summed(V) == 2 * V).all()
    xc.unregister_custom_call("negate")
    with pytest.raises(xc.UnimplementedError, match="negate"):
        cpu.load_executable(data)


def test_no_server_accepts_one(cpu):
    data = cpu.compile(axpy(cpu)).to_bytes()
    with open_client("remote") as client:
        with pytest.raises(xc.UnimplementedError, match="no server"):
            client.load_executable(data)
        with pytest.raises(xc.InvalidArgumentError, match="is a saved executable"):
            client.stub._call("load_snapshot", [np.frombuffer(data, np.uint8)])


def test_a_copy_is_the_same_object(cpu):
    pair = [axpy(cpu), cpu.compile(axpy(cpu))]
    assert list(map(copy.copy, pair)) == copy.deepcopy(pair) == pair


def test_pickles_load_into_their_own_platforms_client(tmp_path):
    with open_client("interpreter", device_count=2) as client:
        (tmp_path / "pickle").write_bytes(pickle.dumps([axpy(client), client.compile(layer(client, W), device=0)]))
    run_python(f"""
        import pathlib, pickle
        from support.stored_programs import X, assert_is_layer, weights
        computation, executable = pickle.loads(pathlib.Path({str(tmp_path / "pickle")!r}).read_bytes())
        client = xc.ClientLibrary.get_or_create_local_client("interpreter")
        assert client.computation_tracker.resolve(computation.handle).name == "axpy"
        assert_is_layer(client.transfer(executable.run([client.transfer_to_server(X)])), weights(0))
    """)


@pytest.mark.resources
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_maps_an_executable(method):
    run_python(f"""
        import multiprocessing
        from support.stored_programs import X, layer, weights
        client = xc.ClientLibrary.local_client_or_die()
        executable, inputs = client.compile(layer(client, weights(0))), [X * k for k in range(6)]
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            np.testing.assert_equal(pool.map(executable, inputs), list(map(executable, inputs)))
    """)
