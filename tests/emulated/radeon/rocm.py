"""A ROCm installation with the real compiler and headers, whose runtime and BLAS are the double."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tuner.support import paths

FOLDER = Path(__file__).parent
_SOURCES = FOLDER / "double"
_VERSION, _CLANG = "include/hip/hip_version.h", "lib/llvm/bin/clang++"
_REPLACED = ("libamdhip64.so", "libhipblas.so", "librocblas.so")


def install(real, home):
    """Keeps what is up to date, so that llama.cpp's build stays so too."""
    root = home / "rocm"
    libraries = root / "lib/x86_64-linux-gnu"
    runtime = libraries / "libamdhip64.so.6"
    if not (root / _VERSION).exists() or (root / _VERSION).read_bytes() != (real / _VERSION).read_bytes():
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(real, root, symlinks=True)
        for library in [path for name in _REPLACED for path in libraries.glob(f"{name}*")]:
            library.unlink()
            if library != runtime:
                library.symlink_to(runtime.name)
        wrapped = shlex.quote(str(real / _CLANG))
        (root / _CLANG).write_text(f'#!/bin/sh\nexec {wrapped} -Xclang -fembed-bitcode=bitcode "$@"\n')

    retarget = shlex.join([sys.executable, "-I", "-S", str(FOLDER / "retarget.py"), str(real), str(home / "kernels")])
    flags = ["-D__HIP_PLATFORM_AMD__", f"-isystem{real / 'include'}", f'-DRETARGET="{retarget}"']
    _compile(sorted(_SOURCES.glob("*.cpp")), runtime, [*flags, f"-Wl,-soname,{runtime.name}"], home)
    _compile([FOLDER / "clock.cpp"], home / "clock.so", [], home)
    return root


def _compile(sources, library, flags, home):
    stamp, made_from = home / f"{library.name}.digest", paths.digest(*sources, *sorted(_SOURCES.glob("*.h")), flags)
    if not (library.exists() and stamp.exists() and stamp.read_text() == made_from):
        common = ["-std=c++20", "-O2", "-g", "-Wall", "-Werror", "-mf16c", "-fPIC", "-shared", "-Wl,-Bsymbolic"]
        subprocess.run([shutil.which("clang++-22"), *common, *flags, *sources, "-o", library], check=True)
        stamp.write_text(made_from)
