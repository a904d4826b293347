"""The records as CSV, one row per target and problem.

Each cell but the last is a checked number or name. The last is JSON, so no text in it can begin a formula.
"""

import csv
import io
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from profiler import notation
from tuner.core.config import config_text
from tuner.core.problem import OPS, Problem, ops
from tuner.core.records import Entry
from tuner.core.target import Target
from tuner.database.exports import document, files
from tuner.database.exports.contents import FORMAT, MALFORMED, Contents, check_format
from tuner.database.exports.pair import one_item
from tuner.support.errors import InputError
from tuner.targets.solvers import read_config

_SERVING = "solver", "config", "time_us", "workspace_bytes"
_READ = "target", "key", *_SERVING, "details"
_PLAIN = re.compile(r"\d+(\.(?!\d{3}$)\d*)?")
# Two readings of a number are a factor of 1000 apart, and no kernel is this much faster than another.
_LARGEST_RATIO = 30


def _op_columns() -> list[str]:
    return list(dict.fromkeys(column for op in ops() for column in op.columns))


def _columns() -> list[str]:
    return ["target", "key", *_op_columns(), *_SERVING, "stock_us", "ratio", "details"]


def _has_only_our_columns(head: str) -> bool:
    """A title or a column that the user has added would be lost."""
    return set(_READ) <= set(re.findall(r'[^\s",;]+', head.partition("\n")[0].lower())) <= set(_columns())


KIND = files.kind("a CSV export with nothing added", _has_only_our_columns)


def text(contents: Contents) -> str:
    rows: dict[tuple[Target, Problem], tuple[Problem, list[object]]] = {}
    details: dict[tuple[Target, Problem], dict[str, Any]] = defaultdict(lambda: {"format": FORMAT})
    for record in contents.records:
        slot, best, stock_us = record.slot, record.best, record.stock.time_us
        served = [best.solver, config_text(best.config), best.time_us, best.workspace_bytes]
        rows[slot] = record.problem, [*served, stock_us, round(stock_us / best.time_us, 3)]
        others = [document.entry_json(entry) for entry in record.entries[1:]]
        details[slot].update(evidence=best.evidence, others=others, provenance=record.provenance.to_json())
    for w in contents.withdrawals:
        rows.setdefault(w.slot, (w.problem, [""] * (len(_SERVING) + 2)))
        withdrawn = {"solver": w.solver, "config": dict(w.config), "reason": w.reason}
        details[w.slot].setdefault("withdrawn", []).append(withdrawn)
    shown = _op_columns()
    cells = [
        [str(slot[0]), problem.key, *[getattr(problem, name, "") for name in shown], *figures, one_item(details[slot])]
        for slot, (problem, figures) in rows.items()
    ]
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([_columns(), *sorted(cells, key=lambda row: row[:2])])
    return out.getvalue()


def read(path: Path) -> Contents:
    content, found = files.read(path), Contents()
    try:
        # A spreadsheet saves with its locale's delimiter. What is above the header is passed over.
        delimiter = notation.delimiter_of(content, [f"{quote}{op}-" for op in OPS for quote in ("", '"')])
        rows = csv.reader(io.StringIO(content, newline=None), delimiter=delimiter, skipinitialspace=True)
        names = ([name.strip().lower() for name in row] for row in rows)
        if not (header := next((row for row in names if set(_READ) <= set(row)), None)):
            raise InputError(f"{path} holds no llama.cpp problems: it lacks the columns {', '.join(_READ)}.")
        for row in rows:
            try:
                if any(cells := [cell.strip() for cell in row]):
                    _take(dict(zip(header, cells, strict=False)), delimiter, path, found)
            except MALFORMED as error:
                found.leave_out(path, error, rows.line_num)
    except csv.Error as error:
        raise InputError(f"{path} is not CSV: {error}.") from None
    return found


def _take(row: dict[str, str], delimiter: str, path: Path, found: Contents) -> None:
    try:
        details, key = from_json(row["details"]), {"target": row["target"], "key": row["key"]}
    except ValueError:
        raise ValueError("its details are not the JSON that was exported") from None
    check_format(details["format"], path)
    found.withdrawals.extend(document.withdrawal_from(item | key) for item in details.get("withdrawn", ()))
    if row["solver"] or "provenance" in details:
        config = read_config(row["solver"], row["config"])
        others = list(map(document.entry_from, details["others"]))
        time_us = _time(row["time_us"], others, delimiter)
        best = Entry(row["solver"], config, time_us, int(max(_readings(row["workspace_bytes"]))), details["evidence"])
        found.records.append(document.record_of(details | key, [best, *others]))


def _time(cell: str, others: list[Entry], delimiter: str) -> float:
    """`1,234` has two readings. The times in the details, which no spreadsheet rewrites, tell them apart."""
    readings = _readings(cell)
    if len(readings) == 1 and cell.count(".") < 2:
        return readings[0]
    if others:
        readings = [time for time in readings if abs(math.log(time / others[0].time_us)) < math.log(_LARGEST_RATIO)]
    elif len(readings) > 1 and not ("," in cell and delimiter == ","):
        readings = [min(readings)]
    else:
        readings = []
    if len(readings) != 1:
        raise ValueError(f"its time {cell!r} is ambiguous: save it without separators between thousands")
    return readings[0]


def _readings(cell: str) -> list[float]:
    if _PLAIN.fullmatch(cell):
        return [float(cell)]
    if not (readings := notation.readings(cell)):
        raise ValueError(f"{cell!r} is not a number")
    return readings
