"""What defines an operation: its attributes, traits, shape rule, cost and NumPy meaning."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator
    from xlacore.hlo.ir import Instruction

Attributes = Mapping[str, Any]


class Kind(enum.Enum):
    """How an attribute's value is held. Every value but a literal is hashable."""

    BOOL = "a bool"
    INT = "an integer"
    FLOAT = "a float"
    STRING = "a string"
    INTS = "a sequence of integers"  # tuple[int, ...]
    INT_LISTS = "a sequence of sequences of integers"  # tuple[tuple[int, ...], ...]
    ELEMENT_TYPE = "an element type"
    SHAPE = "a shape"
    LITERAL = "an array"  # Read-only, row-major and in native byte order.
    COMPUTATION = "a computation"
    COMPUTATIONS = "a sequence of computations"


REQUIRED: Any = object()


class Attribute(NamedTuple):
    kind: Kind
    default: Any = REQUIRED


class Cost(NamedTuple):
    flops: int = 0
    transcendentals: int = 0


@dataclass(frozen=True, eq=False)
class OpDefinition:
    """One operation. The builder, the parsers, the printer, snapshots and the verifier all read this."""

    name: str
    # Operand shapes and attributes to the result's shape; raises InvalidArgumentError for a broken rule.
    infer: Callable[[Sequence[Shape], Attributes], Shape]
    # The NumPy meaning. Arrays are ndarrays (rank 0 too), tuples are tuples and a token is None.
    evaluate: Callable[[Evaluator, Instruction, Sequence[Any]], Any]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    arity: int | None = None  # None: `infer` checks the count.
    cost: Callable[[Instruction], Cost] = lambda _: Cost()
    elementwise: bool = False  # Operands and result have equal dimensions, and elements are independent.
    transcendental: bool = False
    effectful: bool = False  # Never removed, merged, folded or moved past another effect.
    reads_run_state: bool = False  # Pure within one run, but unknown at compile time.
    on_host: bool = False  # Generated code runs it by calling `evaluate` through the context.
    internal: bool = False  # Only passes make it; programs from outside may not contain it.

    @cached_property
    def callee_attributes(self) -> tuple[str, ...]:
        """The names of the attributes that hold computations."""
        return tuple(
            name for name, (kind, _) in self.attributes.items() if kind in (Kind.COMPUTATION, Kind.COMPUTATIONS)
        )
