"""How a campaign's problems and devices are shared out."""

import dataclasses
from collections.abc import Collection, Sequence

from tuner.core.problem import Problem
from tuner.measure.workload import Job, Workload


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
