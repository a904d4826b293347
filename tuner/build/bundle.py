"""A base in one file, for a GPU machine that is offline, or rented by the minute."""

import io
import json
import lzma
import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from tuner.build.base import Base
from tuner.llamacpp.source import applied, hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths
from tuner.support.errors import InputError
from tuner.support.output import Kind, scratch_folder
from tuner.support.tar import tarfile

_MANIFEST = "bundle.json"
_DAMAGE = tarfile.TarError, lzma.LZMAError, EOFError, ValueError, TypeError, IsADirectoryError


@dataclass(frozen=True)
class Manifest:
    archs: Sequence[str]
    system: str
    hooks: str
    """The base has the hooks compiled in, so it only works with a tuner that has the same ones."""

    @classmethod
    def here(cls, archs: Sequence[str]) -> "Manifest":
        sources = hooks.added_sources(applied.ANCHORS_BY_FOLDER)
        compiled_in = paths.digest(applied.ANCHORS, *(path for path in sources if path.suffix != ".cpp"))
        return cls(archs, f"{sys.platform} {platform.machine()}", compiled_in)


def _manifest(tar: tarfile.TarFile) -> Manifest:
    first = tar.next()
    if not (content := tar.extractfile(first) if first and first.name == _MANIFEST else None):
        raise ValueError("it has no manifest")
    return Manifest(**json.load(content))


def _is_bundle(path: Path) -> bool:
    with suppress(*_DAMAGE), tarfile.open(path) as tar:
        return bool(_manifest(tar))
    return False


KIND = Kind("a bundle from `tuner prepare`", _is_bundle)


def write(base: Base, archs: Sequence[str], path: Path) -> None:
    manifest = json.dumps(asdict(Manifest.here(archs))).encode()
    with KIND.replacing(path) as draft, tarfile.open(draft, "w:xz") as tar:
        # First, so that it can be checked without unpacking the rest.
        entry = tarfile.TarInfo(_MANIFEST)
        entry.size = len(manifest)
        tar.addfile(entry, io.BytesIO(manifest))
        for name, folder in {"sdk": base.sdk.root, "lib": base.lib, "bin": base.bin}.items():
            if folder.exists():
                tar.add(folder, name)


def unpack(path: Path, *archs: str) -> Base:
    try:
        with tarfile.open(path) as tar:
            _check(_manifest(tar), Manifest.here(archs), path)
            home = paths.cache("bundles") / paths.file_sha256(path)[:16]
            with FileLock(f"{home}.lock"), scratch_folder(home.parent) as scratch:
                if not home.exists():
                    tar.extractall(scratch / "base", iter(tar), filter="data")
                    (scratch / "base").rename(home)
    except FileNotFoundError:
        raise InputError(f"The bundle {path} does not exist. `tuner prepare` makes one.") from None
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{path} is not a whole bundle from `tuner prepare`: {reason}.") from None
    return Base(home / "bin", home / "lib", Tree(home / "sdk"))


def _check(bundle: Manifest, here: Manifest, path: Path) -> None:
    if bundle.system != here.system or not set(here.archs) <= set(bundle.archs):
        wanted, *others = here.archs
        remedy = "Leave it out for these cards" if others else f"Make it again with `tuner prepare --arch {wanted}`"
        theirs, ours = (f"{', '.join(one.archs)} on {one.system}" for one in (bundle, here))
        raise InputError(f"{path} is for {theirs}, not {ours}. {remedy}.")
    if bundle.hooks != here.hooks:
        raise InputError(f"{path} comes from a tuner with other hooks. Make it again with this version.")
