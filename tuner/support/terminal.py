"""Results on stdout, for people."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tuner.support.progress import printable

Json = Mapping[str, Any]


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def line(text: str) -> None:
    if text:
        _console().print(printable(text), soft_wrap=True)


def table(left: Iterable[str], right: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in left:
        shown.add_column(title, overflow="fold")
    for title in right:
        shown.add_column(title, justify="right", no_wrap=True)
    for row in rows:
        shown.add_row(*(printable(str(cell)) for cell in row))
    _console().print(shown)
