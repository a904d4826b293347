"""llama-batched-bench's table or JSONL. Each row is two tests: its prompts, and the generation after them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pydantic

from profiler.files import Fault
from profiler.llama_bench import result
from profiler.llama_bench.result import Model, Result
from profiler.notation import Notation

SIGN = re.compile(r'\|[\s*]*S_PP t/s[\s*]*\||"speed_pp"\s*:')
_MODEL = Model("(not named)", None, None, None)
_TITLES = {"pp": "pp", "tg": "tg", "b": "pl", "s_pp t/s": "speed_pp", "s_tg t/s": "speed_tg"}
_ROW = re.compile(r"\|?[\s*]*\d+[\s*]*\|")
_BEGUN = re.compile(r"\|\s*\d*")
_BANNER = re.compile(r"\bn_kv_max = \d+, n_batch = ")
_OBJECT = re.compile(r'\{\s*"')
# What C prints for the speed of no tokens.
_NO_SPEED = re.compile(r"-?(?:nan(?:\(ind\))?|inf)\b")
_SETTINGS = ("n_batch", "n_ubatch", "flash_attn", "is_pp_shared", "is_tg_separate", "n_gpu_layers", "n_threads")


class _Row(pydantic.BaseModel, allow_inf_nan=False):
    pp: pydantic.NonNegativeInt
    tg: pydantic.NonNegativeInt
    pl: pydantic.PositiveInt
    speed_pp: pydantic.NonNegativeFloat
    speed_tg: pydantic.NonNegativeFloat


def read(lines: Sequence[str]) -> Iterator[Result]:
    printed, exact = dict(_table_rows(lines)), dict(_json_rows(lines))
    speeds = ("speed_pp", "speed_tg")
    notation = Notation.of(row[name] for row in printed.values() for name in speeds)
    for name in speeds:
        for line, value in result.numbers({line: row[name] for line, row in printed.items()}, name, notation).items():
            printed[line][name] = value
    for line, fields in sorted((printed | exact).items()):
        yield from _tests(fields, line)


def _table_rows(lines: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    titles: list[str] = []
    settings: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if _BANNER.search(line):
            settings = dict(re.findall(r"(\w+) = (-?\d+)", line))
        elif "|" in line and SIGN.search(line):
            titles = [title.lower() for title in _cells(line)]
            if lacking := _TITLES.keys() - set(titles):
                raise Fault(number, f"this header has no {min(lacking).upper()}")
        elif titles and (_ROW.match(line) or _BEGUN.fullmatch(line)):
            row = _cells(_NO_SPEED.sub("0", line))
            # A row that opens with a bar closes with one.
            if len(row) != len(titles) or line.startswith("|") != line.endswith("|"):
                raise Fault(number, "this row is cut short, or has more cells than the header")
            yield number, settings | {ours: row[titles.index(title)] for title, ours in _TITLES.items()}


def _json_rows(lines: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if (opening := _OBJECT.search(line)) or '"speed_pp"' in line:
            text = _NO_SPEED.sub("0", line[opening.start() :]) if opening else ""
            try:
                yield number, json.JSONDecoder().raw_decode(text)[0]
            except (ValueError, RecursionError):
                raise Fault(number, "this line's JSON is cut short or damaged") from None


def _cells(line: str) -> list[str]:
    return [cell.strip(" \t*`") for cell in line.strip("|").split("|")]


def _tests(fields: Mapping[str, Any], line: int) -> Iterator[Result]:
    row = result.validated(_Row, fields, line)
    settings = {name: str(fields[name]) for name in _SETTINGS if name in fields}
    for tokens, speed, test in (
        (row.pp, row.speed_pp, f"pp{row.pp} before tg{row.tg}"),
        (row.tg, row.speed_tg, f"tg{row.tg} after pp{row.pp}"),
    ):
        if tokens and not speed:
            raise Fault(line, f"{test} has a speed of 0")
        if tokens:
            yield Result(_MODEL, f"{test}, B={row.pl}", settings, speed, 0, 1, None, None)
