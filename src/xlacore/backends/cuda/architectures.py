"""The GPU architectures."""

from __future__ import annotations

# Compute capabilities that LLVM knows. It ends the process on some other names, so it is given none.
CAPABILITIES = (70, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121)
ARCHITECTURES = tuple(f"sm_{capability}" for capability in CAPABILITIES)
DEFAULT_ARCHITECTURE = "sm_90"


def architecture_for(capability: int) -> str:
    """The newest whose PTX a device can compile."""
    return f"sm_{max(known for known in CAPABILITIES if known <= capability)}"
