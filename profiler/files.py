"""Opening the files that users hand in."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 20


class Unreadable(Exception):
    """The file is not what was asked for. The message names the file and the cause."""


class Fault(Exception):
    """The cause, and the line, for a caller that knows the file."""

    def __init__(self, line: object, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def decoded(content: bytes) -> str:
    """UTF-8, or what a byte order mark says. Raises `UnicodeDecodeError`. Line ends stay as they are."""
    return webencodings.decode(content, "utf-8", "strict")[0]


class Text:
    """Reads like a text file, from chunks of text. Every kind of line end becomes a line feed."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._line_ends = chunks, io.IncrementalNewlineDecoder(None, translate=True)
        self._held, self._at = "", 0

    def read(self, limit: int) -> str:
        return "".join(self._pieces(limit, one_line=False))

    def readline(self, limit: int) -> str:
        return "".join(self._pieces(limit, one_line=True))

    def _pieces(self, limit: int, one_line: bool) -> Iterator[str]:
        while limit:
            if self._at == len(self._held):
                chunk = next(self._chunks, "")
                self._held, self._at = self._line_ends.decode(chunk, final=not chunk), 0
                if not chunk and not self._held:
                    return
            if one_line and (end := self._held.find("\n", self._at, self._at + limit)) >= 0:
                limit = end + 1 - self._at
            piece = self._held[self._at : self._at + limit]
            self._at, limit = self._at + len(piece), limit - len(piece)
            yield piece


@contextmanager
def opened(path: Path) -> Iterator[Text]:
    """Plain or gzip. A fault that turns up while the text is being read is `Unreadable` too.

    Bytes that are no text become U+FFFD: that is harmless in a log line, and no number reads with one in it.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}.") from None
    with file:
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            yield Text(webencodings.iter_decode(iter(lambda: source.read(_CHUNK), b""), "utf-8")[0])
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise Unreadable(f"{path} is a cut or corrupt gzip file ({error}). Copy or record it again.") from None
