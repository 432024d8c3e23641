"""The ways of adding a product to a sum, and the joining of narrow factors two or four to a word."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterator

from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, llvm_type, multiply_add
from xlacore.element_type import BF16, F32, S8, S16, S32, U8, U16, U32, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term

# bf16 numbers of at least 2^-56 end at 2^-63 or above, so no sum of their products can be subnormal.
_LEAST_SAFE_BF16 = (127 - 56) << 7
FLIPPED_ZEROS = 0x80808080 - (1 << 32)  # Four bytes with only their top bits set, as an s32.
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class Product(enum.Enum):
    FUSED = enum.auto()
    ROUNDED = enum.auto()
    LOGICAL = enum.auto()
    S16_PAIRS = enum.auto()
    BF16_PAIRS = enum.auto()
    # One instruction for both, which treats subnormals as zero. It is used only where there can be none.
    NORMAL_BF16_PAIRS = enum.auto()
    S8_QUADS = enum.auto()
    U8_QUADS = enum.auto()
    # x86 multiplies only signed by unsigned bytes. So rhs has its top bits flipped, which moves it by 128 to the other
    # kind, and the product of lhs with zeros that are flipped likewise is subtracted from the sums.
    BIASED_S8_QUADS = enum.auto()
    BIASED_U8_QUADS = enum.auto()

    @property
    def factors_in_word(self) -> int:
        return 4 if self.name.endswith("QUADS") else 2 if self.name.endswith("PAIRS") else 1

    @property
    def is_biased(self) -> bool:
        return self.name.startswith("BIASED")


def joined_products(operand: ElementType, total: ElementType, target: Target) -> Iterator[Product]:
    """The ways in which the target multiplies several terms at once, faster than one after the other. Best first."""
    if operand in (S8, U8) and total is S32:
        if "avx512vnni" in target.features if target.has_avx512 else "avxvnni" in target.features:
            yield Product.BIASED_S8_QUADS if operand is S8 else Product.BIASED_U8_QUADS
        if "dotprod" in target.features:
            yield Product.S8_QUADS if operand is S8 else Product.U8_QUADS
    if target.is_x86 and operand in (S8, U8, S16) and total is S32:
        yield Product.S16_PAIRS
    has_bf16 = {"avx512bf16", "avx512vl"} <= target.features and target.cpu.startswith("znver")
    if operand is BF16 and total is F32 and has_bf16:
        yield Product.BF16_PAIRS


def in_words(operand: Instruction, dimension: int, product: Product, is_rhs: bool) -> Instruction:
    """Neighbours along a dimension, as the parts of words that have the type of their sum."""
    size, is_float = operand.shape.dimensions[dimension], operand.shape.element_type is BF16
    count, parts = product.factors_in_word, []
    part_type = U16 if count == 2 else U8
    for first in range(count):
        part = compose.slice_in_dim(operand, first, size, dimension, count)
        bits = make("bitcast-convert", part, element_type=U16) if is_float else compose.convert(part, part_type)
        parts.append(Term(compose.convert(bits, U32)) << first * part_type.bits)
    words = functools.reduce(operator.or_, parts).bitcast(F32 if is_float else S32)
    return (words ^ FLIPPED_ZEROS if is_rhs and product.is_biased else words).instruction


def has_tiny_half(words: Value) -> Value:
    """Whether any bf16 in these pairs could lead to a subnormal."""
    return ((words.bitcast(U16) & 0x7FFF) - 1 < _LEAST_SAFE_BF16 - 1).any()


def add(a: Value, b: Value, product: Product) -> Value:
    return a | b if product is Product.LOGICAL else a + b


def add_product(total: Value, a: Value, b: Value, product: Product) -> Value:
    function, lanes = total.function, total.lanes
    is_register = 4 <= lanes <= function.target.lanes(total.type)
    if product.factors_in_word == 4:
        return _add_quads(total, a, b, product, is_register)
    match product:
        case Product.FUSED:
            return multiply_add(a, b, total)
        case Product.ROUNDED:
            return total + a * b
        case Product.LOGICAL:
            return total | a & b
        case Product.S16_PAIRS if is_register:
            return total + function.intrinsic(f"llvm.x86.{_PMADDWD[lanes]}", S32, lanes, a.bitcast(S16), b.bitcast(S16))
        case Product.S16_PAIRS:
            return total + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16)
        case Product.NORMAL_BF16_PAIRS if is_register:
            name, pairs = f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", f"<{2 * lanes} x bfloat>"
            function.module.declare(name, llvm_type(F32, lanes), [total.llvm_type, pairs, pairs])
            halves = ", ".join(f"{pairs} {function.place(f'bitcast {x.typed} to {pairs}', (x,))[0]}" for x in (a, b))
            return function.ordered(f"call {total.llvm_type} @{name}({total.typed}, {halves})", F32, lanes)
    a, b = a.bitcast(U32), b.bitcast(U32)
    total = multiply_add((a & 0xFFFF0000).bitcast(F32), (b & 0xFFFF0000).bitcast(F32), total)
    return multiply_add((a << 16).bitcast(F32), (b << 16).bitcast(F32), total)


def _add_quads(total: Value, a: Value, b: Value, product: Product, is_register: bool) -> Value:
    left = S8 if product in (Product.S8_QUADS, Product.BIASED_S8_QUADS) else U8
    right = {S8: U8, U8: S8}[left] if product.is_biased else left
    if not is_register:
        for shift in range(0, 32, 8):
            total += (a >> shift).cast(left).cast(S32) * (b >> shift).cast(right).cast(S32)
        return total
    a, b = a.bitcast(left), b.bitcast(right)
    if product.is_biased:
        name, (a, b) = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", (a, b) if left is U8 else (b, a)
    else:
        name = f"llvm.aarch64.neon.{'s' if left is S8 else 'u'}dot.v4i32.v16i8"
    return total.function.intrinsic(name, S32, total.lanes, total, a, b)
