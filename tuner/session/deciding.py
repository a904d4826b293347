"""One model on one device, from its workload to the records that it is to be delivered with."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial

from tuner.accept import rule
from tuner.accept.decision import Decision
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.llamacpp.model import estimate
from tuner.measure.workload import Workload
from tuner.search.limits import FindMode, Limits
from tuner.session import delivery
from tuner.session.budget import Times
from tuner.session.options import Options
from tuner.session.session import MeasuredModel, Session
from tuner.support import progress


def to_deliver(session: Session, model: MeasuredModel, options: Options) -> delivery.Model:
    problems = [job.problem for job in model.workload.jobs]
    return delivery.Model(lambda: nullcontext(model), problems, options.min_gain, session.store.trial_counts(problems))


def decided(
    session: Session, workload: Workload, options: Options, times: Times, pending: Mapping[Problem, Record]
) -> Decision:
    announce(workload)
    searcher, jobs = session.searcher, workload.jobs
    limits = Limits(options.trials, times.search, options.find_mode, min_gain=options.min_gain)
    with session.base.completing():
        findings = searcher.search(jobs, limits)
    if limits.seconds_left == 0 and not any(findings.passed.values()):
        # However late it is: without a trial there is nothing to check.
        findings = searcher.search(jobs, Limits(trials=1))
    findings = dataclasses.replace(findings, new=findings.new - pending.keys())
    ends = times.finalists, times.in_time, times.rounds
    early = workload.brief and session.builder.backend.compiles_while_timing
    meanwhile = partial(delivery.building_ahead, session) if early else nullcontext
    decision = rule.apply(searcher, workload, findings, options.min_gain, *ends, pending, meanwhile)
    if options.trials or not (options.budget_seconds or options.find_mode == FindMode.QUICK):
        return decision
    records = [r.flagged("hurried") if r.problem.tuned_at in findings.hurried else r for r in decision.records]
    return dataclasses.replace(decision, records=records)


def announce(load: Workload) -> None:
    main = (batch for batch in load.step_seconds if batch not in load.minor)
    shares = " and ".join(f"{load.tunable_share(batch):.0%} in {load.test(batch)}" for batch in main)
    progress.say(f"{len(load.jobs)} problems can be tuned. Of the time, they take about {shares}.")
    if load.skipped:
        progress.say(estimate.summary(load.skipped))
