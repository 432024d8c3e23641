import gzip
import io
import json
import os
import pickle
import pty
import re
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest
from support.platforms import client_for

from xlacore.cli import main, progress_bar
from xlacore.passes.pass_manager import Pass

PROGRAM = """
func.func @main(%x: tensor<2x3xf32>, %n: tensor<bf16>) -> (tensor<2x3xf32>, tensor<bf16>) {
  %0 = stablehlo.add %x, %x : tensor<2x3xf32>
  %1 = stablehlo.negate %n : tensor<bf16>
  return %0, %1 : tensor<2x3xf32>, tensor<bf16>
}
"""
SYMBOLIC = PROGRAM.replace("2x3", "?x3")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XLACORE_PLATFORM", "cpu")
    (tmp_path / "model.mlir").write_text(PROGRAM)
    np.save("x.npy", np.asfortranarray(X.astype(">f4")))
    np.save("n.npy", np.array(1.5, ml_dtypes.bfloat16))
    return tmp_path


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def test_run_reads_every_kind_of_program_whatever_its_name(command, folder):
    computation = client_for("cpu").load_stablehlo(PROGRAM)
    (folder / "text").write_text(computation.to_hlo_text(), encoding="utf-8-sig", newline="\r\n")
    computation.snapshot().save("snapshot")
    client_for("cpu").compile(computation).save("executable")
    for program in ("model.mlir", "text", "snapshot", "executable"):
        assert command(f"run {program} x.npy -o out.npz n.npy") == ("", "")
        doubled, negated = np.load("out.npz").values()
        assert (doubled.tolist(), negated.view(ml_dtypes.bfloat16)) == ((2 * X).tolist(), -1.5)


def test_run_reads_the_archive_that_it_writes(command):
    command("run model.mlir x.npy n.npy -o once.npz")
    np.savez_compressed("named.npz", x=2 * X, n=np.array(-1.5, ml_dtypes.bfloat16))
    for archive in ("once.npz", "named.npz"):
        assert command(f"run model.mlir {archive}").out.endswith("[12., 16., 20.]]\nresult 1: bf16[]\n1.5\n")


def test_symbolic_sizes_come_from_the_arguments_or_the_options(command, folder):
    (folder / "open.mlir").write_text(SYMBOLIC)
    shapes = "--shape f32[7,3] --shape bf16[]"
    np.save("tall.npy", np.ones((5, 3), np.float32))
    assert "f32[2,3]" in command("run open.mlir x.npy n.npy").out
    assert "f32[5,3]" in command("run open.mlir tall.npy --random").out
    assert "run: median" in command("bench open.mlir tall.npy").out
    assert all("f32[7,3]" in command(f"{verb} open.mlir {shapes}").out for verb in ("show", "run --random"))
    command(f"compile open.mlir -o open.o {shapes}")
    assert "f32[7,3]" in (folder / "open.h").read_text()


def test_run_prints_results_and_a_profile(command):
    out, err = command("run model.mlir x.npy n.npy --profile")
    assert out == "result 0: f32[2,3]\n[[ 0.,  2.,  4.],\n [ 6.,  8., 10.]]\nresult 1: bf16[]\n-1.5\n"
    assert "GFLOP/s" in err


def test_random_arguments_follow_the_seed(command):
    first, again, other = (command(f"run model.mlir --random {seed}").out for seed in ("", "", "--seed 2"))
    assert first == again != other
    assert "10." in command("run model.mlir x.npy --random --platform interpreter").out


@pytest.mark.parametrize(
    ("stage", "mark"),
    [
        ("hlo", "ENTRY"),
        ("optimized", "ENTRY"),
        ("schedule", "caches of"),
        ("llvm", "define"),
        ("asm", "ret"),
        ("dot", "digraph"),
    ],
)
def test_show(command, stage, mark):
    assert mark in command(f"show model.mlir --stage {stage}").out


def test_bench(command):
    out = command("bench model.mlir").out
    assert all(word in out for word in ("compile:", "run: median", "kernel"))


