"""The stats_*.csv of `rocprofv3 --att`: the cycles of each instruction, on the traced compute unit."""

from collections.abc import Iterator

import pandas as pd

from profiler.table import Table
from profiler.trace import UNNAMED

NAME = "rocprofv3 thread trace"
SIGNATURE = ("vaddr", "instruction", "hitcount", "latency", "stall")


def read(table: Table) -> Iterator[pd.DataFrame]:
    table.device["cost_unit"] = "cycles"
    text = {"instruction": "instruction", "source": "source"}
    whole = {"address": "vaddr", "executed": "hitcount", "cost": "latency", "stall": "stall"}
    name, names = UNNAMED, set[str]()
    for rows in table.read(text, whole, {}, ["instruction", *whole], verbatim=text):
        rows = rows.reindex(columns=[*text, *whole])
        # A comment names the kernel of the rows below it, and has the demangled name for its source.
        comments = rows["instruction"].str.startswith("; ")
        rows["name"] = (
            rows["source"].astype(object).fillna(rows["instruction"].str[2:]).where(comments).ffill().fillna(name)
        )
        name = rows["name"].iloc[-1] if len(rows) else name
        rows = rows[~comments]
        names.update(rows.loc[rows["executed"] > 0, "name"])
        table.instructions.append(rows.assign(address=rows["address"].map(lambda at: hex(int(at))), reason=None))
    yield pd.DataFrame({"name": sorted(names)})
