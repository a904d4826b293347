"""The loop: a model in, a faster llama.cpp out."""

import dataclasses
import time
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext

from tuner.accept import rule
from tuner.accept.decision import Decision
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.core.result import Result
from tuner.llamacpp.model import estimate
from tuner.measure.workload import Workload
from tuner.search.limits import FindMode, Limits
from tuner.session import bug_report, delivery, self_test, serving, start
from tuner.session.budget import Budget, Times
from tuner.session.options import Options
from tuner.session.session import MeasuredModel, Request, Session
from tuner.support import progress
from tuner.support.errors import MachineFault, TunerError

_MAIN, _DRAFT = "main", "draft"
_DRAFT_SHARE_OF_BUDGET = 0.2


def run(options: Options) -> Result:
    report = bug_report.OfRun(options)
    with report.watching():
        result = _run(*serving.followed(options), report)
    report.ended(result)
    return result


def _run(options: Options, draft: Options | None, report: bug_report.OfRun) -> Result:
    began, drafting = time.monotonic(), draft and Request.of(draft)
    with start.opened(options) as (session, model), ExitStack() as stack:

        def on_fault(name: str, error: TunerError) -> None:
            """A draft head in a file of its own runs only inside the server."""
            if name == _MAIN or isinstance(error, MachineFault):
                raise error
            session.warnings.append(f"The draft model was not tuned. {error}")

        budget = Budget.of(options.budget_seconds, began + session.compile_seconds, session)
        model, times = budget.shared_out(model, 1 - _DRAFT_SHARE_OF_BUDGET if drafting else 1)
        models = {_MAIN: _to_deliver(session, model, options)}
        report.opened(session)
        if options.find_mode != FindMode.FAST:
            report.tested(tests := self_test.run(session, model.workload.jobs))
            session = self_test.without_the_failed(session, model.workload.jobs, tests)
        decision = _decided(session, model.workload, options, times, {})
        if drafting:
            try:
                progress.say(f"Tuning the draft model, {drafting.model.label}")
                small, times = budget.shared_out(stack.enter_context(session.measured(drafting)), 1)
                served = _to_deliver(session, small, options)
                decision = decision.then(_decided(session, small.workload, options, times, decision.by_problem))
                models[_DRAFT] = served
            except TunerError as error:
                on_fault(_DRAFT, error)
        delivering = delivery.Delivery(session, options.output, budget.end, counters=budget.has_time_for_counters)
        results = delivering.of(decision, models, on_fault)
        more = {"warnings": [*results[_MAIN].warnings, *budget.remarks(decision)]}
        return results[_MAIN].model_copy(update=more | ({"draft": results[_DRAFT]} if _DRAFT in results else {}))


def _to_deliver(session: Session, model: MeasuredModel, options: Options) -> delivery.Model:
    problems = [job.problem for job in model.workload.jobs]
    return delivery.Model(lambda: nullcontext(model), problems, options.min_gain, session.store.trial_counts(problems))


def _decided(
    session: Session, workload: Workload, options: Options, times: Times, pending: Mapping[Problem, Record]
) -> Decision:
    announce(workload)
    searcher, jobs = session.searcher, workload.jobs
    limits = Limits(options.trials, times.search, options.find_mode, min_gain=options.min_gain)
    findings = searcher.search(jobs, limits)
    if limits.seconds_left == 0 and not any(findings.passed.values()):
        # However late it is: without a trial there is nothing to check.
        findings = searcher.search(jobs, Limits(trials=1))
    findings = dataclasses.replace(findings, new=findings.new - pending.keys())
    ends = times.finalists, times.in_time, times.rounds
    decision = rule.apply(searcher, workload, findings, options.min_gain, *ends, pending)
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
