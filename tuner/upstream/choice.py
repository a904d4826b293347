"""The acceptance rule for a table entry: the values that gain most, of those that are no slower on any shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from tuner import progress
from tuner.accept import alone, gain, together
from tuner.lab import Lab, NoRoom
from tuner.problem import Problem
from tuner.records import Entry as RecordEntry
from tuner.records import Measurement, Outcome, Record, Trial
from tuner.search.trial import try_kernel
from tuner.solvers import STOCK, Config, Kernel
from tuner.start import Ready
from tuner.upstream import spread
from tuner.upstream.speeds import RESOLUTION
from tuner.upstream.table import Entry, Table
from tuner.workload import Job

_CLEARLY_FASTER = 0.9
_TRIES_IN_THE_MODELS = 3


@dataclass(frozen=True)
class Refusal:
    entry: Entry
    config: Config
    cause: Problem | str
    """A shape, or the name of a model."""
    reason: str


@dataclass(frozen=True)
class Choice:
    entry: Entry
    kernel: Kernel
    ratios: dict[Problem, float]
    """Stock's time over its own, on each shape that it serves."""


@dataclass
class Contest:
    """One entry's configs, from the one that would save the models most."""

    lab: Lab
    entry: Entry
    jobs: Sequence[Job]
    min_gain: float
    refusals: list[Refusal] = field(default_factory=list)

    def survivors(self) -> Iterator[Choice]:
        shapes = spread.served_by(self.entry, (job.problem for job in self.jobs), self.lab.builder.tree)
        for config in self._ranking():
            result = self._examine(self.entry.kernel(config), shapes)
            if isinstance(result, Choice):
                yield result
                continue
            self.refusals.append(result)
            # What stopped one config is likely to stop the next.
            shapes.sort(key=lambda shape: shape != result.cause)

    def _trials(self, problem: Problem) -> dict[Config, Trial]:
        found = self.lab.database.trials(self.lab.target, self.lab.provenance, problem)
        return {trial.config: trial for trial in found if trial.solver == self.entry.table.name}

    def _ranking(self) -> list[Config]:
        """The search's single timings are rough, so a config need only show half the gain to be looked at closely."""
        lab, saved, promising = self.lab, dict[Config, float](), set()
        faults: dict[Config, Refusal] = {}
        for job in self.jobs:
            grid = lab.space.legal(
                self.entry.table, job.problem, lab.builder.tree, lab.device.arch, lab.target.compute_units
            )
            for config, trial in self._trials(job.problem).items():
                if grid.code(config) is None:
                    continue
                cost = trial.result.cost or 1
                saved[config] = saved.get(config, 0) + job.share * (1 - cost)
                if _faulty(trial):
                    faults.setdefault(config, Refusal(self.entry, config, job.problem, trial.result.detail))
                elif cost < 1 / (1 + self.min_gain / 2):
                    promising.add(config)
        self.refusals += faults.values()
        return sorted(promising - set(faults), key=lambda config: -saved[config])

    def _examine(self, kernel: Kernel, shapes: Sequence[Problem]) -> Choice | Refusal:
        lab, refused = self.lab, partial(Refusal, self.entry, kernel.config)
        built = lab.builder.build([kernel])[kernel]
        ratios = {}
        for shape in filter(self._measurable, shapes):
            trial = self._trials(shape).get(kernel.config) or try_kernel(lab, shape, kernel, built)
            if _faulty(trial):
                return refused(shape, trial.result.detail)
            if not (cost := trial.result.cost):
                continue
            ratios[shape] = 1 / cost
            if cost > _CLEARLY_FASTER:
                if isinstance(measured := self._measure(shape, kernel), Measurement):
                    return refused(shape, measured.detail)
                ratios[shape] = measured.ratio.value
                if measured.ratio.value < 1 - RESOLUTION:
                    return refused(shape, f"it is slower: {measured.ratio.value:.3f}x")

        best = max((job.problem for job in self.jobs), key=lambda problem: ratios.get(problem, 0))
        if isinstance(measured := self._measure(best, kernel), Measurement):
            return refused(best, measured.detail)
        if not measured.passes(self.min_gain):
            return refused(best, f"it gains too little even there: {measured.ratio.value:.3f}x")
        own = RecordEntry(kernel.solver.name, kernel.config, measured.stock_us / measured.ratio.value)
        record = Record(lab.target, best, (own, RecordEntry(STOCK, (), measured.stock_us)), lab.provenance)
        if (verdict := alone.replay(lab, record)).outcome != Outcome.OK:
            lab.overturn(self._trials(best)[kernel.config], verdict)
            return refused(best, f"alone in a new process, {verdict.detail}")
        return Choice(self.entry, kernel, ratios)

    def _measurable(self, shape: Problem) -> bool:
        """Stock does not fuse every shape, and then never asks for that problem."""
        try:
            return self.lab.open(shape).verdict.outcome == Outcome.OK
        except NoRoom as error:
            progress.say(f"{error} It is left out.")
            return False

    def _measure(self, shape: Problem, kernel: Kernel) -> gain.Gain | Measurement:
        [loadable] = self.lab.loadables([kernel])
        return self.lab.guarded(partial(gain.measure, self.lab, shape, loadable, self.min_gain))


