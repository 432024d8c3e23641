import ctypes

import numpy as np
import pytest

import xlacore as xc
from xlacore import ops

X = np.float32([1, 2, 3])
FLOATS = ctypes.POINTER(ctypes.POINTER(ctypes.c_float))


@ctypes.CFUNCTYPE(ctypes.c_int, FLOATS, FLOATS)
def square_unless_negative(operands, results):
    for i in range(3):
        results[0][i] = operands[0][i] ** 2
    return int(operands[0][0] < 0)


@pytest.fixture(autouse=True)
def forget_the_target():
    yield
    xc.unregister_custom_call("target")


def calling(client, shape="f32[3]", **options):
    b = xc.ComputationBuilder(client, "caller")
    return b.build(ops.custom_call("target", [b.parameter(0, "f32[3]") + 0.0], shape, **options))


def test_a_callable_may_keep_and_change_its_arguments(make_client):
    client, kept = make_client(), []

    def target(x):
        kept.append(x)
        x += 1
        return x, (float(x.sum()), x[::-1] > 2)

    xc.register_custom_call("target", target)
    run = client.compile(calling(client, "(f32[3], (f32[], pred[3]))"))
    plus_one, (total, large) = run(X)
    run(X * 10)
    assert (plus_one.tolist(), total, large.tolist()) == ([2, 3, 4], 9, [True, True, False])
    assert [x.tolist() for x in kept] == [[2, 3, 4], [11, 21, 31]]


def test_c_targets_and_replacing_one_after_compiling(make_client):
    client = make_client()
    xc.register_custom_call("target", ctypes.cast(square_unless_negative, ctypes.c_void_p).value)
    run = client.compile(calling(client))
    assert run(X).tolist() == [1, 4, 9]
    with pytest.raises(xc.InternalError, match="'target' failed"):
        run(-X)
    xc.register_custom_call("target", np.negative)
    assert run(X).tolist() == [-1, -2, -3]
    xc.register_custom_call("target", square_unless_negative)
    assert run(X).tolist() == [1, 4, 9]
    xc.unregister_custom_call("target")
    with pytest.raises(xc.UnimplementedError, match="'target'"):
        run(X)


def test_wrong_results_and_exceptions_reach_the_caller(make_client):
    client = make_client()
    xc.register_custom_call("target", lambda x: 1 / 0)
    run = client.compile(calling(client))
    with pytest.raises(ZeroDivisionError):
        run(X)
    for result, found in [(X[:2], r"float32\[2\]"), (np.ones(3), "float64"), (None, "NoneType"), ((X, X), "tuple")]:
        xc.register_custom_call("target", lambda x, result=result: result)
        with pytest.raises(xc.InvalidArgumentError, match=rf"declared to return f32\[3\]; it returned {found}"):
            run(X)


def test_a_side_effect_runs_unused_with_its_config_and_is_never_folded(make_client):
    client, seen = make_client(), []
    xc.register_custom_call("target", lambda x, backend_config: seen.append(backend_config), takes_config=True)
    b = xc.ComputationBuilder(client, "effects")
    one = b.constant(np.float32(1))
    for config in "aab":
        ops.custom_call("target", [one], "()", config, has_side_effect=True)
    run = client.compile(b.build(one))
    assert not seen
    run()
    assert seen == list("aab")


def test_an_unregistered_target_is_refused_when_compiling(make_client):
    client = make_client()
    xc.register_custom_call("target", np.negative, platform="elsewhere")
    with pytest.raises(xc.UnimplementedError, match="no target named 'target'"):
        client.compile(calling(client))


@pytest.mark.parametrize(("name", "target"), [("", print), ("target", 0), ("target", "print"), ("target", True)])
def test_bad_registrations(name, target):
    with pytest.raises(xc.InvalidArgumentError):
        xc.register_custom_call(name, target)