def test_cache(command, folder, monkeypatch):
    assert "is off" in command("cache").out
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(folder / "cache"))
    empty = f"folder: {folder / 'cache'}\nentries: 0\nsize: 0 bytes of 1.0 GiB\n"
    assert command("cache").out == empty and "removed: 0" in command("cache --clear").out
    environment = {**os.environ, "XLACORE_COLD_COMPILES": ""}
    subprocess.check_output([sys.executable, "-m", "xlacore", "run", "model.mlir", "--random"], env=environment)
    out = subprocess.check_output([sys.executable, "-m", "xlacore", "bench", "model.mlir"], env=environment, text=True)
    assert " from the cache" in out
    count = len(list((folder / "cache").iterdir()))
    assert f"entries: {count}\n" in command("cache").out and f"removed: {count} " in command("cache --clear").out
    assert command("cache").out == empty
    (folder / "cache").chmod(0o777)
    assert "other users can write" in command("cache", 1).err


@pytest.mark.parametrize(
    "line", ["run model.mlir --random", "show model.mlir --stage asm", "compile model.mlir -o m.o"]
)
def test_a_long_compile_shows_a_bar_on_a_terminal_only(command, line, monkeypatch):
    def slowly(entry):
        time.sleep(0.3)
        return entry

    def on_a_terminal():
        leader, follower = pty.openpty()
        with open(leader, "rb", 0) as screen, open(follower, "w") as terminal, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            command(line)
            print("end", file=terminal, flush=True)
            shown = b""
            while b"end" not in shown:
                shown += screen.read(1 << 16)
            return shown.partition(b"end")[0]

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("xlacore.passes.pipeline.SCHEDULE", Pass("schedule", slowly))
    monkeypatch.setattr(progress_bar, "_DELAY_SECONDS", 1000)
    assert on_a_terminal() == b""
    monkeypatch.setattr(progress_bar, "_DELAY_SECONDS", 0.1)
    shown = on_a_terminal()
    assert re.search(rb"compiling \[#+-+\] +\d+% [\d.]+ s, optimising", shown) and shown.endswith(b"\r\x1b[K")
    assert command(line).err == ""


def test_compile_writes_an_object_and_its_header(command, folder):
    command("compile model.mlir -o predict.o")
    assert "int predict(" in (folder / "predict.h").read_text()
    assert b"predict" in (folder / "predict.o").read_bytes()


@pytest.mark.parametrize("suffix", ["a", "so"])
def test_compile_writes_a_library(command, folder, suffix):
    command(f"compile model.mlir -o libtwice.{suffix}")
    (folder / "main.c").write_text("""#include "twice.h"
    int main(void) {
        float x[6] = {[5] = 4}, y[6];
        uint16_t n = 0, m;
        return twice_call(x, &n, y, &m, 0) + (y[5] != 8) + (m != 0x8000);
    }""")
    subprocess.run(["cc", "main.c", "-L.", "-ltwice", f"-Wl,-rpath,{folder}"], check=True)
    assert subprocess.run(folder / "a.out").returncode == 0


@pytest.mark.parametrize(("tool", "message"), [("absent-cc", "cannot run absent-cc"), ("cc -lnone", "cc failed")])
def test_a_library_that_cannot_be_linked_leaves_nothing(command, folder, monkeypatch, tool, message):
    monkeypatch.setenv("CC", tool)
    assert re.search(f"{message}.*set CC", command("compile model.mlir -o libtwice.so", status=1).err)
    assert not list(folder.glob("*twice*"))


def test_devices_as_a_process():
    out = subprocess.check_output([sys.executable, "-m", "xlacore", "devices"], text=True)
    assert [line.split(":")[0] for line in out.splitlines() if line[0] != " "][:3] == ["cpu", "interpreter", "cuda"]


