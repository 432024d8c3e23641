"""The parameters that stand for arrays which a JAX function closes over.

JAX's `lowered.as_text()` may leave such an array out, and put a parameter marked `jax.const` ahead of the function's
own. The importer keeps that mark in the parameter's name, which snapshots and HLO text keep in turn.
"""

from __future__ import annotations

from xlacore.errors import InvalidArgumentError
from xlacore.shape import ProgramShape

NAME_PREFIX = "jax_closed_over_"


def require_constants(signature: ProgramShape) -> None:
    """Refuses a program that lacks its constants, where its caller would take its parameters for the function's."""
    named = zip(signature.parameter_names, signature.parameters, strict=True)
    if missing := [str(shape) for name, shape in named if name.startswith(NAME_PREFIX)]:
        raise InvalidArgumentError(
            f"the program lacks its constants: JAX left out {len(missing)} array(s) that the function closes over "
            f"({', '.join(missing):.100}), and made them parameters marked jax.const. To keep them, export "
            "jax.export.export(jax.jit(function, keep_unused=True))(*arguments).mlir_module()"
        )