def _faulty(trial: Trial) -> bool:
    """A kernel also declines the calls that llama.cpp would not take to its entry, which is no fault."""
    declined = trial.result.outcome == Outcome.PRUNED and "not dispatched" in trial.result.detail
    return trial.result.outcome != Outcome.OK and not declined


def decide(lab: Lab, runs: Sequence[Ready], min_gain: float) -> tuple[list[Choice], list[Refusal]]:
    """No record is written: these solvers must never serve a tuned build."""
    jobs: dict[Entry, list[Job]] = {}
    for job in (job for run in runs for job in run.workload.jobs):
        for table in lab.space.solvers_for(job.problem, lab.builder.tree):
            assert isinstance(table, Table)
            jobs.setdefault(Entry.serving(table, job.problem), []).append(job)
    contests = {entry: Contest(lab, entry, own, min_gain) for entry, own in jobs.items()}
    survivors = {entry: contest.survivors() for entry, contest in contests.items()}

    kept: list[Choice] = []
    waiting = list(contests)
    for _ in range(_TRIES_IN_THE_MODELS):
        proposed = []
        for entry in waiting:
            with progress.task(f"Checking {entry} on every shape"):
                proposed += filter(None, [next(survivors[entry], None)])
        if not proposed:
            break
        with progress.task("Checking the whole models"):
            passed, failed = _in_the_models(lab, runs, kept, proposed)
        kept, waiting = kept + passed, [refusal.entry for refusal in failed]
        for refusal in failed:
            contests[refusal.entry].refusals.append(refusal)
    return kept, [refusal for contest in contests.values() for refusal in contest.refusals]


def _in_the_models(
    lab: Lab, runs: Sequence[Ready], kept: list[Choice], proposed: list[Choice]
) -> tuple[list[Choice], list[Refusal]]:
    refusals = []
    for run in runs:
        proposed, failed = together.bisect(proposed, partial(_fault, lab, run, kept))
        refusals += [Refusal(choice.entry, choice.kernel.config, run.model.name, reason) for choice, reason in failed]
    return proposed, refusals


def _fault(lab: Lab, run: Ready, kept: list[Choice], proposed: list[Choice]) -> str | None:
    own = {job.problem for job in run.workload.jobs}
    kernels = {problem: choice.kernel for choice in kept + proposed for problem in own & set(choice.ratios)}
    contents = dict(zip(kernels, lab.loadables(list(kernels.values())), strict=True))
    names = {problem: kernel.name for problem, kernel in kernels.items()}
    for stepper in run.workload.steppers(lab.worker):
        changed = any(problem.batch_max == stepper.batch for problem in kernels)
        if changed and (fault := lab.again_if_lost(partial(together.fault, stepper, contents, names))):
            return fault
    return None
