"""Drops the tokens from a program's signature, where callers have nothing to pass or get for them.

The ops are imported only for a program that has such tokens, since one that is loaded from the cache may need none.
"""

from __future__ import annotations

from collections.abc import Iterator

from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.shape import Shape


def _has_token(shape: Shape) -> bool:
    return shape.is_token or any(map(_has_token, shape.elements))


def shape_without_tokens(shape: Shape) -> Shape:
    if not _has_token(shape):
        return shape
    from xlacore.hlo.ops.rules import bare_or_tuple

    return bare_or_tuple([shape_without_tokens(element) for element in shape.elements if not element.is_token])


def without_tokens(entry: HloComputation) -> HloComputation:
    """`entry` with no token among its parameters or results. Its effects keep their order without them."""
    if not any(map(_has_token, (*entry.program_shape.parameters, entry.program_shape.result))):
        return entry
    from xlacore.hlo.ops import make

    parameters: list[Instruction] = []
    replaced = {}
    for old in entry.parameters:
        if old.shape.is_token:
            replaced[old] = make("after-all")
            continue
        changes = {"number": len(parameters), "shape": shape_without_tokens(old["shape"])}
        parameters.append(make("parameter", **{**old.attributes, **changes}))
        replaced[old] = _restore_tokens(parameters[-1], old.shape)
    remap(entry.instructions, replaced)
    root = _strip_tokens(replaced[entry.root])
    return HloComputation.reaching(entry.name, parameters, root, [replaced[effect] for effect in entry.effects])


def _strip_tokens(value: Instruction) -> Instruction:
    if not _has_token(value.shape):
        return value
    from xlacore.hlo.compose import elements, variadic

    return variadic([_strip_tokens(element) for element in elements(value) if not element.shape.is_token])


def _restore_tokens(value: Instruction, shape: Shape) -> Instruction:
    if not _has_token(shape):
        return value
    from xlacore.hlo.compose import unpack
    from xlacore.hlo.ops import make

    data: Iterator[Instruction] = iter(unpack(value, sum(not element.is_token for element in shape.elements)))
    return make("tuple", *(make("after-all") if e.is_token else _restore_tokens(next(data), e) for e in shape.elements))
