"""The records as CSV, one row per target and problem.

Each cell but the last is a checked number or name. The last is JSON, so no text in it can begin a formula.
"""

import csv
import io
from collections import defaultdict
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tuner.errors import InputError
from tuner.exports import document, files
from tuner.exports.contents import FORMAT, MALFORMED, Contents, check_format
from tuner.exports.pair import one_item
from tuner.problem import Problem, Target
from tuner.records import Entry, read_config
from tuner.solvers import config_text

_SHAPE = "op", "type", "rows", "k", "batch_min", "batch_max", "experts", "experts_used"
_SERVING = "solver", "config", "time_us", "workspace_bytes"
_READ = "target", "key", *_SERVING, "details"
_COLUMNS = "target", "key", *_SHAPE, *_SERVING, "stock_us", "ratio", "details"
_shape = attrgetter(*_SHAPE)


def text(contents: Contents) -> str:
    rows: dict[tuple[Target, Problem], tuple[Problem, list[object]]] = {}
    details: dict[tuple[Target, Problem], dict[str, Any]] = defaultdict(lambda: {"format": FORMAT})
    for record in contents.records:
        slot, best, stock_us = record.slot, record.best, record.stock.time_us
        served = [best.solver, config_text(best.config), best.time_us, best.workspace_bytes]
        rows[slot] = record.problem, [*served, stock_us, round(stock_us / best.time_us, 3)]
        others = [document.entry_json(entry) for entry in record.entries[1:]]
        details[slot].update(evidence=best.evidence, others=others, provenance=vars(record.provenance))
    for w in contents.withdrawals:
        rows.setdefault(w.slot, (w.problem, [""] * (len(_SERVING) + 2)))
        withdrawn = {"solver": w.solver, "config": dict(w.config), "reason": w.reason}
        details[w.slot].setdefault("withdrawn", []).append(withdrawn)
    cells = [
        [str(slot[0]), problem.key, *_shape(problem), *figures, one_item(details[slot])]
        for slot, (problem, figures) in rows.items()
    ]
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([_COLUMNS, *sorted(cells, key=lambda row: row[:2])])
    return out.getvalue()


def read(path: Path) -> Contents:
    content, found = files.read(path), Contents()
    try:
        # A spreadsheet saves with its locale's delimiter. What is above the header is passed over.
        delimiter = max(",;\t", key=lambda mark: content.count(f"{mark}mul_mat") + content.count(f'{mark}"mul_mat'))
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
    def number(column: str) -> float:
        return float(row[column].replace(",", ".") if delimiter == ";" else row[column])

    try:
        details, key = from_json(row["details"]), {"target": row["target"], "key": row["key"]}
    except ValueError:
        raise ValueError("its details are not the JSON that was exported") from None
    check_format(details["format"], path)
    found.withdrawals.extend(document.withdrawal_from(item | key) for item in details.get("withdrawn", ()))
    if row["solver"] or "provenance" in details:
        config = read_config(row["solver"], row["config"])
        best = Entry(row["solver"], config, number("time_us"), int(number("workspace_bytes")), details["evidence"])
        found.records.append(document.record_of(details | key, [best, *map(document.entry_from, details["others"])]))
