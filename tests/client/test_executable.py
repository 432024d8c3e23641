"""`LocalClient.compile`, and the executables that it gives."""

import ctypes
import ctypes.util
import platform
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.computations import axpy, build

import xlacore as xc
from xlacore import ops
from xlacore._ext import memory

X = np.arange(16, dtype=np.float32)
SQUARE = np.arange(40 * 40, dtype=np.float32).reshape(40, 40)


def address(data):
    return np.asarray(data).ctypes.data


def test_results_are_the_callers_own(local):
    executable = local.compile(build(local, lambda a, b: ops.tuple(a, b + 1), "f32[16]", "s64[]"))
    for scalar in (np.int64(2), np.array(2), np.longlong(2), 2, local.transfer_to_server(np.int64(2))):
        same, three = executable(X, scalar)
        assert three == 3 and same.flags.owndata and not np.shares_memory(same, X)
        same.resize(1000, refcheck=False)
        assert_array_equal(same[:16], X)
    assert str(executable.program_shape) == "(a: f32[16], b: s64[]) -> (f32[16], s64[])"
    for wrong in (np.int32(2), 2.0, None, "2", np.array([2])):
        with pytest.raises(xc.InvalidArgumentError, match=r"parameter 1 \(b\)"):
            executable(X, wrong)


def test_more_arguments_than_fit_on_the_stack(local):
    executable = local.compile(build(local, lambda a: a, xc.Shape.tuple(*["s32[]"] * 200)))
    assert executable(tuple(map(np.int32, range(200)))) == tuple(range(200))


def test_any_argument_works_whatever_the_compiled_layouts(local):
    executable = local.compile(
        axpy(local, "f32[40,40]"), argument_layouts=["f32[40,40]{0,1}", None], result_layout="f32[40,40]{0,1}"
    )
    assert [str(shape) for shape in executable.program_shape.parameters] == ["f32[40,40]{0,1}", "f32[40,40]"]
    for a in (SQUARE, SQUARE.T, SQUARE[::-1], SQUARE.astype(">f4")):
        data = local.transfer_to_server(a)
        for result in (executable(a, a), np.asarray(executable.run([data, data], wait=False))):
            assert result.flags.f_contiguous
            assert_array_equal(result, 3 * a)


@pytest.mark.parametrize(
    "choice",
    [
        {"argument_layouts": ["f32[16]"]}, {"argument_layouts": ["f32[16]", "s32[16]"]}, {"result_layout": "f32[4,4]"},
        {"donate": [2]}, {"donate": [-1]}, {"donate": 0}, {"device": 3}, {"debug_options": "--verify_passes"},
    ],
)  # fmt: skip
def test_bad_choices_are_refused(cpu, choice):
    with pytest.raises(xc.InvalidArgumentError):
        cpu.compile(axpy(cpu), **choice)


def test_out_may_lie_anywhere(local):
    executable = local.compile(build(local, lambda a: ops.tuple(ops.transpose(a, (1, 0)), a + 1), "f32[40,40]"))
    memory = np.zeros((80, 80), np.float32)
    for make_out in (
        lambda a: (np.empty_like(a), np.empty_like(a)),
        lambda a: (np.empty_like(a, order="F"), memory[::2, ::-2]),
        lambda a: [np.empty(a.shape, ">f4"), np.empty_like(a)],
        lambda a: (a, np.empty_like(a)),
        lambda a: (np.empty_like(a), a.T),
        lambda a: (memory.ravel()[7 : 7 + a.size].reshape(a.shape), np.empty_like(a)),
    ):
        argument = memory.ravel()[: SQUARE.size].reshape(SQUARE.shape)
        argument[...] = SQUARE
        out = make_out(argument)
        assert executable(argument, out=out) is out
        assert_array_equal(out, [SQUARE.T, SQUARE + 1])


