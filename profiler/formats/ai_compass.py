"""AI-COMPASS's hip_trace.csv, which has durations and no timestamps."""

from collections.abc import Iterator

import pandas as pd

from profiler.table import Table, key
from profiler.trace import BLOCK, GRID

NAME = "AI-COMPASS"
SIGNATURE = ("kernelname", "gridx", "durationus")


def read(table: Table) -> Iterator[pd.DataFrame]:
    whole = {name: key(name) for name in [*GRID, *BLOCK]} | {"shared_bytes": "sharedmem"}
    for rows in table.read({"name": "kernelname"}, whole, {"duration_us": "durationus"}, ["name", "duration_us"]):
        yield rows.assign(duration_ns=rows["duration_us"] * 1000)
