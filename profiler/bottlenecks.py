"""What takes the time, each with what the rules find about it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from profiler import kernels, phases, stalls, usage
from profiler.rules import DEFAULT_UBATCH, RULES, Category, Gaps, Launch, Stalls, Subject

Json = Mapping[str, Any]

_WORTH_NAMING = 0.05
# Of the time of the commonest size of step.
_WORTH_TUNING = 0.2
_MOST_BATCHES = 4
_FOREIGN = "The trace has none of llama.cpp's kernels, so no command of the tuner applies."


def ranked(
    used: pd.DataFrame,
    launches: Sequence[tuple[Json, pd.DataFrame]],
    rates: Sequence[Json],
    spots: Sequence[Json],
    units: int | None,
    tune: str,
) -> list[Json]:
    """By time. `share` is of the device's time, busy or waiting, once the model is loaded.

    Each launch comes with its rows of `used`. `tune` is the `tuner run` line for the model.
    """
    if "own_ns" not in used:
        return []
    used = usage.working(used)
    whole = sum(int(used[name].sum()) for name in ("own_ns", "idle_ns") if name in used)
    # Of a kernel's launches, the longest speaks for it.
    counted = {launch["name"]: launch.get("share_of_limit") for launch, _ in reversed(launches)}
    subjects: list[Subject] = []
    for phase, part in used.groupby("phase"):
        # A short phase matters too: how long each one runs is the user's choice.
        least = max(_WORTH_NAMING * part["own_ns"].sum(), 1)
        found = [*_of_phase(str(phase), part, rates, tune), *_stalls(str(phase), part, rates, spots, counted, tune)]
        subjects += [subject for subject in found if subject.ns >= least]
    subjects += [
        _of_launch(launch, units, _tuning(tune, part))
        for launch, part in launches
        if (launch["share"] or 0) >= _WORTH_NAMING
    ]
    is_llama_cpp = usage.is_llama_cpp(used)
    return [
        {
            "kind": finding.kind,
            "subject": subject.title,
            "ns": subject.ns,
            "finding": finding.text,
            "advice": finding.advice if is_llama_cpp else _FOREIGN,
            "action": finding.action if is_llama_cpp else None,
            "at_stake_ns": subject.ns if finding.at_stake_ns is None else finding.at_stake_ns,
            "share": subject.ns / whole,
        }
        for subject in sorted(subjects, key=lambda subject: -subject.ns)
        for rule in RULES.values()
        if isinstance(subject, rule.about)
        for finding in rule.findings(subject)
    ]


def _of_phase(phase: str, used: pd.DataFrame, rates: Sequence[Json], tune: str) -> Iterator[Subject]:
    where, busy = _where(phase), int(used["own_ns"].sum())
    for name, part in used.groupby("category"):
        ns = int(part["own_ns"].sum())
        yield Category(
            title=f"{name}{where}",
            ns=ns,
            tuning=_tuning(tune, part),
            name=str(name),
            phase=phase,
            tokens=int(part["tokens"].max()),
            share=ns / max(busy, 1),
            functions=frozenset(part["function"]),
            share_of_limit=_share_of_limit(phase, str(name), rates),
        )
    if "idle_ns" in used:
        yield Gaps(f"Gaps between kernels{where}", int(used["idle_ns"].sum()), _tuning(tune, used), busy)


def _stalls(
    phase: str, used: pd.DataFrame, rates: Sequence[Json], spots: Sequence[Json], counted: Json, tune: str
) -> Iterator[Stalls]:
    identities = used["kernel"].map(kernels.identity)
    for spot in spots:
        part = used[identities == kernels.identity(spot["kernel"])]
        if len(part) and spot["cost"] >= stalls.ENOUGH_SAMPLES:
            name, category = part["kernel"].iloc[0], part["category"].iloc[0]
            yield Stalls(
                title=f"{name}{_where(phase)}",
                ns=int(part["own_ns"].sum()),
                tuning=_tuning(tune, part),
                name=name,
                category=category,
                share_of_limit=counted.get(name) or _share_of_limit(phase, category, rates),
                causes={cause["name"]: cause["share"] for cause in spot["causes"]},
                places={cause["name"]: cause["most_at"] for cause in spot["causes"]},
            )


def _where(phase: str) -> str:
    return {usage.WHOLE: "", phases.UNKNOWN: " in steps of unknown phase"}.get(phase, f" in {phase}")


def _share_of_limit(phase: str, category: str, rates: Sequence[Json]) -> float | None:
    has_rate = rates and phase == phases.GENERATION and category in (kernels.MMVQ, kernels.MMQ)
    return rates[0]["share_of_limit"] if has_rate else None


def _tuning(tune: str, used: pd.DataFrame) -> str:
    """With the sizes of the steps that take the time. A prompt's shorter steps are only what its end leaves over."""
    steps = used[used["tokens"] > 0]
    if not len(steps):
        return tune
    in_prompt = steps["phase"] == phases.PROMPT
    times = steps["own_ns"].groupby(steps["tokens"].mask(in_prompt, steps["tokens"].where(in_prompt, 0).max())).sum()
    longest = times.nlargest(_MOST_BATCHES)
    batches = sorted(longest.index[longest >= _WORTH_TUNING * longest.max()])
    ubatch = f" --ubatch {batches[-1]}" if batches[-1] > DEFAULT_UBATCH else ""
    return f"{tune} --batch {','.join(map(str, batches))}{ubatch}"


def _of_launch(launch: Json, units: int | None, tuning: str) -> Launch:
    blocks = math.prod(launch["grid"] or [0])
    return Launch(
        title=launch["name"] + (f" on {blocks:,} blocks" if blocks else ""),
        ns=launch["total_ns"] if launch["busy_ns"] is None else launch["busy_ns"],
        tuning=tuning,
        name=launch["name"],
        category=launch["category"],
        dispatches=launch["dispatches"],
        blocks=blocks or None,
        compute_units=units,
        scratch_bytes=launch["scratch_bytes"],
        occupancy=launch.get("occupancy"),
        occupancy_limiter=launch.get("occupancy_limiter"),
        share_of_limit=launch.get("share_of_limit"),
    )
