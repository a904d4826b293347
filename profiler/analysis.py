"""Where a trace's time goes, and what limits it. What the file cannot tell is None, or absent."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from profiler import bandwidth, bottlenecks, hot_spots, kernels, occupancy, phases, usage
from profiler.resources import Resources
from profiler.trace import BLOCK, GRID, Trace

LAUNCHES_LISTED = 100
_RESOURCES = ["registers", "shared_bytes", "scratch_bytes"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Hardware:
    arch: str | None = None
    warp_size: int | None = None
    limits: occupancy.Limits | None = None
    compute_units: int | None = None
    peak_bytes_per_second: float | None = None


def analyze(trace: Trace, rows: pd.DataFrame, hardware: Hardware, weights: bandwidth.Weights | None, tune: str) -> Json:
    """`rows` are `timeline.attributed`. `tune` is the `tuner run` line for the model."""
    used = usage.of(trace, rows)
    rates, warnings = bandwidth.rates(used, weights, hardware.peak_bytes_per_second) if weights else ([], [])
    launches = _launches(used, hardware)
    is_list, units = trace.device.get("cases"), hardware.compute_units
    spots = [] if trace.instructions is None else hot_spots.of(trace.instructions, trace.device["cost_unit"])
    result = {
        "format": trace.format,
        "device": trace.device.get("device"),
        "devices": trace.devices,
        "arch": hardware.arch,
        "compute_units": hardware.compute_units,
        "peak_bytes_per_second": hardware.peak_bytes_per_second,
        **_summary(used),
        "span_ns": _span(rows),
        "phases": {
            name: _summary(part) | {"layers": int(part["layers"].sum()), "batches": _batches(part)}
            for name in phases.PHASES
            if len(part := used[used["phase"] == name])
        },
        "kernels": [
            {"name": name, "category": part["category"].iloc[0], **_totals(part, used)}
            for name, part in _ranked(used, ["kernel"])
        ],
        "launches": [launch for launch, _ in launches],
        "bandwidth": rates,
        "hot_spots": spots,
        "bottlenecks": [] if is_list else bottlenecks.ranked(used, launches, rates, spots, units, tune),
    }
    return result | {"warnings": [*trace.warnings, *warnings, *_warnings(trace, used, hardware, result)]}


def _summary(used: pd.DataFrame) -> Json:
    return {
        **{name: usage.total(used, name) for name in ("dispatches", "total_ns", "busy_ns", "idle_ns")},
        "categories": {name: _totals(part, used) for name, part in _ranked(used, ["category"])},
    }


def _batches(used: pd.DataFrame) -> list[Json]:
    """The sizes of a phase's steps, by their time."""
    return [
        {"tokens": int(tokens), "layers": int(part["layers"].sum()), **_totals(part, used)}
        for tokens, part in _ranked(used[used["tokens"] > 0], ["tokens"])
    ]


def _totals(part: pd.DataFrame, whole: pd.DataFrame) -> Json:
    own, of = usage.total(part, "own_ns"), usage.total(whole, "own_ns")
    totals = {name: usage.total(part, name) for name in ("dispatches", "total_ns", "busy_ns")}
    return totals | {"share": own / of if own is not None and of else None}


def _ranked(used: pd.DataFrame, by: list[str], most: int | None = None) -> list[tuple[Any, pd.DataFrame]]:
    """The groups by their time, each with its value of the first column."""
    parts = used.assign(group=used.groupby(by, dropna=False).ngroup()).groupby("group")
    order = parts["own_ns" if "own_ns" in used else "dispatches"].sum()
    ranked = (parts.get_group(number) for number in order.sort_values(ascending=False, kind="stable").index[:most])
    return [(part[by[0]].iloc[0], part) for part in ranked]


def _span(rows: pd.DataFrame) -> int | None:
    return int((rows["start_ns"] + rows["duration_ns"]).max() - rows["start_ns"].min()) if "busy_ns" in rows else None


