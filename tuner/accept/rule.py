"""The acceptance rule, from the search's findings to the records in the database. docs/acceptance.md states it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tuner import progress
from tuner.accept import alone, finalists, together
from tuner.errors import TunerError
from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Entry, Record, Trial
from tuner.search.loop import Findings
from tuner.served import Stepper
from tuner.workload import Workload


@dataclass(frozen=True)
class Decision:
    records: list[Record]
    """One for each problem that could be measured, in the workload's order."""
    withdrawn: list[tuple[Record, str]]
    finalists: Sequence[Trial] = ()
    """Each searched problem's first finalist, and the config that serves it if that is another."""
    postponed: Sequence[Problem] = ()
    """Those whose finalists there was no time to confirm. Their records are as they were."""


def apply(
    lab: Lab,
    workload: Workload,
    findings: Findings,
    min_gain: float,
    until: float | None = None,
    in_time: Callable[[int], bool] | None = None,
    rounds_until: float | None = None,
) -> Decision:
    """Finalists are timed in the model until `until`, and confirmed while `in_time`.

    No check is ever left out, but the whole model's speed gets further rounds only until `rounds_until`.
    """
    earlier = {job.problem: record for job in workload.jobs if (record := lab.current_record(job.problem))}
    settled = {p for p, record in earlier.items() if not (record.inconclusive or record.reopened)} - findings.new
    searched = [job for job in workload.jobs if findings.passed[job.problem] and job.problem not in settled]
    on_record = [lab.database.record(lab.target, job.problem) for job in workload.jobs]
    if not searched and not earlier and all(record is None or record.tuned for record in on_record):
        raise TunerError(f"Nothing could be measured: no candidate ran and was right. {findings.last_fault}".strip())

    steppers = workload.steppers(lab.worker)
    ranking: dict[Problem, list[finalists.Finalist]] = {}
    for stepper in steppers:
        problems = [job.problem for job in searched if job.problem.batch_max == stepper.batch]
        promising = {problem: _promising(findings.passed[problem], min_gain) for problem in problems}
        ranking |= finalists.rank(lab, stepper, promising, until, findings.counts)
    proposed = dict(earlier)
    decided = {record.problem.tuned_at: record for record in alone.decide(lab, searched, ranking, min_gain, in_time)}
    for problem, record in decided.items():
        if record.tuned or not (problem in earlier and earlier[problem].tuned):
            proposed[problem] = _with_runners_up(record, findings.passed[problem])

    withdrawn: list[tuple[Record, str]] = []
    with progress.task("Checking the whole model"):
        # From the largest batch down, as a record's range may reach a smaller one.
        kept: list[Record] = []
        for stepper in reversed(steppers):
            tuned = [
                record for record in proposed.values() if record.tuned and record.problem.batch_max == stepper.batch
            ]
            passed, failed = together.bisect(tuned, partial(_fault, lab, stepper, kept, rounds_until))
            kept, withdrawn = passed + kept, withdrawn + failed
    for record, reason in withdrawn:
        problem = record.problem.tuned_at
        lab.withdraw(problem, record.best.solver, record.best.config, reason)
        proposed[problem] = dataclasses.replace(record, problem=problem, entries=(record.stock,))
    for problem, record in proposed.items():
        if record != earlier.get(problem):
            lab.database.put(record)
    serving = {(problem, record.best.solver, record.best.config) for problem, record in proposed.items()}
    last = [found[0].trial for found in ranking.values()]
    last += [t for found in findings.passed.values() for t in found if (t.problem, t.solver, t.config) in serving]
    records = [proposed[job.problem] for job in workload.jobs if job.problem in proposed]
    return Decision(records, withdrawn, last, [job.problem for job in searched if job.problem not in decided])


def _promising(trials: Sequence[Trial], min_gain: float) -> list[Trial]:
    """The search's single timings are rough, so a config need only show half the gain to be looked at closely."""
    return [trial for trial in trials if (trial.result.cost or 1) < 1 / (1 + min_gain / 2)]


def _with_runners_up(record: Record, passed: Sequence[Trial]) -> Record:
    """Adds each other solver's best trial. It was verified and timed, but it serves nothing until it is accepted."""
    others = {entry.solver: entry for entry in record.entries}
    for trial in passed:
        time_us = (trial.result.cost or 1) * record.stock.time_us
        entry = Entry(trial.solver, trial.config, time_us, trial.result.workspace_bytes, {"accepted": False})
        others.setdefault(trial.solver, entry)
    del others[record.best.solver]
    return dataclasses.replace(record, entries=(record.best, *sorted(others.values(), key=lambda e: e.time_us)))


def _fault(
    lab: Lab, stepper: Stepper, larger: list[Record], until: float | None, records: list[Record], suspect: bool
) -> str | None:
    contents = lab.contents(records + larger)
    return lab.again_if_lost(lambda: together.fault(stepper, contents, suspect, until))
