"""Any GPU, through llama.cpp's Vulkan backend. A kernel there is a shader, its own or ours, with its constants."""

import dataclasses
import re
import sys
from collections.abc import Mapping, Sequence

from profiler import Unavailable
from profiler.resources import Resources
from profiler.telemetry.amd import Adlx, AmdSmi
from profiler.telemetry.nvidia import Nvml
from profiler.telemetry.sensor import Sensor
from profiler.tracing.native import LAYERS
from profiler.tracing.tools import CounterTool
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.support.errors import TunerError
from tuner.targets import vulkan_sdk
from tuner.targets.backends import vulkan_devices
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.gpu import Offloading
from tuner.targets.backends.interface import Costs, Device, Instruments, Toolchain, TracerRecipe
from tuner.targets.backends.timers import Timestamps
from tuner.targets.solvers import vulkan as solvers
from tuner.targets.solvers.vulkan_own import READ_KERNEL

# As tuner-vulkan-device.h begins a target's architecture.
_FAMILY = re.compile(r"(?:amd_)?(rdna[234]|nvidia|intel|software)_")
_MATRICES = re.compile(r"_cm(\d)$")
# Their cooperative matrices do not have 16 rows, or llama.cpp avoids a fault of their compiler.
_WITHOUT_MATRIX_ATTENTION = "software", "intel", "nvidia_turing"


class Vulkan(Offloading):
    name = "vulkan"
    device_kind = "Vulkan device"
    any_vendor = True
    hook = hooks.SOURCES / "vulkan" / "tuner-hook-vulkan.h"
    entries_file = "tuner-entries-vulkan.h"
    stock_sources: Sequence[str] = (f"{solvers.FOLDER}/ggml-vulkan.cpp",)
    fuses = False
    stock_sums_in_half = True
    timer = Timestamps()
    read_kernel = READ_KERNEL
    self_test_header = None
    device_variables = ("GGML_VK_VISIBLE_DEVICES", "GGML_VK_DISABLE_", "GGML_VK_FORCE_")
    driver_compiles = True
    costs = Costs(trial=0.1, trial_on_one_core=1.3, test=20)
    compiler_advice = "VULKAN_SDK chooses another glslc."
    direct_launches: Mapping[str, str] = {}

    @property
    def instruments(self) -> Instruments:
        return self

    def devices(self) -> list[Device]:
        return vulkan_devices.devices()

    def notes(self) -> list[str]:
        return vulkan_devices.notes()

    def selection(self, device: Device) -> dict[str, str]:
        """llama.cpp passes over a software device unless it is named."""
        return super().selection(device) | (dict(device.pin) if device.software else {})

    def timer_for(self, device: Device) -> Timestamps:
        return Timestamps(sleeps=not device.software)

    def arch_of(self, target: Target) -> str:
        if target.arch.startswith("vulkan_"):
            return target.arch
        return f"vulkan_{family[1]}" if (family := _FAMILY.match(target.arch)) else vulkan_devices.OTHER

    def may_be(self, target: Target, device: Device) -> bool:
        """Intel's drivers do not tell the compute units, which llama.cpp looks up."""
        told = device.arch != "vulkan_intel"
        return self.arch_of(target) == device.arch and (target.compute_units == device.compute_units or not told)

    def facts(self, target: Target) -> dict[str, int]:
        if not (found := _MATRICES.search(target.arch)):
            return {}
        attends = found[1] != "0" and not target.arch.startswith(_WITHOUT_MATRIX_ATTENTION)
        return {"matrices_version": int(found[1]), "matrix_attention": int(attends)}

    def toolchain(self, archs: Sequence[str]) -> Toolchain:
        sdk, host = vulkan_sdk.find(), host_compiler()
        roots = (f"-D{package}_ROOT={sdk.root.as_posix()}" for package in ("Vulkan", "SPIRV-Headers"))
        options = "-DGGML_VULKAN=ON", f"-DVulkan_GLSLC_EXECUTABLE={sdk.glslc.as_posix()}", *roots
        kernels = dataclasses.replace(host, version=f"{sdk.version} and {host.version}")
        return Toolchain(kernels, host, options, host.runtime_folders)

    def resources(self, compiler_output: str) -> dict[str, Resources]:
        """Only the driver knows them, and tells the tracer."""
        return {}

    def tracer(self) -> TracerRecipe:
        try:
            includes = vulkan_sdk.find().include, *hooks.header_folders()
        except TunerError as error:
            raise Unavailable(str(error)) from None
        host, named = host_compiler(), {"GGML_VK_DEBUG_MARKERS": "1"}
        return TracerRecipe("vulkan.cpp", host, includes, LAYERS, library_folders=host.runtime_folders, env=named)

    def vendor_tracer(self) -> None:
        return None

    def counter_tool(self) -> CounterTool:
        raise Unavailable("No tool reads them for Vulkan's dispatches.")

    def sensor(self, device: Device) -> Sensor:
        if device.arch == vulkan_devices.NVIDIA:
            return Nvml(device.address)
        if not device.arch.startswith("vulkan_rdna"):
            raise Unavailable(f"The tuner has no sensor for {device.name}.")
        return Adlx(device.name) if sys.platform == "win32" else AmdSmi(device.address)


VULKAN = Vulkan()
