"""A trace's dispatches, summed for each launch, phase and size of step. Every analysis starts from this small table."""

import numpy as np
import pandas as pd

from profiler import kernels, phases, timeline
from profiler.trace import BLOCK, COUNTERS, GRID, Trace

WHOLE = "all"
"""The one phase of a trace that tells no phases."""
RATES = [name for name in COUNTERS if name != "dram_bytes"]


def of(trace: Trace, rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` are `timeline.attributed`. The result has each launch's columns, and what the file can tell of these:

    `tokens`, `dispatches`, `total_ns`, `busy_ns`, `idle_ns`, `layers`, and `own_ns`: the busy time where that is known.
    `dram_bytes` is the sum over the `counted` dispatches, which took `counted_ns`; the other counters are means.
    """
    groups = groups_of(rows)
    grouped = rows.groupby(groups)
    sums = {"calls": "dispatches", "duration_ns": "total_ns", "layer": "layers"}
    used = grouped[[name for name in (*sums, "busy_ns", "idle_ns") if name in rows]].sum().rename(columns=sums)
    if "calls" not in rows:
        used["dispatches"] = grouped.size()
    for name in RATES:
        if name in rows:
            used[name] = grouped[name].mean()
    if "dram_bytes" in rows:
        used["dram_bytes"], used["counted"] = grouped["dram_bytes"].sum(min_count=1), grouped["dram_bytes"].count()
        if "duration_ns" in rows:
            used["counted_ns"] = rows["duration_ns"].where(rows["dram_bytes"].notna()).groupby(groups).sum()
    if "total_ns" in used:
        used["own_ns"] = used["busy_ns" if "busy_ns" in used else "total_ns"]

    launches = trace.launches.assign(
        kernel=trace.launches["name"].map(kernels.short),
        function=trace.launches["name"].map(kernels.function),
        category=timeline.categories(trace),
        blocks=_product(trace.launches[GRID]),
        threads=_product(trace.launches[BLOCK]),
    )
    used = used.reset_index().join(launches, on="launch")
    used["phase"] = used["phase"].map(dict(enumerate(phases.PHASES))) if "phase" in rows else WHOLE
    return used


def groups_of(rows: pd.DataFrame) -> list[pd.Series]:
    """The keys that give a group of dispatches for each row of `of`."""
    names = ("phase", "tokens", "launch")
    return [rows[name] if name in rows else pd.Series(np.int8(0), rows.index, name=name) for name in names]


def working(used: pd.DataFrame) -> pd.DataFrame:
    """Without the loading of the model."""
    return used[used["phase"] != phases.SETUP]


def is_llama_cpp(used: pd.DataFrame) -> bool:
    return bool(used["function"].str.contains("mul_mat_|flash_attn_|rms_norm_f32|MUL_MAT").any())


def total(used: pd.DataFrame, column: str) -> int | None:
    return int(used[column].sum()) if column in used else None


def _product(sizes: pd.DataFrame) -> pd.Series:
    return sizes.prod(axis="columns", min_count=1).where(lambda product: product > 0)
