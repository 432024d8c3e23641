"""The op tables and random programs, against the interpreter. XLACORE_RANDOM_PROGRAMS sets how many of the second."""

import os
import random

import pytest
from support.arrays import ELEMENT_TYPES
from support.elementwise_cases import elementwise_program
from support.random_programs import random_program, structural_program

from xlacore.backends.cuda import contractions, plan, planning, serial
from xlacore.backends.cuda.kernels import kernel, sort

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
    (planning, "STAGED_BYTES", [0]),
]


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
@pytest.mark.parametrize("table", [elementwise_program, structural_program])
def test_every_op(table, element_type):
    table(element_type).check("cuda")


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_programs(seed, monkeypatch):
    choices = random.Random(seed)
    for owner, name, values in THRESHOLDS:
        monkeypatch.setattr(owner, name, choices.choice([getattr(owner, name), *values]))
    random_program(seed, choices.randint(1, 16)).check("cuda", verify_passes=True)
