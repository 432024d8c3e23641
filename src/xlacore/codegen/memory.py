"""Pointers, and the loads and stores through them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlacore.codegen.values import Value, llvm_type, mangled, pack, select
from xlacore.element_type import F32, F64, PRED, S32, S64, U8, ElementType

if TYPE_CHECKING:
    from xlacore.codegen.function import Function, Scope


def _hidden(mask: Value) -> Value:
    """An equal mask, of whose lanes LLVM knows nothing."""
    zero = mask.function.table(".zero", [0], U8)
    return mask ^ (mask.function.pure(f"load volatile i8, {zero.typed}", U8, 1) != 0)


class Pointer:
    """The address of elements of one type; `pointer + n` is n elements further. A pred takes one byte."""

    __slots__ = ("function", "is_read_only", "scope", "space", "text", "type")

    def __init__(
        self,
        function: Function,
        element_type: ElementType,
        text: str,
        scope: Scope,
        space: int = 0,
        is_read_only: bool = False,
    ) -> None:
        self.function = function
        self.type = element_type
        self.text = text
        self.scope = scope
        self.space = space
        self.is_read_only = is_read_only

    @property
    def llvm_type(self) -> str:
        return f"ptr addrspace({self.space})" if self.space else "ptr"

    @property
    def typed(self) -> str:
        return f"{self.llvm_type} {self.text}" if self.space else "ptr " + self.text

    @property
    def _stored(self) -> ElementType:
        return U8 if self.type is PRED else self.type

    @property
    def _alignment(self) -> int:
        return min(self.type.itemsize, self.function.module.most_alignment)

    def to(self, element_type: ElementType) -> Pointer:
        """The same address, holding another type."""
        return Pointer(self.function, element_type, self.text, self.scope, self.space, self.is_read_only)

    def read_only(self) -> Pointer:
        """Promises that whatever is loaded through this does not change before the current scope ends.

        Equal loads are then made once, and leave the loops that they do not depend on.
        """
        return Pointer(self.function, self.type, self.text, self.function.scope, self.space, True)

    def __add__(self, offset: Value | int) -> Pointer:
        if (offset.constant if isinstance(offset, Value) else offset) == 0:
            return self
        amount = offset.cast(S64) if isinstance(offset, Value) else self.function.constant(offset, S64)
        text = f"getelementptr {llvm_type(self._stored)}, {self.typed}, {amount.typed}"
        name, scope = self.function.place(text, (self, amount))
        return Pointer(self.function, self.type, name, scope, self.space, self.is_read_only)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        """The other pointer where the scalar condition holds, and else this one."""
        text = f"select {condition.typed}, {other.typed}, {self.typed}"
        name, scope = self.function.place(text, (self, other, condition))
        return Pointer(self.function, self.type, name, scope, self.space, self.is_read_only)

    def address(self) -> Value:
        return self.function.pure(f"ptrtoint {self.typed} to i64", S64, 1, self)

    def _read(self, text: str, lanes: int, *operands: Value | Pointer) -> Value:
        if self.is_read_only:
            value = self.function.pure(text, self._stored, lanes, self, *operands)
        else:
            value = self.function.ordered(text, self._stored, lanes)
        return value != 0 if self.type is PRED else value

    def _masked(self, name: str, result: str, address: str, *arguments: Value | str) -> str:
        """The call of a masked intrinsic, where "@" among the arguments stands for the address."""
        address_type, address_name = address.rsplit(" ", 1)
        types = [a.llvm_type if isinstance(a, Value) else address_type for a in arguments]
        self.function.module.declare(f"llvm.masked.{name}", result, types)
        aligned = f"{address_type} align {self._alignment} {address_name}"
        listed = ", ".join(a.typed if isinstance(a, Value) else aligned for a in arguments)
        return f"call {result} @llvm.masked.{name}({listed})"

    def load(self, lanes: int = 1, mask: Value | None = None, alignment: int | None = None) -> Value:
        """Consecutive elements. Lanes that the mask leaves out touch no memory, and are zero."""
        result = llvm_type(self._stored, lanes)
        if mask is None:
            return self._read(f"load {result}, {self.typed}, align {alignment or self._alignment}", lanes)
        if mask.lanes == 1:
            return self.unless(~mask, self.function.zeros(self.type, self.space)).load(lanes)
        if "avx" in self.function.target.features and not self.function.target.has_avx512:
            # LLVM 22 drops the mask from the half of a wide load in which it knows every lane to be off.
            mask = _hidden(mask)
        name = f"load.{mangled(self._stored, lanes)}.p{self.space}"
        zero = self.function.constant(0, self._stored, lanes)
        return self._read(self._masked(name, result, self.typed, "@", mask, zero), lanes, mask)

    def store(
        self, value: Value, mask: Value | None = None, alignment: int | None = None, streaming: bool = False
    ) -> None:
        """Writes consecutive elements. A streaming store bypasses the cache, and needs its full alignment."""
        value = value.cast(U8) if self.type is PRED else value
        if mask is None:
            hint = ", !nontemporal !{i32 1}" if streaming else ""
            self.function.write(f"store {value.typed}, {self.typed}, align {alignment or self._alignment}{hint}")
        elif mask.lanes == 1:
            with self.function.when(mask):
                self.to(value.type).store(value, None, alignment, streaming)
        else:
            if self.function.target.has_avx512 and value.type not in (F32, F64):
                # LLVM 22 turns a narrowing store whose mask it knows to have one lane into a store of the wide type.
                mask = _hidden(mask)
            name = f"store.{mangled(self._stored, mask.lanes)}.p{self.space}"
            self.function.write(self._masked(name, "void", self.typed, value.spread(mask.lanes), "@", mask))

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        """The element at each lane's offset. Lanes that the mask leaves out are zero."""
        lanes = offsets.lanes
        if lanes == 1:
            return (self + offsets).load(1, mask)
        if not (self.function.target.has_avx512 and self.type.itemsize >= 4):
            # Without an instruction for it, LLVM would branch on each lane. Element 0 always exists.
            safe = offsets if mask is None else select(mask, offsets, 0)
            value = pack([(self + safe.lane(lane)).load() for lane in range(lanes)])
            return value if mask is None else select(mask, value, 0)
        mask = (self.function.constant(True, PRED) if mask is None else mask).spread(lanes)
        addresses, _ = self.function.place(
            f"getelementptr {llvm_type(self.type)}, {self.typed}, {offsets.typed}", (self, offsets)
        )
        name = f"gather.{mangled(self.type, lanes)}.v{lanes}p{self.space}"
        zero = self.function.constant(0, self.type, lanes)
        vector = f"<{lanes} x {self.llvm_type}> {addresses}"
        return self._read(self._masked(name, zero.llvm_type, vector, "@", mask, zero), lanes, offsets, mask)

    def load_pointer(self, element_type: ElementType = U8) -> Pointer:
        """The pointer stored at this address."""
        return Pointer(
            self.function, element_type, self.function.define(f"load ptr, {self.typed}"), self.function.scope
        )

    def store_pointer(self, pointer: Pointer) -> None:
        self.function.write(f"store {pointer.typed}, {self.typed}")

    def copy_from(self, source: Pointer, count: Value | int) -> None:
        """Copies elements from memory that does not overlap."""
        function = self.function
        size = function.constant(self.type.itemsize, S64) * count
        name = f"llvm.memcpy.p{self.space}.p{source.space}.i64"
        function.call(name, self, source, size, function.constant(False, PRED))

    def prefetch(self, for_writing: bool = False, locality: int = 3) -> None:
        """Hints that this address, which need not be valid, is wanted soon: locality 3 is the nearest cache."""
        if self.text not in self.function.scope.prefetched:
            self.function.scope.prefetched.add(self.text)
            hints = (self.function.constant(number, S32) for number in (for_writing, locality, 1))
            self.function.call(f"llvm.prefetch.p{self.space}", self, *hints)
