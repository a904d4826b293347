"""How a campaign's time and devices are shared out."""

import dataclasses
from collections.abc import Collection, Sequence

from tuner.commands.campaign.steps import Surveyed
from tuner.core.problem import Problem
from tuner.measure.workload import Job, Workload

# What the final checks do, as docs/acceptance.md describes them, counted in what a survey has timed.
_PASSES_PER_PROBLEM = 90
_STEPS_OF_GENERATION, _STEPS_OF_A_PROMPT = 420, 90
_LONG_COMPARISON_STEPS, _LONG_COMPARISON_BELOW_SECONDS = 2000, 2 / 128
_BISECTION_SECONDS = 4.0
_TABLE_SECONDS = 3.0
_TABLE_SECONDS_PER_PROBLEM = 0.3


def merged(workloads: Collection[Workload]) -> list[Job]:
    """Each problem once, with its mean share of the models' time: one that many models have gains for them all."""
    jobs: dict[Problem, Job] = {}
    for job in (job for workload in workloads for job in workload.jobs):
        first = jobs.get(job.problem) or dataclasses.replace(job, share=0)
        jobs[job.problem] = dataclasses.replace(
            first, share=first.share + job.share / len(workloads), weight=max(first.weight, job.weight)
        )
    return sorted(jobs.values(), key=lambda job: -job.share)


def dealt(jobs: Sequence[Job], devices: int) -> list[list[Job]]:
    """About equal shares. Problems of one type stay together where they can, since they share their kernels."""
    waiting = sorted(jobs, key=lambda job: (job.problem.batch, job.problem.type, -job.share))
    hands = []
    for others in reversed(range(min(devices, len(waiting)))):
        due = sum(job.share for job in waiting) / (others + 1)
        hand = [waiting.pop(0)]
        while len(waiting) > others and (not others or sum(job.share for job in hand) + waiting[0].share / 2 <= due):
            hand.append(waiting.pop(0))
        hands.append(sorted(hand, key=lambda job: -job.share))
    return hands


def confirm_seconds(surveys: Collection[Surveyed]) -> list[float]:
    """For each model, without the problems of those before it."""
    seconds, decided = [], set[Problem]()
    for survey in surveys:
        jobs = [job for job in survey.workload.jobs if job.problem not in decided]
        openings = sum(2 + len(job.problem.probes(job.floor)) for job in jobs)
        timing = _PASSES_PER_PROBLEM * sum(job.baseline.pass_seconds for job in jobs)
        seconds.append(len(jobs) * survey.start_seconds + openings * survey.opening_seconds + timing)
        decided.update(survey.problems)
    return seconds


def whole_model_seconds(surveys: Collection[Surveyed], at_worst: bool = False) -> float:
    bisections = at_worst * _BISECTION_SECONDS * sum(len(survey.workload.step_seconds) for survey in surveys)
    return bisections + sum(_in_the_model(survey, 0) for survey in surveys)


def deliver_seconds(surveys: Collection[Surveyed]) -> float:
    problems = {problem for survey in surveys for problem in survey.problems}
    table = _TABLE_SECONDS + _TABLE_SECONDS_PER_PROBLEM * len(problems)
    return table + sum(_in_the_model(survey, _LONG_COMPARISON_STEPS) for survey in surveys)


def final_seconds(surveys: Collection[Surveyed]) -> float:
    """Without the finalists' timing, which takes what time there is."""
    return sum(confirm_seconds(surveys)) + whole_model_seconds(surveys) + deliver_seconds(surveys)


def _in_the_model(survey: Surveyed, more_if_fast: int) -> float:
    seconds = 2 * survey.start_seconds + 2 * survey.opening_seconds
    for batch, step in survey.workload.step_seconds.items():
        fast = batch == 1 and step < _LONG_COMPARISON_BELOW_SECONDS
        seconds += step * ((_STEPS_OF_GENERATION if batch == 1 else _STEPS_OF_A_PROMPT) + fast * more_if_fast)
    return seconds
