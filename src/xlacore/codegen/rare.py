"""Paths that few arguments take, kept out of the way of the usual ones."""

from __future__ import annotations

from collections.abc import Callable

from xlacore.codegen.memory import Variable
from xlacore.codegen.values import Value, select
from xlacore.element_type import PRED


def replace_where(mask: Value, usual: Value, compute: Callable[[], Value], unlikely: bool = True) -> Value:
    """The usual value, but the lanes of the mask take what `compute` gives. It runs only if there are any."""
    result = Variable(usual.spread(max(usual.lanes, mask.lanes)))
    with mask.function.when(mask.any(), unlikely):
        result.set(select(mask, compute(), usual))
    return result.get()


def replace_by_call(mask: Value, usual: Value, name: str, body: Callable[[Value], Value], x: Value) -> Value:
    """Like `replace_where`, for a long function of one scalar. Each module holds its code once, under the name."""
    function, lanes = x.function, x.lanes
    name = f"xlacore_{name}_{x.type}"
    if name not in function.module.functions:
        callee = function.module.function(name, [x.type], usual.type, prefix="private")
        callee.return_(body(callee.parameters[0]))

    def call_in_lanes() -> Value:
        if lanes == 1:
            return function.call_for(name, usual.type, x)
        wanted, slots = function.stack(PRED, lanes), function.stack(x.type, lanes)
        wanted.store(mask)
        slots.store(x)
        with function.loop(0, lanes) as lane, function.when((wanted + lane).load()):
            (slots + lane).store(function.call_for(name, usual.type, (slots + lane).load()))
        return slots.load(lanes)

    return replace_where(mask, usual, call_in_lanes)
