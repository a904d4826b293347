"""Writes the files that native.py and native_instructions.py in profiler/formats read."""

import csv
import functools
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import pandas as pd

from profiler.formats.native import VERSION
from profiler.trace import INSTRUCTION
from profiler.tracing.dispatch import Counters, Dispatch, Launch

# Rows repeat, so the fastest level already packs them well.
_COMPRESSION = 1
_FORMULA = ("=", "+", "-", "@")
_TEXTS = ("name", "instruction", "source")


@dataclass
class Writer:
    _text: TextIO
    dispatches: int = 0
    dropped: int = 0
    warnings: list[str] = field(default_factory=list)

    def add(self, dispatches: Iterable[Dispatch]) -> None:
        for launch, start, end, counters in dispatches:
            ahead, behind = _around_the_times(launch)
            self._text.write(f"{ahead},{start},{end},{behind}{f',{_cells(counters)}' if counters else ''}\n")
            self.dispatches += 1


@contextmanager
def writing(path: Path, device: Mapping[str, object], counters: bool = False) -> Iterator[Writer]:
    titles = [*Launch._fields[:2], "start_ns", "end_ns", *Launch._fields[2:], *(Counters._fields if counters else ())]
    with gzip.open(path, "wt", _COMPRESSION, "utf-8", newline="") as text:
        head = {**device, "sampled": True} if counters else device
        text.write(f"# tuner-trace {VERSION} {json.dumps(head)}\n{','.join(titles)}\n")
        yield (writer := Writer(text))
        end = {"dispatches": writer.dispatches, "dropped": writer.dropped, "warnings": writer.warnings}
        text.write(f"# end {json.dumps(end)}\n")


def write_instructions(path: Path, rows: pd.DataFrame, unit: str) -> None:
    # A predicate starts with @, which a spreadsheet would take for a formula.
    texts = {name: rows[name].astype(object).replace(r"^(?=[-+=@])", " ", regex=True) for name in _TEXTS}
    with gzip.open(path, "wt", _COMPRESSION, "utf-8", newline="") as text:
        rows[INSTRUCTION].assign(**texts, unit=unit).to_csv(text, index=False, lineterminator="\n")
        text.write(f"# end of {len(rows)} rows\n")


@functools.lru_cache(maxsize=4096)
def _around_the_times(launch: Launch) -> tuple[str, str]:
    name = ("'" if launch.name.startswith(_FORMULA) else "") + launch.name
    return _cells([launch.kind, name]), _cells(launch[2:])


def _cells(values: Sequence[object]) -> str:
    row = io.StringIO()
    csv.writer(row).writerow(values)
    return row.getvalue().removesuffix("\r\n")
