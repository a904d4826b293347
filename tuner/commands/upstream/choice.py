"""The acceptance rule for a table entry: the values that gain most, of those that are no slower on any shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from profiler.comparison import speed_up
from tuner.accept import gain, replay
from tuner.core.config import STOCK, Config
from tuner.core.problem import Problem
from tuner.core.records import Entry as RecordEntry
from tuner.core.records import Measurement, Outcome, Record, Trial
from tuner.measure.runner import NoRoom
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import timeout_for
from tuner.measure.workload import Job
from tuner.session.session import Session
from tuner.support import progress
from tuner.targets.solvers.solver import Kernel
from tuner.targets.upstream_tables import spread
from tuner.targets.upstream_tables.table import Entry

# A trial's rough timing is enough to tell this from a loss.
_CLEAR_GAIN = 1.1
_ROUNDS, _MOST_ROUNDS = 7, 35
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Bounds:
    min_gain: float
    """On at least one shape of the models."""
    max_loss: float
    """On any shape."""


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
    """One entry's configs."""

    session: Session
    entry: Entry
    jobs: Sequence[Job]
    bounds: Bounds
    refusals: list[Refusal] = field(default_factory=list)

    def promising(self) -> list[Config]:
        """From the one that saves most. The search's timings are rough, so a config need only show half the gain."""
        session, saved, found = self.session, dict[Config, float](), set()
        faults: dict[Config, Refusal] = {}
        for job in self.jobs:
            grid = session.searcher.legal(self.entry.table, job.problem)
            for config, trial in self._trials(job.problem).items():
                if grid.code(config) is None:
                    continue
                cost = trial.result.cost or 1
                saved[config] = saved.get(config, 0) + job.share * (1 - cost)
                if _faulty(trial):
                    faults.setdefault(config, Refusal(self.entry, config, job.problem, trial.result.detail))
                elif cost < 1 / (1 + self.bounds.min_gain / 2):
                    found.add(config)
        self.refusals += faults.values()
        return sorted(found - set(faults), key=lambda config: -saved[config])

    def survivors(self, configs: Sequence[Config]) -> Iterator[Choice]:
        shapes = spread.served_by(self.entry, (job.problem for job in self.jobs), self.session.builder.tree)
        for config in configs:
            result = self._examine(self.entry.kernel(config), shapes)
            if isinstance(result, Choice):
                yield result
                continue
            self.refusals.append(result)
            # What stopped one config is likely to stop the next.
            shapes.sort(key=lambda shape: shape != result.cause)

    def _trials(self, problem: Problem) -> dict[Config, Trial]:
        found = self.session.store.trials(problem)
        return {trial.config: trial for trial in found if trial.solver == self.entry.table.name}

    def _examine(self, kernel: Kernel, shapes: Sequence[Problem]) -> Choice | Refusal:
        session, refused = self.session, partial(Refusal, self.entry, kernel.config)
        compiled = session.builder.build([kernel])[kernel]
        ratios, close = dict[Problem, float](), []
        for shape in shapes:
            earlier = self._trials(shape).get(kernel.config)
            if not earlier and not self._measurable(shape):
                continue
            trial = earlier or session.trials.run(shape, kernel, compiled)
            if _faulty(trial):
                return refused(shape, trial.result.detail)
            if trial.result.cost:
                ratios[shape] = 1 / trial.result.cost
                # A likely loss is settled at once. The close calls wait until nothing else can refuse the config.
                if ratios[shape] < 1 - self.bounds.max_loss:
                    if loss := self._loss(shape, kernel, ratios):
                        return refused(shape, loss)
                elif ratios[shape] < _CLEAR_GAIN:
                    close.append(shape)
        for shape in sorted(close, key=ratios.__getitem__):
            if loss := self._loss(shape, kernel, ratios):
                return refused(shape, loss)

        best = max((job.problem for job in self.jobs), key=lambda problem: ratios.get(problem, 0))
        [loadable] = session.builder.loadables([kernel])
        measured = session.runner.guarded(partial(gain.measure, session.runner, best, loadable, self.bounds.min_gain))
        if isinstance(measured, Measurement):
            return refused(best, measured.detail)
        if not measured.passes(self.bounds.min_gain):
            found = f"{measured.ratio.value:.3f}x, with noise of {measured.noise_floor:.1%}"
            return refused(best, f"even there it shows no sure gain of {self.bounds.min_gain:.0%}: {found}")
        own = RecordEntry(kernel.solver.name, kernel.config, measured.stock_us / measured.ratio.value)
        record = Record(
            session.store.target, best, (own, RecordEntry(STOCK, (), measured.stock_us)), session.store.provenance
        )
        if (verdict := replay.alone(session.runner, record)).outcome != Outcome.OK:
            session.trials.overturn(self._trials(best)[kernel.config], verdict)
            return refused(best, f"alone in a new process, {verdict.detail}")
        return Choice(self.entry, kernel, ratios)

    def _measurable(self, shape: Problem) -> bool:
        """Stock does not fuse every shape, and then never asks for that problem."""
        try:
            return self.session.runner.open(shape).verdict.outcome == Outcome.OK
        except NoRoom as error:
            progress.say(f"{error} It is left out.")
            return False

    def _loss(self, shape: Problem, kernel: Kernel, ratios: dict[Problem, float]) -> str | None:
        """Times the shape closely, into `ratios`. Gives what is wrong with the result, if anything."""
        if isinstance(ratio := self.session.runner.guarded(partial(self._closely, shape, kernel)), Measurement):
            return ratio.detail
        ratios[shape] = ratio
        return f"it is slower: {ratio:.3f}x" if ratio < 1 - self.bounds.max_loss else None

    def _closely(self, shape: Problem, kernel: Kernel) -> float:
        """In turn with stock, until the interval lies on one side of the bound. Failing that, the median decides."""
        session, stock, own = self.session, list[float](), list[float]()
        [loadable] = session.builder.loadables([kernel])
        timeout = timeout_for(2 * _ROUNDS * session.runner.open(shape).pass_seconds)
        while True:
            more, _ = session.runner.retaker.take(
                lambda: session.worker.call(timeout, Bench.time_in_turn, shape, [None, loadable], _ROUNDS)
            )
            stock, own = stock + more[0], own + more[1]
            ratio = speed_up(stock, own, _CONFIDENCE)
            if not ratio.low <= 1 - self.bounds.max_loss <= ratio.high or len(own) >= _MOST_ROUNDS:
                return ratio.value


def _faulty(trial: Trial) -> bool:
    """A kernel also declines the calls that llama.cpp would not take to its entry, which is no fault."""
    declined = trial.result.outcome == Outcome.PRUNED and "not dispatched" in trial.result.detail
    return trial.result.outcome != Outcome.OK and not declined
