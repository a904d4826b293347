"""Whose time each nanosecond is, and which phase of inference it belongs to."""

import itertools

import numpy as np
import pandas as pd

from profiler import kernels
from profiler.trace import Trace

SETUP, PROMPT, GENERATION = PHASES = ("setup", "prompt", "generation")
# A longer gap is the program doing something else, such as waiting for a request.
PAUSE_NS = 50_000_000
_FEW_TOKENS = r"mul_mat_vec|mul_mat_q_few|mul_mat_f$|gemv"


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

    `busy_ns` is a dispatch's own time and `idle_ns` the gap before it, `phase` is an index into `PHASES`, and `layer`
    is true once for each layer that attends.
    """
    rows = trace.dispatches.copy(deep=False)
    # A sample's dispatches are laid end to end, and are no timeline.
    if trace.device.get("sampled"):
        return rows
    if "start_ns" in rows:
        device = pd.factorize(trace.launches["device"])[0].astype(np.int16)[rows["launch"].to_numpy()]
        order = np.lexsort((rows["start_ns"].to_numpy(), device))
        rows, device = rows.take(order).reset_index(drop=True), device[order]
        start = rows["start_ns"].to_numpy()
        end = start + rows["duration_ns"].to_numpy()
        busy, gap = np.empty_like(start), np.empty_like(start)
        for first, last in itertools.pairwise([0, *np.flatnonzero(np.diff(device)) + 1, len(rows)]):
            busy[first:last], gap[first:last] = busy_and_gap(start[first:last], end[first:last])
        rows["busy_ns"] = busy
        rows["idle_ns"] = np.where((gap > 0) & (gap < PAUSE_NS), gap, 0)
    if "calls" not in rows:
        _add_phases(rows, trace)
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


def _add_phases(rows: pd.DataFrame, trace: Trace) -> None:
    """A layer is in the phase of the matmul that feeds its RoPE, and begins at the norm ahead of that matmul.

    Other matmuls say nothing: a prompt's last layer and output run for its last token alone, as in generation.
    """
    category, function = categories(trace), trace.launches["name"].map(kernels.function)
    if not function.str.contains("mul_mat_").any():
        return
    launch = rows["launch"].to_numpy()

    def where(launches: pd.Series) -> np.ndarray:
        return np.flatnonzero(launches.to_numpy()[launch])

    is_matmul = category.isin(kernels.MATMULS) & ~function.str.contains(kernels.HELPER)
    matmuls, norms = where(is_matmul), where(category == kernels.NORM)
    rope, attention = where(category == kernels.ROPE), where(category == kernels.ATTENTION)
    anchors = rope if len(rope) else attention
    matmuls_ahead = np.unique(np.searchsorted(matmuls, anchors))
    feeding = matmuls[matmuls_ahead[matmuls_ahead > 0] - 1]
    if not len(feeding):
        feeding = where(is_matmul & function.str.contains("mul_mat_"))
    if not len(feeding):
        return
    few = function.str.contains(_FEW_TOKENS).to_numpy()
    phase = np.where(few[launch[feeding]], PHASES.index(GENERATION), PHASES.index(PROMPT)).astype(np.int8)
    norm_ahead = np.append(norms, -1)[np.searchsorted(norms, feeding) - 1]
    begins = np.where(norm_ahead > np.append(-1, feeding[:-1]), norm_ahead, feeding)
    lengths = np.diff(begins, prepend=0, append=len(rows))
    rows["phase"] = np.repeat(np.append(np.int8(PHASES.index(SETUP)), phase), lengths)
    layer = np.zeros(len(rows) + 1, bool)
    layer[np.append(attention, len(rows))[np.searchsorted(attention, rope)]] = True
    rows["layer"] = layer[:-1]
