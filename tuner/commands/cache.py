"""The cache's size cap. TUNER_CACHE may name any folder, so only what the tuner made there is counted or deleted."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import pydantic
from filelock import FileLock, Timeout

from tuner.llamacpp.model.standins import STAND_INS
from tuner.llamacpp.source import default
from tuner.support import paths
from tuner.support.errors import InputError, TunerError
from tuner.targets.backends.registry import BACKENDS

_DEFAULT_CAP = "50 GB"
_HASH, _SCRATCH, _TEMPORARY = "[0-9a-f]{16}", r"\.tuner-[0-9a-f]{32}(\.lock)?", "tmp[a-z0-9_]{8}"
_LIBRARY = r".+\.(so|dll|dylib|pyd|exe)"
# The names of each kind's entries and, where a name alone proves little, of all that such an entry may hold.
# From the cheapest to make again to the dearest, which is the order in which they go.
_LAYOUT = {
    "kernels": (_HASH, rf"{_LIBRARY}|{_HASH}\.json"),
    "models": (rf"({'|'.join(map(re.escape, STAND_INS))})-{_HASH}\.gguf", ""),
    "bundles": (_HASH, "bin|lib|sdk"),
    "harness": (f"(tracer-)?{_HASH}", f"(?=tuner[_-]){_LIBRARY}"),
    "source": (rf"llama\.cpp-{re.escape(default.VERSION)}|patched-{_HASH}", r"(?!\.git$).*"),
    "base": (f"({'|'.join(BACKENDS)})-{_HASH}", ".*"),
}
_KINDS = tuple(_LAYOUT)
_KERNEL_IDLE_SECONDS = 3600


@dataclass(frozen=True)
class _Item:
    kind: str
    path: Path
    bytes: int
    used: float


def cap() -> int:
    text = os.environ.get("TUNER_CACHE_MAX") or _DEFAULT_CAP
    try:
        return pydantic.TypeAdapter(pydantic.ByteSize).validate_python(text)
    except pydantic.ValidationError:
        raise InputError(f"TUNER_CACHE_MAX is {text!r}, which is not a size. Write it like 20GB.") from None


def usage() -> dict[str, Any]:
    items = _items()
    kinds = {kind: sum(item.bytes for item in items if item.kind == kind) for kind in _KINDS}
    return {"path": str(paths.cache()), "bytes": sum(kinds.values()), "max_bytes": cap(), "kinds": kinds}


def trim(midway: bool = False) -> None:
    """Down to the cap, the longest unused first. While a run goes on, here or elsewhere, only idle kernels go."""
    with paths.cache_gate(paths.cache()):
        items = _items()
        excess = sum(item.bytes for item in items) - cap()
        if midway or _in_use_elsewhere():
            idle_since = time.time() - _KERNEL_IDLE_SECONDS
            items = [item for item in items if item.kind == "kernels" and item.used < idle_since]
        for item in sorted(items, key=lambda item: (_KINDS.index(item.kind), item.used)):
            if excess > 0:
                _delete(item.path)
                excess -= item.bytes


def clear() -> dict[str, Any]:
    with paths.cache_gate(paths.cache()):
        if _in_use_elsewhere():
            raise TunerError(f"Another tuner is using {paths.cache()}. Clear it when that has ended.")
        before = usage()["bytes"]
        for kind in _KINDS:
            for path in _entries(kind):
                _delete(path)
    after = usage()
    return after | {"freed_bytes": before - after["bytes"]}


def _entries(kind: str) -> list[Path]:
    return [path for path in (paths.cache() / kind).glob("*") if not path.is_symlink() and _is_ours(kind, path)]


def _is_ours(kind: str, path: Path) -> bool:
    names, contents = _LAYOUT[kind]
    if re.fullmatch(f"{_SCRATCH}|deleted-{_HASH}", path.name):
        return True
    # Any program may make a temporary folder, and an earlier release fetched another llama.cpp.
    if re.fullmatch(rf"{_TEMPORARY}|llama\.cpp-[\d.]+", path.name) and _is_ours_alone(paths.cache()):
        return True
    if not re.fullmatch(names, path.name) or path.is_dir() != bool(contents):
        return False
    inside = f"{contents}|{_TEMPORARY}|{_SCRATCH}|deleted-{_HASH}"
    return all(re.fullmatch(inside, item.name) for item in path.glob("*"))


def _is_ours_alone(root: Path) -> bool:
    return root == platformdirs.user_cache_path("tuner", False).resolve()


def _items() -> list[_Item]:
    """A night's kernels can outgrow the cap on their own, so they go one library at a time."""
    libraries = [path for entry in _entries("kernels") for path in entry.glob("*") if path.suffix != ".json"]
    return [_item(kind, path) for kind in _KINDS for path in (libraries if kind == "kernels" else _entries(kind))]


def _item(kind: str, path: Path) -> _Item:
    files = list(_stats(Path(folder, name) for folder, _, names in os.walk(paths.deep(path)) for name in names))
    files = files or list(_stats([path]))
    used = max((max(file.st_mtime, file.st_atime) for file in files), default=0)
    return _Item(kind, path, sum(file.st_size for file in files), used)


def _stats(files: Iterable[Path]) -> Iterable[os.stat_result]:
    for file in files:
        # Another run's scratch files come and go.
        with contextlib.suppress(FileNotFoundError):
            yield file.lstat()


def _delete(path: Path) -> None:
    # Windows keeps a library that is loaded.
    with contextlib.suppress(PermissionError, FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            # Under its own name, half a folder would pass for a whole one.
            shutil.rmtree(paths.deep(path.rename(path.with_name(f"deleted-{paths.digest(path.name, time.time())}"))))
        else:
            path.unlink()


def _in_use_elsewhere() -> bool:
    own = paths.cache_lease(paths.cache())
    for lease in set(own.parent.glob(f"{'[0-9a-f]' * 32}.lease")) - {own}:
        try:
            with FileLock(lease, timeout=0):
                pass
        except Timeout:
            return True
        lease.unlink(missing_ok=True)
    return False
