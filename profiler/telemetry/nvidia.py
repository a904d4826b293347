"""NVIDIA's GPUs, through NVML."""

import contextlib
import time
from functools import partial

import pynvml as nvml

from profiler import Unavailable
from profiler.telemetry.sensor import Reading, number

# Bits of nvmlClocksEventReasons.
_THROTTLES = {0x20 | 0x40: "heat", 0x80: "the power supply", 0x08: "a hardware slowdown"}
_BUSY_PERCENT = 10
_RECENT_SECONDS = 0.5

_number = partial(number, unsupported=nvml.NVMLError)


class Nvml:
    def __init__(self, uuid: str) -> None:
        try:
            nvml.nvmlInit()
            self._gpu = nvml.nvmlDeviceGetHandleByUUID(uuid)
        except nvml.NVMLError as error:
            raise Unavailable(f"NVML answers: {error}.") from None

    def read(self) -> Reading:
        gpu = self._gpu
        reasons = int(_number(lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)) or 0)
        return Reading(
            utilisation=_number(lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu, factor=0.01),
            core_mhz=_number(lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)),
            memory_mhz=_number(lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM)),
            watts=_number(self._milliwatts, factor=0.001),
            celsius=_number(lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU)),
            memory_bytes=_number(lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).used),
            throttled=next((cause for bits, cause in _THROTTLES.items() if reasons & bits), ""),
            processes=self._processes(),
        )

    def _milliwatts(self) -> int:
        """From Ampere on, the plain reading is the last second's average."""
        [now] = nvml.nvmlDeviceGetFieldValues(self._gpu, [nvml.NVML_FI_DEV_POWER_INSTANT])
        return int(nvml.nvmlDeviceGetPowerUsage(self._gpu) if now.nvmlReturn else now.value.uiVal)

    def _processes(self) -> dict[int, bool]:
        found: dict[int, bool] = {}
        with contextlib.suppress(nvml.NVMLError):
            for listed in (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses):
                found |= {process.pid: False for process in listed(self._gpu)}
            if len(found) > 1:
                since = int((time.time() - _RECENT_SECONDS) * 1e6)
                used = nvml.nvmlDeviceGetProcessUtilization(self._gpu, since)
                found |= {use.pid: True for use in used if use.pid in found and use.smUtil >= _BUSY_PERCENT}
        return found
