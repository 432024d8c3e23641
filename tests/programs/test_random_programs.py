"""Random programs over all ops: generated code against the interpreter.

XLACORE_RANDOM_PROGRAMS sets how many. `make fuzz` runs for longer, survives crashes and minimises.
"""

import os

import pytest
from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st
from support.chain_programs import FAMILIES
from support.platforms import PROCESSORS
from support.processes import run_python
from support.random_programs import random_program

COUNT = int(os.environ.get("XLACORE_RANDOM_PROGRAMS", "60"))


@seed(0)
@settings(max_examples=COUNT, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(number=st.integers(0, 2**32), steps=st.integers(1, 16), cpu=st.sampled_from(PROCESSORS))
def test_compiled_equals_interpreted(number, steps, cpu):
    program = random_program(number, steps)
    note(program.computation.to_hlo_text()[:10_000])
    program.check("cpu", cpu=cpu, verify_passes=True)


def test_entangled_programs_stay_within_their_buffers():
    source = f"""
        from support.entangled_programs import entangled_program
        from support.platforms import PROCESSORS

        for seed in range({COUNT} // 2):
            entangled_program(seed).check("cpu", cpu=PROCESSORS[(seed - 1) % len(PROCESSORS)])
    """
    run_python(source, timeout=None, XLACORE_GUARD="1")


@pytest.mark.parametrize("family", FAMILIES)
def test_long_chains_stay_within_their_buffers(family):
    source = f"""
        from support.chain_programs import chain_program
        from support.platforms import PROCESSORS

        for seed in range({COUNT} // 5):
            chain_program({family!r}, seed).check("cpu", cpu=PROCESSORS[seed % len(PROCESSORS)], verify_passes=True)
    """
    run_python(source, timeout=None, XLACORE_GUARD="1")
