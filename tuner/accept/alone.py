"""The rules that a config must pass on its own problem: a real gain, and being right in a fresh process."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tuner.accept import gain, replay, size_range
from tuner.accept.finalists import Finalist
from tuner.core.config import STOCK
from tuner.core.problem import Problem
from tuner.core.records import Entry, Measurement, Outcome, Record, Trial
from tuner.database.target_store import TargetStore
from tuner.measure.trials import TrialRunner
from tuner.measure.workload import Job
from tuner.support import process, progress

TRIES = 3


def always(due: int) -> bool:
    return True


def decide(
    trials: TrialRunner,
    jobs: Sequence[Job],
    ranking: Mapping[Problem, Sequence[Finalist]],
    min_gain: float,
    in_time: Callable[[int], bool] = always,
) -> list[Record]:
    """A record for each job: the first finalist that passes, or else stock. Nothing is written yet.

    `in_time` is given the number of replays that are due. If it refuses, a job with a finalist left gets no record.
    Those that count most go first, and ranges are widened only with the time that the rest do not need.
    """
    runner, store, cores = trials.runner, trials.store, process.usable_cores()
    records = {job.problem: stock_record(store, job) for job in jobs}
    floors = {job.problem: job.floor for job in jobs}
    in_order = sorted(jobs, key=lambda job: -job.weight * job.share)
    waiting = {job.problem: list(ranking.get(job.problem, ()))[:TRIES] for job in in_order}
    with progress.task("Confirming the gains") as update:
        while turn := {problem: finalists.pop(0) for problem, finalists in waiting.items() if finalists}:
            faster: dict[Problem, Record] = {}
            work_left = sum(map(_least_work, turn))
            for at, (problem, finalist) in enumerate(turn.items()):
                work_left -= _least_work(problem)
                if not in_time(len(faster)):
                    del records[problem]
                    waiting[problem] = []
                    continue
                if at % cores == 0 and in_time(len(faster) + work_left):
                    size_range.rehearse(runner, list(turn.values())[at : at + cores], floors)
                measured = runner.guarded(partial(gain.measure, runner, problem, finalist.loadable, min_gain))
                if isinstance(measured, Measurement):
                    trials.overturn(finalist.trial, measured)
                elif measured.passes(min_gain):
                    spare = partial(in_time, len(faster) + work_left)
                    if isinstance(covered := size_range.widest(runner, finalist, floors[problem], spare), Measurement):
                        trials.overturn(finalist.trial, covered)
                    else:
                        faster[problem] = _record(store, finalist, covered, measured)
                else:
                    evidence = {**measured.evidence, "inconclusive": measured.drowned(min_gain)}
                    if evidence["inconclusive"]:
                        waiting[problem] = []
                    stock = Entry(STOCK, (), measured.stock_us, evidence=evidence)
                    records[problem] = store.new_record(problem, stock)
            verdicts = replay.side_by_side(runner, list(faster.values()))
            for (problem, record), verdict in zip(faster.items(), verdicts, strict=True):
                if verdict.outcome == Outcome.OK:
                    records[problem], waiting[problem] = record, []
                else:
                    trials.overturn(turn[problem].trial, verdict)
                update(sum(not finalists for finalists in waiting.values()) / len(waiting))
    return list(records.values())


def _least_work(problem: Problem) -> int:
    """In replays, which take about as long as timing it does. A deep one must reach down to an empty context."""
    return 2 + (len(problem.probes(1)) // 2 if problem.least_depth else 0)


def stock_record(store: TargetStore, job: Job) -> Record:
    evidence = {"noise_floor": job.baseline.jitter} if job.baseline.jitter else {}
    stock = Entry(STOCK, (), job.baseline.verdict.time_us or 0, evidence=evidence)
    return store.new_record(job.problem, stock)


def with_runners_up(record: Record, passed: Sequence[Trial]) -> Record:
    """Adds each other solver's best trial. It was verified and timed, but it serves nothing until it is accepted."""
    others = {entry.solver: entry for entry in record.entries}
    for trial in passed:
        time_us = (trial.result.cost or 1) * record.stock.time_us
        entry = Entry(trial.solver, trial.config, time_us, trial.result.workspace_bytes, {"accepted": False})
        others.setdefault(trial.solver, entry)
    del others[record.best.solver]
    return dataclasses.replace(record, entries=(record.best, *sorted(others.values(), key=lambda e: e.time_us)))


def _record(store: TargetStore, finalist: Finalist, covered: Problem, measured: gain.Gain) -> Record:
    trial, ratio = finalist.trial, measured.ratio
    evidence = {"ratio": ratio.value, "ci": [ratio.low, ratio.high], **measured.evidence}
    tuned = Entry(trial.solver, trial.config, measured.stock_us / ratio.value, trial.result.workspace_bytes, evidence)
    return store.new_record(covered, tuned, Entry(STOCK, (), measured.stock_us))
