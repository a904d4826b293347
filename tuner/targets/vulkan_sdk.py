"""Where the shader compiler and Vulkan's headers are: in LunarG's SDK, or in a distribution's packages."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tuner.support import process
from tuner.support.errors import NotCompiled, TunerError

_HEADERS = "vulkan/vulkan.hpp", "spirv/unified1/spirv.hpp"
_ON_WINDOWS = "Install LunarG's Vulkan SDK, which sets VULKAN_SDK, and open a new prompt."
_ON_LINUX = (
    "Install libvulkan-dev, glslc and spirv-headers (on Fedora: vulkan-loader-devel, glslc and spirv-headers-devel), "
    "or set VULKAN_SDK to LunarG's SDK."
)


@dataclass(frozen=True)
class Sdk:
    glslc: Path
    root: Path
    include: Path

    @property
    def version(self) -> str:
        return " ".join(process.run([self.glslc, "--version"], timeout=60).output.split()[:2])

    def as_c(self, name: str, shader: Path, macros: Iterable[str]) -> str:
        """An array with a compute shader's SPIR-V."""
        with tempfile.TemporaryDirectory(prefix="tuner-") as scratch:
            words = Path(scratch, "words")
            flags = "--target-env=vulkan1.2", "-O", "-mfmt=c", *(f"-D{macro}" for macro in macros)
            if not (result := process.run([self.glslc, *flags, shader, "-o", words])).ok:
                raise NotCompiled(f"{self.glslc} may be too old for {shader.name}:\n{result.complaint(2)}")
            return f"static const uint32_t {name}[] = {words.read_text('utf-8').strip()};\n"


def find() -> Sdk:
    advice, named = _ON_WINDOWS if sys.platform == "win32" else _ON_LINUX, os.environ.get("VULKAN_SDK")
    if not (found := shutil.which("glslc", path=Path(named, "bin") if named else None)):
        where = f"VULKAN_SDK is {named}, which has no bin/glslc" if named else "Vulkan's glslc was not found"
        raise TunerError(f"{where}. {advice}")
    glslc = Path(found).absolute()
    roots = [glslc.parent.parent, glslc.resolve().parent.parent, Path("/usr")]
    for root in roots:
        if all((root / "include" / header).is_file() for header in _HEADERS):
            return Sdk(glslc, root, root / "include")
    missing = next(header for header in _HEADERS if not (roots[0] / "include" / header).is_file())
    raise TunerError(f"{roots[0] / 'include'} has no {missing}. {advice}")
