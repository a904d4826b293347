"""One command that turns sources into a shared library or a program, in either dialect of flags."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tuner.support import process
from tuner.support.errors import TunerError

LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
POSITION_INDEPENDENT = () if sys.platform == "win32" else ("-fPIC",)


@dataclass(frozen=True)
class Compiler:
    program: Path
    version: str
    flags: tuple[str, ...]
    link_flags: tuple[str, ...] = ()
    source_suffix: str = ".cpp"
    env: Mapping[str, str] = field(default_factory=dict)
    msvc: bool = False

    @property
    def runtime_folders(self) -> tuple[Path, ...]:
        """MinGW keeps its runtime's DLLs beside itself, and Python does not look for a module's DLLs on PATH."""
        return (self.program.resolve().parent,) if sys.platform == "win32" and not self.msvc else ()

    def shared_library(
        self, sources: Sequence[Path], output: Path, includes: Sequence[Path], libraries: Sequence[Path] = ()
    ) -> process.Finished:
        options = [*(f"-I{folder}" for folder in includes), "/LD" if self.msvc else "-shared"]
        return self._link(options, sources, output, libraries)

    def shared_library_in_parallel(
        self, sources: Sequence[Path], output: Path, includes: Sequence[Path]
    ) -> process.Finished:
        """Each source's object is left beside it."""
        objects = [source.with_suffix(".obj" if sys.platform == "win32" else ".o") for source in sources]

        def compiled(source: Path, into: Path) -> process.Finished:
            destination = [f"/Fo{into}"] if self.msvc else ["-o", str(into)]
            folders = (f"-I{folder}" for folder in includes)
            return process.run([self.program, *self.flags, *folders, "-c", source, *destination], self.env)

        with ThreadPoolExecutor(process.usable_cores()) as pool:
            failed = [result for result in pool.map(compiled, sources, objects) if not result.ok]
        return failed[0] if failed else self.shared_library(objects, output, [])

    def executable(self, sources: Sequence[Path], output: Path) -> process.Finished:
        return self._link([], sources, output, [])

    def native_macros(self) -> str:
        """They name the instructions that it would use for this machine's CPU. MSVC cannot tell."""
        command: process.Command = [self.program, "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
        return "" if self.msvc else process.run(command, self.env, timeout=60).output

    def _link(
        self, options: Sequence[str], sources: Sequence[Path], output: Path, libraries: Sequence[Path]
    ) -> process.Finished:
        destination = [f"/Fo{output.parent}{os.sep}", f"/Fe{output}"] if self.msvc else ["-o", str(output)]
        command = [self.program, *self.flags, *options, *sources, *destination, *libraries, *self.link_flags]
        return process.run([str(word) for word in command], self.env)


def host_compiler(program: Path | None = None) -> Compiler:
    """The given C++ compiler, or $CXX, or the first on PATH."""
    usual = ("cl", "clang++", "g++") if sys.platform == "win32" else ("c++", "g++", "clang++")
    names = [str(program)] if program else [os.environ["CXX"]] if os.environ.get("CXX") else usual
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        raise TunerError(
            f"No C++ compiler was found (tried {', '.join(names)}). Install g++ or clang++; on Windows, install "
            "Visual Studio's C++ build tools and run from its x64 Native Tools prompt."
        )
    if Path(found).stem.lower() == "cl":
        # Generated sources name their headers by path, which it would read in the system's code page.
        options = ("/nologo", "/std:c++17", "/utf-8", "/O2", "/EHsc", "/MD", "/bigobj", "/DNDEBUG")
        return Compiler(Path(found), first_line([found]), options, msvc=True)
    about = process.run([found, "--version"], timeout=60).output.strip()
    system_flags, link = platform_flags(msvc_abi="windows-msvc" in about)
    flags = ("-std=c++17", "-O2", "-DNDEBUG", "-fvisibility=hidden", *system_flags)
    return Compiler(Path(found), about.partition("\n")[0].strip(), flags, link)


def platform_flags(msvc_abi: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What a compiler with GCC's flags needs to compile, and to link, a library that llama.cpp's process can load."""
    if msvc_abi:
        # llama.cpp and Python use the C runtime's DLL, and clang would link the static one.
        return ("-fms-runtime-lib=dll",), ("-Wl,-nodefaultlib:libcmt",)
    # macOS resolves a Python module's symbols only at load time if it is told to.
    return POSITION_INDEPENDENT, ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()


def first_line(command: process.Command) -> str:
    return process.run(command, timeout=60).output.strip().partition("\n")[0].strip()