class _Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def _saved(array, save=np.save):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("line", "contents", "message"),
    [
        ("run absent.mlir", b"", "absent.mlir: No such file"),
        ("run .", b"", "Is a directory"),
        ("run bad", b"\n", "bad: the file is empty"),
        ("run bad", b"ML\xefR\x00\x01", "cannot read this MLIR bytecode"),
        (
            "run bad",
            _saved(X),
            "bad: this is no program that xlacore reads; it seems to be a NumPy array. xlacore reads",
        ),
        ("run bad", _saved(X, np.savez), "no program that xlacore reads; it seems to be a zip archive"),
        ("run bad", gzip.compress(PROGRAM.encode()), "no program that xlacore reads; it seems to be compressed"),
        (
            "run bad",
            b"\x08\x09\x12\x07pytorch\x1a\x052.1.0:",
            "no program that xlacore reads; it seems to be a Protocol",
        ),
        (
            "run bad",
            b"\n\x05jit_f\x12\x06main.4\x1a\xc4\x01",
            "no program that xlacore reads; it seems to be a Protocol",
        ),
        ("run bad", b"# A model.\nimport jax\n", "no program that xlacore reads. xlacore reads"),
        ("run bad", f"\x1b[1m{PROGRAM}".encode(), "a terminal's colour codes"),
        ("run bad", f"{PROGRAM}\0".encode(), "a stray control character"),
        ("run bad", PROGRAM.encode("utf-16"), "save it as UTF-8"),
        ("run bad", f"// caf\xe9\n{PROGRAM}".encode("latin-1"), "save it as UTF-8"),
        ("run bad --random", SYMBOLIC.encode(), "parameter 0 is f32[?,3], with symbolic sizes: give the shape"),
        ("show bad --shape f32[2,4] --shape bf16[]", SYMBOLIC.encode(), "but dimension 1 must be 3"),
        ("show model.mlir --shape f32[2,3]", b"", "takes 2 argument(s); got 1"),
        ("show model.mlir --shape 2x3", b"", "2x3"),
        ("run bad", b"\x89XLA\r\n\x1a\n\x01", "bad: "),
        ("show bad", PROGRAM.replace("negate", "negat").encode(), "bad: line 4, column 8: stablehlo.negat"),
        ("run bad", b"e { t = token[] after-all() x = (f32[], token[]) infeed(t) }", "infeed needs a client"),
        ("run bad", b'e { x = f32[] custom-call(), custom_call_target="absent" }', "'absent'"),
        ("run bad", b"e { x = f32[99999999999999] iota(), iota_dimension=0 }", "bytes"),
        ("run model.mlir x.npy", b"", "takes 2 array(s)"),
        ("run model.mlir absent.npy n.npy", b"", "absent.npy: No such file"),
        ("run model.mlir bad n.npy", _saved(X.astype(float)), "takes f32[2,3]; the file holds float64[2, 3]"),
        ("run model.mlir bad n.npy", _saved(X)[:-1], "bad: not a whole .npy"),
        ("run model.mlir bad n.npy", _saved(X).replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }"), "whole"),
        ("run model.mlir bad n.npy", _saved(X, np.savez)[:-30], "bad: not a whole .npy or .npz"),
        ("run model.mlir bad n.npy", _saved(X, np.savez)[:-6] + b"\xff\xff\0\0\0\0", "bad: not a whole .npy or .npz"),
        ("run model.mlir bad", _saved(np.array([_Trap()]), np.savez), "bad: not a whole .npy or .npz"),
        ("run model.mlir bad n.npy", _saved(X.T, np.savez), "bad[arr_0]: parameter 0 takes f32[2,3]"),
        ("run model.mlir bad n.npy", b"", "bad: not a whole .npy"),
        ("run model.mlir bad n.npy", pickle.dumps(_Trap()), "bad: not a whole .npy"),
        ("run model.mlir bad n.npy", _saved(np.array([_Trap()])), "bad: not a whole .npy"),
        ("run model.mlir --random --platform tpu", b"", "no platform 'tpu'"),
        ("compile model.mlir -o out.o --cpu imaginary", b"", "imaginary"),
        ("compile model.mlir -o no-name.o", b"", "no-name"),
        ("compile model.mlir -o model.so", b"", "as in libmodel.so"),
        ("compile model.mlir -o lib.a", b"", "C identifier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_one_line_and_changes_no_file(command, folder, line, contents, message):
    (folder / "bad").write_bytes(contents)
    (folder / "out.npz").write_text("earlier results")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    out, err = command(line + " -o out.npz" * line.startswith("run"), status=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_wrong_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["show", "model.mlir", "--stage", "binary"])
    assert capsys.readouterr().err.count("\n") == 1


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile model.mlir -o predict.o", "predict.h: xlacore did not write this header"),
        ("compile model.mlir -o predict.ptx --platform cuda", "predict.h: xlacore did not write this header"),
        ("compile model.mlir -o model.mlir", "such as predict.o"),
        ("compile model.mlir -o link.o", "would replace the input model.mlir"),
        ("compile program.h -o program.o", "would replace the input program.h"),
        ("compile model.mlir -o model.dll", "such as predict.o"),
        ("compile model.mlir -o main.c", "such as predict.o"),
        ("compile model.mlir -o model", "such as predict.o"),
        ("compile model.mlir -o model.o --platform cuda", "such as predict.ptx"),
        ("run model.mlir x.npy n.npy -o model.mlir", "would replace the input model.mlir"),
        ("run negate.mlir n.npy -o ./n.npy", "would replace the input n.npy"),
        ("run model.mlir x.npy n.npy -o out.csv", "an .npz or an .npy"),
    ],
)
def test_an_output_destroys_nothing_and_is_named_for_its_format(command, folder, line, message):
    (folder / "predict.h").write_text("/* Wraps what xlacore compiled. */\n")
    (folder / "program.h").write_text(PROGRAM)
    (folder / "negate.mlir").write_text("ENTRY main { x = bf16[] parameter(0) ROOT y = bf16[] negate(x) }")
    (folder / "link.o").symlink_to("model.mlir")
    before = contents(folder)
    assert message in command(line, 1).err
    assert contents(folder) == before


