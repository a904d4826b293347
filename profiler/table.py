"""A profiler's CSV, read by column name and in blocks, so that its size does not matter."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from profiler import cells, units
from profiler.files import Text, Unreadable
from profiler.notation import Notation
from profiler.source import MAX_LINE, Source

_BLOCK = 1 << 24
_SAMPLE_ROWS = 2000
# Unpacking the file keeps one more core busy.
_PARSERS = 2
_CLOSING_LINE = re.compile(r'```|"?(#|total"?[,;\t])', re.IGNORECASE)

Columns = Mapping[str, str]
"""Our name for each column, and a regular expression for its `key` in the file."""


def key(title: str) -> str:
    """`KernelName`, `Kernel_Name` and `kernel name` are one column."""
    return re.sub(r"[\s_-]", "", title).strip('"').lower()


def has(keys: Iterable[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, each) for each in keys)


@dataclass
class Table(Source):
    rest: Text
    above: list[str]
    titles: list[str]
    delimiter: str
    below: list[str] = field(default_factory=list)
    """Closing comments and fences, and a spreadsheet's row of totals. They are known once all rows have been read."""

    def place(self, pattern: str) -> int | None:
        return next((i for i, title in enumerate(self.titles) if re.fullmatch(pattern, key(title))), None)

    def factor(self, pattern: str) -> float:
        """For the unit in brackets after a column's name."""
        title = next(title for title in self.titles if re.fullmatch(pattern, key(title)))
        unit = key(title).partition("(")[2].rstrip(")")
        if unit not in units.FACTORS:
            raise self.fault(len(self.above) + 1, f"the unit of {title} is not known")
        return units.FACTORS[unit]

    def in_whole_units(self, columns: Columns) -> Columns:
        """Those that are in nanoseconds or bytes."""
        return {name: title for name, title in columns.items() if self.place(rf"(?={title}).*\((ns|b)\)") is not None}

    def read(
        self, text: Columns, whole: Columns, real: Columns, needed: Iterable[str], verbatim: Container[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The columns that the file has, indexed by line number. No cell of a `needed` one may be empty.

        The parser may turn a `text` column that has only digits into numbers, unless it is `verbatim`.
        """
        patterns = {**text, **whole, **real}
        places = {name: place for name, pattern in patterns.items() if (place := self.place(pattern)) is not None}
        needed = [name for name in needed if name in places]
        types = {places[name]: "str" if name in verbatim else "category" for name in text if name in places}

        def parse(block: str, line: int, notation: Notation) -> pd.DataFrame:
            rows = self._cells(block, line, places, types)
            for name in places.keys() - text.keys():
                if not cells.plain(rows[name], name in whole, notation, block):
                    written = self._cells(block, line, {name: places[name]}, {places[name]: "str"})[name]
                    try:
                        rows[name] = cells.whole(written, notation) if name in whole else cells.real(written, notation)
                    except cells.NotANumber as error:
                        raise self.fault(error.line, f"{self.titles[places[name]]} {error}") from None
            if rows[needed].isna().any(axis=None):
                rows = rows.dropna(how="all")
                for name in needed:
                    if (empty := rows[name].isna()).any():
                        cause = f"{self.titles[places[name]]} is missing, so the row is cut short or is no dispatch"
                        raise self.fault(empty.idxmax(), cause)
            return rows

        with ThreadPoolExecutor(_PARSERS) as pool:
            ahead: deque[Future[pd.DataFrame]] = deque()
            notation = None
            for block, line in self._blocks():
                notation = notation or Notation.of(self._sample(block, line), self.delimiter)
                ahead.append(pool.submit(parse, block, line, notation))
                if len(ahead) > _PARSERS:
                    yield ahead.popleft().result()
            yield from (parsed.result() for parsed in ahead)

    def _sample(self, block: str, line: int) -> Iterator[str]:
        """The cells of the first rows. The parser would cut a row that is too long, and take `12,48` for 12."""
        rows = csv.reader(io.StringIO(block[:MAX_LINE]), delimiter=self.delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for row in itertools.islice(rows, _SAMPLE_ROWS):
                if any(map(str.strip, row[len(self.titles) :])) and not row[0].startswith(("#", "==")):
                    raise self.fault(
                        line + rows.line_num - 1,
                        "this row has more cells than the header, so it is ambiguous which is which. A name or a "
                        "number with a decimal comma may lack its quotation marks",
                    )
                yield from row

    def _cells(self, block: str, line: int, places: Mapping[str, int], types: dict[int, Any]) -> pd.DataFrame:
        header = self.delimiter.join(map(str, range(len(self.titles))))
        try:
            rows = pd.read_csv(
                io.BytesIO(f"{header}\n{block}".encode()),
                sep=self.delimiter,
                usecols=[str(place) for place in set(places.values())],
                dtype={str(place): kind for place, kind in types.items()},
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError:
            raise self.fault(f"{line} or after", "a quotation mark is never closed, so the file is cut short") from None
        rows.index += line
        return pd.DataFrame({name: rows[str(place)] for name, place in places.items()})

    def _blocks(self) -> Iterator[tuple[str, int]]:
        line, block = len(self.above) + 2, self._block()
        while block:
            following = self._block()
            if not following:
                block = self._without_closing_lines(block, line)
            yield block, line
            line, block = line + block.count("\n"), following

    def _block(self) -> str:
        block, end = self.rest.read(_BLOCK), self.rest.readline(MAX_LINE)
        if len(end) == MAX_LINE:
            raise Unreadable(f"{self.path} has a line of more than {MAX_LINE:,} characters, which is the limit.")
        if "\0" in block:
            raise Unreadable(f"{self.path} has NUL characters in it, as a crash or a full disk leaves them.")
        return block + end

    def _without_closing_lines(self, block: str, line: int) -> str:
        rows = block
        while rows:
            before, _, last = rows.rstrip(" \n" + self.delimiter).rpartition("\n")
            if not _CLOSING_LINE.match(last):
                break
            self.below.insert(0, last)
            rows = before + ("\n" if before else "")
        if rows and not rows.endswith("\n"):
            *earlier, last_cells = csv.reader(rows.rsplit("\n", 2)[-2:], delimiter=self.delimiter)
            if len(last_cells) < min(map(len, [self.titles, *earlier])) and any(map(str.strip, last_cells)):
                raise self.fault(line + rows.count("\n"), "the file is cut short in the middle of this row")
        return rows
