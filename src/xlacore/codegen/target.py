"""The processor that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from xlacore.element_type import ElementType


@dataclass(frozen=True)
class Target:
    """`features` holds the LLVM features that emitters may rely on; `feature_string` is what LLVM is told."""

    triple: str
    cpu: str
    features: frozenset[str] = frozenset()
    feature_string: str = ""
    relocation: str = "pic"

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @cached_property
    def has_avx512(self) -> bool:
        return self.features >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

    @cached_property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @cached_property
    def has_masked_loads(self) -> bool:
        return self.vector_bytes > 16

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_avx512 else 32 if "avx2" in self.features else 16

    @cached_property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32

    def lanes(self, element_type: ElementType) -> int:
        """How many elements fill one vector register."""
        return self.vector_bytes // element_type.itemsize
