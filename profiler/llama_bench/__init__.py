"""The results of llama.cpp's benchmarks, in any form that they print, among whatever log lines."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from profiler.files import Fault, Unreadable, opened
from profiler.llama_bench import batched_rows, csv_rows, json_rows, markdown_rows, op_rows
from profiler.llama_bench.result import Result
from profiler.recognition import MAX_LINES_ABOVE
from profiler.source import DRESSING, MAX_LINE

MAX_CHARACTERS = 1 << 24


@dataclass(frozen=True)
class Program:
    name: str
    unit: str
    forms: tuple[ModuleType, ...]
    """The most exact first."""
    repeating: str
    """How to get samples."""


_APPEND = "Append several runs to each file."
PROGRAMS = (
    Program("llama-bench", "t/s", (json_rows, csv_rows, markdown_rows), "Use `-r 5` or more."),
    Program("llama-batched-bench", "t/s", (batched_rows,), _APPEND),
    Program("test-backend-ops", "runs/s", (op_rows,), _APPEND),
)
_HINTS = ("t/s", "avg", "speed_pp", "us/run")


def program_of(path: Path) -> Program | None:
    with opened(path) as text:
        lines = itertools.islice(iter(lambda: text.readline(MAX_LINE), ""), MAX_LINES_ABOVE)
        likely = [DRESSING.sub("", line) for line in lines if any(map(line.lower().__contains__, _HINTS))]
    return next((each for each in PROGRAMS if any(any(map(form.SIGN.search, likely)) for form in each.forms)), None)


def read(path: Path, program: Program) -> list[Result]:
    """Every row is read, or the file is refused."""
    with opened(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"{path} has more than {MAX_CHARACTERS:,} characters, the limit for {program.name}'s results.")
    lines = DRESSING.sub("", text).split("\n")
    results: list[Result] = []
    try:
        for form in program.forms:
            if any(map(form.SIGN.search, lines)):
                # With -oe and 2>&1, each test is there in two forms.
                printed = set(map(_as_printed, results))
                results += [result for result in form.read(lines) if _as_printed(result) not in printed]
    except Fault as fault:
        raise Unreadable(f"{path}, line {fault.line}: {fault}.") from None
    if not results:
        raise Unreadable(f"{path} has {program.name}'s header and no result, so that run failed before its first test.")
    return results


def _as_printed(result: Result) -> str:
    return f"{result.model.label} {result.test} {result.mean:.2f}"
