"""The one writer of files for users: whole or not at all, and never over a file of another kind."""

import bz2
import gzip
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tuner.support import paths
from tuner.support.errors import InputError

_SCRATCH = re.compile(r"\.tuner-[0-9a-f]{32}")
_HEAD_BYTES = 8192
_UNPACKERS: dict[str, Callable[[Path], bz2.BZ2File | gzip.GzipFile]] = {".bz2": bz2.BZ2File, ".gz": gzip.GzipFile}


@dataclass(frozen=True)
class Kind:
    """A kind of file that the tuner writes."""

    name: str
    """As in "it is not an Optuna journal"."""
    recognises: Callable[[Path], bool]
    """Whether this or an earlier release wrote the file, which exists."""

    @classmethod
    def beginning(cls, name: str, pattern: bytes) -> "Kind":
        """Known by a regular expression that matches at the start of the file, unpacked as its name says."""
        return cls(name, lambda path: bool(re.match(pattern, _head(path), re.DOTALL)))

    def check(self, path: Path) -> None:
        """Refuses a path that cannot take this kind. Commands call it before their work, and `replacing` after."""
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if obstacle := next((parent for parent in path.parents if parent.is_file()), None):
            raise InputError(f"{path} cannot be written, since {obstacle} is a file.")
        if path.is_file() and path.stat().st_size and not self.recognises(path):
            raise InputError(
                f"{path} exists and is not {self.name}, so it was left as it is. Write elsewhere, or move it away."
            )

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Gives a path to write to, which takes the place of `path` if the block ends well."""
        self.check(path)
        if path.exists() and not path.is_file():
            # A pipe or a device is written to, never replaced.
            with scratch_folder(Path(tempfile.gettempdir())) as scratch:
                yield scratch / path.name
                path.write_bytes((scratch / path.name).read_bytes())
            return
        with whole(path) as draft:
            yield draft
            self.check(path)

    def write(self, path: Path, content: bytes | str) -> None:
        with self.replacing(path) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Like `Kind.replacing`, for a file that can only be ours. A link stays, and what it names is replaced."""
    final = path.resolve()
    with scratch_folder(final.parent) as scratch:
        draft = scratch / path.name
        yield draft
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`. One that a killed process left there goes when the next is made."""
    parent.mkdir(parents=True, exist_ok=True)
    sweep(parent)
    folder = parent / f".tuner-{uuid.uuid4().hex}"
    with _owning(folder):
        folder.mkdir()
        yield folder


def sweep(parent: Path) -> None:
    """Removes the scratch folders whose process has ended."""
    for name in {path.name.removesuffix(".lock") for path in parent.glob(".tuner-*")}:
        if _SCRATCH.fullmatch(name):
            with suppress(Timeout, OSError), _owning(parent / name, timeout=0):
                pass


@contextmanager
def _owning(folder: Path, timeout: float = -1) -> Iterator[None]:
    """The system frees the lock however the process ends. The folder goes with the block."""
    lock = FileLock(f"{folder}.lock", thread_local=False)
    lock.acquire(timeout)
    try:
        yield
    finally:
        shutil.rmtree(paths.deep(folder), ignore_errors=True)
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _head(path: Path) -> bytes:
    unpacker = _UNPACKERS.get(path.suffix.lower())
    with suppress(OSError, EOFError, zlib.error), unpacker(path) if unpacker else path.open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""
