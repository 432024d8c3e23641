"""A program that uses every kind of attribute, and the check that the snapshot fuzzers share."""

import ml_dtypes
import numpy as np
from google.protobuf.message import DecodeError

from xlacore.errors import XlaError
from xlacore.formats.protobuf import load_messages
from xlacore.formats.snapshot import SessionModule
from xlacore.formats.snapshot.envelope import Envelope, seal
from xlacore.formats.snapshot.message import PROTO
from xlacore.hlo.definition import Kind
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.ops import DEFINITIONS, make

BLOCK = np.arange(100, dtype=np.float32)


def _binary(opcode):
    a, b = (make("parameter", number=n, shape="f32[]") for n in range(2))
    return HloComputation.reaching(opcode, [a, b], make(opcode, a, b))


def _unary(opcode):
    a = make("parameter", number=0, shape="f32[2,3]")
    return HloComputation.reaching(opcode, [a], make(opcode, a))


def sample_module():
    x = make("parameter", number=0, shape="f32[2,3]{0,1}", name="x μ", donated=True)
    negate = make("parameter", number=1, shape="pred[]")
    chosen = make("conditional", negate, x, x, branches=[_unary("negate"), _unary("abs")])
    zero, block = make("constant", literal=np.float32(0)), make("constant", literal=BLOCK)
    one, three = (make("constant", literal=np.full(3, value, np.float32)) for value in (1, 3))
    root = make(
        "tuple",
        make("all-reduce", chosen, to_apply=_binary("maximum"), replica_groups=[[0]]),
        make("reduce", block, zero, dimensions=[0], to_apply=_binary("add")),
        make("batch-norm-inference", x, one, one, one, three, epsilon=1.0, feature_index=1),
        make("convert", make("constant", literal=np.array([1.5, -2], ml_dtypes.bfloat16)), element_type="s8"),
        make("constant", literal=np.array([True, False])),
    )
    return HloModule("sample", HloComputation.reaching("entry", [x, negate], root))


def sample_message():
    return bytes(Envelope(memoryview(SessionModule(sample_module()).to_bytes())).message)


def load_message(message):
    """Loads any bytes as the message of a file with a right checksum. Returns whether they were accepted."""
    try:
        loaded = SessionModule.from_bytes(b"".join(seal(message, [BLOCK.view(np.uint8)])))
    except XlaError:
        return False
    again = loaded.to_bytes()
    assert SessionModule.from_bytes(again).to_bytes() == again
    return True


_INTEGERS = (0, 0, 1, 1, 2, 3, -1, 6, 100, 1 << 31, 1 << 62, -(1 << 63))
_SHAPES = (
    "f32[]",
    "f32[2,3]",
    "s32[]",
    "s32[2,1]",
    "u64[2]",
    "c64[3,3]",
    "f32[0]",
    "token[]",
    "()",
    "(f32[], pred[])",
    "",
)
_WORDS = ("", "EQ", "DEFAULT", "FFT", "RFFT", "uniform", "NO_TRANSPOSE", "f32", "token", "c64", "u8", "\0")


def mutated(data, rng):
    """The message with one change that keeps it well-formed: often a new instruction of any op."""
    try:
        message = load_messages(PROTO).SessionModule.FromString(data)
    except DecodeError:
        return sample_message()
    if not message.computations or not (computation := rng.choice(message.computations)).instructions:
        return sample_message()
    instructions = computation.instructions
    target = rng.choice(instructions)
    match rng.randrange(6):
        case 0 if target.attributes:
            attribute = rng.choice(target.attributes)
            attribute.CopyFrom(type(attribute)(name=attribute.name, **_random_field(rng.choice(list(Kind)), rng)))
        case 1:
            target.operands[:] = [rng.randrange(len(instructions)) for _ in range(rng.randrange(4))]
        case 2 if message.literals:
            rng.choice(message.literals).shape = rng.choice(_SHAPES)
        case _:
            definition = rng.choice(list(DEFINITIONS.values()))
            count = rng.randrange(5) if definition.arity is None else definition.arity
            new = instructions.add(opcode=definition.name, operands=rng.choices(range(len(instructions)), k=count))
            for name, attribute in definition.attributes.items():
                new.attributes.add(name=name, **_random_field(attribute.kind, rng))
    return message.SerializeToString()


def _random_field(kind, rng):
    def integers():
        return {"values": rng.choices(_INTEGERS, k=rng.randrange(4))}

    values = {
        Kind.BOOL: rng.random() < 0.5,
        Kind.INT: rng.choice(_INTEGERS),
        Kind.FLOAT: rng.choice([0.0, -1.0, float("nan")]),
        Kind.STRING: rng.choice(_WORDS),
        Kind.INTS: integers(),
        Kind.INT_LISTS: {"lists": [integers() for _ in range(rng.randrange(3))]},
        Kind.ELEMENT_TYPE: rng.choice(_WORDS),
        Kind.SHAPE: rng.choice(_SHAPES),
        Kind.COMPUTATIONS: integers(),
    }
    return {kind.name.lower(): values.get(kind, rng.randrange(6))}
