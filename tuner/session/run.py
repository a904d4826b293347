"""The loop: a model in, a faster llama.cpp out."""

import dataclasses
import time
from collections.abc import Sequence
from contextlib import ExitStack

from tuner.build import lean
from tuner.core.result import Result
from tuner.search.limits import FindMode
from tuner.session import bug_report, deciding, delivery, host, self_test, serving, split, start
from tuner.session.budget import Budget
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support import progress
from tuner.support.errors import MachineFault, TunerError

_MAIN, _DRAFT = "main", "draft"
_DRAFT_SHARE_OF_BUDGET, _CPU_SHARE_OF_BUDGET = 0.2, 0.4


def run(options: Options) -> Result:
    """With several kinds of card, each run delivers the earlier ones' kernels too. The last one measures them all."""
    report, earlier = bug_report.OfRun(options), list[Result]()
    with report.watching():
        main, draft = serving.followed(options)
        for own in split.by_card(main):
            earlier = [result := _on_one_card(own, draft, report, earlier)]
    report.ended(result)
    return result


def _on_one_card(
    options: Options, draft: Options | None, report: bug_report.OfRun, earlier: Sequence[Result]
) -> Result:
    draft = draft and dataclasses.replace(draft, split=options.split, shares=options.shares)
    # A compiler beside it would take a short search's time.
    in_parts = not options.budget_seconds and options.find_mode not in (FindMode.FAST, FindMode.QUICK)
    try:
        return _run(options, draft, report, earlier, in_parts)
    except lean.Lacking:
        progress.say("The model needs a part of llama.cpp that is not built yet. The trials so far are kept.")
        return _run(options, draft, report, earlier, in_parts=False)


def _run(
    options: Options, draft: Options | None, report: bug_report.OfRun, earlier: Sequence[Result], in_parts: bool
) -> Result:
    began, drafting = time.monotonic(), Request.of(draft) if draft else None
    with start.opened(options, in_parts, drafting) as (session, model), ExitStack() as stack:

        def on_fault(name: str, error: TunerError) -> None:
            """A draft head in a file of its own runs only inside the server."""
            if name == _MAIN or isinstance(error, MachineFault):
                raise error
            session.warnings.append(f"The draft model was not tuned. {error}")

        budget = Budget.of(options.budget_seconds, began + session.compile_seconds, session)
        experts, share = bool(model.workload.cpu_batches and not earlier), 1 - _DRAFT_SHARE_OF_BUDGET * bool(draft)
        model, times = budget.shared_out(model, share * (1 - _CPU_SHARE_OF_BUDGET * experts))
        models = {_MAIN: deciding.to_deliver(session, model, options)}
        report.opened(session)
        if options.find_mode != FindMode.FAST:
            report.tested(tests := self_test.run(session, model.workload.jobs))
            session = self_test.without_the_failed(session, model.workload.jobs, tests)
        decision = deciding.decided(session, model.workload, options, times, {})
        if experts and (own := host.tuned(session, model, options, budget, share)):
            earlier = [own]
        if drafting:
            try:
                progress.say(f"Tuning the draft model, {drafting.model.label}")
                small, times = budget.shared_out(stack.enter_context(session.measured(drafting)), 1)
                served = deciding.to_deliver(session, small, options)
                decision = decision.then(deciding.decided(session, small.workload, options, times, decision.by_problem))
                models[_DRAFT] = served
            except TunerError as error:
                on_fault(_DRAFT, error)
        counters = budget.has_time_for_counters and not model.workload.brief
        delivering = delivery.Delivery(session, options.output, budget.end, counters, earlier)
        results = delivering.of(decision, models, on_fault)
        more = {"warnings": [*results[_MAIN].warnings, *budget.remarks(decision)]}
        parts = {"draft": results.get(_DRAFT), "other_devices": list(earlier)}
        return results[_MAIN].model_copy(update=more | {name: part for name, part in parts.items() if part})
