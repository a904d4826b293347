"""Two traces, phase by phase: the change of the whole, of each category and of each kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from profiler import kernels, timeline, usage
from profiler.comparison import unpaired
from profiler.comparison.unpaired import Estimate
from profiler.phases import GENERATION, PROMPT, UNKNOWN
from profiler.trace import COUNTERS, Trace

_SLICES = [f"tenth {number}" for number in range(10)]
_ENOUGH_WITHOUT_SPREAD = 30
# Of its phase's time, what a part must lose to be a regression on its own.
_MATTERS = 0.01
_WORK_TOLERANCE = 0.01
# A choice of matmul kernels leaves these as they are, so their dispatches measure the work.
_STEADY = (kernels.ROPE, kernels.NORM, kernels.ATTENTION, kernels.RECURRENT, kernels.OTHER)
_WEIGHT_TYPE = r"^mul_mat_(?:vec_)?q\w*<(\d{1,3})\b"
Json = dict[str, Any]


@dataclass(frozen=True)
class Side:
    """All that is kept of a trace, so that only one is in memory at a time."""

    facts: Json
    by_time: dict[str, pd.DataFrame]
    """`usage.of`, with the noise of `total_ns` and, where it is known, of `busy_ns`."""
    warnings: list[str]
    under_counters: bool
    """Counter tools run one kernel at a time, and ncu also empties the caches and lowers the clocks."""

    @classmethod
    def of(cls, trace: Trace) -> "Side":
        rows = timeline.attributed(trace)
        used = usage.of(trace, rows)
        times = {name: column for name, column in (("total_ns", "duration_ns"), ("busy_ns", "busy_ns")) if name in used}
        facts = {name: usage.total(used, name) for name in ("dispatches", "total_ns", "busy_ns")}
        by_time = {name: used.assign(ns=used[name]).join(_noise(rows, column)) for name, column in times.items()}
        source = {"format": trace.format, "device": trace.device.get("device")}
        counted = any(map(trace.device.get, ("counted", "sampled"))) or any(c in rows for c in COUNTERS)
        return cls(source | facts, by_time, trace.warnings, counted)


def compare(before: Side, after: Side, threshold: float) -> Json:
    time = "busy_ns" if "busy_ns" in before.by_time and "busy_ns" in after.by_time else "total_ns"
    a, b = before.by_time[time], after.by_time[time]
    if usage.WHOLE in {*a["phase"], *b["phase"]}:
        a, b = a.assign(phase=usage.WHOLE), b.assign(phase=usage.WHOLE)
    warnings = [
        f"{name}: {warning}" for name, side in (("Before", before), ("After", after)) for warning in side.warnings
    ]
    phases, same_work = {}, True
    if mixed := before.under_counters != after.under_counters:
        warnings.append("Only one of the two was timed by a counter tool, under which kernels take other times.")
    for name in (usage.WHOLE, PROMPT, GENERATION, UNKNOWN):
        first, second = a[a["phase"] == name], b[b["phase"] == name]
        if len(first) and len(second):
            unlike = (
                _other_weights(first, second) or _other_steps(first, second, name) or _other_sizes(first, second, name)
            )
            scale, difference = (1, unlike) if unlike else _work(first, second, name)
            phases[name] = _phase(first, second, scale, threshold)
            if unlike or mixed:
                phases[name] = _without_verdicts(phases[name])
        elif len(first) or len(second):
            difference = f"only the {'first' if len(first) else 'second'} has the phase {name}"
        else:
            continue
        same_work &= not difference
        if difference:
            warnings.append(f"The two did different amounts of work: {difference}.")
    if any(side["variance"].isna().any() for side in (a, b)):
        warnings.append("A summary without deviations gives no intervals, so the threshold alone decides.")
    if len(devices := {side.facts["device"] for side in (before, after)} - {None}) > 1:
        warnings.append(f"The two ran on different devices: {' and '.join(sorted(devices))}.")
    return {
        "time": time,
        "same_work": same_work,
        "phases": phases,
        "regression": any(phase["regression"] for phase in phases.values()),
        "warnings": list(dict.fromkeys(warnings)),
    }


def _noise(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each row of `usage.of`, how far each tenth of its dispatches is off their mean, in sum.

    Neighbouring dispatches share a clock speed, so they are no independent samples. The tenths nearly are, and they
    show drift. A summary has only its `variance`.
    """
    grouped = rows.groupby(usage.groups_of(rows))
    number = grouped.ngroup().to_numpy()
    if "calls" in rows:
        spread = rows["calls"] * rows.get("deviation_ns", np.nan) ** 2
        variance = pd.Series(spread).groupby(number).sum(min_count=1)
        return pd.DataFrame(0.0, variance.index, _SLICES).assign(variance=variance)
    times, counts, slices = rows[column].to_numpy(float), np.bincount(number), len(_SLICES)
    off = times - (np.bincount(number, times) / counts)[number]
    place = number * slices + grouped.cumcount().to_numpy() * slices // counts[number]
    sums = np.bincount(place, off, len(counts) * slices).reshape(-1, slices)
    filled = np.clip(counts, 2, slices)
    return pd.DataFrame(sums * np.sqrt(filled / (filled - 1))[:, None], columns=_SLICES).assign(variance=0.0)


