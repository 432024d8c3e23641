"""What keeps cold compiles short: objects that serve later programs, and routines in place of copies."""

import collections
import gc
import math

import numpy as np
import pytest
from support.platforms import PROCESSORS, build, client_for, interpret

import xlacore as xc
from xlacore import ops
from xlacore.backends.cpu import objects
from xlacore.hlo.ir import HloModule

X = np.random.default_rng(0).integers(-2, 3, (48, 48)).astype(np.float64)


@pytest.fixture
def emitted(monkeypatch):
    """The kernels that are emitted, from an empty memory on."""
    monkeypatch.delenv("XLACORE_COLD_COMPILES")
    monkeypatch.setattr(objects, "_remembered", collections.OrderedDict())
    kernels, emit = [], objects.emit_kernel
    monkeypatch.setattr(objects, "emit_kernel", lambda kernel, machine: (kernels.append(kernel), emit(kernel, machine)))
    return kernels


def model(offsets):
    def layers(x):
        for offset in offsets:
            x = ops.sort(ops.rem(x @ x + offset, 5), dimension=1)
        return x

    return layers


def check(function, **options):
    result = client_for("cpu").compile(build(function, xc.Shape.of(X)), **options)(X)
    np.testing.assert_equal(result, interpret(function, X))


def test_editing_one_layer_compiles_one_kernel(emitted):
    check(model([1, 2, 3, 4, 5, 6]))
    assert len(emitted) > 6
    emitted.clear()
    check(model([1, 2, 9, 4, 5, 6]))
    assert len(emitted) == 1


def test_what_changes_the_code_is_not_mistaken_for_the_same_kernel(emitted):
    for function in (lambda x: x * 0.0), (lambda x: x * -0.0), (lambda x: x[::-1] * 0.0), (lambda x: x[:, ::-1] * 0.0):
        emitted.clear()
        result = client_for("cpu").compile(build(function, xc.Shape.of(X)))(X)
        assert (len(emitted), result.tobytes()) == (1, function(X).tobytes())
    for options in {"fast_math": True}, *({"debug_options": xc.DebugOptions(cpu=cpu)} for cpu in PROCESSORS[1:]):
        emitted.clear()
        check(lambda x: x * 0.0, **options)
        assert len(emitted) == 1


def test_any_unit_may_be_forgotten(emitted):
    check(model([1, 2, 3]))
    for key in list(objects._remembered):
        objects._remembered.pop(key, None)
        module = HloModule("model", build(model([1, 2, 3]), xc.Shape.of(X)).hlo)
        xc.Compiler.get_for_platform("cpu").compile(module)  # It links, though two objects hold the same unit.
    check(model([3, 2, 1]))


def test_memory_is_bounded(emitted, monkeypatch):
    monkeypatch.setattr(objects, "_REMEMBERED_UNITS", 5)
    check(model(range(1, 9)))
    assert len(objects._remembered) == 5


def test_very_long_code_calls_its_math_functions():
    x = np.linspace(-3, 3, 800)
    computation = build(lambda x: sum(ops.tanh(x[k]) for k in range(800)), xc.Shape.of(x))
    text = xc.Compiler.get_for_platform("cpu").show(HloModule("total", computation.hlo), "llvm")
    assert 100 < text.count("@xlacore.tanh.f64.1(") < 800
    terms = client_for("cpu").compile(build(ops.tanh, xc.Shape.of(x)))(x)
    assert client_for("cpu").compile(computation)(x) == np.cumsum(terms)[-1]


def test_long_functions_of_small_arrays_are_one_routine():
    def likelihood(x):
        return [ops.lgamma(x + k) for k in range(6)]

    x = np.float64([0.5, 3, 40])
    computation = build(likelihood, xc.Shape.of(x))
    text = xc.Compiler.get_for_platform("cpu").show(HloModule("likelihood", computation.hlo), "llvm")
    assert text.count("@xlacore.lgamma.f64.3(") == 1 + 6
    expected = [[math.lgamma(value + k) for value in x] for k in range(6)]
    np.testing.assert_allclose(client_for("cpu").compile(computation)(x), expected, rtol=1e-14, atol=1e-15)


def test_the_collector_is_left_as_it_was_found():
    check(model([1]))
    with pytest.raises(xc.InvalidArgumentError):
        client_for("cpu").load_stablehlo("func.func @main(")
    assert gc.isenabled()
    gc.disable()
    try:
        check(model([2]))
        assert not gc.isenabled()
    finally:
        gc.enable()
