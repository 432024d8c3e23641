"""A launch plan: the steps that run a program, over places in memory that are found only when it runs.

A run has a table of eight-byte words on the device. Kernels take the table and places, and look the addresses up, so
one recorded graph serves any arguments.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlacore.backends.executable import KernelLabel
from xlacore.element_type import ElementType
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import round_up

# The table's first slots. The addresses of the arguments' leaves follow, and then those of the results'.
SCRATCH, CONSTANTS, SEED, REPLICA_ID, FIRST_ARGUMENT = range(5)
OFFSET_BITS = 40
# Every buffer starts at a multiple of this, and may be read and copied up to the next multiple after its end.
VECTOR_BYTES = 16

# A graph holds no more of a loop than this, so that recording it is quick and cancelling it is prompt.
UNROLLED_STEPS, UNROLLED_SECONDS = 512, 0.02
# Nor more of anything than this. Most programs are then one graph, and a longer one can be cancelled between two.
BATCH_SECONDS = 0.1


class Place(NamedTuple):
    slot: int
    offset: int = 0

    def at(self, offset: int) -> Place:
        return Place(self.slot, self.offset + offset)

    @property
    def word(self) -> int:
        """As a kernel takes it."""
        return self.slot << OFFSET_BITS | self.offset


class Gemm(NamedTuple):
    """A strided batch of matrix products, in cuBLAS's column-major terms. Each pair is for A and for B."""

    m: int
    n: int
    k: int
    batch: int
    transposed: tuple[bool, bool]
    leading: tuple[int, int]
    strides: tuple[int, int]
    operand_type: ElementType
    result_type: ElementType
    allows_tf32: bool

    @property
    def products(self) -> int:
        return self.m * self.n * self.k * self.batch


class Fft(NamedTuple):
    """A batch of forward transforms over dense arrays."""

    lengths: tuple[int, ...]
    batch: int
    operand_type: ElementType


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel, which takes the table's address and then `arguments`. `seconds` is a rough guess at its time."""

    label: str
    seconds: float
    kernel: str
    blocks: int
    threads: int
    arguments: tuple[int, ...]

    def __str__(self) -> str:
        return f"about {self.seconds * 1e6:,.1f} us, as {self.blocks:,} blocks of {self.threads} threads"


@dataclass(frozen=True, eq=False)
class LibraryCall:
    label: str
    seconds: float
    call: Gemm | Fft
    places: tuple[Place, ...]  # The operands, then the result.

    def __str__(self) -> str:
        return f"about {self.seconds * 1e6:,.1f} us, in {'cuBLAS' if isinstance(self.call, Gemm) else 'cuFFT'}"


@dataclass(frozen=True, eq=False)
class Batch:
    """Steps that need nothing from the host, and so make one graph."""

    steps: tuple[Launch | LibraryCall, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


@dataclass(frozen=True, eq=False)
class Parts:
    """Work too long for one launch. The kernel runs `count` times in turn, and takes the part's number last."""

    launch: Launch
    count: int


@dataclass(frozen=True, eq=False)
class HostCall:
    label: str
    instruction: Instruction
    operands: tuple[Place, ...]
    results: tuple[Place, ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    count: int
    body: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class While:
    """The host reads the predicate before each step. What comes before computes it, and so does the body's end."""

    predicate: Place
    body: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Switch:
    selector: Place
    selector_type: ElementType
    branches: tuple[tuple[Step, ...], ...]


Step = Batch | Parts | HostCall | Repeat | While | Switch


class Constants:
    """The arrays of a program, laid out in one block."""

    def __init__(self) -> None:
        self.arrays: list[tuple[int, NDArray[Any]]] = []  # With their offsets.
        self.size = 0
        self._offsets: dict[object, int] = {}

    def __getstate__(self) -> object:
        return {"arrays": self.arrays, "size": self.size}  # A plan that is stored is complete.

    def place(self, array: NDArray[Any]) -> Place:
        key = array.tobytes() if array.nbytes <= 256 else id(array)
        if key not in self._offsets:
            alignment = 256 if array.nbytes > 256 else VECTOR_BYTES  # Libraries like the first.
            offset = self._offsets[key] = round_up(self.size, alignment)
            self.arrays.append((offset, array))
            self.size = offset + round_up(array.nbytes, VECTOR_BYTES)
        return Place(CONSTANTS, self._offsets[key])


@dataclass(frozen=True, eq=False)
class LaunchPlan:
    steps: tuple[Step, ...]
    scratch_size: int
    constants: Constants
    # Result leaf to the donated argument leaf whose memory it may be given. The steps are right either way.
    aliases: dict[int, int]
    uses_seed: bool
    labels: tuple[KernelLabel, ...]  # Only if it is profiled: the source of each step that has the name.


def joined(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The steps, with neighbouring batches made one, as far as that stays short."""
    result: list[Step] = []
    pending: list[Launch | LibraryCall] = []
    seconds = 0.0
    unbatched = [inner for step in steps for inner in (step.steps if isinstance(step, Batch) else [step])]
    for step in (*unbatched, None):
        if pending and not (isinstance(step, Launch | LibraryCall) and seconds + step.seconds <= BATCH_SECONDS):
            result.append(Batch(tuple(pending)))
            pending, seconds = [], 0.0
        if isinstance(step, Launch | LibraryCall):
            pending.append(step)
            seconds += step.seconds
        elif step is not None:
            result.append(step)
    return tuple(result)


def repeated(count: int, body: tuple[Step, ...]) -> list[Step]:
    """Steps that run a body `count` times, with as many of those times in each graph as it should hold."""
    if count <= 1 or not body:
        return list(body) * min(count, 1)
    batch = body[0]
    if len(body) > 1 or not isinstance(batch, Batch):
        return [Repeat(count, body)]
    together = max(min(UNROLLED_STEPS // len(batch.steps), int(UNROLLED_SECONDS / batch.seconds)), 1)
    if count <= together:
        return [Batch(batch.steps * count)]
    return [Repeat(count // together, (Batch(batch.steps * together),)), Batch(batch.steps * (count % together))]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, at any depth."""
    for step in steps:
        yield step
        if isinstance(step, Repeat | While):
            yield from walk(step.body)
        for branch in step.branches if isinstance(step, Switch) else ():
            yield from walk(branch)
