"""How to compile for AMD GPUs with the ROCm that is installed."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tuner.support import process
from tuner.support.errors import TunerError
from tuner.targets.backends import hip_install
from tuner.targets.backends.compiler import Compiler, first_line, host_compiler, platform_flags
from tuner.targets.backends.hip_install import Installation, on_windows
from tuner.targets.backends.interface import Toolchain

_OLDEST = (6, 3)
_WAVE_MACRO = "__AMDGCN_WAVEFRONT_SIZE"
_PROBE = """\
#include <hip/hip_runtime.h>
#include <cmath>
__global__ void probe(float * x) { *x = expf(*x); }
extern "C" void launch(float * x) { probe<<<1, 1>>>(x); }
"""


def toolchain(archs: Sequence[str]) -> Toolchain:
    rocm = _installation()
    clang, root, folders = _clang(rocm), rocm.root.as_posix(), rocm.library_folders()
    # /usr is searched anyway, and naming it would put its headers ahead of the C++ library's.
    common = [] if root == "/usr" else [f"--rocm-path={root}"]
    # Newer compilers leave device code out of their preprocessed output, so ccache must not go by that.
    env = {"ROCM_PATH": root, "HIP_PATH": root, "HIP_PLATFORM": "amd", "CCACHE_DEPEND": "1"}
    # pip's ROCm keeps the device libraries where clang does not look.
    if (bitcode := rocm.root / "lib/llvm/amdgcn/bitcode").is_dir() and not os.environ.get("HIP_DEVICE_LIB_PATH"):
        env["HIP_DEVICE_LIB_PATH"] = bitcode.as_posix()
    defines = _wave_macro(rocm, clang, archs[0])

    options = ["-DGGML_HIP=ON", f"-DGPU_TARGETS={';'.join(archs)}", f"-DCMAKE_PREFIX_PATH={root}"]
    if on_windows():
        # There, llama.cpp compiles HIP as C++, so all of it must go through ROCm's clang.
        host = host_compiler(clang)
        options.append(f"-DCMAKE_C_COMPILER={clang.with_name('clang.exe').as_posix()}")
        options.append("-DCMAKE_C_FLAGS=-Wno-error=incompatible-pointer-types")
        options += [f"-DCMAKE_CXX_FLAGS={define}" for define in defines]
    else:
        host = host_compiler()
        # clang looks for the runtime only in lib. If it cannot link, CMake goes on without knowing the compiler.
        env["LIBRARY_PATH"] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("LIBRARY_PATH")]))
        options += [f"-DCMAKE_HIP_COMPILER={clang.as_posix()}", f"-DCMAKE_HIP_COMPILER_ROCM_ROOT={root}"]
        # CMake leaves folders that the linker knows out of the run path, but the loader may not know them.
        options += [] if root == "/usr" else [f"-DCMAKE_INSTALL_RPATH=$ORIGIN;{';'.join(map(str, folders))}"]
        options.append(f"-DCMAKE_HIP_FLAGS={process.quoted([*common, *defines])}")

    system_flags, system_link = platform_flags(msvc_abi=on_windows())
    flags = (
        *("-std=c++17", "-O3", "-DNDEBUG", "-DGGML_USE_HIP", "-Rpass-analysis=kernel-resource-usage"),
        *("-fno-caret-diagnostics", *common, *defines, *system_flags),
        *(f"--offload-arch={arch}" for arch in archs),
    )
    link = ["--hip-link", *(f"-L{folder}" for folder in folders), *system_link]
    if on_windows():
        link.append("-fuse-ld=lld")
    else:
        link += ["-Wl,--no-undefined", *(word for folder in folders for word in ("-Xlinker", f"-rpath={folder}"))]
    version = f"HIP {'.'.join(map(str, rocm.version))}, {first_line([clang, '--version'])}"
    kernels = Compiler(clang, version, flags, tuple(link), ".hip", env)
    _prove(kernels, rocm, archs)
    return Toolchain(kernels, host, tuple(options), tuple(folders), rocm.shadowed())


def _installation() -> Installation:
    """The first that llama.cpp can be built with."""
    faults = []
    for rocm in hip_install.installations():
        variable = next((name for name, named in hip_install.named().items() if named == rocm), None)
        if not (fault := _fault(rocm)):
            return rocm
        if variable:
            raise TunerError(f"{variable} is {rocm.root}, which {fault}. Correct or unset it. {_how_to_install()}")
        if rocm.version or rocm.runtimes():
            faults.append(f"The ROCm in {rocm.root} {fault}.")
    raise TunerError(f"{faults[0] if faults else 'ROCm was not found.'} {_how_to_install()}")


def _fault(rocm: Installation) -> str | None:
    if not rocm.version:
        return "has no HIP headers"
    if rocm.version < _OLDEST:
        return f"has HIP {rocm.version[0]}.{rocm.version[1]}, too old for llama.cpp"
    missing = [name for name in ("hipblas", "rocblas") if not (rocm.root / "include" / name / f"{name}.h").is_file()]
    return f"has no headers for {' or '.join(missing)}" if missing else None


def _how_to_install() -> str:
    system = "AMD's HIP SDK" if on_windows() else "ROCm with the development packages of HIP, hipBLAS and rocBLAS"
    variable = "HIP_PATH" if on_windows() else "ROCM_PATH"
    return (
        f"Install {system}, or AMD's Python packages `rocm[libraries,devel]`, at version "
        f"{_OLDEST[0]}.{_OLDEST[1]} or later; set {variable} if it is in an unusual place."
    )


def _clang(rocm: Installation) -> Path:
    if chosen := os.environ.get("HIPCXX"):
        if not (found := shutil.which(chosen)) or "hipcc" in Path(found).name:
            raise TunerError(f"HIPCXX is {chosen}, which is not a clang program. Point it at ROCm's clang++.")
        # llama.cpp's instructions name clang, which would link without the C++ library.
        as_cxx = Path(found).with_name(Path(found).name.replace("clang", "clang++"))
        return as_cxx if as_cxx.is_file() else Path(found)
    if not (clang := rocm.clang()):
        raise TunerError(f"The ROCm in {rocm.root} has no clang++. Install its compiler (hipcc), or set HIPCXX.")
    return clang


def _wave_macro(rocm: Installation, clang: Path, arch: str) -> list[str]:
    """HIP 6's headers read a macro that newer compilers no longer define."""
    if rocm.version >= (7,):
        return []
    bare = ["-x", "hip", "--offload-device-only", "-nogpuinc", "-nogpulib", f"--offload-arch={arch}"]
    if f"#define {_WAVE_MACRO} " in process.run([clang, *bare, "-dM", "-E", os.devnull]).output:
        return []
    return [f"-D{_WAVE_MACRO}={64 if arch.startswith('gfx9') else 32}"]


