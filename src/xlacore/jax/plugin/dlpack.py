"""`jax.dlpack.from_dlpack` with a copy. jaxlib asks for one in a way that its own client for plugins refuses."""

from __future__ import annotations

from typing import Any

import jax

from xlacore.jax import internals

_ALIGNMENT = 16  # jaxlib views no memory that is less aligned, and programs may count on getting a copy.


def import_tensor(capsule: object, device: Any, stream: int | None, copy: bool | None, *rest: Any) -> Any:
    """Stands in for jaxlib's function: it takes a view, and copies that."""
    view = internals.import_dlpack(capsule, device, stream, False, *rest)
    if not copy and view.unsafe_buffer_pointer() % _ALIGNMENT == 0:
        return view
    if copy is False:  # JAX looks for these words.
        raise jax.errors.JaxRuntimeError(f"is not aligned to {_ALIGNMENT} bytes.")
    with jax.ensure_compile_time_eval():
        return jax.device_put(view, view.sharding, may_alias=False)
