"""Where the tuner's own sources, its cache and its database live."""

import atexit
import functools
import hashlib
import os
import sys
import uuid
from pathlib import Path

import platformdirs
from filelock import FileLock

PACKAGE = Path(__file__).parent.parent
# A wheel has these folders inside the package, a checkout beside it.
_DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent
NATIVE = _DATA / "native"
PATCHES = _DATA / "patches"
SEARCH_SPACES = _DATA / "search_spaces"


def cache(*parts: str) -> Path:
    """A folder in the cache, created if need be. Everything there can be made again."""
    root = Path(os.environ.get("TUNER_CACHE") or platformdirs.user_cache_dir("tuner", False)).resolve()
    cache_lease(root)
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def cache_gate(root: Path) -> FileLock:
    """While it is held, no process begins to use the cache."""
    return FileLock(root / "leases" / "gate")


@functools.cache
def cache_lease(root: Path) -> Path:
    """A file that stays locked while this process lives, so that no other clears the cache under it."""
    path = root / "leases" / f"{uuid.uuid4().hex}.lease"
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    with cache_gate(root):
        lock.acquire()
    atexit.register(path.unlink, missing_ok=True)
    atexit.register(lock.release)
    return path


def user_data() -> Path:
    return platformdirs.user_data_path("tuner", False)


def default_database() -> Path:
    return user_data() / "tuning.db"


def deep(folder: Path) -> Path:
    """The form in which Windows lets the paths below it pass 260 characters. Few other programs take that form."""
    whole = str(folder.resolve())
    if sys.platform != "win32" or whole.startswith("\\\\?\\"):
        return folder
    return Path(f"\\\\?\\UNC{whole[1:]}" if whole.startswith("\\\\") else f"\\\\?\\{whole}")


def digest(*parts: object) -> str:
    """A name for content: files count by their bytes, everything else by its text."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else str(part).encode()).digest())
    return whole.hexdigest()[:16]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
