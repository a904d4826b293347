"""Nsight Compute's `--csv --page raw`: a row for each dispatch and a column for each metric, under a row of units."""

import re
from collections.abc import Iterator

import pandas as pd

from profiler.formats import ncu
from profiler.table import Table, key

NAME = "ncu raw"
SIGNATURE = (
    "id",
    "kernelname",
    "processid|context|stream",
    r"gputimeduration\.sum|.*\.(sum|avg|pct|ratio)\b.*|launch.+",
)


def read(table: Table) -> Iterator[pd.DataFrame]:
    return ncu.dispatches(_by_metric(table), table)


def _by_metric(table: Table) -> Iterator[pd.DataFrame]:
    metrics = {metric: title for metric in ncu.METRICS if table.place(title := re.escape(key(metric))) is not None}
    units = None
    for rows in table.read(ncu.LAUNCH | metrics, {}, {}, [], verbatim=("id", *metrics)):
        if units is None:
            rows = rows.dropna(how="all")
            if metrics and len(rows) and pd.notna(rows["name"].iloc[0]):
                raise table.fault(rows.index[0], "the row of units that ncu writes under the header is missing")
            units = rows.iloc[0].fillna("") if len(rows) else None
        if units is None:
            continue
        rows = rows.dropna(subset="name")
        for metric in metrics:
            yield rows.drop(columns=list(metrics)).assign(metric=metric, unit=units[metric], value=rows[metric])
        if not metrics:
            yield rows.assign(metric=None, unit=None, value=None)
