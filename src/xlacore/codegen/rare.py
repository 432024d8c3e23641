"""Paths that few arguments take, kept out of the way of the usual ones."""

from __future__ import annotations

from collections.abc import Callable

from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.routines import require_routine
from xlacore.codegen.values import Value, select
from xlacore.element_type import PRED, S64


def replace_where(mask: Value, usual: Value, compute: Callable[[], Value], unlikely: bool = True) -> Value:
    """The usual value, but the lanes of the mask take what `compute` gives. It runs only if there are any."""
    result = Variable(usual.spread(max(usual.lanes, mask.lanes)))
    with mask.function.when(mask.any(), unlikely):
        result.set(select(mask, compute(), usual))
    return result.get()


def replace_by_call(mask: Value, usual: Value, name: str, body: Callable[[Value], Value], x: Value) -> Value:
    """Like `replace_where`, for a long function from one scalar to its own type, which becomes a named routine."""
    function, element_type, lanes = x.function, x.type, x.lanes
    name = f"xlacore_{name}_{element_type}"
    name_for_lanes = f"{name}_lanes"

    def define(module: Module, linkage: str) -> None:
        scalar = module.function(name, [element_type], element_type, linkage)
        scalar.return_(body(scalar.parameters[0]))
        looping = module.function(name_for_lanes, [PointerTo(element_type), PointerTo(PRED), S64], None, linkage)
        slots, wanted, count = looping.parameters
        with looping.loop(0, count, at_least_once=True) as lane, looping.when((wanted + lane).load()):
            (slots + lane).store(looping.call_for(name, element_type, (slots + lane).load()))

    def call() -> Value:
        if lanes == 1:
            return function.call_for(name, element_type, x)
        slots, wanted = function.stack(element_type, lanes), function.stack(PRED, lanes)
        slots.store(x)
        wanted.store(mask)
        function.call(name_for_lanes, slots, wanted, function.constant(lanes, S64))
        return slots.load(lanes)

    require_routine(function.module, name, define)
    return replace_where(mask, usual, call)
