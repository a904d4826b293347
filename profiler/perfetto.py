"""A trace as Trace Event JSON, which ui.perfetto.dev opens."""

import itertools
import json
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pandas as pd

from profiler import kernels, phases
from profiler.trace import BLOCK, GRID, Trace

BEGINNING = (
    rb'\{"displayTimeUnit": "ns", "traceEvents": \[\r?\n\{"ph": "M", "name": "process_name", "pid": 1, "tid": 0,'
)
"""A pattern for the start of what `write` writes."""
_ROWS_AT_ONCE = 1 << 16
_PHASE_TRACK = 0


def write(trace: Trace, rows: pd.DataFrame, file: TextIO) -> None:
    """`rows` are `timeline.attributed`, and have timestamps."""
    events = _events(trace, rows.assign(start_ns=rows["start_ns"] - rows["start_ns"].min()))
    file.write('{"displayTimeUnit": "ns", "traceEvents": [\n' + next(events))
    file.writelines(",\n" + event for event in events)
    file.write("\n]}\n")


def _events(trace: Trace, rows: pd.DataFrame) -> Iterator[str]:
    numbers, devices = pd.factorize(trace.launches["device"].astype(object).fillna(""))
    process = (numbers + 1).tolist()
    for pid, device in enumerate(devices, 1):
        yield _label("process_name", pid, 0, f"{trace.device.get('device') or 'Device'} {device}".strip())
        if "phase" in rows:
            yield from _phases(pid, rows[numbers[rows["launch"].to_numpy()] + 1 == pid])

    fixed = [_fixed(launch, pid) for (_, launch), pid in zip(trace.launches.iterrows(), process, strict=True)]
    queues = list(zip(process, trace.launches["stream"].astype(object).fillna(""), strict=True))
    # Slices on one track must nest, so a kernel that starts before the one ahead has ended takes another lane.
    lanes: dict[tuple[int, object], list[list[int]]] = {queue: [] for queue in queues}
    tracks = itertools.count(_PHASE_TRACK + 1)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[["launch", "start_ns", "duration_ns"]].iloc[first : first + _ROWS_AT_ONCE]
        for launch, start, duration in block.to_numpy().tolist():
            pid, stream = queue = queues[launch]
            lane = next((lane for lane in lanes[queue] if lane[1] <= start), None)
            if lane is None:
                lanes[queue].append(lane := [next(tracks), 0])
                yield _label("thread_name", pid, lane[0], f"Stream {stream}".strip())
            lane[1] = start + duration
            yield f'{{"ts": {start / 1000:.3f}, "dur": {duration / 1000:.3f}, "tid": {lane[0]}, {fixed[launch]}'


def _fixed(launch: pd.Series, pid: int) -> str:
    """The end of an event's JSON, which all dispatches of a launch share."""
    figures = launch[[*GRID, *BLOCK, "registers", "shared_bytes", "scratch_bytes"]].dropna()
    event = {"ph": "X", "pid": pid, "name": kernels.short(launch["name"])}
    event |= {"cat": kernels.category(launch["name"], launch["kind"]), "args": {k: int(n) for k, n in figures.items()}}
    return json.dumps(event)[1:]


def _phases(pid: int, rows: pd.DataFrame) -> Iterator[str]:
    yield _label("thread_name", pid, _PHASE_TRACK, "Phases")
    phase, start = rows["phase"].to_numpy(), rows["start_ns"].to_numpy()
    end = start + rows["duration_ns"].to_numpy()
    for first, following in itertools.pairwise([0, *np.flatnonzero(np.diff(phase)) + 1, len(rows)]):
        until = min([end[first:following].max(), *start[following : following + 1]])
        times = {"ts": start[first] / 1000, "dur": (until - start[first]) / 1000}
        yield json.dumps({"ph": "X", "pid": pid, "tid": _PHASE_TRACK, "name": phases.PHASES[phase[first]], **times})


def _label(what: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}})
