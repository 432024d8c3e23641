"""The processor that code is generated for."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from functools import cached_property

from xlacore.element_type import F64, ElementType


class Architecture(enum.Enum):
    """By how its triples begin."""

    X86_64 = ("x86_64",)
    AARCH64 = ("aarch64", "arm64")
    RISCV64 = ("riscv64",)
    CORTEX_M = ("thumb",)
    WASM32 = ("wasm32",)
    NVPTX = ("nvptx",)


@dataclass(frozen=True)
class Target:
    """`features` holds the LLVM features that emitters may rely on; `feature_string` is what LLVM is told."""

    triple: str
    cpu: str
    features: frozenset[str] = frozenset()
    feature_string: str = ""
    relocation: str = "pic"

    @cached_property
    def architecture(self) -> Architecture:
        return next(each for each in Architecture if self.triple.startswith(each.value))

    @cached_property
    def is_x86(self) -> bool:
        return self.architecture is Architecture.X86_64

    @cached_property
    def is_aarch64(self) -> bool:
        return self.architecture is Architecture.AARCH64

    @cached_property
    def is_gpu(self) -> bool:
        return self.architecture is Architecture.NVPTX

    @cached_property
    def has_system(self) -> bool:
        """Whether its code runs under Linux or macOS, with guard pages and a dynamic linker."""
        return "-linux" in self.triple or "-apple-" in self.triple

    @cached_property
    def pointer_bytes(self) -> int:
        return 4 if self.architecture in (Architecture.CORTEX_M, Architecture.WASM32) else 8

    @cached_property
    def strict_alignment(self) -> int:
        """An access may fault unless it is aligned to its own size, or to so many bytes."""
        return {Architecture.CORTEX_M: 4, Architecture.RISCV64: 8}.get(self.architecture, 1)

    @cached_property
    def mask_lanes(self) -> float:
        """The most lanes of a mask that may become one integer. For WebAssembly, LLVM 22 aborts on more."""
        return 16 if self.architecture is Architecture.WASM32 else math.inf

    @cached_property
    def has_avx512(self) -> bool:
        return self.features >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

    def computes(self, element_type: ElementType) -> bool:
        """Whether it has instructions for a float type. If not, the compiler's runtime does the basic arithmetic."""
        return element_type is not F64 or self.architecture is not Architecture.CORTEX_M or "fp64" in self.features

    @cached_property
    def has_fma(self) -> bool:
        """For f32 and f64 alike."""
        if self.is_x86:
            return "fma" in self.features
        return self.architecture is not Architecture.WASM32 and self.computes(F64)

    @cached_property
    def has_rounding(self) -> bool:
        """Of f32 and f64 to whole numbers."""
        if self.is_x86:
            return not self.features.isdisjoint(("sse4.1", "avx", "avx2"))
        return self.architecture is not Architecture.CORTEX_M or self.features >= {"fp64", "fp-armv8"}

    @cached_property
    def has_float_maximum(self) -> bool:
        """One that propagates NaN, and puts -0 below +0. For Cortex-M, LLVM 22 calls libm for it, or aborts."""
        return self.architecture not in (Architecture.X86_64, Architecture.CORTEX_M)

    @cached_property
    def has_masked_loads(self) -> bool:
        return self.vector_bytes > 16

    @cached_property
    def vector_bytes(self) -> int:
        """Where there are no vectors, LLVM gives each lane a register of its own."""
        return 64 if self.has_avx512 else 32 if "avx2" in self.features else 16

    @cached_property
    def vector_registers(self) -> int:
        if self.architecture in (Architecture.CORTEX_M, Architecture.RISCV64) and "v" not in self.features:
            return 8  # Of four f32 each.
        is_few = self.architecture is Architecture.WASM32 or (self.is_x86 and not self.has_avx512)
        return 16 if is_few else 32

    def lanes(self, element_type: ElementType) -> int:
        """How many elements fill one vector register."""
        return self.vector_bytes // element_type.itemsize
