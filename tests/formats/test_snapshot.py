import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.snapshots import BLOCK, load_message, mutated, sample_message, sample_module

from xlacore.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError, UnimplementedError
from xlacore.formats.protobuf import load_messages
from xlacore.formats.snapshot import SessionModule
from xlacore.formats.snapshot.envelope import seal
from xlacore.formats.snapshot.message import PROTO
from xlacore.hlo.definition import Kind
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.ops import make

FORMAT_1 = Path(__file__).with_name("data") / "format1.xlasnap"


def check_is_sample(snapshot):
    entry = snapshot.hlo_module.entry
    assert snapshot.name == "sample"
    assert str(entry.program_shape).startswith("(x μ: f32[2,3]{0,1}, p1: pred[])")
    assert entry.parameters[0]["donated"]
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    results = Evaluator().run(entry, [x, np.array(True)])
    for result, expected in zip(results, [-x, 4950, (x - 1) / 2 + 1, [1, -2], [True, False]], strict=True):
        np.testing.assert_array_equal(result, expected)


def edited(edit):
    message = load_messages(PROTO).SessionModule.FromString(sample_message())
    edit(message)
    return b"".join(seal(message.SerializeToString(), [BLOCK.view(np.uint8)]))


def test_every_kind_of_attribute_survives():
    module = sample_module()
    assert {a.kind for i in module.instructions() for a in i.definition.attributes.values()} == set(Kind)
    data = SessionModule(module).to_bytes()
    check_is_sample(SessionModule.from_bytes(data))
    assert SessionModule.from_bytes(data).to_bytes() == data


def test_format_1_still_opens():
    check_is_sample(SessionModule.load(FORMAT_1))


def test_large_constants_are_aligned_raw_blocks_stored_once():
    first = make("constant", literal=BLOCK)
    root = make("add", first, make("constant", literal=first["literal"]))
    data = SessionModule(HloModule("m", HloComputation.reaching("c", [], root))).to_bytes()
    assert data.count(BLOCK.tobytes()) == 1
    assert data.index(BLOCK.tobytes()) % 64 == 0


def test_later_changes_to_the_source_buffer_do_not_show():
    data = bytearray(FORMAT_1.read_bytes())
    snapshot = SessionModule.from_bytes(data)
    data[:] = bytes(len(data))
    check_is_sample(snapshot)


def test_every_truncation_and_every_changed_byte_is_refused():
    data = FORMAT_1.read_bytes()
    for position in range(len(data)):
        with pytest.raises(InvalidArgumentError, match="truncated"):
            SessionModule.from_bytes(data[:position])
        with pytest.raises(InvalidArgumentError, match=r"corrupted|truncated|not an xlacore snapshot"):
            SessionModule.from_bytes(data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :])


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda m: setattr(m, "format_version", 2), UnimplementedError, "format version 2.*newer"),
        (lambda m: m.ClearField("computations"), InvalidArgumentError, "lacks"),
        (lambda m: setattr(m.computations[-1], "root", 999), InvalidArgumentError, "instruction 999"),
        (lambda m: m.computations[0].instructions.add(opcode="teleport"), UnimplementedError, "teleport"),
        (lambda m: m.computations[0].instructions.add(opcode="rng-state"), InvalidArgumentError, "internal"),
        (lambda m: m.computations[-1].instructions.add(opcode="add", operands=[0, 1]), InvalidArgumentError, "add: "),
        (lambda m: m.computations.reverse(), InvalidArgumentError, "computation 0 is used"),
        (lambda m: m.literals.add(shape="f32[1000000000000]"), InvalidArgumentError, "lacks 4000000000000 bytes"),
        (lambda m: m.literals.add(shape="pred[]", data=b"\2"), InvalidArgumentError, "0 or 1"),
    ],
)
def test_a_bad_message_under_a_good_checksum_is_refused(edit, error, message):
    with pytest.raises(error, match=message):
        SessionModule.from_bytes(edited(edit))


def test_the_limit_on_instructions():
    with pytest.raises(ResourceExhaustedError, match="at most 5 instructions"):
        SessionModule.from_bytes(FORMAT_1.read_bytes(), max_instructions=5)


def test_mutated_messages_load_or_raise_an_xla_error():
    rng, corpus = random.Random(0), [sample_message()]
    for _ in range(600):
        message = bytearray(mutated(rng.choice(corpus), rng))
        if rng.random() < 0.3:
            message[rng.randrange(len(message))] = rng.randrange(256)
        if load_message(bytes(message)):
            corpus.append(bytes(message))
    assert 10 < len(corpus) < 500


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "model.xlasnap"
    path.write_bytes(b"earlier")
    path.chmod(0o640)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ResourceExhaustedError, match=r"No space.*model"):
        patch.setattr(os, "fsync", full_disk)
        SessionModule(sample_module()).save(path)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]
    SessionModule(sample_module()).save(path)
    check_is_sample(SessionModule.load(path))
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("use", [SessionModule.load, lambda path: SessionModule(sample_module()).save(path)])
def test_a_bad_path_is_both_xlacores_error_and_pythons(tmp_path, use):
    (tmp_path / "file").touch()
    for path, status, kind in [
        (tmp_path / "missing" / "model", NotFoundError, FileNotFoundError),
        (tmp_path, InvalidArgumentError, IsADirectoryError),
        (tmp_path / "file" / "model", InvalidArgumentError, NotADirectoryError),
    ]:
        with pytest.raises(kind) as python:
            path.read_bytes()
        with pytest.raises(status) as ours:
            use(path)
        for error in (ours.value, pickle.loads(pickle.dumps(ours.value))):
            assert isinstance(error, kind)
            assert isinstance(error, status)
            assert (error.errno, str(error)) == (python.value.errno, str(python.value))
    for no_path in (None, 0, FORMAT_1.read_bytes(), "a\0b"):
        with pytest.raises(InvalidArgumentError, match="expected a file's path"):
            use(no_path)


def test_another_process_loads_it_with_pure_python_protobuf():
    code = (
        "import sys, xlacore.formats.snapshot as s; assert 'google.protobuf' not in sys.modules;"
        "sys.stdout.buffer.write(s.SessionModule.load(sys.argv[1]).to_bytes())"
    )
    environment = {**os.environ, "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    output = subprocess.check_output([sys.executable, "-c", code, FORMAT_1], env=environment)
    check_is_sample(SessionModule.from_bytes(output))
