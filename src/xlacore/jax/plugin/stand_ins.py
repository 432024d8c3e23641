"""Stand-ins for the functions of JAX that work only on jaxlib's own CPU backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

from xlacore.jax.plugin import internals

_ALIGNMENT = 16  # jaxlib views no memory that is less aligned, and programs may count on getting a copy.


def install() -> None:
    internals.replace("jaxlib._jax", "dlpack_managed_tensor_to_buffer", _import_tensor)
    internals.replace("jax._src.api", "_check_string_compatible_sharding", _check_takes_strings)
    internals.replace("jax.experimental.colocated_python.serialization", "_get_cpu_device_map", _cpu_devices_by_id)


def _cpu_devices_by_id(original: object) -> dict[int, Any]:
    """`colocated_python` tells a CPU by its `device_kind`."""
    return {device.id: device for device in jax.devices("cpu")}


def _check_takes_strings(original: Callable[[Any], None], place: Any) -> None:
    """JAX tells the CPU by its `device_kind`. jaxlib keeps arrays of strings itself, for any backend named "cpu"."""
    devices = getattr(place, "device_set", [place])
    if not all(getattr(device, "platform", None) == "cpu" for device in devices):
        original(place)


def _import_tensor(
    original: Callable[..., Any],
    capsule: object,
    device: Any,
    stream: int | None,
    copy: bool | None = None,
    *rest: Any,
    **options: Any,
) -> Any:
    """jaxlib asks for a copy in a way that its client for plugins refuses, so this takes a view and copies that."""
    view = original(capsule, device, stream, False, *rest, **options)
    if not copy and view.unsafe_buffer_pointer() % _ALIGNMENT == 0:
        return view
    if copy is False:  # JAX looks for these words.
        raise jax.errors.JaxRuntimeError(f"is not aligned to {_ALIGNMENT} bytes.")
    with jax.ensure_compile_time_eval():
        return jax.device_put(view, view.sharding, may_alias=False)
