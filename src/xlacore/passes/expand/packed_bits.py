"""Bitcasts to and from pred and the types under 8 bits, as shifts. The first element is in the lowest bits."""

from __future__ import annotations

import functools
import operator

from xlacore.element_type import PRED, U8, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.elementwise import bitcast_width
from xlacore.hlo.term import Term


def expand_bitcast(bitcast: Instruction) -> Instruction | None:
    """What is left are bitcasts between small types of one width, and between types of whole bytes."""
    x, target = Term(bitcast.operands[0]), bitcast.shape.element_type
    before, after = bitcast_width(x.element_type), bitcast_width(target)
    if x.element_type is target:
        return x.instruction
    if before == after and PRED not in (x.element_type, target):
        return None
    words = _as_words(x)
    if after < before:
        words = words.reshape([*x.shape.dimensions, 1])
        shifts = Term(compose.iota(words.element_type, [before // after])) * after
        words = words >> shifts & (1 << after) - 1
    elif after > before:
        fields = (words[..., k].astype(target.storage) << k * before for k in range(after // before))
        words = functools.reduce(operator.or_, fields)
    return _from_words(words, target).instruction


def _as_words(x: Term) -> Term:
    """The bits of each element, as an unsigned number of at least a byte."""
    own = x.element_type
    return x.astype(U8) if own is PRED else x.bitcast(own.unsigned).astype(own.storage)


def _from_words(words: Term, target: ElementType) -> Term:
    return words != 0 if target is PRED else words.astype(target.unsigned).bitcast(target)