def test_compile_replaces_its_own_header_and_run_writes_to_a_device(command, folder):
    for output in ("predict.o", "predict.o", "predict.ptx --platform cuda", "predict.o"):
        command(f"compile model.mlir -o {output}")
        assert ("cuLaunchKernel" in (folder / "predict.h").read_text()) == ("cuda" in output)
    assert command("run model.mlir --random -o /dev/null") == ("", "")


def test_a_file_that_lacks_its_constants_says_how_to_export_them(command, folder):
    text = PROGRAM.replace("%x: tensor<2x3xf32>", "%x: tensor<2x3xf32> {jax.const = true}")
    computation = client_for("cpu").load_stablehlo(text)
    (folder / "model.mlir").write_text(text)
    (folder / "text").write_text(computation.to_hlo_text())
    computation.snapshot().save("snapshot")
    for program in ("model.mlir", "text", "snapshot"):
        for line in ("compile {} -o predict.o", "run {} --random", "run {} n.npy", "run {} x.npy --random", "bench {}"):
            error = command(line.format(program), 1).err
            assert "lacks its constants" in error and "f32[2,3]" in error and "jax.export.export(" in error
    assert "-1.5" in command("run model.mlir x.npy n.npy").out


@pytest.mark.parametrize("line", ["run model.mlir --random --profile", "bench model.mlir"])
def test_kernels_have_their_lines_in_the_file_and_a_trace_is_saved(command, folder, line):
    (folder / "model.mlir").write_text(PROGRAM.replace("2x3", "20x30"))
    assert "model.mlir:3\n" in "".join(command(f"{line} --trace trace.json"))
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert [event["args"] for event in events if event["ph"] == "X"] == [{"source": "model.mlir:3"}]
    assert "must end in .json" in command(f"{line} --trace trace.txt", 1).err
    os.symlink("model.mlir", "model.json")
    assert "would replace the input" in command(f"{line} --trace model.json", 1).err
