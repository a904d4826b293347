"""What a run's figures say: distance from the limit, progress, the effect of each parameter, and rejections."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.accept import depths
from tuner.core.problem import LARGEST_DECODING_BATCH, Problem
from tuner.core.result import ProblemResult, Result, Speed, TriedConfig
from tuner.llamacpp.placement import Placement
from tuner.measure.served import test_name


@dataclass(frozen=True)
class Level:
    value: int
    best: float
    trials: int


@dataclass(frozen=True)
class Finding:
    tuned: ProblemResult
    history: Sequence[TriedConfig]
    bandwidth: float | None

    @property
    def problem(self) -> Problem:
        return self.tuned.problem

    @property
    def ratio(self) -> float:
        return self.tuned.ratio

    def share_of_limit(self, time_us: float) -> float | None:
        """The time that reading the weights takes, over the problem's. A kernel can read while its neighbour runs."""
        if not (self.bandwidth and self.tuned.weight_bytes) or time_us <= 0:
            return None
        return self.tuned.weight_bytes / self.bandwidth * 1e6 / time_us

    @property
    def teraflops(self) -> float | None:
        """For a prompt's batch, where arithmetic is the limit and not bandwidth."""
        problem, own_us = self.problem, self.tuned.tuned_us - self.tuned.neighbour_us
        if problem.batch <= LARGEST_DECODING_BATCH or own_us <= 0:
            return None
        return problem.operations / own_us / 1e6

    @property
    def progress(self) -> list[float]:
        """The best ratio before the first trial, which is stock's, and after each."""
        return list(itertools.accumulate((trial.ratio or 0 for trial in self.history), max, initial=1.0))

    @property
    def effects(self) -> dict[str, dict[str, list[Level]]]:
        """By solver and parameter, the best ratio that each value reached. The widest spread comes first.

        The search tries good regions most, which would bias a mean.
        """
        ratios: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for solver, name in dict.fromkeys((trial.solver, name) for trial in self.history for name in trial.config):
            for trial in self.history:
                if trial.solver == solver and trial.ratio:
                    # A config leaves out an optional parameter that is 0.
                    ratios[solver, name][trial.config.get(name, 0)].append(trial.ratio)
        levels = {
            key: [Level(value, max(seen), len(seen)) for value, seen in sorted(by_value.items())]
            for key, by_value in ratios.items()
            if len(by_value) > 1
        }
        effects: dict[str, dict[str, list[Level]]] = {}
        for (solver, name), found in sorted(levels.items(), key=lambda item: min(level.best for level in item[1])):
            effects.setdefault(solver, {})[name] = found
        return dict(sorted(effects.items(), key=lambda item: item[0] != self.tuned.solver))


def by_test(run: Result) -> dict[str, list[Finding]]:
    """Each test's problems, by their share of its time."""
    history = defaultdict(list)
    for trial in run.history:
        history[trial.problem].append(trial)
    tests: dict[str, list[Finding]] = {}
    for tuned in sorted(run.problems, key=lambda tuned: (tuned.problem.batch, -tuned.share)):
        finding = Finding(tuned, history[tuned.problem], run.bandwidth_bytes_per_second)
        tests.setdefault(tuned.test or test_name(tuned.problem.batch, Placement()), []).append(finding)
    return tests


def limit_ns(problems: Sequence[Finding]) -> float | None:
    """What it takes to read the weights of one step. Attention's cache is left out: a traced step's is nearly empty."""
    own = [found for found in problems if found.problem.axis != depths.AXIS]
    if not (own and own[0].bandwidth) or own[0].problem.batch > LARGEST_DECODING_BATCH:
        return None
    return sum(found.tuned.calls * (found.tuned.weight_bytes or 0) for found in own) / own[0].bandwidth * 1e9


def by_depth(run: Result) -> dict[str, dict[int, Speed]]:
    """For each test that was timed in a context too, its speeds from the empty one on."""
    tests: dict[str, dict[int, Speed]] = {}
    for deep in sorted(run.at_depth, key=lambda deep: deep.depth):
        shallow = (speed for test, speed in run.end_to_end.items() if problems_test(test) == deep.test)
        tests.setdefault(deep.test, dict(zip([0], shallow, strict=False)))[deep.depth] = deep.speed
    return tests


def problems_test(test: str) -> str:
    """Only `end_to_end` and `breakdown` name the tokens that were generated."""
    return re.sub(r"^tg\d+$", "tg", test)


def rejections(run: Result) -> dict[tuple[str, Problem], list[TriedConfig]]:
    """By outcome and problem, the gravest first."""
    gravity = {"wrong": 0, "pruned": 2}
    groups: dict[tuple[str, Problem], list[TriedConfig]] = {}
    for trial in sorted(run.history, key=lambda trial: gravity.get(trial.outcome, 1)):
        if trial.outcome != "ok":
            groups.setdefault((trial.outcome, trial.problem), []).append(trial)
    return groups


def outcomes(run: Result) -> dict[str, int]:
    """Of all trials behind the result, earlier runs' too."""
    return dict(Counter(trial.outcome for trial in run.history) or {k: n for k, n in run.trials.items() if n})
