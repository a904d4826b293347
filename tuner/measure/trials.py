"""One config on one problem: pruned, or verified and timed, and then stored."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tuner.build import fitness
from tuner.build.candidates import Compiled, Refused
from tuner.core.config import STOCK
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome, Profile, Trial
from tuner.core.target import Target
from tuner.database import Database
from tuner.database.target_store import TargetStore
from tuner.measure.runner import Runner
from tuner.measure.tracing import TracingWorker
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import timeout_for
from tuner.support import process, progress
from tuner.targets.solvers.solver import Kernel
from tuner.targets.spaces.space import Architecture

T = TypeVar("T")

_QUIET_JITTER = 0.01
_HOPELESS = 2.0
_REHEARSED_PER_CORE = 4


@dataclass(frozen=True)
class TrialRunner:
    runner: Runner
    store: TargetStore
    architecture: Architecture
    tracing: TracingWorker

    def run(self, problem: Problem, kernel: Kernel, built: Compiled | Refused, best: float = math.inf) -> Trial:
        """`best` is the cost to beat. A kernel that is far above it is timed only once."""
        runner, resources, unfit, disturbed = self.runner, None, None, ""
        if isinstance(built, Compiled) and built.resources:
            resources, unfit = fitness.assess(kernel, built.resources, problem, self.architecture, runner.builder.tree)
        if isinstance(built, Refused):
            result = Measurement(Outcome.FAILED, f"it does not compile: {built.complaint}")
        elif unfit:
            result = Measurement(Outcome.PRUNED, unfit)
        else:
            baseline = runner.open(problem)
            rounds = 1 if baseline.jitter < _QUIET_JITTER else 3
            timeout = timeout_for(2 * rounds * baseline.pass_seconds)
            self.store.mark_running(problem, kernel.solver.name, kernel.config)
            measure = partial(
                runner.worker.call, timeout, Bench.trial, problem, built.loadable, rounds, _HOPELESS * best
            )
            result, disturbed = runner.retaker.take(
                lambda: runner.guarded(measure), lambda made: made.outcome == Outcome.OK
            )
        profile = Profile(disturbed=disturbed) if disturbed else Profile()
        self.keep(trial := Trial(problem, kernel.solver.name, kernel.config, result, resources, profile))
        # The driver would compile each again for the tracer, which takes seven times as long as the trial.
        if isinstance(built, Compiled) and result.outcome == Outcome.OK and not runner.builder.backend.driver_compiles:
            self.tracing.expect((trial, built.loadable), Trial(problem, STOCK, (), baseline.verdict))
        return trial

    def rehearsed(
        self, due: Sequence[T], what: Callable[[T], tuple[Problem, Compiled | Refused | None]]
    ) -> Iterator[T]:
        """The same trials. The next few are rehearsed together, so that a deadline wastes little."""
        size = _REHEARSED_PER_CORE * process.usable_cores()
        for part in (due[at : at + size] for at in range(0, len(due), size)):
            self.runner.rehearse((p, built.loadable) for p, built in map(what, part) if isinstance(built, Compiled))
            yield from part

    def keep(self, trial: Trial) -> None:
        self.store.add(trial)
        self.tracing.forget(trial)
        if trial.result.outcome == Outcome.WRONG:
            # It may have written anywhere.
            self.runner.worker.stop()

    def overturn(self, trial: Trial, verdict: Measurement) -> None:
        """For a config that passed its trial and failed a later check."""
        progress.say(f"Rejected for {trial.problem}: {verdict.detail}")
        self.keep(dataclasses.replace(trial, result=verdict))


def set_aside_abandoned(database: Database, target: Target) -> None:
    """What was running when an earlier run died may be what killed it."""
    for left in database.running.abandoned(target):
        progress.say(f"A config for {left.problem} was running when an earlier run died. It is set aside.")
        verdict = Measurement(Outcome.QUARANTINED, "it was running when the machine or the tuner died")
        database.trials.add(target, left.provenance, Trial(left.problem, left.solver, left.config, verdict))
