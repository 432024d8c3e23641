"""Gathers functions into modules that LLVM can take side by side, and that link into one library."""

from __future__ import annotations

import re
from collections.abc import Iterable

from xlacore.codegen.function import Function, Module, needs_optimising

_LOCAL_LINKAGE = re.compile("^define (internal|private)")
_SYMBOL = re.compile(r"@([\w.$\-]+)")


class Part:
    """Functions from modules like the first. It declares just what they use, so that parts stay small."""

    def __init__(self, like: Module) -> None:
        self.effort = 0
        self.is_cold = True  # Whether all its functions are.
        self._like = like
        self._definitions: dict[str, str] = {}
        self._used: dict[str, str] = {}

    def add(self, module: Module, functions: Iterable[Function], is_divided: bool = False) -> None:
        """If the module `is_divided`, other parts hold the rest of its functions."""
        for function in functions:
            text = function.text()
            self._definitions[function.name] = _LOCAL_LINKAGE.sub("define hidden", text, 1) if is_divided else text
            self.effort += function.effort()
            self.is_cold &= function.is_cold
            for name in set(_SYMBOL.findall(text)):
                own = module.functions.get(name)
                self._used[name] = f"declare hidden {own.signature}" if own else module.globals[name]

    def level(self) -> int:
        """Of LLVM's optimisation."""
        texts = self._definitions.values()
        return 0 if self.is_cold and not any(needs_optimising(text, self._like.target) for text in texts) else 2

    def text(self) -> str:
        used = [self._used[name] for name in sorted(self._used.keys() - self._definitions.keys())]
        return self._like.around([*used, *self._definitions.values()])


def split(module: Module, least: int, most: int) -> list[Part]:
    """The module as parts of about `most` effort. Cold functions go apart, if they have the `least` that pays."""
    functions = list(module.functions.values())
    cold = [function for function in functions if function.is_cold]
    if len(cold) == len(functions) or sum(map(Function.effort, cold)) < least // 4:
        groups = [functions]
    else:
        groups = [cold, [function for function in functions if not function.is_cold]]
    parts: list[Part] = []
    for group in groups:
        for number, function in enumerate(group):
            if not number or parts[-1].effort + function.effort() > most:
                parts.append(Part(module))
            parts[-1].add(module, [function], is_divided=True)
    return parts
