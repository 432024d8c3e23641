"""Tuples, lists, dicts, named tuples and dataclasses, taken apart into their leaves and put together again."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

# None for a leaf; otherwise a container's type, its keys or fields, and the structures of its children.
Structure = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(node: Any) -> Structure:
        kind = type(node)
        if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return kind, None, tuple(map(visit, node))
        if kind is dict:
            return kind, tuple(node), tuple(map(visit, node.values()))
        if dataclasses.is_dataclass(kind):
            names = tuple(field.name for field in dataclasses.fields(kind))
            return kind, names, tuple(visit(getattr(node, name)) for name in names)
        leaves.append(node)
        return None

    return leaves, visit(tree)


def builder(structure: Structure) -> Callable[[list[Any]], Any] | None:
    """What makes such a tree of its leaves; None for a lone leaf."""
    if structure is None:
        return None
    kind, _, children = structure
    return kind if kind in (tuple, list) and not any(children) else lambda leaves: unflatten(structure, iter(leaves))


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, structures = structure
    children = [unflatten(child, leaves) for child in structures]
    if keys is None:
        return getattr(kind, "_make", kind)(children)
    if kind is dict:
        return dict(zip(keys, children, strict=True))
    node: Any = object.__new__(kind)  # Its `__post_init__` has run already, or would not know a stand-in.
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(node, name, child)
    return node