def _launches(used: pd.DataFrame, hardware: Hardware) -> list[tuple[Json, pd.DataFrame]]:
    launches = []
    working = usage.working(used)
    for name, part in _ranked(working, ["kernel", *GRID, *BLOCK, *_RESOURCES], LAUNCHES_LISTED):
        first = part.iloc[0]
        known = {column: None if pd.isna(first[column]) else int(first[column]) for column in _RESOURCES}
        sizes = {
            size: None if pd.isna(first[total]) else [1 if pd.isna(n) else int(n) for n in first[columns]]
            for size, total, columns in (("grid", "blocks", GRID), ("block", "threads", BLOCK))
        }
        launch = {"name": name, "category": first["category"], **_totals(part, working), **sizes, **known}
        launch |= _occupancy(launch, hardware) | _counters(part, hardware.peak_bytes_per_second)
        launches.append((launch, part))
    return launches


def _occupancy(launch: Json, hardware: Hardware) -> Json:
    if not (hardware.limits and hardware.warp_size and launch["block"] and launch["registers"]):
        return {}
    if launch["shared_bytes"] is None:
        return {}
    waves = math.ceil(math.prod(launch["block"]) / hardware.warp_size)
    share, limiter = occupancy.of_launch(Resources(*(launch[name] or 0 for name in _RESOURCES)), waves, hardware.limits)
    return {"occupancy": share, "occupancy_limiter": limiter}


def _counters(part: pd.DataFrame, peak: float | None) -> Json:
    found = {
        name: float((known[name] * known["dispatches"]).sum() / known["dispatches"].sum())
        for name in usage.RATES
        if name in part and len(known := part.dropna(subset=name))
    }
    if counted := usage.total(part, "counted"):
        moved = float(part["dram_bytes"].sum())
        found["dram_bytes"] = moved / counted
        if moved and (ns := usage.total(part, "counted_ns")):
            found["bytes_per_second"] = moved / ns * 1e9
            found |= {"share_of_limit": found["bytes_per_second"] / peak} if peak else {}
    return found


def _warnings(trace: Trace, used: pd.DataFrame, hardware: Hardware, result: Json) -> list[str]:
    launches = result["launches"]
    shares = [item.get("share_of_limit") or 0 for item in [*launches, *result["bandwidth"]]]
    profiled = {kernels.identity(spot["kernel"]) for spot in result["hot_spots"]}
    cases = {
        "The file has no times, so only dispatches are counted.": "total_ns" not in used and trace.instructions is None,
        "Instructions have no times. For findings, analyze a trace, with this file as --instructions.": (
            "total_ns" not in used and profiled
        ),
        "None of the kernels whose instructions were profiled is in the trace.": (
            profiled and profiled.isdisjoint(used["kernel"].map(kernels.identity))
        ),
        "The file has no timeline, so busy and idle time are left out.": "total_ns" in used and "busy_ns" not in used,
        "The file does not show the steps of the model, so prompt and generation cannot be told apart.": (
            not result["phases"] and usage.is_llama_cpp(used) and "total_ns" in used and not trace.device.get("cases")
        ),
        "The file does not show which tokens of some steps get logits, so their phase is unknown.": (
            phases.UNKNOWN in result["phases"]
        ),
        "Each case counts as one dispatch, so the shares are not a model's.": trace.device.get("cases"),
        "The file is a sample of the dispatches, so its totals are not the program's.": trace.device.get("sampled"),
        f"The trace has {trace.devices} devices, whose times are added.": trace.devices > 1,
        "The file lacks registers, shared memory or block sizes, so occupancy is left out.": (
            hardware.limits and not any("occupancy" in launch for launch in launches)
        ),
        f"Some kernels could not launch on {hardware.arch}, so the trace is of another architecture.": any(
            launch.get("occupancy") == 0 for launch in launches
        ),
        "A rate is above the memory's peak, so the data came from a cache, or the peak is wrong.": max(shares) > 1,
    }
    return [warning for warning, applies in cases.items() if applies]
