"""Two sets of llama-bench's results, test by test."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from profiler.comparison import matching, models, unpaired
from profiler.comparison.matching import Match
from profiler.comparison.unpaired import Estimate
from profiler.llama_bench import Program
from profiler.llama_bench.result import Result
from profiler.llama_bench.settings import PLATFORM

DEFAULT_REPETITIONS = 5
"""llama-bench's own."""
Json = dict[str, Any]


class MixedBuilds(Exception):
    def __init__(self, side: str, cause: str) -> None:
        super().__init__(cause)
        self.side = side


def compare(
    before: Sequence[Result], after: Sequence[Result], threshold: float, repetitions: int | None, program: Program
) -> Json:
    """`repetitions` stands in for the count that CSV and Markdown do not tell."""
    matches = list(matching.matches(before, after))
    both = [match for match in matches if match.before and match.after]
    tests = [_test(match, threshold, repetitions or DEFAULT_REPETITIONS) for match in both]
    unmatched = [
        _named(match) | {"only_in": "before" if match.before else "after"}
        for match in matches
        if not (match.before and match.after)
    ]
    pairs = [(match.before[0], match.after[0]) for match in both]
    files = _listed(f"{a.model.label}: {each}" for a, b in pairs for each in models.differences(a.model, b.model))
    labels = _listed(f"{a.model.label} -> {b.model.label}" for a, b in pairs if a.model.label != b.model.label)
    settings = _listed(each for a, b in pairs for each in _changed(a, b, platform=False))
    platform = _listed(each for a, b in pairs for each in _changed(a, b, platform=True))
    untested = sum(test["verdict"] == unpaired.UNTESTED for test in tests)
    uncounted = any(result.deviation and not result.repetitions for result in [*before, *after])
    warnings = {
        f"The two did different work. Tests that only one of them ran: {len(unmatched)}.": unmatched,
        f"The model files differ, so their speeds say nothing of the builds: {files}.": files,
        f"The two differ in their settings, so no gain can be put down to the build: {settings}.": settings,
        f"The two differ in what they ran on: {platform}.": platform,
        f"Matched by file though the label changed: {labels}.": labels,
        "Some rows of a table differ only in speed. They are taken for different models, and matched in order where "
        "both files have as many. `-o json` names each file.": any(match.by_order for match in matches),
        f"Tests with one repetition, which is no evidence of a change: {untested}. {program.repeating}": untested,
        f"CSV and Markdown do not tell the repetitions, so the intervals assume llama-bench's {DEFAULT_REPETITIONS}. "
        "Give --repetitions, or use `-o json`.": uncounted and not repetitions,
    }
    return {
        "kind": program.name,
        "unit": program.unit,
        "same_work": not (unmatched or files or settings),
        "tests": tests,
        "unmatched": unmatched,
        "regression": any(test["verdict"] == unpaired.SLOWER for test in tests),
        "warnings": [warning for warning, applies in warnings.items() if applies],
    }


def _test(match: Match, threshold: float, repetitions: int) -> Json:
    for side, runs in (("before", match.before), ("after", match.after)):
        if len(builds := sorted({run.build for run in runs if run.build})) > 1:
            raise MixedBuilds(side, f"{runs[0].test} of {runs[0].model.label} from builds {' and '.join(builds[:2])}")
    first, second = match.before[0], match.after[0]
    files, settings = models.differences(first.model, second.model), _changed(first, second, platform=False)
    a, b = _speed(match.before, repetitions), _speed(match.after, repetitions)
    change = unpaired.speed_up(b, a, threshold)
    # A file that has become slower is a loss whatever the cause, which may be a default that upstream changed.
    if files or (settings and change["verdict"] != unpaired.SLOWER):
        change = unpaired.INCOMPARABLE_CHANGE
    return _named(match) | {"before": a.value, "after": b.value, **change, "differences": [*files, *settings]}


def _changed(before: Result, after: Result, platform: bool) -> list[str]:
    return [
        f"{name} {value} -> {after.settings[name]}"
        for name, value in before.settings.items()
        if (name in PLATFORM) == platform and after.settings.get(name, value) != value
    ]


def _listed(items: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(items))


def _named(match: Match) -> Json:
    result = (match.before or match.after)[0]
    return {"model": result.model.label, "test": result.test, "settings": " ".join(match.distinction)}


def _speed(runs: Sequence[Result], repetitions: int) -> Estimate:
    """Where runs were appended to one file, they are the samples: they also show how processes differ."""
    means = [run.mean for run in runs]
    if len(set(means)) > 1:
        mean, deviation, count = statistics.fmean(means), statistics.stdev(means), len(runs)
    else:
        mean, deviation, count = runs[0].mean, runs[0].deviation, runs[0].repetitions or repetitions
    has_samples = count > 1 and (deviation or runs[0].repetitions)
    return Estimate(mean, deviation / math.sqrt(count), count - 1) if has_samples else Estimate(mean)
