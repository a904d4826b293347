"""The output folder: the base's binaries with a table library that holds the accepted kernels, and a patch."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tuner.backends.compiler import LIBRARY_SUFFIX
from tuner.build import generated
from tuner.build.base import Base
from tuner.build.candidates import Builder
from tuner.errors import InputError, TunerError
from tuner.problem import Problem, Target
from tuner.solvers import Kernel
from tuner.source import changes, hooks

PATCH = "tuned.patch"


def check_folder(folder: Path) -> None:
    """Delivering replaces bin/, so that must be ours."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so -o cannot put the tuned build there.")
    if (folder / "bin").exists() and not (folder / PATCH).exists():
        raise InputError(f"{folder} has a bin folder that the tuner did not write. Give -o another folder.")


def generated_files(builder: Builder, target: Target, kernels: Mapping[Problem, Kernel]) -> dict[str, str]:
    return generated.files(builder.tree, [generated.Table(target, builder.backend, builder.warp_size, kernels)])


def deliver(base: Base, builder: Builder, target: Target, kernels: Mapping[Problem, Kernel], folder: Path) -> Path:
    """Gives the folder of the binaries. An earlier build there is replaced only once this one is whole."""
    check_folder(folder)
    files = generated_files(builder, target, kernels)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        binaries = shutil.copytree(base.bin, Path(scratch, "bin"), symlinks=True)
        if kernels:
            library = next(binaries.glob(f"*ggml-tuner{LIBRARY_SUFFIX}"))
            _compile_table(builder, files, Path(scratch, library.name))
            Path(scratch, library.name).replace(library)
        (folder / PATCH).write_bytes(changes.as_patch(changes.between(builder.tree, files)))
        if (folder / "bin").exists():
            (folder / "bin").rename(Path(scratch, "earlier"))
        return binaries.rename(folder / "bin").resolve()


def _compile_table(builder: Builder, files: Mapping[str, str], library: Path) -> None:
    units = []
    for name, text in files.items():
        path = library.parent / name
        if path.match("tuner_*.cu"):
            # Compilers go by the suffix, where CMake would tell them the language.
            path = path.with_suffix(builder.compiler.source_suffix)
            units.append(path)
        if name not in hooks.EDITED:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    # The table library includes the CPU's entries itself; in a llama.cpp tree, the GPU hook includes the others.
    unit = library.parent / hooks.FOLDER / f"table{builder.compiler.source_suffix}"
    unit.write_text('#include "tuner-table.cpp"\n#include "tuner-entries-gpu.cuh"\n')
    result = builder.compiler.shared_library([unit, *units], library, builder.upstream_includes)
    if not result.ok:
        raise TunerError(f"The table of accepted kernels does not compile:\n{result.complaint()}")
