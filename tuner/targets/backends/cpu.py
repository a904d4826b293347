"""The CPU: the backend that every machine has."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from profiler.resources import Resources
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.support import process
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.interface import Costs, Device, Toolchain, Vendor
from tuner.targets.backends.libraries import LibraryBackend
from tuner.targets.backends.timers import HostClock


class Cpu(LibraryBackend):
    name = "cpu"
    device_kind = "CPU"
    last_resort = True
    hook = hooks.SOURCES / "cpu" / "tuner-hook-cpu.h"
    entries_file = "tuner-entries-cpu.h"
    stock_sources: Sequence[str] = ("ggml/src/ggml-cpu/ggml-cpu.c",)
    vendor = Vendor(handed=("type_traits_cpu",))
    fuses = False
    timer = HostClock()
    compiles_while_timing = False
    self_test_header = "tuner-self-test-cpu.h"
    # A trial waits for the timing.
    costs = Costs(trial=0.3, trial_on_one_core=0, test=15, operation_on_one_core=1e-10)
    compiler_advice = "CXX chooses another compiler."
    nothing_reached = "They are float32, or llama.cpp repacks them (`-- --no-repack` stops that)."
    not_reached = "llama.cpp repacks it, or does not multiply it here"

    def devices(self) -> list[Device]:
        memory = psutil.virtual_memory().total
        return [
            Device(
                self.name,
                0,
                _model_name(),
                "cpu",
                process.physical_cores(),
                memory,
                _cache_bytes(),
                platform.system(),
                "CPU",
            )
        ]

    def may_be(self, target: Target, device: Device) -> bool:
        return target.compute_units <= process.usable_cores()

    def arch_of(self, target: Target) -> str:
        """The hook names the vector instructions that llama.cpp was compiled with. One space serves them all."""
        return "cpu" if f'TUNER_CPU_ARCH "{target.arch}"' in self.hook.read_text("utf-8") else target.arch

    def threads(self, target: Target) -> int:
        return target.compute_units

    def toolchain(self, archs: Sequence[str]) -> Toolchain:
        compiler = host_compiler()
        return Toolchain(compiler, compiler, ("-DGGML_METAL=OFF",), compiler.runtime_folders)

    def resources(self, compiler_output: str) -> dict[str, Resources]:
        return {}


CPU = Cpu()


def _model_name() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _cache_bytes() -> int:
    """All level-3 caches together, where the system tells. The search space has a figure for where it does not."""
    sizes = Path("/sys/devices/system/cpu").glob("cpu*/cache/index3/size")
    caches = {size.with_name("shared_cpu_list").read_text(): int(size.read_text().rstrip("K\n")) for size in sizes}
    return sum(caches.values()) * 1024
