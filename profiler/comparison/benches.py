"""Two sets of llama-bench's results, test by test."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from profiler.comparison import unpaired
from profiler.comparison.unpaired import Estimate
from profiler.llama_bench import Result

DEFAULT_REPETITIONS = 5
"""llama-bench's own."""
Key = tuple[str, str, str]


def compare(
    before: Sequence[Result], after: Sequence[Result], threshold: float, repetitions: int | None
) -> dict[str, Any]:
    """`repetitions` stands in for the count that CSV and Markdown do not tell."""
    varied = sorted(_varied(before) | _varied(after))
    first, second = (_by_test(results, varied) for results in (before, after))
    tests = []
    for key in (key for key in first if key in second):
        a, b = (_speed(side[key], repetitions or DEFAULT_REPETITIONS) for side in (first, second))
        tests.append(_named(key) | {"before": a.value, "after": b.value} | unpaired.speed_up(b, a, threshold))
    unmatched = [
        _named(key) | {"only_in": name}
        for name, own, other in (("before", first, second), ("after", second, first))
        for key in own
        if key not in other
    ]
    differences = {
        f"{name} {value} -> {second[key][0].settings[name]}": None
        for key in first
        if key in second
        for name, value in first[key][0].settings.items()
        if name != "model_filename" and second[key][0].settings.get(name, value) != value
    }
    untested = sum(test["verdict"] == unpaired.UNTESTED for test in tests)
    uncounted = any(result.deviation and not result.repetitions for result in [*before, *after])
    warnings = {
        f"The two did different work. Tests that only one of them ran: {len(unmatched)}.": unmatched,
        f"The two differ in more than their builds: {'; '.join(differences)}.": differences,
        f"Tests with one repetition, which is no evidence of a change: {untested}. Use `-r 5` or more.": untested,
        f"CSV and Markdown do not tell the repetitions, so the intervals assume llama-bench's {DEFAULT_REPETITIONS}. "
        "Give --repetitions, or use `-o json`.": uncounted and not repetitions,
    }
    return {
        "same_work": not unmatched,
        "tests": tests,
        "unmatched": unmatched,
        "regression": any(test["verdict"] == unpaired.SLOWER for test in tests),
        "warnings": [warning for warning, applies in warnings.items() if applies],
    }


def _varied(results: Sequence[Result]) -> set[str]:
    """The settings that one file has swept, as with `-fa 0,1`. They tell its tests apart."""
    seen: dict[tuple[str, str, str], set[str]] = {}
    for result in results:
        for name, value in result.settings.items():
            seen.setdefault((result.model, result.test, name), set()).add(value)
    return {name for (_, _, name), values in seen.items() if len(values) > 1}


def _by_test(results: Sequence[Result], varied: Sequence[str]) -> dict[Key, list[Result]]:
    tests: dict[Key, list[Result]] = {}
    for result in results:
        settings = " ".join(f"{name}={result.settings[name]}" for name in varied if name in result.settings)
        tests.setdefault((result.model, result.test, settings), []).append(result)
    return tests


def _named(key: Key) -> dict[str, Any]:
    return dict(zip(("model", "test", "settings"), key, strict=True))


def _speed(runs: Sequence[Result], repetitions: int) -> Estimate:
    """Where runs were appended to one file, they are the samples: they also show how processes differ."""
    means = [run.mean for run in runs]
    if len(set(means)) > 1:
        mean, deviation, count = statistics.fmean(means), statistics.stdev(means), len(runs)
    else:
        mean, deviation, count = runs[0].mean, runs[0].deviation, runs[0].repetitions or repetitions
    has_samples = count > 1 and (deviation or runs[0].repetitions)
    return Estimate(mean, deviation / math.sqrt(count), count - 1) if has_samples else Estimate(mean)