def _other_weights(before: pd.DataFrame, after: pd.DataFrame) -> str:
    """Stock's matmuls name their weights' type. A type that one lacks may also hide in a kernel that names none."""
    types, all_named = [], []
    for side in (before, after):
        matmuls = side[side["category"].isin(kernels.MATMULS) & ~side["function"].str.contains(kernels.HELPER)]
        named = matmuls["kernel"].str.extract(_WEIGHT_TYPE, expand=False)
        types.append(set(named.dropna()))
        all_named.append(len(named) and named.notna().all())
    if (types[0] - types[1] and all_named[1]) or (types[1] - types[0] and all_named[0]):
        first, second = (", ".join(sorted(each, key=int)) for each in types)
        return f"the model files differ, with weights of ggml types {first} against {second}"
    return ""


def _other_steps(before: pd.DataFrame, after: pd.DataFrame, phase: str) -> str:
    if phase == usage.WHOLE:
        return ""
    a, b = (side.groupby("tokens")["dispatches"].sum().idxmax() for side in (before, after))
    return f"in {phase}, most steps have {a} tokens against {b}" if a != b else ""


def _other_sizes(before: pd.DataFrame, after: pd.DataFrame, phase: str) -> str:
    """RoPE's threads grow with the batch and the model. A matmul's grid need not: stream-k's is the device's size."""
    widths = []
    for side in (before, after):
        if phase == usage.WHOLE or not (layers := side["layers"].sum()):
            return ""
        rope = side[side["category"] == kernels.ROPE]
        widths.append((rope["dispatches"] * rope["blocks"] * rope["threads"]).sum() / layers)
    if all(widths) and not math.isclose(*widths, rel_tol=5 * _WORK_TOLERANCE):
        return f"in {phase}, their batches or models differ in size"
    return ""


def _without_verdicts(phase: Json) -> Json:
    blank = unpaired.INCOMPARABLE_CHANGE
    return phase | {
        **blank,
        "scale": None,
        "mostly": None,
        "categories": {name: change | blank for name, change in phase["categories"].items()},
        "kernels": [change | blank for change in phase["kernels"]],
        "regression": False,
    }


def _work(before: pd.DataFrame, after: pd.DataFrame, phase: str) -> tuple[float | None, str]:
    """What the second's times must be multiplied by to stand for the first's work, and how the work differs."""
    where = "" if phase == usage.WHOLE else f"in {phase}, "
    layers = [int(side["layers"].sum()) if phase != usage.WHOLE else 0 for side in (before, after)]
    if all(layers):
        if layers[0] == layers[1]:
            return 1, ""
        return layers[0] / layers[1], f"{where}{layers[0]:,} passes of a layer against {layers[1]:,}. " + (
            "The second's times are scaled to the first's work"
        )
    steady = [int(side.loc[side["category"].isin(_STEADY), "dispatches"].sum()) for side in (before, after)]
    everything = [int(side["dispatches"].sum()) for side in (before, after)]
    if math.isclose(*(steady if any(steady) else everything), rel_tol=_WORK_TOLERANCE):
        return 1, ""
    counts = f"{everything[0]:,} dispatches against {everything[1]:,}"
    return None, f"{where}{counts}, so only launches that both have are compared"


