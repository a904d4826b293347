"""Nsight Compute's `--csv`: a row for each metric of each dispatch, each in a unit of its own."""

from collections.abc import Iterable, Iterator

import pandas as pd

from profiler import cells, units
from profiler.notation import Notation
from profiler.source import Source
from profiler.table import Table
from profiler.trace import BLOCK, GRID

NAME = "ncu"
SIGNATURE = ("id", "kernelname", "metricname", "metricunit", "metricvalue")

# A metric has one name when it is asked for, and another in a section. RTX 50 cards have the _op_ names.
_METRICS = {
    "duration_ns": ("gpu__time_duration.sum", "Duration"),
    "read": ("dram__bytes_read.sum", "dram__bytes_op_read.sum"),
    "written": ("dram__bytes_write.sum", "dram__bytes_op_write.sum"),
    "moved": ("dram__bytes.sum",),
    "of_peak": (
        "dram__throughput.avg.pct_of_peak_sustained_elapsed",
        "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
        "DRAM Throughput",
    ),
    "cache_hit_rate": ("lts__t_sector_hit_rate.pct", "L2 Hit Rate"),
    "achieved_occupancy": ("sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"),
    "stall_memory": ("smsp__warp_issue_stalled_long_scoreboard_per_warp_active.pct",),
    "registers": ("launch__registers_per_thread", "Registers Per Thread"),
    "static": ("launch__shared_mem_per_block_static", "Static Shared Memory Per Block"),
    "dynamic": ("launch__shared_mem_per_block_dynamic", "Dynamic Shared Memory Per Block"),
    "compute_units": ("device__attribute_multiprocessor_count", "launch__sm_count", "# SMs"),
}
_OURS = {theirs: ours for ours, names in _METRICS.items() for theirs in names}
_DEVICE = "device__attribute_display_name"
WORDS = (_DEVICE,)
"""The metrics that are no numbers."""
METRICS = (*_OURS, *WORDS)
_SAMPLE_VALUES = 2000
LAUNCH = {
    **{"name": "kernelname", "device": "device", "stream": "stream", "grid": "gridsize", "block": "blocksize"},
    **{"capability": "cc", "id": "id"},
}


def read(table: Table) -> Iterator[pd.DataFrame]:
    text = LAUNCH | {"metric": "metricname", "unit": "metricunit", "value": "metricvalue"}
    return dispatches(table.read(text, {}, {}, [], verbatim=("id", "value")), table)


def dispatches(blocks: Iterable[pd.DataFrame], source: Source) -> Iterator[pd.DataFrame]:
    """From rows of text with the columns `LAUNCH`, `metric`, `unit` and `value`, indexed by their lines."""
    source.device["counted"] = True
    launches, metrics, written, devices = [], [], set[str](), set[str]()
    # ncu's own messages, which start with ==, may stand among the rows. They have no kernel.
    for rows in blocks:
        rows = rows.dropna(subset="name").astype(object)
        launches.append(rows.drop_duplicates("id"))
        devices.update(rows.loc[rows["metric"] == _DEVICE, "value"].dropna())
        written.update(rows["value"].dropna().unique()[:_SAMPLE_VALUES])
        metrics.append(rows.loc[rows["metric"].isin(_OURS), ["id", "metric", "unit", "value"]].dropna(subset="value"))
    if not sum(map(len, launches)):
        return
    rows = pd.concat(launches).drop_duplicates("id")
    # ncu writes values as the system's language does, whatever the delimiter, and its other columns as in English.
    notation = Notation.of(written)
    rows = rows.join(_measured(pd.concat(metrics), notation, source), on="id")
    for size, columns in (("grid", GRID), ("block", BLOCK)):
        if size in rows:
            rows[columns] = rows[size].astype("str").str.extract(r"(\d+)\D+(\d+)\D+(\d+)").astype("float64")
    rows["shared_bytes"] = rows[["static", "dynamic"]].sum(axis="columns", min_count=1).round()
    rows["dram_bytes"] = rows["moved"].fillna(rows["read"] + rows["written"].fillna(0)).round()
    peaks = (rows["dram_bytes"] / rows["duration_ns"] * 1e9 / rows["of_peak"])[rows["of_peak"] > 0.05].dropna()
    if len(peaks):
        source.device["peak_bytes_per_second"] = float(peaks.median())
    if len(devices) == 1:
        source.device["device"] = devices.pop()
    if rows["compute_units"].nunique() == 1:
        source.device["compute_units"] = int(rows["compute_units"].max())
    if "capability" in rows and rows["capability"].nunique() == 1:
        major, _, minor = str(rows["capability"].iloc[0]).replace(",", ".").partition(".")
        source.device["arch"] = f"sm_{major}{minor or 0}"
    yield rows


def _measured(metrics: pd.DataFrame, notation: Notation, source: Source) -> pd.DataFrame:
    # On the raw page, a line has several metrics.
    lines, metrics = dict[object, object](enumerate(metrics.index)), metrics.reset_index(drop=True)
    metrics = metrics[metrics["value"] != "n/a"]
    metrics["unit"] = metrics["unit"].mask(metrics["metric"].map(_OURS) == "compute_units", "sm")
    factors = metrics["unit"].astype("str").str.strip().str.lower().map(units.FACTORS).astype("float64")
    if (unknown := factors.isna()).any():
        raise source.fault(lines[unknown.idxmax()], f"the unit {metrics['unit'][unknown].iloc[0]!r} is not known")
    try:
        values = cells.real(metrics["value"], notation, counts=factors == 1) * factors
    except cells.NotANumber as error:
        raise source.fault(lines[error.line], f"Metric Value {error}") from None
    named = values.groupby([metrics["id"], metrics["metric"].map(_OURS)]).first()
    return named.unstack().reindex(columns=list(_METRICS))
