"""Fuzzes the snapshot loader behind its checksum.

PYTHONPATH=tests python tests/fuzz/fuzz_snapshot.py -max_total_time=60
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris
from support.snapshots import load_message, mutated, sample_message

atheris.instrument_all()  # Its import hook does not see through the loader of an editable install.


def mutate(data, max_size, seed):
    """Mostly changes fields, since few changes of bytes get past the protobuf parser."""
    rng = random.Random(seed)
    return atheris.Mutate(data, max_size) if rng.random() < 0.2 else mutated(data, rng)[:max_size]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "sample").write_bytes(sample_message())
        atheris.Setup([*sys.argv, corpus], load_message, custom_mutator=mutate)
        atheris.Fuzz()
