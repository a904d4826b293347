"""rocprof's totals for each kernel. Its totals for API calls and copies have the same header."""

from collections.abc import Iterator

import pandas as pd

from profiler.files import Unreadable
from profiler.table import Table

NAME = "rocprof stats"
SIGNATURE = ("name", "calls", "totaldurationns")
_NO_KERNEL = (
    r"_*hip[A-Z]\w*|hsa_\w+|roctx\w+|Copy(Host|Device)To\w+"
    r"|MEMORY_\w+|\w+_API(_EXT)?|KERNEL_DISPATCH|SCRATCH_MEMORY\w*"
)


def read(table: Table) -> Iterator[pd.DataFrame]:
    whole = {"calls": "calls", "duration_ns": "totaldurationns"}
    for rows in table.read({"name": "name"}, whole, {"deviation_ns": "stddev"}, ["name", *whole]):
        others = rows["name"].astype("str").str.fullmatch(_NO_KERNEL)
        if len(rows) and others.all():
            raise Unreadable(
                f"{table.path} holds no kernels: it is rocprof's statistics of API calls or copies, like "
                f"{rows['name'].iloc[0]}. Use its statistics of kernels, or the trace."
            )
        if others.any():
            table.warnings.append(f"Rows that are API calls or copies, not kernels, are left out: {others.sum():,}.")
        yield rows[~others]
