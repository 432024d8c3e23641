"""The GPU architectures, and PTX for them."""

from __future__ import annotations

import dataclasses

from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.codegen.target import Target
from xlacore.errors import InvalidArgumentError, ResourceExhaustedError

TRIPLE = "nvptx64-nvidia-cuda"
# Compute capabilities that LLVM knows. It ends the process on some other names, so it is given none.
CAPABILITIES = (70, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121)
ARCHITECTURES = tuple(f"sm_{capability}" for capability in CAPABILITIES)
DEFAULT_ARCHITECTURE = "sm_90"
# A kernel's eight-byte parameters: the most before PTX 8.1, and the most since.
_OLD_PARAMETERS, _MOST_PARAMETERS = 512, 4095


def target_for(architecture: str) -> Target:
    if architecture not in ARCHITECTURES:
        raise InvalidArgumentError(f"a CUDA architecture is one of {', '.join(ARCHITECTURES)}; got {architecture!r}")
    return Target(TRIPLE, architecture)


def architecture_for(capability: int) -> str:
    """The newest whose PTX a device can compile."""
    return f"sm_{max(known for known in CAPABILITIES if known <= capability)}"


def emit_ptx(module: Module) -> str:
    target, parameters = module.target, max((len(f.parameters) for f in module.functions.values()), default=0)
    if parameters > _MOST_PARAMETERS:
        raise ResourceExhaustedError(f"a GPU kernel takes at most {_MOST_PARAMETERS - 2} arrays; got {parameters - 2}")
    if parameters > _OLD_PARAMETERS and int(target.cpu[3:]) <= 90:  # Later ones start from a later version.
        target = dataclasses.replace(target, feature_string="+ptx81")
    return llvm.emit_assembly(module.text(), target)
