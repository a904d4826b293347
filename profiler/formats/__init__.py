"""Trace formats. Each is a module that fits `Format`, registered in `tuner.trace_formats`."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from profiler import recognition, sqlite, trace
from profiler.files import Fault, Unreadable, opened
from profiler.plugins import Registry
from profiler.recognition import Format
from profiler.source import MAX_LINE, Source
from profiler.trace import Trace

# rocprof lists the queue's own packets among the kernels.
_PACKET = r"\s*(<\w+ packet>|Marker)\s*"


FORMATS: Registry[Format] = Registry("tuner.trace_formats")


def read(path: Path) -> Trace:
    with _recognised(path) as (reader, source):
        blocks = _dispatches(reader.read(source), source)
        try:
            if (first := next(blocks, None)) is None:
                raise Unreadable(f"{path} holds no kernels: it is in the format of {reader.NAME}, with no dispatch.")
            launches, dispatches = trace.split(itertools.chain([first], blocks))
        except Fault as fault:
            raise source.fault(fault.line, str(fault)) from None
    instructions = pd.concat(source.instructions, ignore_index=True) if source.instructions else None
    return Trace(reader.NAME, launches, dispatches, source.device, list(dict.fromkeys(source.warnings)), instructions)


@contextmanager
def _recognised(path: Path) -> Iterator[tuple[Format, Source]]:
    with opened(path) as text:
        if not (line := text.readline(MAX_LINE)).startswith(sqlite.MAGIC):
            yield recognition.of_text(path, line, text, list(FORMATS.values()))
            return
    with sqlite.opened(path) as database:
        yield recognition.of_database(database, list(FORMATS.values())), database


def _dispatches(blocks: Iterable[pd.DataFrame], source: Source) -> Iterator[pd.DataFrame]:
    packets = backwards = 0
    for rows in blocks:
        if (unnamed := rows["name"].isna()).any():
            raise source.fault(unnamed.idxmax(), "this dispatch has no name")
        names = pd.Series(rows["name"].unique(), dtype="str")
        if len(others := names[names.str.fullmatch(_PACKET)]):
            is_packet = rows["name"].isin(others)
            rows, packets = rows[~is_packet], packets + int(is_packet.sum())
        if "end_ns" in rows and "start_ns" in rows:
            rows = rows.assign(duration_ns=rows["end_ns"] - rows["start_ns"])
        for column in {"start_ns", "duration_ns", "calls"} & set(rows.columns):
            if (unknown := rows[column].isna()).all():
                rows = rows.drop(columns=column)
            elif unknown.any():
                raise source.fault(unknown.idxmax(), "this dispatch has no time, though others have")
            else:
                rows = rows.assign(**{column: rows[column].round().astype("int64")})
        if "duration_ns" in rows:
            backwards += int((rows["duration_ns"] < 0).sum())
            rows = rows.assign(duration_ns=rows["duration_ns"].clip(lower=0))
        if len(rows):
            yield rows
    if packets:
        source.warnings.append(f"Rows that are a queue's barriers, not kernels, are left out: {packets:,}.")
    if backwards:
        source.warnings.append(f"Dispatches that end before they start count as taking no time: {backwards:,}.")
