"""The output folder: the base's binaries with a table library that holds the accepted kernels, and a patch."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tuner.build import generated
from tuner.build.base import Base
from tuner.build.candidates import Builder
from tuner.llamacpp.source import changes
from tuner.support.errors import InputError
from tuner.targets.backends.interface import TargetKernels

BIN, PATCH = "bin", "tuned.patch"

_BUILT_NAME = re.compile(r"(lib)?(llama|ggml|mtmd|test-|rpc-).*")
_LIBRARY_NAME = re.compile(r"\.(so|dll|dylib)(\.|$)")
# ELF, Windows and Mach-O.
_PROGRAM_STARTS = b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe"


def check_folder(folder: Path) -> None:
    """Publishing replaces bin/ and the patch, so those must be ours."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so -o cannot put the tuned build there.")
    changes.PATCH.check(folder / PATCH)
    if (folder / BIN).exists() and not ((folder / PATCH).exists() and any((folder / BIN).glob("*ggml-tuner.*"))):
        raise InputError(f"{folder} has a bin folder that the tuner did not write. Give -o another folder.")


def build(base: Base, builder: Builder, parts: Sequence[TargetKernels], scratch: Path) -> None:
    """The builder is for the first part's target."""
    files, backend, maker = generated.files(builder.tree, parts), builder.backend, builder.maker
    binaries = shutil.copytree(base.bin, scratch / BIN, symlinks=True)
    archs = sorted({backend.arch_of(part.target) for part in parts if part.target.backend == backend.name})
    if len(archs) > 1:
        maker = backend.kernel_maker(builder.tree, backend.toolchain(archs).kernels, builder.warp_size)
    if any(part.kernels for part in parts):
        maker.build_in(files, binaries, scratch)
    (scratch / PATCH).write_bytes(changes.as_patch(changes.between(builder.tree, files)))


def publish(scratch: Path, folder: Path) -> None:
    """Puts what `build` made in the place of an earlier build. What the user has put among its programs stays."""
    check_folder(folder)
    binaries, earlier = folder / BIN, scratch / "earlier"
    with changes.PATCH.replacing(folder / PATCH) as patch:
        (scratch / PATCH).replace(patch)
        if binaries.exists():
            new = {path.name for path in (scratch / BIN).iterdir()}
            ours = new | {path.name for path in binaries.iterdir() if _is_built(path)}
            shutil.copytree(
                binaries, scratch / BIN, True, lambda at, _: ours if Path(at) == binaries else (), dirs_exist_ok=True
            )
            binaries.rename(earlier)
    try:
        (scratch / BIN).rename(binaries)
    except BaseException:
        if earlier.exists() and not binaries.exists():
            earlier.rename(binaries)
        raise


def programs(binaries: Path) -> list[Path]:
    return sorted(path for path in binaries.iterdir() if _is_built(path) and not _LIBRARY_NAME.search(path.name))


def _is_built(path: Path) -> bool:
    if not (_BUILT_NAME.fullmatch(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith(_PROGRAM_STARTS)
