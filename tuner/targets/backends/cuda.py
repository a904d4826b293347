"""NVIDIA GPUs."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from profiler import Unavailable, resources
from profiler.telemetry.nvidia import Nvml
from profiler.tracing.tools import Ncu
from tuner.core.target import Target
from tuner.support import process
from tuner.support.errors import InputError, TunerError
from tuner.targets.backends import cuda_devices
from tuner.targets.backends.compiler import POSITION_INDEPENDENT, Compiler, host_compiler
from tuner.targets.backends.gpu import NVIDIA, STOCK_MATMULS, GpuBackend
from tuner.targets.backends.interface import Device, Instruments, Toolchain, TracerRecipe

# CUPTI prepares each node of a graph before any of it runs. With short graphs, it does so while the GPU runs the last.
_SHORT_GRAPHS = {"GGML_CUDA_GRAPH_CHUNK_SIZE": "96"}


class Cuda(GpuBackend):
    name = "cuda"
    device_kind = "NVIDIA GPU"
    stock_sources: Sequence[str] = (*STOCK_MATMULS, "ggml/src/ggml-cuda/vendors/cuda.h")
    vendor = NVIDIA
    compiler_advice = "nvcc 13.2 is known to miscompile these kernels; CUDACXX chooses another."

    @property
    def instruments(self) -> Instruments:
        return self

    def check_target(self, target: Target, device: Device) -> None:
        if compiled_for := target.arch.partition("_as_")[2]:
            raise InputError(f"llama.cpp was compiled for {compiled_for}, not {device.arch}. Check --cmake.")

    def devices(self) -> list[Device]:
        return cuda_devices.devices()

    def notes(self) -> list[str]:
        return cuda_devices.notes()

    def toolchain(self, archs: Sequence[str]) -> Toolchain:
        nvcc, root = _find_toolkit()
        release = re.search(r"V([\d.]+)", process.run([nvcc, "--version"]).output)
        version = release[1] if release else "unknown"
        _require_targets(nvcc, version, archs)
        # As llama.cpp builds them: sm_12x has its FP4 instructions only in the architecture-specific form.
        numbers = [
            number + ("a" if number.startswith("12") else "") for number in (arch.removeprefix("sm_") for arch in archs)
        ]
        # On Windows, the DLLs are in bin, and from CUDA 13 on in bin/x64.
        libraries = [folder for name in ("lib64", "lib", "bin", "bin/x64") if (folder := root / name).is_dir()]
        options = ["-DGGML_CUDA=ON", f"-DCMAKE_CUDA_COMPILER={nvcc.as_posix()}"]
        options.append(f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(f'{number}-real' for number in numbers)}")

        env = {}
        if not _has_header(root, "cublas_v2.h"):
            wheel = _cublas_wheel(version)
            env["CPATH"] = str(wheel / "include")
            libraries.append(wheel / "lib")
            for name in ("cublas", "cublasLt"):
                options.append(f"-DCUDA_{name}_LIBRARY={min((wheel / 'lib').glob(f'lib{name}.so*'))}")
            # A toolkit that was put together from wheels has no driver stub to link against.
            options += ["-DGGML_CUDA_NO_VMM=ON", "-DGGML_CUDA_NCCL=OFF"]

        host_flags = POSITION_INDEPENDENT or ("/MD", "/Zc:preprocessor")
        flags = (
            *("-std=c++17", "-O3", "-DNDEBUG", "-use_fast_math", "-extended-lambda", "-Xptxas=-v", "-cudart=shared"),
            *(f"-Xcompiler={flag}" for flag in host_flags),
            *(f"--generate-code=arch=compute_{number},code=sm_{number}" for number in numbers),
        )
        link = () if sys.platform == "win32" else ("-Xlinker=--no-undefined", f"-Xlinker=-rpath={libraries[0]}")
        kernels = Compiler(nvcc, f"nvcc {version}", flags, link, ".cu", env)
        return Toolchain(kernels, host_compiler(), tuple(options), tuple(libraries))

    def resources(self, compiler_output: str) -> dict[str, resources.Resources]:
        return resources.from_ptxas(compiler_output)

    def tracer(self) -> TracerRecipe:
        root = _find_toolkit()[1]
        wheels = (home for folder in sys.path for home in sorted(Path(folder).glob("nvidia/*")))
        for home in (root / "extras/CUPTI", root, *root.glob("targets/*"), Path("/usr"), *wheels):
            names = ("cupti.lib", "libcupti.so*", "*-linux-gnu/libcupti.so*")
            library = next((file for name in names for file in sorted(home.glob(f"lib*/{name}"))), None)
            if library and (home / "include/cupti_activity.h").is_file():
                includes = tuple(dict.fromkeys([home / "include", root / "include"]))
                loading = "CUDA_INJECTION64_PATH", (library,), (library.parent,), _SHORT_GRAPHS
                return TracerRecipe("cuda.cpp", host_compiler(), includes, *loading)
        raise Unavailable("This CUDA toolkit has no CUPTI. Install the whole toolkit, or NVIDIA's nvidia-cuda-cupti.")

    def vendor_tracer(self) -> None:
        return None

    def counter_tool(self) -> Ncu:
        if not (found := shutil.which("ncu") or shutil.which("ncu", path=_find_toolkit()[1] / "bin")):
            raise Unavailable("ncu was not found. Install Nsight Compute, and put it on PATH.")
        return Ncu(Path(found))

    def sensor(self, device: Device) -> Nvml:
        return Nvml(device.address)


CUDA = Cuda()


def _find_toolkit() -> tuple[Path, Path]:
    homes = [Path(home, "bin", "nvcc") for name in ("CUDA_PATH", "CUDA_HOME") if (home := os.environ.get(name))]
    names = [os.environ.get("CUDACXX", ""), *map(str, homes), "nvcc", "/usr/local/cuda/bin/nvcc"]
    found = next(filter(None, map(shutil.which, filter(None, names))), None)
    if not found:
        raise TunerError("nvcc was not found. Install the CUDA toolkit, and put nvcc on PATH or set CUDA_PATH.")
    # What is on PATH may be a wrapper script, so nvcc is asked where it lives.
    here = re.search(r"_HERE_=(.+)", process.run([found, "--dryrun", "-E", "-x", "cu", os.devnull]).output)
    nvcc = Path((shutil.which("nvcc", path=here[1].strip()) if here else None) or found).resolve()
    return nvcc, nvcc.parent.parent


def _require_targets(nvcc: Path, version: str, archs: Sequence[str]) -> None:
    known = [int(number) for number in re.findall(r"^sm_(\d+)", process.run([nvcc, "--list-gpu-code"]).output, re.M)]
    for arch in archs:
        number = int(re.sub(r"\D", "", arch) or 0)
        if known and number not in known:
            other = "CUDA 12, the last for Pascal and Volta" if number < min(known) else "a newer CUDA"
            raise TunerError(
                f"nvcc {version} at {nvcc} cannot compile for {arch}. Install {other}, and set CUDACXX to its nvcc."
            )


def _has_header(root: Path, name: str) -> bool:
    folders = [root / "include", Path("/usr/include"), *map(Path, os.environ.get("CPATH", "").split(os.pathsep))]
    # conda has them only under targets.
    return any((folder / name).is_file() for folder in [*folders, *root.glob("targets/*/include")])


def _cublas_wheel(version: str) -> Path:
    """Of this CUDA's release: another's cuBLAS may not have the card."""
    major, minor, *_ = [*version.split("."), ""]
    for folder in sys.path:
        for header in sorted(Path(folder).glob("nvidia/*/include/cublas_v2.h")):
            if (header.parent.parent / "lib" / f"libcublas.so.{major}").exists():
                return header.parent.parent
    package = "nvidia-cublas-cu12" if major == "12" else f"nvidia-cublas=={major}.{minor}.*"
    raise TunerError(
        f"This CUDA toolkit has no cuBLAS headers. Install the whole toolkit, or `pip install '{package}'`."
    )
