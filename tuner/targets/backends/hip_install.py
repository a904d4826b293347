"""Where ROCm is: AMD's packages, pip's, a distribution's, or the HIP SDK for Windows.

The layouts are from HIP's installation guide, TheRock's packaging documents, and AMD's guide to the HIP SDK.
"""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tuner.support import process

_VERSION_HEADER = "include/hip/hip_version.h"


@dataclass(frozen=True)
class Installation:
    root: Path

    @property
    def version(self) -> tuple[int, ...]:
        """Of HIP's headers; empty where there are none."""
        header = self.root / _VERSION_HEADER
        text = header.read_text("utf-8", "replace") if header.is_file() else ""
        return tuple(map(int, re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR|PATCH)\s+(\d+)", text)))

    def library_folders(self) -> list[Path]:
        """Those that hold the HIP runtime or its import library, and on Windows the one with the DLLs."""
        if on_windows():
            return [folder for folder in (self.root / "bin", self.root / "lib") if folder.is_dir()]
        folders = [self.root / "lib", self.root / "lib64", *sorted(self.root.glob("lib/*-linux-gnu"))]
        return [folder for folder in folders if any(folder.glob("libamdhip64.so*"))]

    def runtimes(self) -> list[Path]:
        pattern = "amdhip64*.dll" if on_windows() else "libamdhip64.so*"
        found = (path.resolve() for folder in self.library_folders() for path in folder.glob(pattern))
        return newest_first({path for path in found if path.is_file()})

    def shadowed(self) -> tuple[Path, ...]:
        """The runtime and what it loads. The display driver puts its own in System32, which comes before PATH."""
        patterns = "amdhip64*.dll", "amd_comgr*.dll", "rocm_kpack*.dll"
        return tuple(path for pattern in patterns for path in sorted((self.root / "bin").glob(pattern)))

    def clang(self) -> Path | None:
        """The compiler that belongs to this installation. CMake refuses the hipcc wrapper."""
        own = [self.root / "lib/llvm/bin", self.root / "llvm/bin"]
        return _program("clang++", [*filter(None, [os.environ.get("HIP_CLANG_PATH")]), *own]) or _program(
            "clang++", [*self._ask_hipconfig("--hipclangpath"), self.root / "bin"]
        )

    def _ask_hipconfig(self, option: str) -> list[Path]:
        hipconfig = _program("hipconfig", [self.root / "bin"])
        return _answer([hipconfig, option]) if hipconfig else []


def on_windows() -> bool:
    return sys.platform == "win32"


def named() -> dict[str, Installation]:
    """What the user's environment points at, by variable."""
    return {name: Installation(Path(root)) for name in ("ROCM_PATH", "HIP_PATH") if (root := os.environ.get(name))}


def installations() -> Iterator[Installation]:
    """Every place where one may be, in order of preference."""
    yield from named().values()
    roots: list[Path] = []
    if importlib.util.find_spec("rocm_sdk"):
        # The first call unpacks the development files. Without them, the core package still has the runtime.
        roots += _answer([sys.executable, "-m", "rocm_sdk", "path", "--root"])
        core = importlib.util.find_spec("_rocm_sdk_core")
        roots += map(Path, core.submodule_search_locations or ()) if core else ()
    elif tool := shutil.which("rocm-sdk"):
        roots += _answer([tool, "path", "--root"])
    if hipconfig := shutil.which("hipconfig"):
        roots.append(Path(hipconfig).resolve().parent.parent)
    yield from map(Installation, dict.fromkeys([*roots, *_usual_roots()]))


def _usual_roots() -> list[Path]:
    if on_windows():
        return newest_first(Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "AMD", "ROCm").glob("*"))
    opt = Path("/opt")
    return [opt / "rocm", *newest_first(opt.glob("rocm/core-*")), *newest_first(opt.glob("rocm-*")), Path("/usr")]


def newest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)], reverse=True)


def _program(name: str, folders: Iterable[Path | str]) -> Path | None:
    # Not shutil.which: on Windows it looks in the current folder first.
    files = (Path(folder, name + (".exe" if on_windows() else "")) for folder in folders)
    return next((file for file in files if file.is_file()), None)


def _answer(command: process.Command) -> list[Path]:
    """The folder that a tool prints last, if it works."""
    try:
        result = process.run(command)
    except OSError:
        return []
    return [Path(line) for line in result.output.strip().splitlines()[-1:] if result.ok]
