"""What the CPU compiler hands to the runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from xlacore.hlo.ir import Instruction


@dataclass(frozen=True, eq=False)
class MachineCode:
    """A program loaded into this process, callable as `_ext/context.h` describes while this object lives."""

    entry_address: int
    scratch_size: int
    constants: tuple[NDArray[Any], ...]  # Their addresses are the context's `constants`.
    # Result leaf to the donated argument leaf whose memory it may be given. The code is right either way.
    aliases: Mapping[int, int]
    sites: tuple[Instruction, ...]  # Indexed by `host_call`'s site and by `failed_site`.
    kernel_names: tuple[str, ...]  # The rows of `kernel_times`.
    work: float  # A rough count of cycles per run; infinite when a loop's length or a host call makes it unknown.
    uses_seed: bool
    size_in_bytes: int
    assembly: Callable[[], str]
    library: object  # Owns the code's memory.
