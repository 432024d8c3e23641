"""The registries of platforms and compilers."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.computations import axpy
from support.processes import run_python

import xlacore as xc


def test_another_package_adds_a_platform_through_its_entry_point(tmp_path):
    metadata = tmp_path / "xlacore_tape-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: xlacore-tape\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[xlacore.platforms]\ntape = support.outside_platform:PLATFORM\n")
    source = """
        import sys
        from support.computations import *

        assert "tape" in xc.Platform.names() and "support.outside_platform" not in sys.modules
        assert xc.Compiler.get_for_platform("tape").platform_id == "tape"
        client = xc.ClientLibrary.get_or_create_local_client()
        assert (client.platform.name, client.device_count) == ("tape", 2)
        assert_works(client)

        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        executable = client.compile(axpy(client, "f32[2,3]"), donate=[0], result_layout="f32[2,3]{0,1}")
        data, out = client.transfer_to_server(x), np.empty_like(x)
        result = np.asarray(executable.run([data, x]))
        assert result.flags.f_contiguous and not data.is_live
        np.testing.assert_array_equal(executable.run([x, client.transfer_to_server(np.asfortranarray(x))]), 3 * x)
        np.testing.assert_array_equal([result, executable(x, x), executable(x, x, out=out)], [3 * x] * 3)

        handle = client.execute_async(*blocked_work(client, "infeed"), device=1)
        client.transfer_to_infeed(np.float32(4), device=1)
        assert client.transfer(client.wait_for_execution(handle)) == 4
    """
    run_python(source, path=[tmp_path], XLACORE_PLATFORM="tape")


class Borrowed(xc.Compiler):
    platform_id = "borrowed"

    def run_hlo_passes(self, module):
        return module

    def run_backend(self, module):
        return xc.Compiler.get_for_platform("cpu").compile(module)


def test_a_compiler_is_made_lazily_and_once_and_a_failure_is_not_kept():
    attempts = []

    def factory():
        attempts.append(time.sleep(0.01))
        if len(attempts) == 1:
            raise xc.UnavailableError("not yet")
        return Borrowed()

    with pytest.raises(xc.NotFoundError, match="borrowed"):
        xc.Compiler.get_for_platform("borrowed")
    xc.Compiler.register_compiler_factory("borrowed", factory)
    assert not attempts
    with pytest.raises(xc.UnavailableError):
        xc.Compiler.get_for_platform("borrowed")
    with ThreadPoolExecutor(8) as threads:
        (compiler,) = set(threads.map(xc.Compiler.get_for_platform, ["borrowed", xc.Platform("borrowed")] * 4))
    assert len(attempts) == 2
    assert compiler.compute_backend_configs(None, 0) == [] and compiler.compute_default_backend_config(None, 0) is None
    with pytest.raises(xc.UnimplementedError, match="metadata"):
        compiler.compile_ahead_of_time([], xc.AotCompilationOptions(), metadata=True)
    for taken in ("borrowed", "cpu", "cuda"):
        with pytest.raises(xc.FailedPreconditionError, match=taken):
            xc.Compiler.register_compiler_factory(taken, Borrowed)


def test_a_platform_is_registered_once_and_may_be_unavailable():
    class Unplugged(xc.Platform):
        def unavailable_reason(self):
            return "it is unplugged"

    xc.Platform.register(platform := Unplugged("unplugged"))
    assert xc.Platform.get("unplugged") is platform
    for name in ("unplugged", "cpu"):
        with pytest.raises(xc.FailedPreconditionError):
            xc.Platform.register(xc.Platform(name))
    with pytest.raises(xc.UnavailableError, match="it is unplugged"):
        xc.ClientLibrary.get_or_create_local_client(platform)


def test_every_stage_can_be_shown():
    module = xc.HloModule("axpy", axpy(xc.ClientLibrary.get_or_create_compile_only_client("cpu"), "f32[999]").hlo)
    compiler = xc.Compiler.get_for_platform("cpu")
    for stage, mark in {
        "hlo": "multiply",
        "optimized": "fusion",
        "llvm": "fmul",
        "asm": "ret",
        "dot": "digraph",
    }.items():
        assert mark in compiler.show(module, stage)
    with pytest.raises(xc.InvalidArgumentError, match="stage"):
        compiler.show(module, "mlir")
