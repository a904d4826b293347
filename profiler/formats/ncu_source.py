"""Nsight Compute's `--csv --page source`: the samples of each instruction, with `--print-source cuda,sass` by line."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

import pandas as pd

from profiler import cells
from profiler.files import Unreadable
from profiler.notation import Notation, delimiter_of
from profiler.source import Log
from profiler.trace import INSTRUCTION

NAME = "ncu source"
SIGNATURE = re.compile(r'^"?(Address|Line No)"? ?[,;\t] ?"?Source"? ?[,;\t]', re.IGNORECASE)

_OF_AN_INSTRUCTION = re.compile(r'[",; ]*(0x[0-9a-f]*)')
_COUNTS = {"cost": "# samples", "executed": "instructions executed"}
_STALL = re.compile(r"stall_(\w+)")
# A warp that issues, or could and waits its turn, is not held up by the instruction.
_READY = ("selected", "not_selected")
_UNNAMED = "(kernel not named)"


def read(log: Log) -> Iterator[pd.DataFrame]:
    log.device["cost_unit"] = "samples"
    # An inlined instruction is listed under each of its lines, and a kernel again for each launch.
    found: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for number, row in _instructions(log):
        found.setdefault((row["name"], row["address"]), (number, row))
    if not found:
        raise Unreadable(f"{log.path} has no instructions. Export it with `--print-source cuda,sass`.")
    rows = pd.DataFrame.from_dict(dict(found.values()), orient="index")
    reasons = [title for title in rows if _STALL.fullmatch(str(title))]
    for title in [*_COUNTS, *reasons]:
        try:
            rows[title] = cells.whole(rows[title].replace("-", "0"), Notation()).fillna(0).astype("int64")
        except cells.NotANumber as error:
            raise log.fault(error.line, f"{_COUNTS.get(str(title), title)} {error}") from None
    waits = rows[reasons].rename(columns=lambda title: title.removeprefix("stall_"))
    waits = waits.drop(columns=list(_READY), errors="ignore")
    rows["stall"] = waits.sum(axis="columns") if len(waits.columns) else rows["cost"]
    rows["reason"] = waits.idxmax(axis="columns").where(rows["stall"] > 0) if len(waits.columns) else None
    log.instructions.append(rows[INSTRUCTION])
    yield pd.DataFrame({"name": rows["name"].unique()})


def _instructions(log: Log) -> Iterator[tuple[int, dict[str, str]]]:
    delimiter = delimiter_of(log.begun[-1])
    name, file, source, titles = _UNNAMED, "", "", list[str]()
    bare = None
    for number, line in log.lines():
        try:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise log.fault(number, str(error)) from None
        first = row[0].lower() if len(row) > 1 else ""
        if first in ("kernel name", "function name"):
            name = row[1]
        elif first == "file path":
            file = PureWindowsPath(row[1]).name
        elif SIGNATURE.search(line):
            titles = [title.strip().lower() for title in row]
            if "address" in titles and not set(_COUNTS.values()) <= set(titles):
                raise log.fault(number, "this header has no samples. Profile with `--section SourceCounters`")
        elif titles[:1] == ["line no"] and first.isdecimal():
            # Its sums are not needed, and a carriage return in the source may have broken it in two.
            source, bare = f"{file}:{first}", number
        elif "address" in titles and (address := _OF_AN_INSTRUCTION.match(line)):
            at, bare = titles.index("address"), None
            # Between tabs, the empty cells ahead of the address have gone with the white space.
            row = [""] * at + list(itertools.dropwhile(lambda cell: not cell, row))
            if len(row) < len(titles) or not row[len(titles) - 1] or line.count('"') % 2:
                raise log.fault(number, "this row is cut short")
            known = dict(zip(titles, row, strict=False))
            counts = {ours: known[title] for ours, title in _COUNTS.items()}
            stalls = {title: known[title] for title in filter(_STALL.fullmatch, titles)}
            place = {"name": name, "address": address[1], "instruction": row[at + 1].strip(), "source": source}
            yield number, place | counts | stalls
    if bare and "address" in titles:
        raise log.fault(bare, "the file is cut short: this line of source has no instruction below it")
