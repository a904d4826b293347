"""An export's files: compressed as their names say, limited in size, and written whole or not at all."""

import bz2
import gzip
import io
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tuner.errors import InputError

MAX_BYTES = 256 << 20
_OPENERS: dict[str, Callable[[Path], io.BufferedIOBase]] = {".bz2": bz2.BZ2File, ".gz": gzip.GzipFile}
# Without a time in gzip's header, the same records give the same bytes.
_PACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".bz2": bz2.compress,
    ".gz": partial(gzip.compress, compresslevel=6, mtime=0),
}


def plain_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in _OPENERS else path.name


def forms(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("", *_OPENERS)]


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} is too large: the limit is {MAX_BYTES >> 20} MiB, also after decompression.")


def read(path: Path) -> str:
    try:
        check_size(path, path.stat().st_size)
        opener = _OPENERS.get(path.suffix.lower())
        with opener(path) if opener else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    check_size(path, len(content))
    return content.decode("utf-8-sig", "replace")


def write(path: Path, text: str) -> None:
    content = text.encode("utf-8", "backslashreplace")
    check_size(path, len(content))
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        whole = Path(scratch, path.name)
        whole.write_bytes(_PACKERS.get(path.suffix.lower(), bytes)(content))
        whole.replace(path)
