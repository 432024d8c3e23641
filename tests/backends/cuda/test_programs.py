"""The op tables and random programs, against the interpreter. XLACORE_RANDOM_PROGRAMS sets how many of the second."""

import os
import random

import numpy as np
import pytest
from support.arrays import ELEMENT_TYPES
from support.elementwise_cases import elementwise_program
from support.gpu import machine
from support.gpu.cases import program_of
from support.platforms import run
from support.random_programs import random_program, structural_program

from xlacore import ops
from xlacore.backends.cuda import contractions, plan, planning, serial
from xlacore.backends.cuda.kernels import kernel, sort
from xlacore.element_type import BF16, F16, F32, F64, S8, S64

COUNT = int(os.environ.get("XLACORE_RANDOM_PROGRAMS", "30"))
# Each threshold, and values that send small programs down the paths of large ones.
THRESHOLDS = [
    (kernel.GridKernel, "busy_threads", [4, 256]),
    (contractions, "LIBRARY_PRODUCTS", [1]),
    (contractions, "LIBRARY_SIDE", [2]),
    (contractions, "PATCH_BYTES", [2000]),
    (serial, "KERNEL_SECONDS", [0, 2e-6]),
    (sort, "TILE_ITEMS", [16]),
    (plan, "UNROLLED_STEPS", [4]),
    (planning, "BOUNCED_BYTES", [0]),
]


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
@pytest.mark.parametrize("table", [elementwise_program, structural_program])
def test_every_op(table, element_type):
    table(element_type).check("cuda")


@pytest.fixture
def from_ptx(monkeypatch):
    """Has the simulator run the PTX, in which LLVM may have changed the meaning of the IR."""
    monkeypatch.setattr(machine, "RUNS_PTX", True)


@pytest.mark.parametrize("element_type", [S8, S64, F16], ids=str)
def test_the_ptx_of_elementwise_ops(element_type, from_ptx):
    elementwise_program(element_type).check("cuda")


def test_the_ptx_of_threads_that_work_together(from_ptx):
    program_of("stages").check("cuda")


@pytest.mark.parametrize("element_type", [F16, BF16, F32, F64], ids=str)
def test_changing_the_sign_of_a_nan_keeps_its_payload(element_type, from_ptx):
    word, sign = element_type.unsigned, 1 << element_type.bits - 1
    bits = np.full(100, np.inf, element_type.dtype).view(word.dtype) | np.arange(100, dtype=word.dtype)
    bits[::2] |= sign

    def program(x):
        flipped = ops.bitcast_convert_type(x, word) ^ word.dtype.type(sign)
        return [-x, ops.abs(x), ops.bitcast_convert_type(flipped, element_type)]

    results = run("cuda", program, bits.view(element_type.dtype))
    np.testing.assert_array_equal([x.view(word.dtype) for x in results], [bits ^ sign, bits & sign - 1, bits ^ sign])


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_programs(seed, monkeypatch):
    choices = random.Random(seed)
    for owner, name, values in THRESHOLDS:
        monkeypatch.setattr(owner, name, choices.choice([getattr(owner, name), *values]))
    random_program(seed, choices.randint(1, 16)).check("cuda", verify_passes=True)
