"""`-o md`, as printed or as pasted. Log text may stand on either side of a row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from profiler.files import Fault
from profiler.llama_bench import result
from profiler.llama_bench.result import Amount, Result
from profiler.notation import Notation

SIGN = re.compile(r"\|[\s*]*test[\s*]*\|[\s*]*t/s[\s*]*(\||$)", re.IGNORECASE)
_TITLES = {
    **{"model": "model_type", "size": "model_size", "params": "model_n_params", "backend": "backends"},
    **{"ngl": "n_gpu_layers", "threads": "n_threads", "fa": "flash_attn", "sm": "split_mode", "dev": "devices"},
    **{"nkvo": "no_kv_offload", "mmap": "use_mmap", "dio": "use_direct_io", "lm": "load_mode", "embd": "embeddings"},
    **{"ts": "tensor_split", "ot": "tensor_buft_overrides", "nopo": "no_op_offload", "noh": "no_host"},
    **{"rpk": "repack", "fitt": "fit_target", "fitc": "fit_min_ctx"},
}
_TEST = re.compile(r"(?=pp|tg)(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: *@ *d(\d+))?")
# Between the two is a ±, or what a console's code page has made of it.
_SPEED = re.compile(r"(\d[\d.,]*)\s*[^\d.,\s][^\d.,]*(\d[\d.,]*)")
_AMOUNT = re.compile(r"(\d{1,9})(?:[.,](\d{1,9}))?\s*(MiB|GiB|M|B)")
_UNITS = {"MiB": 2**20, "GiB": 2**30, "M": 1e6, "B": 1e9}
_OF_A_ROW = re.compile(r"\|[\s*]*(?:(?:pp|tg) ?\d|\d+[.,]\d\d [GM]iB\s*\|)|±[^|]*\|")
_RULE = re.compile(r"\|\s*:?-+:?\s*(\||$)")
_BUILD = re.compile(r"\bbuild: ([0-9a-f]{7,40}) \(\d+\)\s*$")
_BAR = re.compile(r"(?<!\\)\|")
# The patterns in the column `ot` have bars of their own, with no space beside them.
_PADDED_BAR = re.compile(r"(?<!\S)\||(?<!\\)\|(?!\S)")


@dataclass
class _Table:
    line: int
    titles: list[str]
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    build: str | None = None


def read(lines: Sequence[str]) -> list[Result]:
    tables = list(_tables(lines))
    rows = {line: row for table in tables for line, row in table.rows.items()}
    names = ("avg_ts", "stddev_ts")
    notation = Notation.of(row[name] for row in rows.values() for name in names)
    for name in names:
        for line, value in result.numbers({line: row[name] for line, row in rows.items()}, name, notation).items():
            rows[line][name] = value
    return [
        result.of(row | {"build_commit": table.build}, line, table.line)
        for table in tables
        for line, row in table.rows.items()
    ]


def _tables(lines: Sequence[str]) -> Iterator[_Table]:
    table, last_line = None, 0
    for number, line in enumerate(lines, 1):
        if SIGN.search(line):
            if _OF_A_ROW.search(line):
                raise Fault(number, "a row and a header share this line. Put a line break between them")
            yield (table := _Table(number, _titles(line)))
        elif _OF_A_ROW.search(line):
            if not table:
                raise Fault(number, "this row has no header above it")
            table.rows[number] = _fields(line, table.titles, number)
        elif not _RULE.search(line):
            if table and number == last_line + 1 and line.lstrip().startswith("|") and line.strip("| "):
                raise Fault(number, "this row is cut short, or has no test and t/s")
            if table and (footer := _BUILD.search(line)):
                table.build = table.build or footer[1]
            continue
        last_line = number


def _titles(line: str) -> list[str]:
    titles = [title.lower() for title in _cells(line, _BAR)]
    # The bars at the ends of a line are optional.
    if titles[0] != "model":
        del titles[0]
    if titles[-1] != "t/s":
        del titles[-1]
    return [_TITLES.get(title, title) for title in titles]


def _fields(line: str, titles: list[str], number: int) -> dict[str, Any]:
    row = _cells(line, _PADDED_BAR if "tensor_buft_overrides" in titles and " | " in line else _BAR)
    tests = [(place, test) for place, cell in enumerate(row) if (test := _TEST.fullmatch(cell))]
    if len(tests) > 1:
        raise Fault(number, "two rows share this line. Put a line break between them")
    cut = Fault(number, "this row is cut short, or has no test and t/s")
    if not tests or (first := tests[0][0] - titles.index("test")) < 0:
        raise cut
    # A row that opens with a bar closes with one, or its last number may have lost digits.
    if len(row) < first + len(titles) + bool(first):
        raise cut
    if (first > 1 and not row[0]) or _OF_A_ROW.search("|".join(["", *row[:first], *row[first + len(titles) :]])):
        raise Fault(number, "this row has more cells than the header, so it is ambiguous which is which")
    fields: dict[str, Any] = dict(zip(titles, row[first:], strict=False))
    if not (speed := _SPEED.fullmatch(fields.pop("t/s"))):
        raise cut
    for name in ("model_size", "model_n_params"):
        if name in fields:
            fields[name] = _amount(fields[name], number)
    del fields["test"]
    names = ("n_prompt", "n_gen", "n_depth", "avg_ts", "stddev_ts")
    return fields | dict(zip(names, [*tests[0][1].groups("0"), *speed.groups()], strict=True))


def _cells(line: str, bar: re.Pattern[str]) -> list[str]:
    """With what stands before the first bar and after the last."""
    return [cell.strip().strip("*`").replace("\\|", "|") for cell in bar.split(line)]


def _amount(cell: str, number: int) -> Amount:
    if not (amount := _AMOUNT.fullmatch(cell)):
        raise Fault(number, f"{cell[:40]!r} stands where the header has a size or a number of parameters")
    whole, fraction, unit = amount.groups("")
    return Amount(float(f"{whole}.{fraction}") * _UNITS[unit], _UNITS[unit] / 10 ** len(fraction) / 2)
