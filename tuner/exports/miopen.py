"""MIOpen's line grammar, `KEY=ID:VALUES;ID:VALUES`. Keys and values mean nothing here."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Line(NamedTuple):
    key: str
    items: list[tuple[str, str]]


def parse(text: str) -> Iterator[tuple[int, Line | None]]:
    """Each line with its number; None for one that is blank, cut short or holds what is not text."""
    for number, raw in enumerate(io.StringIO(text, newline=None), 1):
        line = raw.strip()
        key, _, rest = line.partition("=")
        items = [item.partition(":") for item in rest.split(";")]
        whole = key and line.isprintable() and "\ufffd" not in line and all(name and colon for name, colon, _ in items)
        yield number, Line(key, [(name, values) for name, _, values in items]) if whole else None


def text(lines: Iterable[Line]) -> str:
    return "".join(f"{key}={';'.join(map(':'.join, items))}\n" for key, items in lines)
