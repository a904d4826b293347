"""The summary of kernels that `nsys stats` prints among its other reports, in columns or as a table."""

import csv
import io
import re
from collections.abc import Iterator

import pandas as pd

from profiler import cells
from profiler.files import Text
from profiler.formats import nsys_summary
from profiler.notation import Notation
from profiler.source import Log
from profiler.table import Table

NAME = "nsys text summary"
SIGNATURE = re.compile(r"^[ |]*Time ?\(%\)[ |]+Total Time \(\w+\)[ |]+Instances (?!.*GridXYZ).*\bName[ |]*$")

_GAP = re.compile(r" *\| *| {2,}")
_RULE = re.compile(r"[-+| ]+")
_ROW = re.compile(r"[ |]*\d")
# A share is printed with one decimal.
_ROUNDING = 0.11


def read(log: Log) -> Iterator[pd.DataFrame]:
    lines = log.lines()
    first, header = next((number, line) for number, line in lines if SIGNATURE.search(line))
    titles, listed, shares = _GAP.split(header.strip("| ")), io.StringIO(), dict[int, str]()
    writer = csv.writer(listed, delimiter="\t", lineterminator="\n")
    for number, line in lines:
        if _RULE.fullmatch(line) or not (line or shares):
            writer.writerow([])
            continue
        if not _ROW.match(line):
            break
        if len(row := _GAP.split(line.strip("| "), len(titles) - 1)) < len(titles):
            raise log.fault(number, "this row is cut short, or has lost the two spaces between its cells")
        shares[number] = row[0]
        writer.writerow(row)
    if again := next((number for number, line in lines if SIGNATURE.search(line)), None):
        raise log.fault(again, "a second summary of kernels begins here, and it is ambiguous which to read. Keep one")
    if not shares:
        return
    table = Table(log.path, Text(iter([listed.getvalue()])), [""] * (first - 1), titles, "\t")
    rows = pd.concat(nsys_summary.read(table))
    try:
        printed = cells.real(pd.Series(shares, dtype="str"), Notation.of(shares.values()))
    except cells.NotANumber as error:
        raise log.fault(error.line, f"{titles[0]} {error}") from None
    if ((100 * rows["duration_ns"] / rows["duration_ns"].sum() - printed).abs() > _ROUNDING).any():
        raise log.fault(max(shares), f"the summary is cut short: its rows have {printed.sum():.1f}% of the time")
    yield rows
