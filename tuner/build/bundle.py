"""A base in one file, for a GPU machine that is offline, or rented by the minute."""

import io
import json
import lzma
import platform
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from tuner import paths
from tuner.build.base import Base
from tuner.errors import InputError
from tuner.source.tree import Tree

_MANIFEST = "bundle.json"


@dataclass(frozen=True)
class Manifest:
    archs: Sequence[str]
    system: str
    hooks: str
    """The base has the hooks compiled in, so it only works with a tuner that has the same ones."""

    @classmethod
    def here(cls, archs: Sequence[str]) -> "Manifest":
        sources = [*(paths.PATCHES / "hooks").iterdir(), *(paths.NATIVE / "table").glob("*.h")]
        hooks = paths.digest(paths.PATCHES / "anchors.yaml", *sorted(sources))
        return cls(archs, f"{sys.platform} {platform.machine()}", hooks)


def write(base: Base, archs: Sequence[str], path: Path) -> None:
    manifest = json.dumps(asdict(Manifest.here(archs))).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        with tarfile.open(Path(scratch, "bundle"), "w:xz") as tar:
            # First, so that it can be checked without unpacking the rest.
            entry = tarfile.TarInfo(_MANIFEST)
            entry.size = len(manifest)
            tar.addfile(entry, io.BytesIO(manifest))
            for name, folder in {"sdk": base.sdk.root, "lib": base.lib, "bin": base.bin}.items():
                if folder.exists():
                    tar.add(folder, name)
        Path(scratch, "bundle").replace(path)


def unpack(path: Path, arch: str) -> Base:
    try:
        with tarfile.open(path) as tar:
            first = tar.next()
            content = tar.extractfile(first) if first and first.name == _MANIFEST else None
            if not content:
                raise ValueError("it has no manifest")
            _check(Manifest(**json.load(content)), Manifest.here([arch]), path)
            home = paths.cache("bundles") / paths.file_sha256(path)[:16]
            with FileLock(f"{home}.lock"), tempfile.TemporaryDirectory(dir=home.parent) as scratch:
                if not home.exists():
                    tar.extractall(Path(scratch, "base"), iter(tar), filter="data")
                    Path(scratch, "base").rename(home)
    except FileNotFoundError:
        raise InputError(f"The bundle {path} does not exist. `tuner prepare` makes one.") from None
    except (tarfile.TarError, lzma.LZMAError, EOFError, ValueError, TypeError, IsADirectoryError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{path} is not a whole bundle from `tuner prepare`: {reason}.") from None
    return Base(home / "bin", home / "lib", Tree(home / "sdk"))


def _check(bundle: Manifest, here: Manifest, path: Path) -> None:
    if bundle.system != here.system or here.archs[0] not in bundle.archs:
        raise InputError(
            f"{path} is for {', '.join(bundle.archs)} on {bundle.system}, not {here.archs[0]} on {here.system}. "
            f"Make it again with `tuner prepare --arch {here.archs[0]}`."
        )
    if bundle.hooks != here.hooks:
        raise InputError(f"{path} comes from a tuner with other hooks. Make it again with this version.")
