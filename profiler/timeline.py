"""Whose time each nanosecond is, and which phase of inference it belongs to."""

import itertools

import numpy as np
import pandas as pd

from profiler import kernels, phases, steps
from profiler.phases import PHASES, SETUP, UNKNOWN
from profiler.trace import Trace

# A longer gap is the program doing something else, such as waiting for a request.
PAUSE_NS = 50_000_000


def categories(trace: Trace) -> pd.Series:
    return pd.Series(map(kernels.category, trace.launches["name"], trace.launches["kind"]), dtype="str")


def busy_and_gap(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For one device's dispatches, in order: each one's time less what an earlier one covers, and the gap before it.

    Under dependent launch a kernel starts early and waits for the one ahead, and the wait is that one's time.
    """
    covered = np.append(start[:1], np.maximum.accumulate(end[:-1]))
    return np.maximum(end - np.maximum(start, covered), 0), start - covered


def attributed(trace: Trace) -> pd.DataFrame:
    """The dispatches in order of time on each device, with what the file can tell of these further columns.

    `busy_ns` is a dispatch's own time and `idle_ns` the gap before it, `phase` is an index into `PHASES`, `tokens` are
    those of its step, or 0, and `layer` is true once for each layer that attends.
    """
    rows = trace.dispatches.copy(deep=False)
    # A sample's dispatches are laid end to end, and are no timeline.
    if trace.device.get("sampled"):
        return rows
    device = pd.factorize(trace.launches["device"])[0].astype(np.int16)[rows["launch"].to_numpy()]
    order = np.lexsort((rows["start_ns"].to_numpy(), device) if "start_ns" in rows else (device,))
    rows = rows.take(order).reset_index(drop=True)
    devices = list(itertools.pairwise([0, *np.flatnonzero(np.diff(device[order])) + 1, len(rows)]))
    if "start_ns" in rows:
        start = rows["start_ns"].to_numpy()
        end = start + rows["duration_ns"].to_numpy()
        busy, gap = np.empty_like(start), np.empty_like(start)
        for first, last in devices:
            busy[first:last], gap[first:last] = busy_and_gap(start[first:last], end[first:last])
        rows["busy_ns"] = busy
        rows["idle_ns"] = np.where((gap > 0) & (gap < PAUSE_NS), gap, 0)
    if "calls" not in rows:
        _add_phases(rows, trace, devices)
    return rows


def activity(trace: Trace, rows: pd.DataFrame, slots: int) -> pd.DataFrame:
    """By category, the share of each slot of time in which the devices ran it. The index is the slot's start.

    `rows` are `attributed`. Loading the model is left out.
    """
    if "phase" in rows:
        rows = rows[rows["phase"] != PHASES.index(SETUP)]
    end = (rows["start_ns"] - rows["start_ns"].min() + rows["duration_ns"]).to_numpy(float)
    begin = end - rows["busy_ns"].to_numpy()
    edges = np.linspace(0, max(end.max(), 1), slots + 1)

    def elapsed_since(times: np.ndarray) -> np.ndarray:
        edge = np.searchsorted(edges, times)
        passed, summed = (np.bincount(edge, weights, len(edges)).cumsum() for weights in (None, times))
        return np.asarray(edges * passed - summed)

    category, launch = categories(trace), rows["launch"].to_numpy()
    busy = {}
    for name in kernels.CATEGORIES:
        if (chosen := (category == name).to_numpy()[launch]).any():
            busy[name] = np.diff(elapsed_since(begin[chosen]) - elapsed_since(end[chosen]))
    return pd.DataFrame(busy, index=edges[:-1]) / float(edges[1] * trace.devices)


def _add_phases(rows: pd.DataFrame, trace: Trace, devices: list[tuple[int, int]]) -> None:
    signs, launch = steps.signs(trace.launches, categories(trace)), rows["launch"].to_numpy()
    found = [steps.find(launch[first:last], signs) for first, last in devices]
    every = [step for device in found for step in device.steps]
    if not every:
        return
    told = iter(phases.of(every))
    phase, tokens, layer = np.zeros(len(rows), np.int8), np.zeros(len(rows), np.int32), np.zeros(len(rows), bool)
    for (first, last), device in zip(devices, found, strict=True):
        if not device.steps:
            phase[first:last] = PHASES.index(UNKNOWN)
            continue
        stepping, lengths = slice(first + device.begins[0], last), np.diff(device.begins, append=last - first)
        phase[stepping] = np.repeat([PHASES.index(next(told)) for _ in device.steps], lengths)
        tokens[stepping] = np.repeat([step.tokens or 0 for step in device.steps], lengths)
        layer[first:last][device.attending] = True
    rows["phase"], rows["tokens"], rows["layer"] = phase, tokens, layer
