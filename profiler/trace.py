"""A trace in memory, whichever tool recorded it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

GRID = ["grid_x", "grid_y", "grid_z"]
BLOCK = ["block_x", "block_y", "block_z"]
LAUNCH = ["kind", "name", *GRID, *BLOCK, "registers", "shared_bytes", "scratch_bytes", "device", "stream"]
COUNTERS = ["dram_bytes", "cache_hit_rate", "achieved_occupancy", "stall_memory"]
_MEASURES = ["start_ns", "duration_ns", "calls", "deviation_ns", *COUNTERS, "phase", "tokens", "layer"]
INSTRUCTION = ["name", "address", "instruction", "source", "executed", "cost", "stall", "reason"]
UNNAMED = "(kernel not named)"


@dataclass(frozen=True)
class Trace:
    """A model repeats a few launches millions of times, so each is described once."""

    format: str
    launches: pd.DataFrame
    """The columns `LAUNCH`, with NaN for what is unknown. A grid is in blocks; one known only in total is all in x."""
    dispatches: pd.DataFrame
    """`launch`, and those of `start_ns`, `duration_ns` and `COUNTERS` that the file has. A summary has a row for
    many dispatches: `calls` says how many, and `deviation_ns` how they spread. If it knows its steps, it has the
    `phase`, `tokens` and `layer` of `timeline.attributed`."""
    device: Mapping[str, Any]
    warnings: list[str]
    instructions: pd.DataFrame | None = None
    """The columns `INSTRUCTION`: `name` is the kernel's, `cost` and its part `stall` are in the device's `cost_unit`,
    and `reason` is the tool's for the stall. An instruction's rows, such as one for each reason, add up."""

    @property
    def devices(self) -> int:
        return self.launches["device"].nunique(dropna=False)

    def rows(self) -> pd.DataFrame:
        """A row for each dispatch, in the columns of our own format."""
        rows = self.dispatches.join(self.launches, on="launch").reindex(columns=[*LAUNCH, *_MEASURES])
        rows["end_ns"] = rows["start_ns"] + rows["duration_ns"]
        return rows[[*LAUNCH[:2], "start_ns", "end_ns", *LAUNCH[2:], "duration_ns", *COUNTERS]]


def split(blocks: Iterable[pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A reader's rows, of which there is at least one, as launches and dispatches."""
    launches, dispatches, seen = [], [], 0
    for rows in blocks:
        numbers, distinct = _distinct(rows[[column for column in LAUNCH if column in rows]])
        launches.append(distinct.astype(object))
        dispatches.append(rows[[column for column in _MEASURES if column in rows]].assign(launch=numbers + seen))
        seen += len(distinct)
    numbers, distinct = _distinct(pd.concat(launches).reindex(columns=LAUNCH))
    sizes = [*GRID, *BLOCK, "registers", "shared_bytes", "scratch_bytes"]
    distinct[sizes] = distinct[sizes].apply(pd.to_numeric).astype("float64")
    distinct["kind"] = distinct["kind"].astype(object).fillna("kernel")
    distinct["name"] = distinct["name"].str.strip()
    together = pd.concat(dispatches, ignore_index=True)
    together["launch"] = numbers[together["launch"].to_numpy()]
    return distinct, together.dropna(axis="columns", how="all")


def _distinct(rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    numbers = rows.groupby(list(rows.columns), dropna=False, sort=False, observed=True).ngroup().to_numpy(np.int32)
    return numbers, rows.iloc[np.unique(numbers, return_index=True)[1]].reset_index(drop=True)
