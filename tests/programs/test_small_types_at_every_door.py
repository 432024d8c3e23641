"""One program of small types, with generated factorisations and products, through each way to run it."""

import numpy as np
import pytest
from support.arrays import assert_matches
from support.objects import HOST, compile_objects, run_objects
from support.platforms import build, client_for
from support.servers import TOKEN, serve

import xlacore as xc
from xlacore import ops
from xlacore.cli import main
from xlacore.element_type import F32

T = xc.ElementType
X = np.float32([[1, -2.5, 0.25], [3, 0.5, -1.75], [0, 2, 6]]).astype(T.F8E5M2.dtype)
Q = np.int8([0, 1, 3, 3]).astype(T.S4.dtype)


def function(x, q):
    wide = x.astype(F32)
    solution = ops.tridiagonal_solve(x[0], x[1], x[2], x)
    products = ops.csr_dot(wide[0], q[:3], q, wide), ops.ragged_dot(x, ops.broadcast(x, [2]), q[1:3])
    return [x * x, x.astype(T.F6E2M3FN), q - 7, solution, *products, ops.hessenberg(x)[0]]


PROGRAM = build(function, xc.Shape.of(X), xc.Shape.of(Q))
EXPECTED = client_for("interpreter").compile(PROGRAM)(X, Q)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_compiled(platform):
    assert_matches(client_for(platform).compile(PROGRAM)(X, Q), EXPECTED)


def test_remote():
    with serve() as server, xc.connect(server.address, TOKEN) as client:
        remote = client.load_snapshot(PROGRAM.snapshot())
        assert_matches(client.execute_and_transfer(remote, [X, client.transfer_to_server(Q)]), EXPECTED)


def test_a_saved_executable_with_a_host_op(tmp_path):
    client = client_for("cpu")
    xc.register_custom_call("small_negate", np.negative)
    computation = build(lambda x: ops.custom_call("small_negate", [ops.cross_replica_sum(x)], x.shape), xc.Shape.of(X))
    client.compile(computation).save(tmp_path / "saved")
    assert_matches(client.load_executable(tmp_path / "saved")(X), -X)


def test_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PROGRAM.snapshot().save("program")
    np.save("x.npy", X)
    np.save("q.npy", Q)
    assert main(["run", "program", "x.npy", "q.npy"]) == 1 and "save `x.view('V1')`" in capsys.readouterr().err
    np.save("x.npy", X.view("V1"))
    assert main(["run", "program", "x.npy", "q.npy", "-o", "out.npz"]) == 0
    saved = np.load("out.npz").values()
    assert_matches(tuple(x.view(y.dtype) for x, y in zip(saved, EXPECTED, strict=True)), EXPECTED)
    assert main(["run", "program", "x.npy", "q.npy"]) == main(["run", "program", "--random"]) == 0
    assert "result 2: s4[4]\n[-7, -6, -4, -4]" in capsys.readouterr().out


@pytest.mark.skipif(not HOST.is_installed, reason="needs a C compiler")
def test_objects(tmp_path):
    assert_matches(run_objects(tmp_path, [(PROGRAM, [X, Q], EXPECTED)])[0], EXPECTED)
    calling = build(lambda q: ops.custom_call("in_c", [q], "f8e4m3fn[2]"), "s4[4]")
    (result,) = compile_objects([xc.AotComputationInstance(calling, "calling")])
    assert "one int4 in its low bits" in result.header and "int in_c(" in result.header


def test_dlpack_takes_the_floats_of_a_whole_byte():
    client = client_for("cpu")

    class Tensor:
        __dlpack__ = staticmethod(client.transfer_to_server(X).__dlpack__)

    assert_matches(client.transfer(client.transfer_to_server(Tensor())), X)
    with pytest.raises(BufferError, match="s4"):
        client.transfer_to_server(Q).__dlpack__()