def _prove(compiler: Compiler, rocm: Installation, archs: Sequence[str]) -> None:
    """A toolchain that cannot build one small kernel gets one diagnosis now, not a failure deep in llama.cpp."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "probe.hip")
        source.write_text(_PROBE)
        result = compiler.shared_library([source], Path(scratch, "probe.out"), [])
    if result.ok:
        return
    if "invalid target ID" in result.output or "unsupported HIP gpu architecture" in result.output:
        advice = "Install a ROCm that knows this GPU, or give --arch the exact id."
    elif "ROCm device library" in result.output:
        advice = "Install rocm-device-libs, or set HIP_DEVICE_LIB_PATH to the folder that holds ockl.bc."
    elif on_windows() and "cannot overload" in result.output:
        advice = (
            "Its clang clashes with the <cmath> of this Visual Studio. Install a newer ROCm, or an older MSVC toolset "
            "and select that with `vcvars64.bat -vcvars_ver=VERSION`."
        )
    elif on_windows():
        advice = "Install Visual Studio's C++ build tools, and run from its x64 Native Tools prompt."
    else:
        advice = "If a C++ header is missing, install libstdc++'s development package for the newest GCC here."
    raise TunerError(
        f"The ROCm in {rocm.root} cannot build a kernel for {', '.join(archs)}. {advice}\n{result.complaint(3)}"
    )
