"""How long the final checks will take, from what measuring a workload has taken."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tuner.accept import depths, replay
from tuner.core.problem import Problem
from tuner.measure.workload import Workload
from tuner.support import process

# What the final checks do, as docs/acceptance.md describes them, counted in what a survey has timed.
_PASSES_PER_PROBLEM = 90
_STEPS_OF_GENERATION, _STEPS_OF_A_PROMPT = 420, 90
_LONG_COMPARISON_STEPS, _LONG_COMPARISON_BELOW_SECONDS = 2000, 2 / 128
_BISECTION_SECONDS, _SECONDS_AT_DEPTH = 4.0, 2.5
_PUBLISHING_SECONDS, _TABLE_SECONDS = 2.0, 7.0
_TABLE_SECONDS_PER_PROBLEM = 0.3
_OPENINGS_PER_PROBE = 0.4
_BRIEF_SHARE = 0.7


@dataclass(frozen=True)
class Surveyed:
    workload: Workload
    seconds: float
    start_seconds: float
    replays_at_once: int = field(default_factory=replay.most_at_once)

    @property
    def problems(self) -> list[Problem]:
        return [job.problem for job in self.workload.jobs]

    @property
    def opening_seconds(self) -> float:
        """What it takes to set one problem up. Loading the model counts as two."""
        return self.seconds / (len(self.workload.jobs) + 2)

    @property
    def replay_seconds(self) -> float:
        """For each of many. The driver starts their processes partly in turn."""
        return (min(self.replays_at_once, 2) * self.start_seconds + self.opening_seconds) / self.replays_at_once


def confirm_seconds(surveys: Collection[Surveyed]) -> list[float]:
    """For each model, without the problems of those before it."""
    seconds, decided = [], set[Problem]()
    for survey in surveys:
        jobs = [job for job in survey.workload.jobs if job.problem not in decided]
        # A quick run widens its ranges with what time is left.
        probes = 0 if survey.workload.brief else sum(len(job.problem.probes(job.floor)) for job in jobs)
        openings = _OPENINGS_PER_PROBE * (len(jobs) + probes)
        timing = _PASSES_PER_PROBLEM * sum(job.baseline.pass_seconds for job in jobs)
        seconds.append(len(jobs) * survey.replay_seconds + openings * survey.opening_seconds + timing)
        decided.update(survey.problems)
    return seconds


def whole_model_seconds(surveys: Collection[Surveyed], at_worst: bool = False) -> float:
    bisections = at_worst * _BISECTION_SECONDS * sum(len(survey.workload.step_seconds) for survey in surveys)
    checks = (_in_the_model(one, 0) * (_BRIEF_SHARE if one.workload.brief else 1) for one in surveys)
    return max(bisections + sum(checks), _table_seconds([one for one in surveys if one.workload.brief]))


def deliver_seconds(surveys: Collection[Surveyed]) -> float:
    table = _table_seconds([survey for survey in surveys if not survey.workload.brief])
    deep = sum(_SECONDS_AT_DEPTH * len(depths.batches(survey.workload)) for survey in surveys)
    return _PUBLISHING_SECONDS + table + deep + sum(_in_the_model(one, _LONG_COMPARISON_STEPS) for one in surveys)


def final_seconds(surveys: Collection[Surveyed]) -> float:
    """Without the finalists' timing, which takes what time there is."""
    return sum(confirm_seconds(surveys)) + whole_model_seconds(surveys) + deliver_seconds(surveys)


def _table_seconds(surveys: Collection[Surveyed]) -> float:
    """A quick run's is compiled during the check of the whole model."""
    problems = {problem for survey in surveys for problem in survey.problems}
    return bool(problems) * _TABLE_SECONDS + _TABLE_SECONDS_PER_PROBLEM * len(problems) / process.usable_cores()


def _in_the_model(survey: Surveyed, more_if_fast: int) -> float:
    seconds, brief = 2 * survey.start_seconds + 2 * survey.opening_seconds, survey.workload.brief
    for batch, step in survey.workload.step_seconds.items():
        fast = batch == 1 and step < _LONG_COMPARISON_BELOW_SECONDS and not brief
        seconds += step * ((_STEPS_OF_GENERATION if batch == 1 else _STEPS_OF_A_PROMPT) + fast * more_if_fast)
    return seconds
