import numpy as np
import pytest
from support.arrays import assert_matches
from support.lanes import run_complex_opcode
from support.platforms import build, client_for, interpret
from support.random_programs import structural_program
from support.sweeps import COMPLEX_FUNCTIONS, complex_arguments, complex_ulp_errors

import xlacore as xc
from xlacore.element_type import C64, C128
from xlacore.hlo.ir import HloModule
from xlacore.passes.expand.complex import split_complex
from xlacore.passes.flatten import flatten

INF, NAN = np.inf, np.nan


def lowered(computation):
    tracker = client_for("interpreter").computation_tracker
    handle = xc.VersionedComputationHandle(computation.handle, computation.version)
    return flatten(tracker.build_hlo_module(handle, xc.HloModuleConfig())).entry


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("opcode", COMPLEX_FUNCTIONS)
def test_each_part_is_accurate_at_every_size(opcode, dtype):
    z = complex_arguments(dtype, 1000)
    errors = complex_ulp_errors(opcode, run_complex_opcode(opcode, z), z)
    assert errors.max() <= (1 if dtype is np.complex64 else 6), z[errors.argmax()]


@pytest.mark.parametrize(
    ("opcode", "z", "expected"),
    [
        ("sqrt", complex(-4, -0.0), complex(0, -2)),
        ("sqrt", complex(NAN, INF), complex(INF, INF)),
        ("log", complex(-0.0, 0), complex(-INF, np.pi)),
        ("exponential", complex(-INF, INF), 0j),
        ("exponential", complex(INF, 0), complex(INF, 0)),
        ("tanh", complex(INF, NAN), 1 + 0j),
        ("tanh", complex(NAN, 0), complex(NAN, 0)),
        ("tanh", complex(0, NAN), complex(NAN, NAN)),
        ("tan", complex(INF, 0), complex(NAN, NAN)),
        ("atanh", 1 + 0j, complex(INF, 0)),
        ("acos", 1 + 0j, complex(0, -0.0)),
    ],
)
def test_special_values_are_those_of_c(opcode, z, expected):
    assert_matches(run_complex_opcode(opcode, np.array([z])), np.array([expected]))
    assert_matches(interpret(lambda x: x.apply(opcode), np.array([z])), np.array([expected]))


def test_division_survives_parts_whose_squares_do_not():
    z = np.array([1e308 + 1e308j, 3e-320 + 3e-320j, 1 + 1j, 1 - 1j])
    w = np.array([1e308 - 1e308j, 3e-320, complex(INF, 1), 0])
    np.testing.assert_array_equal(run_complex_opcode("divide", z, w), [1j, 1 + 1j, 0, complex(INF, -INF)])


@pytest.mark.parametrize("element_type", [C64, C128])
def test_every_structural_op_keeps_its_meaning_and_complex_arrays_stay_at_the_edges(element_type):
    program = structural_program(element_type)
    entry = split_complex(lowered(program.computation))
    program.check("cpu", verify_passes=True)
    on_host = [i for i in HloModule("split", entry).instructions() if i.definition.on_host]
    edges = {"parameter", "constant", "bitcast-convert", "get-tuple-element", *(i.opcode for i in on_host)}
    complex_opcodes = {i.opcode for i in entry.instructions if i.shape.is_array and i.shape.element_type.is_complex}
    assert complex_opcodes <= edges


def test_a_value_passed_between_edges_is_not_split():
    entry = split_complex(lowered(build(lambda z: z.apply("fft", fft_type="FFT", fft_length=[8]), "c64[8]")))
    assert [i.opcode for i in entry.instructions] == ["parameter", "fft", "tuple"]


def test_expm1_at_an_infinite_angle_is_numpys():
    z = np.array([complex(-INF, INF), complex(INF, NAN), complex(1, -INF)])
    with np.errstate(all="ignore"):
        assert_matches(run_complex_opcode("exponential-minus-one", z), np.expm1(z))
