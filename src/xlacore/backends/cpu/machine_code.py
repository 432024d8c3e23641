"""What the CPU compiler hands to the runtime. It is plain data, which holds no address of the process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlacore.backends.executable import KernelLabel
from xlacore.hlo.ir import Instruction


class AddressSlot(NamedTuple):
    """Stands for the `address_slot` of a custom call's target."""

    target: str


@dataclass(frozen=True, eq=False)
class MachineCode:
    """A program whose entry is called as `_ext/context.h` describes."""

    objects: tuple[bytes, ...]
    entry: str
    lapack_routines: tuple[str, ...]  # All else that the objects import is in the C library.
    features: frozenset[str]  # Of the processor, which the code relies on.
    scratch_size: int
    constants: tuple[NDArray[Any] | AddressSlot, ...]  # Their addresses are the context's `constants`.
    # Result leaf to the donated argument leaf whose memory it may be given. The code is right either way.
    aliases: Mapping[int, int]
    sites: tuple[Instruction, ...]  # Indexed by `host_call`'s site and by `failed_site`.
    kernel_labels: tuple[KernelLabel, ...]  # Only in profiled code: by the number that it gives to `record`.
    work: float  # A rough count of cycles per run; infinite when a loop's length or a host call makes it unknown.
    uses_seed: bool
