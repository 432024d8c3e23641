"""The ways of adding a product to a sum, and the joining of narrow factors two to a word."""

from __future__ import annotations

import enum

from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, llvm_type, multiply_add
from xlacore.element_type import BF16, F32, S8, S16, S32, U8, U16, U32, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term

# bf16 numbers of at least 2^-56 end at 2^-63 or above, so no sum of their products can be subnormal.
_LEAST_SAFE_BF16 = (127 - 56) << 7
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class Product(enum.Enum):
    FUSED = enum.auto()
    ROUNDED = enum.auto()
    LOGICAL = enum.auto()
    S16_PAIRS = enum.auto()
    BF16_PAIRS = enum.auto()
    # One instruction for both, which treats subnormals as zero. It is used only where there can be none.
    NORMAL_BF16_PAIRS = enum.auto()


def pairing(operand: ElementType, total: ElementType, target: Target) -> Product | None:
    """How the target multiplies two terms at once, if it does so faster than one after the other."""
    if target.is_x86 and operand in (S8, U8, S16) and total is S32:
        return Product.S16_PAIRS
    if operand is BF16 and total is F32 and {"avx512bf16", "avx512vl"} <= target.features:
        return Product.BF16_PAIRS if target.cpu.startswith("znver") else None
    return None


def in_pairs(operand: Instruction, dimension: int) -> Instruction:
    """Neighbours along a dimension of even size, as the halves of words that have the type of their sum."""
    size, is_float = operand.shape.dimensions[dimension], operand.shape.element_type is BF16
    halves = []
    for first in (0, 1):
        half = compose.slice_in_dim(operand, first, size, dimension, 2)
        bits = make("bitcast-convert", half, element_type=U16) if is_float else compose.convert(half, U16)
        halves.append(Term(compose.convert(bits, U32)))
    return make("bitcast-convert", (halves[0] | halves[1] << 16).instruction, element_type=F32 if is_float else S32)


def has_tiny_half(words: Value) -> Value:
    """Whether any bf16 in these pairs could lead to a subnormal."""
    return ((words.bitcast(U16) & 0x7FFF) - 1 < _LEAST_SAFE_BF16 - 1).any()


def add(a: Value, b: Value, product: Product) -> Value:
    return a | b if product is Product.LOGICAL else a + b


def add_product(total: Value, a: Value, b: Value, product: Product) -> Value:
    function, lanes = total.function, total.lanes
    is_register = 4 <= lanes <= function.target.lanes(total.type)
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
