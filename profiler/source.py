"""What a reader is handed: a file, and a place for what else the file tells."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from profiler.files import Text, Unreadable

MAX_LINE = 1 << 20
# Quotation as in a mail or an issue, a terminal's colours, and the byte order mark of a file that was appended.
DRESSING = re.compile(r"^(?:[ \t]*>)+ ?|\x1b\[[\d;]*[A-Za-z]|\ufeff", re.MULTILINE)


@dataclass
class Source:
    path: Path
    device: dict[str, Any] = field(default_factory=dict, kw_only=True)
    warnings: list[str] = field(default_factory=list, kw_only=True)
    instructions: list[pd.DataFrame] = field(default_factory=list, kw_only=True)
    """Blocks of rows with the columns `trace.INSTRUCTION`."""

    def fault(self, line: object, cause: str) -> Unreadable:
        return Unreadable(f"{self.path}, line {line}: {cause}.")


@dataclass
class Log(Source):
    """Text that is no table, among whatever other lines."""

    rest: Text
    begun: list[str]
    """The lines up to the one that told the format."""
    unfinished: int | None = field(default=None, init=False)
    """Once all lines have been read, the number of the last if it has text and no line end."""

    def lines(self, padding: str | None = None) -> Iterator[tuple[int, str]]:
        """All, with their numbers, and without dressing or `padding`, by default any white space, at their ends."""
        every = itertools.chain(self.begun, iter(lambda: self.rest.readline(MAX_LINE), ""))
        for number, line in enumerate(every, 1):
            if len(line) == MAX_LINE:
                raise self.fault(number, f"it has more than {MAX_LINE:,} characters, which is the limit")
            self.unfinished = number if not line.endswith("\n") and line.strip(" `") else None
            yield number, DRESSING.sub("", line).strip(padding)

    def whole(self) -> str:
        return "".join([*self.begun, *iter(lambda: self.rest.read(MAX_LINE), "")])
