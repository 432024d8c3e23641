"""Fuzzes a text parser, `stablehlo` or `hlo`; `symbolic` is StableHLO with open sizes.

PYTHONPATH=tests python tests/fuzz/fuzz_text.py stablehlo -max_total_time=60 -timeout=2 -malloc_limit_mb=256
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris
from support.texts import check, mutated, samples

atheris.instrument_all()  # Its import hook does not see through the loader of an editable install.
KIND = sys.argv.pop(1)
SAMPLES = samples(KIND)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    if rng.random() < 0.2:
        return atheris.Mutate(data, max_size)
    text = rng.choice(SAMPLES) if rng.random() < 0.3 else data.decode(errors="replace")
    return mutated(text, rng.choice(SAMPLES), rng).encode()[:max_size]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(SAMPLES):
            Path(corpus, str(number)).write_text(sample)
        atheris.Setup([*sys.argv, "-max_len=16384", corpus], lambda data: check(KIND, data), custom_mutator=mutate)
        atheris.Fuzz()