@pytest.mark.parametrize("out", [X[:15].copy(), np.zeros(16), np.broadcast_to(X, 16), (X.copy(),), bytearray(64)])
def test_a_wrong_out_is_refused(local, out):
    with pytest.raises(xc.InvalidArgumentError, match="out must be"):
        local.compile(axpy(local))(X, X, out=out)


@pytest.fixture(params=[{}, {"profile": xc.ExecutionProfile()}], ids=["call path", "service"])
def route(request):
    return request.param


def test_donation_consumes_and_reuses(cpu, route):
    executable = cpu.compile(axpy(cpu, "f32[40,40]"), donate=[0])
    state, kept = cpu.transfer_to_server(SQUARE), cpu.transfer_to_server(SQUARE)
    place = address(state)
    result = executable.run([executable.run([state, kept], **route), kept], **route)
    assert address(result) == place
    assert_array_equal(result, 7 * SQUARE)
    assert_array_equal(kept, SQUARE)
    with pytest.raises(xc.InvalidArgumentError, match="donated"):
        executable.run([state, kept], **route)


def test_donation_spares_memory_that_something_else_refers_to(local, route):
    executable = local.compile(build(local, lambda a, b: a + b[::-1], "f32[40,40]", "f32[40,40]"), donate=[0])
    expected = SQUARE + SQUARE[::-1]
    for refer in (np.asarray, np.asarray if local.platform == "cuda" else np.from_dlpack, lambda x: np.asarray(x)[...]):
        data = local.transfer_to_server(SQUARE)
        view = refer(data)
        assert_array_equal(executable.run([data, SQUARE], **route), expected)
        assert_array_equal(view, SQUARE)
        assert not data.is_live
    whole = local.transfer_to_server((SQUARE,))
    assert_array_equal(executable.run([*local.deconstruct_tuple(whole), SQUARE], **route), expected)
    assert_array_equal(local.transfer(whole), [SQUARE])
    twice = local.transfer_to_server(SQUARE)
    assert_array_equal(executable.run([twice, twice], **route), expected)
    literal, data = SQUARE.copy(), local.transfer_to_server(SQUARE)
    executable.run([literal, literal], **route), executable(literal, literal), executable(data, data)
    assert_array_equal([literal, data], [SQUARE, SQUARE])


def test_donated_memory_can_hold_another_shape(cpu, route):
    flatten = cpu.compile(build(cpu, lambda a: ops.reshape(a + 1, (1600,)), "f32[40,40]"), donate=[0])
    fold = cpu.compile(build(cpu, lambda a: ops.reshape(a + 1, (40, 40)), "f32[1600]"), donate=[0])
    data = cpu.transfer_to_server(SQUARE)
    for _ in range(3):
        data = fold.run([flatten.run([data], **route)], **route)
    assert_array_equal(cpu.transfer(data), SQUARE + 6, strict=True)


def test_a_program_may_mark_its_own_donations(local):
    computation = local.load_stablehlo("""
        func.func @main(%a: tensor<16xf32> {jax.buffer_donor = true}) -> tensor<16xf32> {
          %b = stablehlo.negate %a : tensor<16xf32>
          return %b : tensor<16xf32>
        }""")
    data = local.transfer_to_server(X)
    local.execute(computation, [data]), local.compile(computation, donate=[]).run([data])
    assert data.is_live
    assert_array_equal(local.compile(computation).run([data]), -X)
    assert not data.is_live


def test_a_refused_run_loses_no_donated_argument(local, route):
    computation = build(local, lambda a: ops.tuple(a + 1, ops.broadcast(a, (1 << 42,))), "f32[16]")
    executable, data = local.compile(computation, donate=[0]), local.transfer_to_server(X)
    before = local.memory_stats()["bytes_in_use"]
    with pytest.raises(xc.InvalidArgumentError):
        executable.run([data, data], **route)
    with pytest.raises(xc.ResourceExhaustedError, match="cannot allocate"):
        executable.run([data], **route)
    assert_array_equal(data, X)
    assert local.memory_stats()["bytes_in_use"] == before


