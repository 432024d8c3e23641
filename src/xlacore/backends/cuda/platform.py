"""NVIDIA GPUs, as a platform."""

from __future__ import annotations

from xlacore._ext.pool import ThreadPool
from xlacore.backends.cuda.runtime import driver
from xlacore.backends.devices import Devices
from xlacore.backends.platform import Platform


class CudaPlatform(Platform):
    def unavailable_reason(self) -> str | None:
        return driver.unavailable_reason()

    def device_count(self) -> int:
        return 0 if self.unavailable_reason() else len(driver.capabilities())

    def describe_devices(self) -> list[str]:
        if self.unavailable_reason():
            return []
        from xlacore.backends.cuda.runtime.libraries import NAMES, is_found, is_usable

        faults = {
            "not found": [title for name, title in NAMES.items() if not is_found(name)],
            "cannot start": [title for name, title in NAMES.items() if is_found(name) and not is_usable(name)],
        }
        told = ", ".join(f"{' and '.join(titles)} {fault}" for fault, titles in faults.items() if titles)
        note = f" ({told}, so slower code stands in)" if told else ""
        return [driver.describe(ordinal) + note for ordinal in range(self.device_count())]

    def open_devices(self, ordinals: tuple[int, ...], pool: ThreadPool) -> Devices:
        from xlacore.backends.cuda.runtime.devices import CudaDevices

        return CudaDevices(ordinals, pool)
