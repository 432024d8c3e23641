"""Runs a backend's list of passes, under the debug options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from xlacore import progress
from xlacore.errors import InternalError, InvalidArgumentError, XlaError
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.verifier import verify
from xlacore.passes.rewrite import Rule, in_every_region, rewrite_instructions

Transform = Callable[[HloModule], HloModule]
Rewrite = Callable[[HloComputation], HloComputation]


class Pass(NamedTuple):
    name: str  # In `disable_passes`, dumps and errors.
    run: Transform
    # Whether code can be generated without it, so that `disable_passes` may name it.
    optional: bool = False
    # Whether this module needs it. A pass that few programs need imports its code only in `run`.
    when: Callable[[HloModule], bool] = lambda _: True
    # What runs in its place when it is disabled.
    fallback: Transform | None = None


def on_entry(rewrite: Rewrite) -> Transform:
    """For a rewrite that goes into loops and switches by itself."""

    def run(module: HloModule) -> HloModule:
        entry = rewrite(module.entry)
        return module if entry is module.entry else HloModule(module.name, entry, module.config)

    return run


def on_each_region(rewrite: Rewrite) -> Transform:
    return on_entry(lambda entry: in_every_region(entry, rewrite))


def on_each_instruction(rule: Rule) -> Transform:
    return on_each_region(lambda region: rewrite_instructions(region, rule))


def optional_names(passes: Sequence[Pass]) -> tuple[str, ...]:
    return tuple(each.name for each in passes if each.optional)


def run_passes(module: HloModule, passes: Sequence[Pass]) -> HloModule:
    disabled, optional = set(module.config.debug_options.disable_passes), optional_names(passes)
    if unknown := disabled.difference(optional):
        raise InvalidArgumentError(f"the passes that can be skipped are {optional}; got {min(unknown)!r}")
    _inspect(module, 0, "input")
    for number, each in enumerate(passes, 1):
        progress.report(progress.Activity.OPTIMISING, (number - 1) / len(passes))
        run = each.fallback if each.name in disabled else each.run
        if run is not None and each.when(module):
            module = run(module)
            _inspect(module, number, each.name)
    progress.report(progress.Activity.GENERATING_CODE)
    return module


def _inspect(module: HloModule, number: int, name: str) -> None:
    options = module.config.debug_options
    if options.dump_to is not None:
        dump(module, f"{number}.{name}.hlo", str(module))
    if options.verify_passes:
        try:
            verify(module, allow_internal=True)
        except XlaError as error:
            raise InternalError(f"{module.name} is not valid after the pass {name}: {error}") from None


def dump(module: HloModule, suffix: str, text: str) -> None:
    """Writes one form of a module into the folder that its debug options name."""
    folder = Path(module.config.debug_options.dump_to or ".")
    name = "".join(c if c.isalnum() or c in "_-" else "_" for c in module.name[:100])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.{suffix}").write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidArgumentError(f"cannot dump to {folder}: {error.strerror}") from None
