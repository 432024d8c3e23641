"""PTX for a GPU architecture."""

from __future__ import annotations

import dataclasses
import re

from xlacore.backends.cuda.architectures import ARCHITECTURES
from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.codegen.target import Target
from xlacore.errors import InvalidArgumentError, ResourceExhaustedError

TRIPLE = "nvptx64-nvidia-cuda"
# A kernel's eight-byte parameters: the most before PTX 8.1, and the most since.
_OLD_PARAMETERS, _MOST_PARAMETERS = 512, 4095
_SIGN_CHANGE = re.compile(r"\t(neg|abs)\.b?f(16|32|64)(x2)?(\s[^;]+);")


def target_for(architecture: str) -> Target:
    if architecture not in ARCHITECTURES:
        raise InvalidArgumentError(f"a CUDA architecture is one of {', '.join(ARCHITECTURES)}; got {architecture!r}")
    return Target(TRIPLE, architecture)


def emit_ptx(module: Module) -> str:
    target, parameters = module.target, max((len(f.parameters) for f in module.functions.values()), default=0)
    if parameters > _MOST_PARAMETERS:
        raise ResourceExhaustedError(f"a GPU kernel takes at most {_MOST_PARAMETERS - 2} arrays; got {parameters - 2}")
    if parameters > _OLD_PARAMETERS and int(target.cpu[3:]) <= 90:  # Later ones start from a later version.
        target = dataclasses.replace(target, feature_string="+ptx81")
    return keeping_nans(llvm.emit_assembly(module.text(), target))


def keeping_nans(ptx: str) -> str:
    """With signs changed by integer instructions. PTX's `neg` and `abs` may turn a NaN into any other.

    LLVM makes those of any code that flips or clears a float's sign, so this cannot be done before it.
    """

    def as_bits(change: re.Match[str]) -> str:
        name, width, is_pair, operands = change.groups()
        bits, signs = (32, 0x80008000) if is_pair else (int(width), 1 << int(width) - 1)
        opcode, mask = ("xor", signs) if name == "neg" else ("and", (1 << bits) - 1 - signs)
        return f"\t{opcode}.b{bits}{operands}, {mask:#x};"

    return _SIGN_CHANGE.sub(as_bits, ptx)
