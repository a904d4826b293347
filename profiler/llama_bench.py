"""llama-bench's results, as json, jsonl, csv or Markdown, among whatever log lines."""

import csv
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pydantic

from profiler import cells
from profiler.files import Unreadable, opened
from profiler.formats import MAX_LINES_ABOVE
from profiler.table import MAX_LINE, key

MAX_CHARACTERS = 1 << 24
_JSON = re.compile(r'"avg_ts"\s*:')
_CSV = re.compile(r'[,;\t]\s*"?avg[_ -]?ts"?\s*([,;\t]|$)|^"?avg_ts"?[,;\t]', re.IGNORECASE)
_MARKDOWN = re.compile(r"\|\s*test\s*\|\s*t/s\s*\|")
_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: *@ *d(\d+))?")
_NUMBERS = ("n_prompt", "n_gen", "n_depth", "avg_ts", "stddev_ts")
_NO_SETTING = re.compile(r"build_.*|test_time|(avg|stddev|samples)_.s|n_(prompt|gen|depth)|model_type|size|params|")
_MARKDOWN_TITLES = {
    **{"model": "model_type", "backend": "backends", "ngl": "n_gpu_layers", "threads": "n_threads"},
    **{"fa": "flash_attn", "sm": "split_mode", "nkvo": "no_kv_offload", "mmap": "use_mmap", "dev": "devices"},
    **{"ts": "tensor_split", "ot": "tensor_buft_overrides"},
}


class _Row(pydantic.BaseModel, allow_inf_nan=False):
    model_type: str
    n_prompt: pydantic.NonNegativeInt
    n_gen: pydantic.NonNegativeInt
    n_depth: pydantic.NonNegativeInt = 0
    avg_ts: pydantic.PositiveFloat
    stddev_ts: pydantic.NonNegativeFloat
    samples_ts: list[pydantic.PositiveFloat] = []


@dataclass(frozen=True)
class Result:
    model: str
    test: str
    """As llama-bench names it."""
    settings: Mapping[str, str]
    mean: float
    deviation: float
    """Tokens per second."""
    repetitions: int | None
    """Only JSON tells."""


def recognises(path: Path) -> bool:
    with opened(path) as text:
        lines = itertools.islice(iter(lambda: text.readline(MAX_LINE), ""), MAX_LINES_ABOVE)
        return any(sign.search(line) for line in lines if "t/s" in line or "avg" in line.lower() for sign in _READERS)


def read(path: Path) -> list[Result]:
    with opened(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"{path} has more than {MAX_CHARACTERS:,} characters, the limit for llama-bench's results.")
    lines = text.split("\n")
    reader = next(reader for line in lines for sign, reader in _READERS.items() if sign.search(line))
    if not (results := [_result(fields, f"{path}, line {line}") for line, fields in reader(lines, path)]):
        raise Unreadable(f"{path} has llama-bench's header and no result, so that run failed before its first test.")
    return results


Rows = Iterator[tuple[int, dict[str, Any]]]


def _json(lines: Sequence[str], path: Path) -> Rows:
    text, at, line, opening = "\n".join(lines), 0, 1, re.compile(r'\{\s*("|$)')
    while found := opening.search(text, at):
        line += text.count("\n", at, found.start())
        try:
            fields, at = json.JSONDecoder().raw_decode(text, found.start())
        except (ValueError, RecursionError):
            raise Unreadable(f"{path}, line {line}: the JSON that starts here is cut short or damaged.") from None
        if "avg_ts" in fields:
            yield line, fields
        line += text.count("\n", found.start(), at)


def _csv(lines: Sequence[str], path: Path) -> Rows:
    titles: list[str] = []
    rows: dict[Any, dict[str, Any]] = {}
    delimiter = ","
    for number, line in enumerate(lines, 1):
        if is_header := bool(_CSV.search(line)):
            delimiter = max(",;\t", key=line.count)
        if not is_header and (not titles or line.count(delimiter) < 3):
            continue
        if len(line) > csv.field_size_limit():
            raise Unreadable(f"{path}, line {number}: no row of llama-bench's is so long.")
        row = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if is_header:
            titles = [re.sub(r"[ -]", "_", title.lower()) for title in row]
        elif len(row) >= len(titles) and any(row[1:]) and key(row[0]) != "total":
            rows[number] = dict(zip(titles, row, strict=False))
        elif len(row) < len(titles) and (2 * len(row) > len(titles) or line.startswith('"') or number == len(lines)):
            raise Unreadable(f"{path}, line {number}: this row is cut short.")
    table = pd.DataFrame.from_dict(rows, orient="index")
    for name in set(_NUMBERS) & set(table.columns):
        try:
            numbers = cells.whole(table[name]) if name.startswith("n_") else cells.real(table[name], delimiter)
        except cells.NotANumber as error:
            raise Unreadable(f"{path}, line {error.line}: {name} {error}.") from None
        for number in rows:
            rows[number].pop(name, None)
        for known, value in numbers.dropna().items():
            rows[known][name] = float(value)
    yield from rows.items()


def _markdown(lines: Sequence[str], path: Path) -> Rows:
    titles: list[str] = []
    for number, line in enumerate(lines, 1):
        row = [cell.strip() for cell in line[line.find("|") + 1 :].split("|")[:-1]]
        if _MARKDOWN.search(line):
            titles = [_MARKDOWN_TITLES.get(title, title) for title in row]
        elif titles and line.lstrip().startswith("|") and line.strip("|-: "):
            fields: dict[str, Any] = dict(zip(titles, row, strict=False))
            test = _TEST.fullmatch(fields.pop("test", ""))
            # Between the two is a ±, or what a console's code page has made of it.
            speed = re.fullmatch(r"([\d.]+)[^\d.,]+([\d.]+)", fields.pop("t/s", ""))
            if len(row) != len(titles) or not test or not test[0] or not speed:
                raise Unreadable(f"{path}, line {number}: this row is cut short, or has no test and t/s.")
            yield number, fields | dict(zip(_NUMBERS, [*test.groups("0"), *speed.groups()], strict=True))


_READERS = {_JSON: _json, _CSV: _csv, _MARKDOWN: _markdown}


def _result(fields: Mapping[str, Any], where: str) -> Result:
    try:
        row = _Row.model_validate(fields)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise Unreadable(f"{where}: {fault['loc'][0]} is wrong: {fault['msg'].lower()}.") from None
    parts = [f"{name}{count}" for name, count in (("pp", row.n_prompt), ("tg", row.n_gen)) if count]
    settings = {
        name: str(int(value) if isinstance(value, bool) else value)
        for name, value in fields.items()
        if not _NO_SETTING.fullmatch(name)
    }
    test = "+".join(parts) + f" @ d{row.n_depth}" * bool(row.n_depth)
    return Result(
        " ".join(row.model_type.split()), test, settings, row.avg_ts, row.stddev_ts, len(row.samples_ts) or None
    )