def test_sizes_that_cannot_be_met_raise(local):
    with pytest.raises(xc.ResourceExhaustedError, match="cannot allocate"):
        local.transfer_to_server(np.broadcast_to(X, (1 << 42, 16)))
    with pytest.raises(xc.ResourceExhaustedError, match="overflows"):
        local.transfer_to_server_in_process(f"f32[{1 << 62},4]", b"")
    executable = local.compile(build(local, lambda a: (a @ a @ a)[:1, :1], "f32[400,400]"))
    ones = np.ones((400, 400), np.float32)
    limit = memory.set_limit(local.memory_stats()["bytes_in_use"])
    try:
        with pytest.raises(xc.ResourceExhaustedError):
            executable(ones)
    finally:
        memory.set_limit(limit)
    assert executable(ones) == 400**2


def test_an_executable_is_reentrant(cpu):
    executable = cpu.compile(build(cpu, lambda a: (a @ a) @ a, "f32[200,200]"))

    def work(value):
        return all((executable(np.full((200, 200), value, np.float32)) == 200**2 * value**3).all() for _ in range(10))

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(6)))


def test_a_custom_call_may_run_programs_and_free_the_arguments(local):
    inner, data = local.compile(axpy(local, "f32[40,40]")), local.transfer_to_server(SQUARE)

    def meddle(value):
        local.unregister(data)
        local.transfer_to_server(np.zeros_like(SQUARE))
        return inner(value, value)

    xc.register_custom_call("meddle", meddle)
    outer = build(local, lambda a: ops.custom_call("meddle", [a], "f32[40,40]") + a, "f32[40,40]")
    assert_array_equal(local.execute(outer, [data]), 4 * SQUARE)


@pytest.mark.skipif(platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc", reason="edits glibc's fenv_t")
def test_another_librarys_flush_to_zero_is_neither_used_nor_undone(on_host):
    libm, tiny = ctypes.CDLL(ctypes.util.find_library("m")), np.full(300_000, 1e-40, np.float32)
    expected = (tiny * 2 + tiny).tobytes()
    outcome = []

    def flushing_thread():
        environment = (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        environment[7] |= 0x8040
        libm.fesetenv(environment)
        outcome.append(on_host.compile(axpy(on_host, "f32[300000]"))(tiny, tiny).tobytes() == expected)
        outcome.append(not (tiny * 2).view(np.int32).any())

    thread = threading.Thread(target=flushing_thread)
    thread.start()
    thread.join()
    assert outcome == [True, True]


def test_calls_leave_no_python_objects_behind(cpu):
    computation = axpy(cpu)
    executable, data, out = cpu.compile(computation), cpu.transfer_to_server(X), X.copy()

    def calls():
        for _ in range(300):
            executable(X, X[::-1], out=out), executable.run([data, X]), cpu.transfer(cpu.execute(computation, [X, X]))

    calls()
    tracemalloc.start()
    calls()
    retained, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained < 3000


def test_text_and_debug_options(cpu, tmp_path, monkeypatch):
    computation = axpy(cpu, "f32[4096]")
    executable = cpu.compile(computation)
    assert "fusion" in executable.hlo_text() and "ret" in executable.assembly()
    monkeypatch.setenv("XLACORE_FLAGS", f"--xla_dump_to='{tmp_path}' --verify_passes --disable_passes=fuse,simplify")
    assert xc.DebugOptions() == xc.DebugOptions(tmp_path, ["fuse", "simplify"], True)
    assert cpu.compile(computation).hlo_text() != executable.hlo_text()
    stages = " ".join(path.name for path in tmp_path.iterdir())
    assert "input" in stages and "simplify" not in stages
    for flags in ("--fast", "--dump_to", "--verify_passes=maybe", "'"):
        monkeypatch.setenv("XLACORE_FLAGS", flags)
        with pytest.raises(xc.InvalidArgumentError, match="XLACORE_FLAGS"):
            cpu.compile(computation)
