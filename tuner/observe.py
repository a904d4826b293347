"""What the tracer and the counters add to a run: a profile for each trial, and where the model's time goes."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from profiler import Unavailable, kernels, timeline
from profiler.tracing.dispatch import Counters, Dispatch
from tuner import instruments, options
from tuner.lab import Lab
from tuner.observer import Candidate
from tuner.problem import Problem
from tuner.records import Record, Trial
from tuner.workload import Workload

Breakdown = dict[int, dict[str, dict[str, int]]]
"""By batch size, then stock or tuned, then category: nanoseconds per step."""

_TRACED_SECONDS, _MOST_TRACED_STEPS = 0.1, 16


def trace_due(lab: Lab) -> list[Trial]:
    """Stores the launches of the trials since the last call, and gives those trials, and stock's."""
    due, lab.observer.due = lab.observer.due, []
    traced = _traced(lab, due)
    own = [(trial, kernel) for trial, kernel in traced if kernel]
    _store(lab, own)
    if lab.observer.counters == options.Counters.ALL:
        _store(lab, _counted(lab, own))
    return [trial for trial, _ in traced]


def count(lab: Lab, finalists: Sequence[Trial]) -> None:
    """Stores counters with those that have none yet, and the launches of any trials since the search."""
    trace_due(lab)
    lab.observer.stop()
    if lab.observer.counters == options.Counters.NONE or not lab.observer.worker:
        return
    wanted = {(trial.problem, trial.solver, trial.config) for trial in finalists}
    # A later check may have overturned one, so they are read back.
    trials = [
        trial
        for problem in dict.fromkeys(trial.problem for trial in finalists)
        for trial in lab.database.trials(lab.target, lab.provenance, problem)
        if (problem, trial.solver, trial.config) in wanted and trial.result.cost and "counters" not in trial.profile
    ]
    loadables = lab.loadables([lab.kernel(trial.problem, trial.solver, trial.config) for trial in trials])
    candidates: list[Candidate] = list(zip(trials, loadables, strict=True))
    known = [candidate for candidate in candidates if "launches" in candidate[0].profile]
    known += _traced(lab, [candidate for candidate in candidates if candidate not in known])
    lab.observer.stop()
    _store(lab, _counted(lab, known))


def breakdown(lab: Lab, workload: Workload, records: Iterable[Record]) -> Breakdown:
    if not (worker := lab.observer.worker):
        return {}
    found: Breakdown = {}
    tables = {"stock": {}, "tuned": lab.contents(records)}
    # There may be room for only one copy of the model.
    lab.worker.stop()
    with lab.observer.attempt("No time breakdown", lab.worker.stop), worker:
        for stepper in workload.steppers(worker):
            steps = stepper.steps_in(_TRACED_SECONDS, _MOST_TRACED_STEPS)
            traces = {name: stepper.trace(contents, steps) for name, contents in tables.items()}
            if any(trace.dropped or not trace.dispatches for trace in traces.values()):
                raise Unavailable(" ".join(["The tracer missed dispatches.", *traces["stock"].warnings]))
            found[stepper.batch] = {name: by_category(trace.dispatches, steps) for name, trace in traces.items()}
    return found


def by_category(dispatches: Sequence[Dispatch], steps: int) -> dict[str, int]:
    busy, _ = timeline.busy_and_gap(*np.array([(dispatch.start_ns, dispatch.end_ns) for dispatch in dispatches]).T)
    totals: Counter[str] = Counter()
    for dispatch, own in zip(dispatches, busy.tolist(), strict=True):
        totals[kernels.category(dispatch.launch.name, dispatch.launch.kind)] += own
    return {category: total // steps for category, total in totals.most_common()}


def _by_problem(candidates: Iterable[Candidate]) -> dict[Problem, list[Candidate]]:
    groups: dict[Problem, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(candidate[0].problem, []).append(candidate)
    return groups


def _with(candidate: Candidate, **profile: object) -> Candidate:
    trial, kernel = candidate
    return dataclasses.replace(trial, profile={**trial.profile, **profile}), kernel


def _store(lab: Lab, candidates: Sequence[Candidate]) -> None:
    if candidates:
        with lab.database.transaction():
            for trial, _ in candidates:
                lab.database.add_trial(lab.target, lab.provenance, trial)


def _traced(lab: Lab, candidates: Iterable[Candidate]) -> list[Candidate]:
    traced = []
    for problem, group in _by_problem(candidates).items():
        if not lab.observer.worker:
            break
        # If the driver has reset the device, the timing worker would die of it, and blame its next config.
        with lab.observer.attempt("Some candidates were not traced", lab.worker.stop):
            calls = lab.observer.launches(problem, [kernel for _, kernel in group])
            for candidate, call in zip(group, calls, strict=True):
                traced += [_with(candidate, launches=list(map(_launch_json, call)))] * bool(call)
    return traced


def _launch_json(dispatch: Dispatch) -> dict[str, Any]:
    fields = {name: value for name, value in dispatch.launch._asdict().items() if name not in ("device", "stream")}
    return fields | {"name": kernels.short(dispatch.launch.name), "duration_ns": dispatch.end_ns - dispatch.start_ns}


def _counted(lab: Lab, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The tool lists every kernel of its process. A candidate's are told by the launches that were traced for it."""
    if not candidates:
        return []
    groups, observer = _by_problem(candidates), lab.observer
    with instruments.optional("No counters", observer.warnings):
        wanted = {problem: [kernel for _, kernel in group] for problem, group in groups.items()}
        counted = observer.count(lab.worker.setup, wanted)
        observer.warnings += [warning for warning in counted.warnings if warning not in observer.warnings]
        rest = iter(counted.dispatches)
        return [
            _with(candidate, counters=_summed([_next(rest, launch) for launch in candidate[0].profile["launches"]]))
            for candidate in itertools.chain(*groups.values())
        ]
    observer.counters = options.Counters.NONE
    lab.worker.stop()
    return []


def _next(dispatches: Iterator[Dispatch], launch: dict[str, Any]) -> Dispatch:
    function = kernels.function(launch["name"])
    for dispatch in dispatches:
        if kernels.function(dispatch.launch.name) == function:
            return dispatch
    raise Unavailable(f"The tool's list of kernels lacks {function}.")


def _summed(call: Sequence[Dispatch]) -> dict[str, float | None]:
    """The bytes of all of a call's kernels, and the shares of its longest."""
    longest = max(call, key=lambda dispatch: dispatch.end_ns - dispatch.start_ns).counters or Counters()
    moved = sum(dispatch.counters.dram_bytes or 0 for dispatch in call if dispatch.counters)
    return longest._replace(dram_bytes=moved or None)._asdict()
