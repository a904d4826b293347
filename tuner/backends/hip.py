"""AMD GPUs. llama.cpp compiles its CUDA sources for them, so they share CUDA's kernels and hooks."""

from collections.abc import Sequence

from profiler import resources
from tuner.backends import hip_devices, hip_toolchain
from tuner.backends.cuda import Cuda
from tuner.backends.interface import Device, Toolchain
from tuner.solvers import Solver


class Hip:
    name = "hip"
    device_kind = "AMD GPU"
    solvers: Sequence[Solver] = Cuda.solvers
    entries_file = Cuda.entries_file
    stock_sources: Sequence[str] = (*Cuda.stock_sources, "ggml/src/ggml-cuda/vendors/hip.h")
    on_host = False

    def devices(self) -> list[Device]:
        return hip_devices.devices()

    def notes(self) -> list[str]:
        return hip_devices.notes()

    def toolchain(self, archs: Sequence[str]) -> Toolchain:
        return hip_toolchain.toolchain(archs)

    def resources(self, compiler_output: str) -> dict[str, resources.Resources]:
        return resources.from_clang(compiler_output)
