"""What the backends for GPUs share. For CUDA and HIP, llama.cpp even compiles the same sources."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tuner.core.target import Target
from tuner.llamacpp import placement as placing
from tuner.llamacpp.placement import Placement
from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.targets.backends.interface import Costs, Device, Vendor
from tuner.targets.backends.libraries import LibraryBackend
from tuner.targets.backends.timers import GraphEvents

STOCK_MATMULS = tuple(f"{hooks.GPU_FOLDER}/{name}.cu" for name in ("mmvq", "mmq", "mmq-few", "mmvf", "mmf"))
_MUSA = r"GGML_USE_MUSA|__MUSA_\w+|GGML_CUDA_CC_IS_(MTHREADS|QY|PH)\w*"
NVIDIA = Vendor(
    absent=rf"{_MUSA}|GGML_USE_HIP|GGML_HIP_\w+|GGML_COMMON_(DECL|IMPL)_(HIP|MUSA|METAL|SYCL)|__(HIP|gfx|GFX)\w+"
    r"|(MMVQ_PARAMETERS_|GGML_CUDA_CC_IS_)?(RDNA|CDNA|GCN)\w*|GGML_CUDA_CC_IS_AMD|(?i:amd_\w+_available)",
    present="GGML_CUDA_CC_IS_NVIDIA",
)
AMD = Vendor(
    absent=rf"{_MUSA}|GGML_CUDA_CC_IS_NVIDIA|GGML_CUDA_USE_PDL|TUNER_HOPPER_DEVICE_CODE"
    r"|MMVQ_PARAMETERS_(TURING|GB10|ORIN)|(?i:((volta|turing|ampere|blackwell)_mma|cp_async)_available)",
    present="GGML_USE_HIP|GGML_CUDA_CC_IS_AMD",
)
NO_GRAPHS = {"GGML_CUDA_DISABLE_GRAPHS": "1"}


class Offloading(LibraryBackend):
    """A device with memory of its own, which gets as much of the model as fits."""

    rungs: Sequence[int] = tuple(2**power for power in range(1, 16))
    attends = True
    compiles_while_timing = True
    extra_tools = ("llama-fit-params",)
    nothing_reached = "They are float32, or the flags keep them on the CPU."
    not_reached = "llama.cpp keeps it on the CPU, or does not multiply it here"

    def placed(
        self, placement: Placement, model: Path, tools: Path, env: Mapping[str, str], vacate: Callable[[], None]
    ) -> Placement:
        return placing.fitted(placement, model, tools, env, vacate)


class GpuBackend(Offloading):
    hook = hooks.SOURCES / "gpu" / "tuner-hook-gpu.cu"
    entries_file = "tuner-entries-gpu.cuh"
    fuses = True
    timer = GraphEvents()
    self_test_header = "tuner-self-test-gpu.cuh"
    device_variables = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"
    # A trial waits for the compiler, and then for its checks.
    costs = Costs(trial=0.08, trial_on_one_core=0.6, test=23)
    direct_launches: Mapping[str, str] = NO_GRAPHS

    def may_be(self, target: Target, device: Device) -> bool:
        return target.arch.startswith(device.arch) and target.compute_units == device.compute_units

    def limits(self, tree: Tree) -> list[str]:
        found = []
        if not tree.mmq_types:
            why = "has another kernel interface" if tree.mmq_tables else "is older than its config tables"
            found.append(f"MMQ is unsupported: in this llama.cpp it {why}. The other solvers, mmvq among them, work.")
        if fields := hooks.unknown_fusion_fields(tree):
            found.append(f"Fused matmuls run stock: this llama.cpp's fusion has unknown fields ({', '.join(fields)}).")
        return found
