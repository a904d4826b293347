"""AMD GPUs. llama.cpp compiles its CUDA sources for them, so they share CUDA's kernels and hooks."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from profiler import Unavailable, resources
from profiler.telemetry.amd import Adlx, AmdSmi
from profiler.tracing.tools import Rocprofv3
from tuner.core.target import Target
from tuner.targets.backends import hip_devices, hip_install, hip_toolchain
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.gpu import AMD, NO_GRAPHS, STOCK_MATMULS, GpuBackend
from tuner.targets.backends.interface import Device, Instruments, Toolchain, TracerRecipe


class Hip(GpuBackend):
    name = "hip"
    device_kind = "AMD GPU"
    stock_sources: Sequence[str] = (*STOCK_MATMULS, "ggml/src/ggml-cuda/vendors/hip.h")
    vendor = AMD
    compiler_advice = "ROCM_PATH or HIP_PATH chooses another ROCm."

    @property
    def instruments(self) -> Instruments:
        return self

    def arch_of(self, target: Target) -> str:
        return target.arch.removesuffix("_override")

    def warp_size(self, arch: str) -> int:
        return 64 if arch.startswith(("gfx8", "gfx9")) else 32

    def devices(self) -> list[Device]:
        return hip_devices.devices()

    def notes(self) -> list[str]:
        return hip_devices.notes()

    def has_its_sdk(self) -> bool:
        return any(found.version for found in hip_install.installations())

    def toolchain(self, archs: Sequence[str]) -> Toolchain:
        return hip_toolchain.toolchain(archs)

    def resources(self, compiler_output: str) -> dict[str, resources.Resources]:
        return resources.from_clang(compiler_output)

    def tracer(self) -> TracerRecipe:
        if not (rocm := next((found for found in hip_install.installations() if found.version), None)):
            raise Unavailable("HIP's headers were not found. Install ROCm or the HIP SDK; `tuner doctor` says more.")
        windows = hip_install.on_windows()
        compiler, variable = (host_compiler(rocm.clang()), None) if windows else (host_compiler(), "LD_PRELOAD")
        # The replay of a graph passes no launch call.
        return TracerRecipe("hip.cpp", compiler, (rocm.root / "include",), variable, env=NO_GRAPHS)

    def vendor_tracer(self) -> Rocprofv3 | None:
        folders = [None, *(rocm.root / "bin" for rocm in hip_install.installations())]
        found = next(filter(None, (shutil.which("rocprofv3", path=folder) for folder in folders)), None)
        return Rocprofv3(Path(found)) if found else None

    def counter_tool(self) -> Rocprofv3:
        if tool := self.vendor_tracer():
            return tool
        raise Unavailable(
            "AMD has no tool that reads HIP's counters on Windows."
            if hip_install.on_windows()
            else "rocprofv3 was not found. It comes with ROCm's package rocprofiler-sdk."
        )

    def sensor(self, device: Device) -> AmdSmi | Adlx:
        return Adlx(device.name) if hip_install.on_windows() else AmdSmi(device.address)


HIP = Hip()