def _phase(before: pd.DataFrame, after: pd.DataFrame, scale: float | None, threshold: float) -> Json:
    if scale is None:
        before, after = _common_launches(before, after)
    else:
        after = _scaled(after, scale)
    total = _change(before, after, threshold)
    categories, named = (_changes(before, after, column, threshold) for column in ("category", "kernel"))
    # Work that moves from one category to another, as from MMQ to BLAS, is no loss.
    lost = any(
        part["verdict"] == unpaired.SLOWER
        and math.isclose(*part["dispatches"], rel_tol=_WORK_TOLERANCE)
        and -part["saved_ns"] >= _MATTERS * total["before_ns"]
        for part in categories.values()
    )
    changed = total["verdict"] in (unpaired.FASTER, unpaired.SLOWER)
    timed = scale is not None and "idle_ns" in before and "idle_ns" in after
    return total | {
        "scale": scale,
        "idle_ns": [round(side["idle_ns"].sum()) for side in (before, after)] if timed else None,
        "mostly": max(categories, key=lambda c: categories[c]["saved_ns"] * total["saved_ns"]) if changed else None,
        "categories": categories,
        "kernels": [{"name": name, **change} for name, change in named.items()],
        "regression": total["verdict"] == unpaired.SLOWER or (lost and total["verdict"] != unpaired.FASTER),
    }


def _common_launches(before: pd.DataFrame, after: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """With the second scaled to as many dispatches of each as the first has."""
    keys = [side["kernel"] + side["blocks"].map(" {}".format) for side in (before, after)]
    counts = [side["dispatches"].groupby(key).sum() for side, key in zip((before, after), keys, strict=True)]
    factors = (counts[0] / counts[1]).replace(np.inf, np.nan).dropna()
    shared = [key.isin(factors.index) for key in keys]
    return before[shared[0]], _scaled(after[shared[1]], keys[1][shared[1]].map(factors))


def _scaled(used: pd.DataFrame, factor: float | pd.Series) -> pd.DataFrame:
    scaled = used.assign(variance=used["variance"] * factor**2, samples=used["dispatches"])
    columns = [name for name in ("ns", "idle_ns", "dispatches", *_SLICES) if name in used]
    scaled[columns] = used[columns].mul(factor, axis="index")
    return scaled


def _changes(before: pd.DataFrame, after: pd.DataFrame, column: str, threshold: float) -> dict[str, Json]:
    first, second = ({str(name): part for name, part in side.groupby(column)} for side in (before, after))
    changes = {
        name: _change(first.get(name, before[:0]), second.get(name, after[:0]), threshold) for name in first | second
    }
    return dict(sorted(changes.items(), key=lambda item: -abs(item[1]["saved_ns"])))


def _change(before: pd.DataFrame, after: pd.DataFrame, threshold: float) -> Json:
    a, b = _estimate(before), _estimate(after)
    dispatches = [round(side["dispatches"].sum()) for side in (before, after)]
    if a.value and b.value:
        change = unpaired.speed_up(a, b, threshold)
        summarised = any(side["variance"].isna().any() for side in (before, after))
        if summarised and min(dispatches) >= _ENOUGH_WITHOUT_SPREAD:
            change["verdict"] = unpaired.by_size(change["ratio"], threshold)
    else:
        verdict = unpaired.UNTESTED if len(before) == 0 == len(after) or all(dispatches) else None
        change = {"ratio": None, "ci": None, "verdict": verdict or ("gone" if len(before) else "new")}
    times = {"before_ns": round(a.value), "after_ns": round(b.value), "saved_ns": round(a.value - b.value)}
    return {"dispatches": dispatches, **times, **change}


def _estimate(used: pd.DataFrame) -> Estimate:
    total, samples = float(used["ns"].sum()), used["samples" if "samples" in used else "dispatches"]
    if not total or used.loc[samples > 1, "ns"].sum() < total / 2 or used["variance"].isna().any():
        return Estimate(total)
    variance = (used[_SLICES].sum() ** 2).sum() + used["variance"].sum()
    return Estimate(total, math.sqrt(variance), min(samples.max(), len(_SLICES)) - 1)
