"""A kernel's entry point, and what its threads can do together."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from xlacore.backends.cuda.plan import OFFSET_BITS, VECTOR_BYTES
from xlacore.codegen.addressing import bound
from xlacore.codegen.function import Function, Module
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, S32, S64, U8, U32, U64, ElementType
from xlacore.errors import ResourceExhaustedError
from xlacore.hlo.index import ZERO, Index
from xlacore.integer_math import round_up

WARP = 32
SHARED_BYTES = 48 * 1024  # What a block may have without asking the driver for more.


class Entry(Function):
    """A kernel over one-dimensional blocks. Its parameters are the table's address and `count` more words."""

    def __init__(self, module: Module, kind: str, count: int, threads: int) -> None:
        name = f"{kind.replace('-', '_')}_{len(module.functions)}"
        super().__init__(module, name, [S64] * (1 + count), None, "ptx_kernel")
        module.functions[name] = self
        self.threads = threads
        self.thread = self._special("tid", threads)
        self._words = self.global_pointer(self.parameters[0]).to(S64).read_only()
        self.shared_bytes = self.peak_shared_bytes = 0

    def text(self) -> str:
        # The bound keeps the assembler from using more registers than such a block can have.
        return super().text().replace(") #0 {", f') #0 "nvvm.maxntid"="{self.threads}" {{', 1)

    def _special(self, name: str, count: int) -> Index:
        return ZERO if count == 1 else bound(self.intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}.x", S32, 1), 0, count - 1)

    def block_number(self, blocks: int) -> Index:
        return self._special("ctaid", blocks)

    def global_pointer(self, address: Value) -> Pointer:
        """Pointers are all generic. LLVM follows this cast back, and uses the instructions for global memory."""
        name, _ = self.place(f"inttoptr {address.typed} to ptr addrspace(1)", (address,))
        return Pointer(self, U8, *self.place(f"addrspacecast ptr addrspace(1) {name} to ptr", (address,)))

    def slot(self, number: Value | int) -> Value:
        return (self._words + number).load()

    def resolve(self, place: Value) -> Pointer:
        """The memory at a `Place.word`."""
        return self.global_pointer(self.slot(place >> OFFSET_BITS) + (place & (1 << OFFSET_BITS) - 1))

    def shared(self, element_type: ElementType, count: int) -> Pointer:
        """Uninitialised memory that a block's threads share."""
        offset = self.shared_bytes
        self.shared_bytes += round_up(count * element_type.itemsize, VECTOR_BYTES)
        if self.shared_bytes > SHARED_BYTES:
            raise ResourceExhaustedError(
                f"a kernel needs more than the {SHARED_BYTES} bytes that its threads can share"
            )
        self.peak_shared_bytes = size = max(self.peak_shared_bytes, self.shared_bytes)
        name = f"{self.name}_shared"
        self.module.globals[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align {VECTOR_BYTES}"
        start = Pointer(self, U8, f"addrspacecast (ptr addrspace(3) @{name} to ptr)", self._root)
        return (start + offset).to(element_type)

    @contextlib.contextmanager
    def reusing_shared(self) -> Iterator[None]:
        """Gives back the shared memory taken inside. A barrier must come before it is used again."""
        before = self.shared_bytes
        yield
        self.shared_bytes = before

    def barrier(self) -> None:
        """Every thread of the block must reach it."""
        if self.threads > 1:
            self.call("llvm.nvvm.barrier.cta.sync.aligned.all", self.constant(0, S32))

    def exchange(self, values: Sequence[Value], distance: int) -> list[Value]:
        """The values of the thread whose number differs in one bit. Every thread of the block must take part."""
        if distance < WARP:
            return [self._shuffle(value, distance) for value in values]
        own: Value = next(iter(self.thread.terms)).binding  # type: ignore[union-attr]
        with self.reusing_shared():
            tables = [self.shared(value.type, self.threads) for value in values]
            for table, value in zip(tables, values, strict=True):
                (table + own).store(value)
            self.barrier()
            others = [(table + (own ^ distance)).load() for table in tables]
            self.barrier()
        return others

    def _shuffle(self, value: Value, distance: int) -> Value:
        def word(bits: Value) -> Value:
            everyone, partner, last = (self.constant(number, U32) for number in (-1, distance, WARP - 1))
            return self.call_for("llvm.nvvm.shfl.sync.bfly.i32", U32, everyone, bits.cast(U32), partner, last)

        if value.type is PRED:
            return word(value) != 0
        bits = value.bitcast(value.type.unsigned)
        moved = word(bits).cast(bits.type)
        return (moved | word(bits >> 32).cast(U64) << 32 if bits.type is U64 else moved).bitcast(value.type)
