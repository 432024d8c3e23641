"""Every op, for every element type: generated code against the interpreter."""

import pytest
from support.arrays import ELEMENT_TYPES
from support.elementwise_cases import elementwise_program
from support.platforms import PROCESSORS
from support.random_programs import structural_program

from xlacore.element_type import BF16, F16, F32, U64


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
def test_elementwise_ops(element_type):
    elementwise_program(element_type).check("cpu")


@pytest.mark.parametrize("element_type", [U64, F16, BF16, F32], ids=str)
def test_elementwise_ops_on_the_oldest_processor(element_type):
    elementwise_program(element_type).check("cpu", cpu=PROCESSORS[-1])


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
def test_other_ops(element_type):
    structural_program(element_type).check("cpu")
