"""The acceptance rule, from the search's findings to a decision. docs/acceptance.md states it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from tuner.accept import alone, finalists, whole_model
from tuner.accept.decision import Decision, standing
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.measure.workload import Workload
from tuner.search.searcher import Findings, Searcher
from tuner.support.errors import TunerError


def apply(
    searcher: Searcher,
    workload: Workload,
    findings: Findings,
    min_gain: float,
    until: float | None = None,
    in_time: Callable[[int], bool] = alone.always,
    rounds_until: float | None = None,
    pending: Mapping[Problem, Record] | None = None,
    meanwhile: Callable[[Sequence[Record]], AbstractContextManager[object]] = nullcontext,
) -> Decision:
    """Finalists are timed in the model until `until`, and confirmed while `in_time`. No record is stored.

    No check is ever left out, but the whole model's speed gets further rounds only until `rounds_until`. It is
    checked `meanwhile`, which is given the records as they stand before that.
    """
    trials, store = searcher.trials, searcher.trials.store
    earlier = {job.problem: record for job in workload.jobs if (record := standing(store, job.problem, pending or {}))}
    settled = {p for p, record in earlier.items() if not (record.inconclusive or record.reopened)} - findings.new
    searched = [job for job in workload.jobs if findings.passed[job.problem] and job.problem not in settled]
    on_record = [store.record(job.problem) for job in workload.jobs]
    if not searched and not earlier and all(record is None or record.tuned for record in on_record):
        raise TunerError(f"Nothing could be measured: no candidate ran and was right. {findings.last_fault}".strip())

    ranking: dict[Problem, list[finalists.Finalist]] = {}
    for stepper in workload.steppers(trials.runner.worker):
        problems = [job.problem for job in searched if job.problem.batch == stepper.batch]
        promising = {problem: finalists.promising(findings.passed[problem], min_gain) for problem in problems}
        ranking |= finalists.rank(searcher, stepper, promising, until, workload.weight(stepper.batch))
    proposed = dict(earlier)
    confirmed = alone.decide(trials, searched, ranking, min_gain, in_time)
    decided = {record.problem.tuned_at: record for record in confirmed}
    for problem, record in decided.items():
        if record.tuned or not (problem in earlier and earlier[problem].tuned):
            proposed[problem] = alone.with_runners_up(record, findings.passed[problem])

    serving = {(problem, *record.best.choice) for problem, record in proposed.items()}
    last = [found[0].trial for problem, found in ranking.items() if problem.batch not in workload.minor]
    main = (t for problem, found in findings.passed.items() if problem.batch not in workload.minor for t in found)
    last += [t for t in main if (t.problem, t.solver, t.config) in serving]
    records = [proposed[job.problem] for job in workload.jobs if job.problem in proposed]
    decision = Decision(records, [], last, [job.problem for job in searched if job.problem not in decided])
    with meanwhile(records):
        return whole_model.Check(searcher, workload, min_gain, rounds_until).of(decision)
