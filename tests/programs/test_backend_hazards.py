"""Programs on which a pass, a kernel or LLVM is easily wrong, for every processor."""

import numpy as np
import pytest
from support.arrays import assert_matches, random_array
from support.platforms import PROCESSORS, Output, Program, build, client_for

import xlacore as xc
from xlacore import ops

pytestmark = pytest.mark.parametrize("cpu", PROCESSORS)

CASES = {
    "narrowing beside a large copy": (
        lambda x: [x.astype("s16"), x.astype("u8"), x.builder.constant(np.arange(20_000.0))],
        "f64[6]",
    ),
    "a complex constant as a result": (
        lambda x: [ops.iota(x.builder, "c128[1]"), ops.iota(x.builder, "c64[9]")],
        "s8[]",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_the_interpreter(name, cpu):
    function, shapes = CASES[name]
    shapes, generator = [xc.Shape.parse(shape) for shape in shapes.split()], np.random.default_rng(0)
    arguments = [random_array(generator, shape.element_type, shape.dimensions, 0.1) for shape in shapes]
    computation = build(function, *shapes)
    Program(computation, arguments, [Output(name)] * len(computation.hlo.root.operands)).check("cpu", cpu=cpu)


def test_a_narrowing_store_of_one_last_element_stays_inside(cpu):
    pairs = ("f4", "u2"), ("f4", "i1"), ("i8", "i4"), ("i8", "u1"), ("i2", "i1"), ("f4", "f2")
    arguments = [np.arange(65).astype(source) for source, _ in pairs]
    narrowed = build(
        lambda *xs: [x.astype(np.dtype(t)) for x, (_, t) in zip(xs, pairs, strict=True)], *map(xc.Shape.of, arguments)
    )
    buffers = [np.full(80, 99, target) for _, target in pairs]
    executable = client_for("cpu").compile(narrowed, debug_options=xc.DebugOptions(cpu=cpu))
    executable(*arguments, out=tuple(buffer[:65] for buffer in buffers))
    for buffer in buffers:
        assert_matches(buffer, np.r_[0:65, [99] * 15].astype(buffer.dtype))
