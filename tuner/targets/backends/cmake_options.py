"""Which of the user's CMake options a base can be built with."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tuner.support.errors import InputError

_REQUIRED = {"BUILD_SHARED_LIBS": True, "GGML_BACKEND_DL": False, "GGML_STATIC": False}
_ARCHITECTURES = {
    "CMAKE_CUDA_ARCHITECTURES": "sm_",
    **dict.fromkeys(("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"), "gfx"),
}
_ARCHITECTURE_FLAG = re.compile(r"(?<![\w-])--?(arch|gpu-architecture|gencode|generate-code|offload-arch)\b")
_COMPILERS = {
    "CMAKE_CUDA_COMPILER": "CUDACXX",
    "CMAKE_HIP_COMPILER": "ROCM_PATH",
    "CMAKE_CXX_COMPILER": "CXX",
    "Vulkan_GLSLC_EXECUTABLE": "VULKAN_SDK",
}
_OPTIMISED = "release", "relwithdebinfo"


def is_on(value: str) -> bool:
    return value.upper() in ("1", "ON", "YES", "TRUE", "Y")


def check(options: Sequence[str]) -> None:
    """What holds for any device."""
    for option, (name, value) in zip(options, map(_parsed, options), strict=True):
        if _REQUIRED.get(name, is_on(value)) != is_on(value):
            raise InputError(
                f"Tuning needs shared libraries that link their backend, so it cannot use {option}. "
                "For such a build, put the records into your tree with `tuner apply`."
            )
        if name == "CMAKE_BUILD_TYPE" and value.lower() not in _OPTIMISED:
            raise InputError(f"With {option} stock is slow, and any kernel would seem to beat it. Leave it out.")
        if re.fullmatch(r"CMAKE_(CUDA|HIP|CXX)_FLAGS\w*", name) and _ARCHITECTURE_FLAG.search(value):
            raise InputError(f"{option} names an architecture, which the tuner sets itself. Choose it with --arch.")


def check_against(options: Sequence[str], own: Sequence[str], archs: Sequence[str], device_here: bool) -> None:
    """A record names its architecture and its compiler, so the user's options must leave the tuner's `own` true."""
    ours = dict(map(_parsed, own))
    for option, (name, value) in zip(options, map(_parsed, options), strict=True):
        if name in _ARCHITECTURES and not (device_here and value == "native"):
            kind = _ARCHITECTURES[name]
            listed = {
                kind + number for number in re.findall(r"(?<![^;\s,])(?:gfx)?(\d\w*?)(?:-\w+|:\S+?)?(?![^;\s,])", value)
            }
            listed |= {arch.rstrip("af") for arch in listed if kind == "sm_"}
            if missing := [arch for arch in archs if arch.startswith(kind) and arch not in listed]:
                raise InputError(
                    f"{option} does not compile for {missing[0]}, which the records would be filed under. "
                    "Leave it out: --arch sets it."
                )
        if name in _COMPILERS and name in ours and not _same_program(value, ours[name]):
            raise InputError(
                f"With {option} llama.cpp would have another compiler than the kernels, which get {ours[name]}. "
                f"Choose it for both with the environment variable {_COMPILERS[name]}."
            )
        if name in ("GGML_CUDA", "GGML_HIP", "GGML_VULKAN") and is_on(ours.get(name, "")) and not is_on(value):
            raise InputError(f"{option} leaves out the backend that is to be tuned. For the CPU, give --arch cpu.")


def _parsed(option: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"-D([\w.-]+)(?::\w+)?=(.*)", option, re.DOTALL)):
        raise InputError(f"--cmake takes options like -DGGML_CUDA_FA_ALL_QUANTS=ON, not {option!r}.")
    return match[1], match[2]


def _same_program(name: str, path: str) -> bool:
    return Path(shutil.which(name) or name).resolve() == Path(path).resolve()
