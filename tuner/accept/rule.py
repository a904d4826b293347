"""The acceptance rule, from the search's findings to the records in the database. docs/acceptance.md states it."""

import dataclasses
from dataclasses import dataclass

from tuner import progress
from tuner.accept import alone, finalists, together
from tuner.errors import TunerError
from tuner.lab import Lab, Served
from tuner.records import Record
from tuner.search.loop import Findings
from tuner.workload import Workload


@dataclass(frozen=True)
class Decision:
    records: list[Record]
    """One for each problem that could be measured, in the workload's order."""
    withdrawn: list[tuple[Record, str]]


def apply(lab: Lab, served: Served, workload: Workload, findings: Findings, min_gain: float) -> Decision:
    earlier = {job.problem: record for job in workload.jobs if (record := lab.current_record(job.problem))}
    settled = {problem for problem, record in earlier.items() if not record.inconclusive} - findings.new
    searched = [job for job in workload.jobs if findings.passed[job.problem] and job.problem not in settled]
    if not searched and not earlier:
        raise TunerError(f"Nothing could be measured: no candidate ran and was right. {findings.last_fault}".strip())

    # The search's single timings are rough, so a config need only show half the gain to be looked at closely.
    promising = {
        job.problem: [
            trial for trial in findings.passed[job.problem] if (trial.result.cost or 1) < 1 / (1 + min_gain / 2)
        ]
        for job in searched
    }
    ranking = finalists.rank(lab, served, promising, workload.token_seconds)
    proposed = dict(earlier)
    for record in alone.decide(lab, searched, ranking, min_gain):
        if record.tuned or not (record.problem in earlier and earlier[record.problem].tuned):
            proposed[record.problem] = record

    whole = together.WholeModel(lab.worker, served, workload.token_seconds)

    def fault(records: list[Record]) -> str | None:
        contents = lab.contents(records)
        return whole.fault(contents, {problem: kernel.name for problem, kernel in contents.items()})

    with progress.task("Checking the whole model"):
        _, withdrawn = together.bisect([record for record in proposed.values() if record.tuned], fault)
    for record, reason in withdrawn:
        lab.database.withdraw(lab.target, record.problem, record.best.solver, record.best.config, reason)
        proposed[record.problem] = dataclasses.replace(record, entries=(record.stock,))
    for problem, record in proposed.items():
        if record != earlier.get(problem):
            lab.database.put(record)
    return Decision([proposed[job.problem] for job in workload.jobs if job.problem in proposed], withdrawn)
