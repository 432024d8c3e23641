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
        from xlacore.backends.cuda.runtime.libraries import is_found

        missing = [name for name in ("cuBLAS", "cuFFT") if not is_found(name.lower())]
        note = f" ({' and '.join(missing)} not found, so slower code stands in)" if missing else ""
        return [driver.describe(ordinal) + note for ordinal in range(self.device_count())]

    def open_devices(self, ordinals: tuple[int, ...], pool: ThreadPool) -> Devices:
        from xlacore.backends.cuda.runtime.devices import CudaDevices

        return CudaDevices(ordinals, pool)
