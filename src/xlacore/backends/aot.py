"""The options and results of compiling ahead of time."""

from __future__ import annotations

import re
from dataclasses import dataclass

from xlacore.errors import InvalidArgumentError
from xlacore.hlo.config import DebugOptions

# The keywords of C and C++, and the names that a header or an object needs for itself.
_RESERVED = r"""(?x)
    alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char(8|16|32)_t|class|compl|concept
    |const|const_cast|consteval|constexpr|constinit|continue|co_(await|return|yield)|decltype|default|delete|do|double
    |dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new
    |noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict
    |return|short|signed|sizeof|static|static_assert|static_cast|struct|switch|template|this|thread_local|throw|true
    |try|typedef|typeid|typename|typeof|typeof_unqual|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor
    |xor_eq|main|std|linux|unix|NULL|size_t|mem(cpy|move|set)|bzero|xlacore_(task|parallel_for)|XLACORE_\w+
    |u?int\w*_t|U?INT\w*_(MIN|MAX|C)|_[_A-Z]\w*
"""


def require_c_name(role: str, name: object) -> None:
    """Refuses a name that a function cannot have in both C and C++."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise InvalidArgumentError(f"the name of {role} must be a C identifier; got {name!r}")
    if re.fullmatch(_RESERVED, name):
        raise InvalidArgumentError(f"the name of {role} must be a C identifier that is not reserved; got {name!r}")


@dataclass(frozen=True)
class AotCompilationOptions:
    """The target. By default it is this host's triple, with its portable baseline processor."""

    triple: str | None = None
    cpu: str | None = None
    features: str | None = None
    relocation_model: str | None = None
    debug_options: DebugOptions | None = None


@dataclass(frozen=True)
class AotCompilationResult:
    """The contents of an object file and of its header, and the bytes that a caller must provide."""

    object_file_data: bytes
    header: str
    buffer_sizes: tuple[int, ...]  # The arguments' leaves, then the results'.
    scratch_size: int

    def __repr__(self) -> str:
        sizes = f"{len(self.object_file_data):,} bytes, which need {self.scratch_size:,} of scratch"
        return f"<{type(self).__name__} {sizes}>"
