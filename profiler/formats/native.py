"""What `tuner trace` writes."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

import pandas as pd
import pydantic

from profiler.files import Unreadable
from profiler.table import Table, key
from profiler.trace import BLOCK, COUNTERS, GRID

NAME = "tuner"
SIGNATURE = ("kind", "name", "startns", "endns")
VERSION = 1
_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class _Head(pydantic.BaseModel):
    backend: str | None = None
    device: str | None = None
    arch: str | None = None
    compute_units: pydantic.NonNegativeInt | None = None
    peak_bytes_per_second: pydantic.NonNegativeFloat | None = None
    sampled: bool = False


class _End(pydantic.BaseModel):
    dispatches: int
    dropped: int
    warnings: list[str] = []


def read(table: Table) -> Iterator[pd.DataFrame]:
    if head := _comment(table, table.above, r"# tuner-trace (\d+) (.*)"):
        if int(head[1]) > VERSION:
            raise Unreadable(f"{table.path} is in trace format {head[1]}, which needs a newer tuner than this one.")
        table.device = _parsed(table, _Head, head[2], "first").model_dump(exclude_defaults=True)
    text = ["kind", "name", "device", "stream"]
    whole = ["start_ns", "end_ns", *GRID, *BLOCK, "registers", "shared_bytes", "scratch_bytes"]
    count = 0
    for rows in table.read(_columns(text), _columns(whole), _columns(COUNTERS), ["name"]):
        count += len(rows)
        yield rows
    if not (last := _comment(table, table.below, r"# end (.*)")):
        raise Unreadable(f"{table.path} is cut short: it has no closing `# end` line. Record it again.")
    end = _parsed(table, _End, last[1], "last")
    if end.dispatches != count:
        raise Unreadable(f"{table.path} was recorded with {end.dispatches:,} dispatches, and now has {count:,}.")
    if end.dropped:
        table.warnings.append(f"The tracer dropped {end.dropped:,} dispatches, which all totals lack.")
    table.warnings += end.warnings


def _columns(names: Iterable[str]) -> dict[str, str]:
    return {name: key(name) for name in names}


def _comment(table: Table, lines: Iterable[str], pattern: str) -> re.Match[str] | None:
    for line in lines:
        # A spreadsheet has cut the JSON into cells at its commas, and quoted them.
        whole = ",".join(next(csv.reader([line], delimiter=table.delimiter))) if line.startswith('"') else line
        if match := re.match(pattern, whole.rstrip(",;\t\n ")):
            return match
    return None


def _parsed(table: Table, model: type[_Model], text: str, which: str) -> _Model:
    try:
        return model.model_validate_json(text)
    except pydantic.ValidationError:
        raise Unreadable(f"{table.path}: the JSON in its {which} line is damaged. Use the file as recorded.") from None
