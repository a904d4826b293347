"""Nsight Compute's `--csv --page source`: the samples of each instruction, with `--print-source cuda,sass` by line."""

import csv
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

import pandas as pd

from profiler import cells
from profiler.files import Unreadable
from profiler.notation import Notation, delimiter_of
from profiler.source import Log
from profiler.table import key
from profiler.trace import INSTRUCTION, UNNAMED

NAME = "ncu source"
SIGNATURE = re.compile(
    r'^(?=.*\b(?:Address|Line.?No)\b)(?=.*\bSource[" ]*(?:[,;\t]|$))(?=.*(?:Samples|Instructions.?Executed))', re.I
)

_ADDRESS = re.compile(r"\b0x[0-9a-f]*")
_LINE = re.compile(r"(\d+)(?:\.0)?")
_COUNTS = {"cost": "#samples", "executed": "instructionsexecuted"}
_STALL = re.compile(r"stall[_ ]([\w ]+)", re.IGNORECASE)
# A warp that issues, or could and waits its turn, is not held up by the instruction.
_READY = ("selected", "not_selected")


def read(log: Log) -> Iterator[pd.DataFrame]:
    log.device["cost_unit"] = "samples"
    # An inlined instruction is listed under each of its lines, and a kernel again for each launch.
    found: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for number, row in _instructions(log):
        found.setdefault((row["name"], row["address"]), (number, row))
    if not found:
        raise Unreadable(f"{log.path} has no instructions. Export it with `--print-source sass`, or `cuda,sass`.")
    rows = pd.DataFrame.from_dict(dict(found.values()), orient="index")
    reasons = [title for title in rows.columns if title not in INSTRUCTION]
    for title in [*_COUNTS, *reasons]:
        try:
            rows[title] = cells.whole(rows[title].replace("-", "0"), Notation()).fillna(0).astype("int64")
        except cells.NotANumber as error:
            raise log.fault(error.line, f"the count {error}") from None
    ready = (rows["cost"] - rows[reasons].sum(axis="columns")).clip(lower=0).astype("int64")
    log.instructions.append(rows.assign(cost=ready, stall=0 if reasons else ready, reason=None)[INSTRUCTION])
    for reason in reasons:
        held = rows[rows[reason] > 0]
        log.instructions.append(
            held.assign(executed=0, cost=held[reason], stall=held[reason], reason=reason)[INSTRUCTION]
        )
    yield pd.DataFrame({"name": rows["name"].unique()})


class _Header:
    """Where the columns are. With lines of source, there are two of the name Source."""

    def __init__(self, titles: list[str]) -> None:
        self.places = {key(title): place for place, title in enumerate(titles) if title}
        self.sources = [place for place, title in enumerate(titles) if key(title) == "source"]
        stalls = ((_STALL.fullmatch(title), place) for place, title in enumerate(titles))
        reasons = {stall[1].lower().replace(" ", "_"): place for stall, place in stalls if stall}
        self.reasons = {reason: place for reason, place in reasons.items() if reason not in _READY}
        self.width = max(self.places.values()) + 1

    def cell(self, row: list[str], title: str) -> str:
        return row[place] if (place := self.places.get(title, len(row))) < len(row) else ""


def _instructions(log: Log) -> Iterator[tuple[int, dict[str, str]]]:
    name, file, source, header, bare = UNNAMED, "", "", None, None
    for number, line, row in _rows(log):
        first = key(row[0]) if len(row) > 1 else ""
        if log.unfinished and header and line.startswith('"') and len(row) < header.width:
            raise log.fault(number, "this row is cut short")
        if first in ("kernelname", "functionname"):
            name = row[1]
        elif first == "filepath":
            file = PureWindowsPath(row[1]).name
        elif "source" in map(str.lower, row) and SIGNATURE.search(line):
            header = _Header(row)
            if not set(_COUNTS.values()) <= header.places.keys():
                raise log.fault(number, "this header has no samples. Profile with `--section SourceCounters`")
        elif header and _ADDRESS.fullmatch(header.cell(row, "address")):
            if len(row) < header.width or line.count('"') % 2:
                raise log.fault(number, "this row is cut short")
            place = {"name": name, "address": header.cell(row, "address"), "source": source}
            counts = {ours: header.cell(row, title) for ours, title in _COUNTS.items()}
            counts |= {reason: row[at] for reason, at in header.reasons.items()}
            if not all(counts.values()):
                raise log.fault(number, "a count is missing, so this row is cut short")
            yield number, place | counts | {"instruction": " ".join(row[at] for at in header.sources).strip()}
            bare = None
        elif header and "address" in header.places and (of_source := _LINE.fullmatch(header.cell(row, "lineno"))):
            # Its sums are not needed, and a carriage return in the source may have broken it in two.
            source, bare = f"{file}:{of_source[1]}", number
    if bare:
        raise log.fault(bare, "the file is cut short: this line of source has no instruction below it")


def _rows(log: Log) -> Iterator[tuple[int, str, list[str]]]:
    delimiter = delimiter_of(log.begun[-1])
    for number, line in log.lines(padding=" \n"):
        try:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise log.fault(number, str(error)) from None
        # The second half of a broken line starts by closing its quotation.
        if not line.startswith(f'"{delimiter}'):
            yield number, line, [cell.strip() for cell in row]
