"""Takes out of a decision what the whole model does not bear, and gives each such config's runner-up its turn."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tuner.accept import alone, depths, finalists, together
from tuner.accept.decision import Decision
from tuner.accept.logits import Reference
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Record, Trial
from tuner.measure.runner import Runner
from tuner.measure.served import Stepper
from tuner.measure.workload import Workload
from tuner.search.limits import Limits
from tuner.search.searcher import Searcher
from tuner.support import progress

_CONFIGS_PER_PROBLEM = 3
_FILLING_SECONDS = 15


@dataclass(frozen=True)
class Check:
    searcher: Searcher
    workload: Workload
    min_gain: float
    until: float | None = None
    """After it, no runner-up is tried and no timing gets further rounds."""

    def of(self, decision: Decision, suspect_batch: int | None = None) -> Decision:
        """With `suspect_batch`, the build has failed at that size, and only that is checked.

        The build's logits and speed are checked in any case. That will do in a quick run, for configs that have
        served before, and at the sizes between the main ones while nothing has failed.
        """
        records = decision.by_problem
        withdrawn, serving = list(decision.withdrawn), list(decision.finalists)
        own = [records[job.problem] for job in self.workload.jobs if job.problem in records]
        kept: list[Record] = []
        # From the largest batch down, as a record's range may reach a smaller one.
        for stepper in reversed(self.workload.steppers(self._runner.worker)):
            proposed = [record for record in own if record.tuned and record.problem.batch == stepper.batch]
            if not proposed or suspect_batch not in (None, stepper.batch):
                kept += proposed
                continue
            light = self.workload.brief or (stepper.batch in self.workload.minor and not withdrawn)
            trusted = suspect_batch is None and (light or all(map(self._has_served, proposed)))
            reference = None if trusted and self._dispatches(stepper, proposed + kept) else self._reference(stepper)
            for turn in range(1, _CONFIGS_PER_PROBLEM + 1):
                with progress.task(f"Checking the whole model ({stepper.test})"):
                    deep = [one for one in proposed if one.problem.least_depth or _hidden(one, proposed + kept)]
                    shallow = [record for record in proposed if record not in deep]
                    passed, failed = self._sifted(stepper, reference, kept, shallow, suspect_batch is not None)
                    for record in deep:
                        if reason := self._deep_fault(stepper, record, passed + kept, deferred=not reference):
                            failed.append((record, reason))
                        else:
                            passed.append(record)
                kept, withdrawn = kept + passed, withdrawn + failed
                for record, reason in failed:
                    records[record.problem.tuned_at] = self._withdraw(record, reason)
                if not failed or turn == _CONFIGS_PER_PROBLEM or self.late:
                    break
                reference = reference or self._reference(stepper)
                successors, trials = self._runners_up([record for record, _ in failed])
                records |= {record.problem.tuned_at: record for record in successors}
                proposed, serving = [record for record in successors if record.tuned], serving + trials
        return Decision(list(records.values()), withdrawn, serving, decision.postponed)

    @property
    def _runner(self) -> Runner:
        return self.searcher.trials.runner

    @property
    def late(self) -> bool:
        return self.until is not None and time.monotonic() > self.until

    def _reference(self, stepper: Stepper) -> Reference:
        return self._runner.again_if_lost(partial(Reference, stepper))

    def _dispatches(self, stepper: Stepper, records: list[Record]) -> bool:
        contents = self._runner.builder.contents(records)
        names = {problem: kernel.name for problem, kernel in contents.items()}
        return self._runner.guarded(partial(together.missed, stepper, contents, names)) is None

    def _stands(self, record: Record) -> bool:
        """Whether it is current, and stock has not caught up with it since."""
        [job] = (job for job in self.workload.jobs if job.problem == record.problem.tuned_at)
        ahead = (job.baseline.verdict.time_us or 0) >= (1 + self.min_gain) * record.best.time_us
        return ahead and record == self.searcher.trials.store.current_record(record.problem)

    def _has_served(self, record: Record) -> bool:
        """Its config, on this machine, if with other sources."""
        earlier = self.searcher.trials.store.record(record.problem)
        return earlier is not None and earlier.verified and earlier.best.choice == record.best.choice

    def _sifted(
        self,
        stepper: Stepper,
        reference: Reference | None,
        kept: list[Record],
        proposed: list[Record],
        failed_before: bool,
    ) -> tuple[list[Record], list[tuple[Record, str]]]:
        """Without a reference, the logits and the speed of the whole are left to the check of the build."""
        runner = self._runner

        def fault(records: list[Record], suspect: bool) -> str | None:
            if not reference:
                return None
            contents, strict = runner.builder.contents(records + kept), suspect or failed_before
            return runner.again_if_lost(partial(together.fault, stepper, reference, contents, strict, self.until))

        passed, failed = together.bisect(proposed, fault)
        problems = [record.problem for record in passed if failed_before or not self._stands(record)]
        costly = runner.guarded(
            partial(together.costly, stepper, runner.builder.contents(passed + kept), problems, self.until)
        )
        if isinstance(costly, Measurement):
            # A table that has just passed took the worker down. The check of the build decides about it.
            return passed, failed
        failed += [(record, costly[record.problem]) for record in passed if record.problem in costly]
        return [record for record in passed if record.problem not in costly], failed

    def _deep_fault(self, shallow: Stepper, record: Record, others: list[Record], deferred: bool) -> str | None:
        """For one that no step reaches while the context is nearly empty, or only without the record ahead of it."""
        if deferred and self._stands(record):
            return None
        records = [record, *beside(record.problem, others)]
        stepper = dataclasses.replace(shallow, depth=record.problem.least_depth)
        if stepper.depth > min(self.workload.depth_in(_FILLING_SECONDS, stepper.depth * 2), stepper.room() // 2):
            return f"it gains only from a depth of {stepper.depth} on, where the model cannot be checked"
        if (
            deferred
            and not _hidden(record, others)
            and stepper.depth <= depths.of_the_logits(self.workload, shallow)
            and self._dispatches(stepper, records)
        ):
            return None
        contents = self._runner.builder.contents(records)
        return self._runner.again_if_lost(
            lambda: together.fault(stepper, Reference(stepper), contents, False, self.until)
        )

    def _withdraw(self, record: Record, reason: str) -> Record:
        """Gives stock's record. Where there is no time for a runner-up, the next run decides again."""
        problem = record.problem.tuned_at
        progress.say(f"The {record.best.solver} config for {problem} is withdrawn: {reason}.")
        self.searcher.trials.store.withdraw(problem, *record.best.choice, reason)
        stock = dataclasses.replace(record, problem=problem, entries=(record.stock,))
        return stock.reopen() if self.late else stock

    def _runners_up(self, failed: Sequence[Record]) -> tuple[list[Record], list[Trial]]:
        """Through the first four checks. Another solver's go first, as a config's siblings may share its fault."""
        blamed = {record.problem.tuned_at: record.best.solver for record in failed}
        jobs = [job for job in self.workload.jobs if job.problem in blamed]
        found = self.searcher.search(jobs, Limits(until=0.0)).passed
        trials = [
            trial
            for problem, solver in blamed.items()
            for trial in _others_first(finalists.promising(found[problem], self.min_gain), solver)[: alone.TRIES]
        ]
        decided = alone.decide(
            self.searcher.trials, jobs, finalists.loaded(self._runner.builder, trials), self.min_gain
        )
        serving = {(record.problem.tuned_at, *record.best.choice) for record in decided}
        records = [alone.with_runners_up(record, found[record.problem.tuned_at]) for record in decided]
        return records, [trial for trial in trials if (trial.problem, trial.solver, trial.config) in serving]


def beside(problem: Problem, others: Sequence[Record]) -> list[Record]:
    """Those that a step on its shallowest context can reach, and that leave it to run there."""
    reached = (other for other in others if not other.problem.ends_by(problem.least_depth))
    return [other for other in reached if not problem.lies_behind(other.problem)]


def _hidden(record: Record, others: Sequence[Record]) -> bool:
    return any(record.problem.lies_behind(other.problem) for other in others)


def _others_first(trials: Sequence[Trial], solver: str) -> list[Trial]:
    """The best of each other solver, and then the rest in their order."""
    leaders = {trial.solver: trial for trial in reversed(trials) if trial.solver != solver}
    return sorted(trials, key=lambda trial: leaders.get(trial.solver) is not trial)
