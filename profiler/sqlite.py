"""A profiler's SQLite database, read by column name and in blocks."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from profiler.files import Unreadable
from profiler.source import Source

MAGIC = "SQLite format 3\0"
_ROWS_AT_ONCE = 1 << 16


class Tables(frozenset[str]):
    """The signature of a database: the tables and views that tell its format."""


@dataclass
class Database(Source):
    connection: sqlite3.Connection

    def fault(self, line: object, cause: str) -> Unreadable:
        return Unreadable(f"{self.path}, row {line}: {cause}.")

    def columns(self, table: str) -> list[str]:
        """None if there is no such table."""
        return [name for (name,) in self.connection.execute("SELECT name FROM pragma_table_info(?)", [table])]

    def read(self, table: str, text: Mapping[str, str], whole: Mapping[str, str]) -> Iterator[pd.DataFrame]:
        """The columns that the table has, each under our name for the regular expression that it fits."""
        titles = self.columns(table)
        found = {
            name: title
            for name, pattern in {**text, **whole}.items()
            if (title := next((title for title in titles if re.fullmatch(pattern, title)), None))
        }
        if not found:
            return
        cursor, seen = self.connection.execute(f"SELECT `{'`, `'.join(found.values())}` FROM `{table}`"), 1
        while block := cursor.fetchmany(_ROWS_AT_ONCE):
            rows = pd.DataFrame(block, pd.RangeIndex(seen, seen + len(block)), list(found))
            for name in whole.keys() & found.keys():
                numbers = pd.to_numeric(rows[name], errors="coerce")
                if (wrong := numbers.isna() & rows[name].notna()).any():
                    raise self.fault(wrong.idxmax(), f"{found[name]} in {table} is not a number")
                rows[name] = numbers
            yield rows
            seen += len(block)

    def need(self, table: str, *columns: str) -> None:
        if lacking := [column for column in columns if column not in self.columns(table)]:
            raise Unreadable(f"{self.path} has no column {lacking[0]} in {table}, so its version is not known.")


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    """Only for reading. A fault that turns up later is `Unreadable` too."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            [(page,)] = connection.execute("PRAGMA page_size")
            [(pages,)] = connection.execute("PRAGMA page_count")
            # SQLite itself takes the missing end of the last page for zeros.
            if pages and path.stat().st_size % page:
                raise sqlite3.DatabaseError("it ends inside a page")
            yield Database(path, connection)
    except sqlite3.Error as error:
        raise Unreadable(
            f"{path} is a cut, corrupt or packed database ({error}). Unpack it, or copy it again."
        ) from None
