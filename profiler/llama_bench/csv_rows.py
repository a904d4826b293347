"""`-o csv`, as printed or as a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from profiler.files import Fault
from profiler.llama_bench import result
from profiler.llama_bench.result import Amount, Result
from profiler.notation import Notation, delimiter_of
from profiler.table import key

SIGN = re.compile(r'[,;\t]\s*"?avg[_ -]?ts"?\s*([,;\t]|$)|^"?avg_ts"?[,;\t]', re.IGNORECASE)
_WHOLE = ("n_prompt", "n_gen", "n_depth")
_SPEEDS = ("avg_ts", "stddev_ts")
_AMOUNTS = ("model_size", "model_n_params")
# llama-bench quotes every cell, which sets a row apart from log text on its line.
_QUOTED_ROW = re.compile(r'"(?:[^"]|"")*+"(?:,"(?:[^"]|"")*+")++')
_LOG_AHEAD_OF_HEADER = re.compile(r'^.*[^,;\t"\s]\s*(?="?build_commit"?,)')
_COMMIT_AND_NUMBER = re.compile(r'\b[0-9a-f]{7,40}"?[,;\t]"?\d+"?[,;\t]')


def read(lines: Sequence[str]) -> Iterator[Result]:
    rows, delimiter = _rows(lines)
    notation = Notation.of((row.get(name, "") for row in rows.values() for name in _SPEEDS), delimiter)
    for name in (*_WHOLE, *_SPEEDS, *_AMOUNTS):
        written = {line: row.pop(name) for line, row in rows.items() if name in row}
        rounded = {line: cell for line, cell in written.items() if name in _AMOUNTS and "e" in cell.lower()}
        exact = {line: cell for line, cell in written.items() if line not in rounded}
        for line, value in result.numbers(exact, name, notation, whole=name not in _SPEEDS).items():
            rows[line][name] = value
        for line, value in result.numbers(rounded, name, notation).items():
            last_digit = Decimal(value).normalize().as_tuple().exponent
            rows[line][name] = Amount(value, 10 ** int(last_digit) / 2)
    return (result.of(row, line) for line, row in rows.items())


def _rows(lines: Sequence[str]) -> tuple[dict[int, dict[str, Any]], str]:
    titles: list[str] = []
    rows: dict[int, dict[str, Any]] = {}
    delimiter = ","
    for number, line in enumerate(lines, 1):
        if header := SIGN.search(line):
            delimiter = delimiter_of(line)
            row = _cells(_LOG_AHEAD_OF_HEADER.sub("", line[: header.end()]) + line[header.end() :], delimiter, number)
            titles = [re.sub(r"[ -]", "_", title.lower()) for title in row]
            continue
        of_a_row = bool(_COMMIT_AND_NUMBER.search(line)) or f'"{delimiter}"' in line
        if not titles:
            if _COMMIT_AND_NUMBER.search(line):
                raise Fault(number, "this row has no header above it")
            continue
        if not of_a_row and line.count(delimiter) < 3:
            continue
        whole_rows = [run for run in _QUOTED_ROW.findall(line) if run.count('","') == len(titles) - 1]
        if whole_rows and '","' not in line.replace(whole_rows[0], "", 1):
            line = whole_rows[0]
        row = _cells(line, delimiter, number)
        if not any(row) or key(row[0]) == "total":
            continue
        if len(row) < len(titles):
            if of_a_row or 2 * len(row) > len(titles) or line.startswith('"') or number == len(lines):
                raise Fault(number, "this row is cut short")
        elif any(row[len(titles) :]):
            raise Fault(number, "this row has more cells than the header, so it is ambiguous which is which")
        elif any(row[1:]):
            rows[number] = dict(zip(titles, row, strict=False))
    return rows, delimiter


def _cells(line: str, delimiter: str, number: int) -> list[str]:
    if len(line) > csv.field_size_limit():
        raise Fault(number, "no row of llama-bench's is so long")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
