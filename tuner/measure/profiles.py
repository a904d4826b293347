"""What the tracer and the counters add to a run: a profile for each trial, and where the model's time goes."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from profiler import Unavailable, hot_spots, kernels, timeline
from profiler.stalls import ENOUGH_SAMPLES
from profiler.tracing.dispatch import Counters, Dispatch
from tuner.core.problem import Problem
from tuner.core.records import Profile, Record, TracedLaunch, Trial
from tuner.database.target_store import TargetStore
from tuner.measure import instruments
from tuner.measure.runner import Runner
from tuner.measure.tracing import Candidate, CountersFor, TracingWorker
from tuner.measure.workload import Workload

Breakdown = dict[int, dict[str, dict[str, int]]]
"""By batch size, then stock or tuned, then category: nanoseconds per step."""

_TRACED_SECONDS, _MOST_TRACED_STEPS = 0.1, 16


@dataclass(frozen=True)
class Stall:
    cause: str
    share: float
    most_at: str


@dataclass(frozen=True)
class Profiler:
    tracing: TracingWorker
    runner: Runner
    store: TargetStore

    def trace_due(self) -> list[Trial]:
        """Stores the launches of the trials since the last call, and gives those trials, and stock's."""
        due, self.tracing.due = self.tracing.due, []
        traced = self._traced(due)
        own = [(trial, kernel) for trial, kernel in traced if kernel]
        self.store.add(*(trial for trial, _ in own))
        if self.tracing.counters == CountersFor.ALL:
            self.store.add(*self._counted(own))
        return [trial for trial, _ in traced]

    def count(self, finalists: Sequence[Trial]) -> None:
        """Stores launches and counters with those that have none yet, and the launches of trials since the search."""
        self.trace_due()
        self.tracing.stop()
        if not self.tracing.worker:
            return
        wanted, builder = {(trial.problem, trial.solver, trial.config) for trial in finalists}, self.runner.builder
        # A later check may have overturned one, so they are read back.
        trials = [
            trial
            for problem in dict.fromkeys(trial.problem for trial in finalists)
            for trial in self.store.trials(problem)
            if (problem, trial.solver, trial.config) in wanted and trial.result.cost and "counters" not in trial.profile
        ]
        loadables = builder.loadables([builder.kernel(trial.problem, trial.solver, trial.config) for trial in trials])
        candidates: list[Candidate] = list(zip(trials, loadables, strict=True))
        known = [candidate for candidate in candidates if "launches" in candidate[0].profile]
        traced = self._traced([candidate for candidate in candidates if candidate not in known])
        self.tracing.stop()
        self.store.add(*(trial for trial, _ in traced))
        if self.tracing.counters != CountersFor.NONE:
            self.store.add(*self._counted(known + traced))

    def stalls(self, leaders: Sequence[Trial]) -> list[tuple[Trial, Stall]]:
        """What the longest kernel of each waits for most, from its instructions. They need a kernel each."""
        tracing, builder = self.tracing, self.runner.builder
        if not leaders or tracing.counters == CountersFor.NONE or not tracing.worker:
            return []
        tracing.stop()
        loadables = builder.loadables([builder.kernel(trial.problem, trial.solver, trial.config) for trial in leaders])
        with instruments.optional("No stalls steered the search", tracing.warnings):
            wanted = {trial.problem: [kernel] for trial, kernel in zip(leaders, loadables, strict=True)}
            profiled = tracing.instructions(self.runner.worker.setup, wanted)
            spots = (spot for spot in hot_spots.of(profiled.rows, profiled.unit) if spot["cost"] >= ENOUGH_SAMPLES)
            worst = {kernels.identity(spot["kernel"]): cause for spot in spots for cause in spot["causes"][:1]}
            found = ((trial, worst.get(kernels.identity(longest_launch(trial)["name"]))) for trial in leaders)
            return [(trial, Stall(own["name"], own["share"], own["most_at"])) for trial, own in found if own]
        # If the driver has reset the device, the timing worker would die of it.
        self.runner.worker.stop()
        return []

    def breakdown(self, workload: Workload, records: Iterable[Record]) -> Breakdown:
        if not (worker := self.tracing.worker):
            return {}
        found: Breakdown = {}
        tables = {"stock": {}, "tuned": self.runner.builder.contents(records)}
        # There may be room for only one copy of the model.
        self.runner.worker.stop()
        with self.tracing.attempt("No time breakdown", self.runner.worker.stop), worker:
            for stepper in workload.steppers(worker):
                if stepper.batch in workload.minor:
                    continue
                steps = stepper.steps_in(_TRACED_SECONDS, _MOST_TRACED_STEPS)
                traces = {name: stepper.trace(contents, steps) for name, contents in tables.items()}
                if any(trace.dropped or not trace.dispatches for trace in traces.values()):
                    raise Unavailable(" ".join(["The tracer missed dispatches.", *traces["stock"].warnings]))
                found[stepper.batch] = {name: by_category(trace.dispatches, steps) for name, trace in traces.items()}
        return found

    def _traced(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        traced = []
        for problem, group in _by_problem(candidates).items():
            if not self.tracing.worker:
                break
            # If the driver has reset the device, the timing worker would die of it, and blame its next config.
            with self.tracing.attempt("Some candidates were not traced", self.runner.worker.stop):
                calls = self.tracing.launches(problem, [kernel for _, kernel in group])
                for (trial, kernel), call in zip(group, calls, strict=True):
                    if call:
                        traced.append((_with(trial, Profile(launches=list(map(_launch, call)))), kernel))
        return traced

    def _counted(self, candidates: Sequence[Candidate]) -> list[Trial]:
        """The tool lists every kernel of its process. A candidate's are told by its traced launches."""
        if not candidates:
            return []
        groups, tracing = _by_problem(candidates), self.tracing
        with instruments.optional("No counters", tracing.warnings):
            wanted = {problem: [kernel for _, kernel in group] for problem, group in groups.items()}
            counted = tracing.count(self.runner.worker.setup, wanted)
            tracing.warnings += [warning for warning in counted.warnings if warning not in tracing.warnings]
            rest = iter(counted.dispatches)
            return [
                _with(trial, Profile(counters=_summed([_next(rest, launch) for launch in trial.profile["launches"]])))
                for trial, _ in itertools.chain(*groups.values())
            ]
        tracing.counters = CountersFor.NONE
        self.runner.worker.stop()
        return []


def longest_launch(trial: Trial) -> TracedLaunch:
    return max(trial.profile["launches"], key=lambda launch: launch["duration_ns"])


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


def _with(trial: Trial, profile: Profile) -> Trial:
    return dataclasses.replace(trial, profile=trial.profile | profile)


def _launch(dispatch: Dispatch) -> TracedLaunch:
    fields = {name: value for name, value in dispatch.launch._asdict().items() if name not in ("device", "stream")}
    own = {"name": kernels.short(dispatch.launch.name), "duration_ns": dispatch.end_ns - dispatch.start_ns}
    return cast(TracedLaunch, fields | own)


def _next(dispatches: Iterator[Dispatch], launch: TracedLaunch) -> Dispatch:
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
