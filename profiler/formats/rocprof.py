"""A row for each dispatch, from rocprof v1, rocprofv3 or rocprofiler-compute, with any counters as further columns."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from profiler import amd_counters
from profiler.table import Table, key
from profiler.trace import BLOCK, GRID

NAME = "rocprof"
SIGNATURE = ("kernelname", "gridsizex?|grd|starttimestamp|beginns")

TEXT = {"name": "kernelname", "device": "gpuid|agentid", "stream": "queueid"}
WHOLE = {
    "start_ns": "beginns|starttimestamp",
    "end_ns": "endns|endtimestamp",
    "grid_x": "grd|gridsizex?",
    "grid_y": "gridsizey",
    "grid_z": "gridsizez",
    "block_x": "wgr|workgroupsizex?",
    "block_y": "workgroupsizey",
    "block_z": "workgroupsizez",
    "registers": "vgpr|archvgpr|vgprcount",
    "accumulators": "accumvgpr(count)?",
    "shared_bytes": "lds|ldsblocksize|groupsegmentsize|ldsperworkgroup",
    "scratch_bytes": "scr|scratchsize|privatesegmentsize|scratchperworkitem",
}


def read(table: Table) -> Iterator[pd.DataFrame]:
    counters = {title: re.escape(key(title)) for title in table.titles if amd_counters.USED.fullmatch(title)}
    for rows in table.read(TEXT, WHOLE, counters, ["name", "start_ns", "end_ns"]):
        if counters:
            yield with_counters(rows.drop(columns=list(counters)), rows[list(counters)], table)
        else:
            yield launches(rows)


def launches(rows: pd.DataFrame) -> pd.DataFrame:
    """AMD's tools give a grid in work-items, and the accumulators apart from the registers whose file they share."""
    for grid, block in zip(GRID, BLOCK, strict=True):
        if grid in rows:
            rows[grid] = np.ceil(rows[grid] / rows[block].where(rows[block] > 0)) if block in rows else np.nan
    if "accumulators" in rows and "registers" in rows:
        rows["registers"] += rows["accumulators"].fillna(0)
    return rows


def with_counters(rows: pd.DataFrame, counters: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Counters are collected a kernel at a time, often over several runs, so the times make no timeline."""
    if "start_ns" in rows and "end_ns" in rows:
        rows["duration_ns"] = rows.pop("end_ns") - rows.pop("start_ns")
    derived, warnings = amd_counters.derive(counters)
    table.warnings += warnings
    return launches(rows).join(derived)
