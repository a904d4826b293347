"""From a decision to the output folder and the database. Neither changes until the built files have passed."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.accept import depths, logits, together, whole_model
from tuner.accept.decision import Decision
from tuner.build import tuned
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.core.result import Result
from tuner.core.target import Target
from tuner.measure import energy
from tuner.measure.profiles import Breakdown
from tuner.measure.served import Stepper
from tuner.measure.worker.supervisor import Died, Worker
from tuner.measure.workload import Workload
from tuner.session import result, starting
from tuner.session.result import PassedModel
from tuner.session.session import MeasuredModel, Session
from tuner.support import output, paths, progress
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers import SOLVERS
from tuner.targets.solvers.solver import Kernel

_BISECTED_BUILDS = 2


@dataclass(frozen=True)
class Model:
    """One of those that a build must serve."""

    opened: Callable[[], AbstractContextManager[MeasuredModel]]
    problems: Sequence[Problem]
    min_gain: float
    earlier_trials: Mapping[str, int]
    """How many each problem had before, by its key."""


@dataclass(frozen=True)
class _Failure:
    batch: int
    reason: str
    deep: bool = False
    """Whether it passed while the context was nearly empty."""


def _give_up(name: str, error: TunerError) -> None:
    raise error


@dataclass(frozen=True)
class Delivery:
    session: Session
    folder: Path
    until: float | None = None
    counters: bool = True
    """Whether there is time to read the finalists' hardware counters."""
    beside: Sequence[Result] = ()
    """Of the other devices that share the model. The build has their kernels too."""

    def of(
        self, decision: Decision, models: Mapping[str, Model], on_fault: Callable[[str, TunerError], None] = _give_up
    ) -> dict[str, Result]:
        """Builds again with less until every model passes, at worst with nothing.

        If `on_fault` returns, that model and its records are left out.
        """
        waiting, builds = dict(models), itertools.count(1)
        # While the worker that has searched is still there.
        _ = self.session.runner.bandwidth
        while waiting:
            decision = decision.about({problem for model in waiting.values() for problem in model.problems})
            with output.scratch_folder(self.folder) as scratch:
                breakdowns, bisect = self._build(decision, waiting, scratch), next(builds) <= _BISECTED_BUILDS
                libraries, passed = self._started(scratch / tuned.BIN), {}
                for name, model in waiting.items():
                    try:
                        with model.opened() as run:
                            own = decision.about(model.problems)
                            if isinstance(verdict := self._check(run, own.records, scratch / tuned.BIN), _Failure):
                                decision = self._mended(decision, run, model, verdict, bisect)
                                break
                            passed[name] = verdict
                    except TunerError as error:
                        on_fault(name, error)
                        del waiting[name]
                        break
                else:
                    decision.put_into(self.session.store)
                    tuned.publish(scratch, self.folder)
                    return {
                        name: self._result(models[name], passed[name], decision, breakdowns[name], libraries)
                        for name in passed
                    }
        return {}

    def _build(self, decision: Decision, models: Mapping[str, Model], into: Path) -> dict[str, Breakdown]:
        session, breakdowns = self.session, {name: Breakdown() for name in models}
        builder, target = session.builder, session.store.target
        own = TargetKernels(target, builder.warp_size, builder.table(decision.records))
        others = [part for part in _kernels_of(self.beside) if part.target != target]
        # The device would stand idle during the build, and nothing here takes a time that decides.
        with progress.task("Building the tuned llama.cpp"), ThreadPoolExecutor() as pool:
            build = pool.submit(tuned.build, session.base.whole, builder, [own, *others], into)
            for name, model in models.items():
                # A model's fault is for its check to report.
                with suppress(TunerError), model.opened() as run:
                    if not run.workload.brief:
                        breakdowns[name] = session.profiler.breakdown(run.workload, decision.records)
            session.profiler.count(decision.finalists if self.counters else ())
        build.result()
        return breakdowns

    def _started(self, binaries: Path) -> Sequence[Path]:
        setup = self.session.worker.setup
        return starting.needed_folders(binaries, self.session.base.whole.tools, setup.library_folders[1:], setup.pin)

    def _check(self, run: MeasuredModel, records: Sequence[Record], binaries: Path) -> PassedModel | _Failure:
        """What is reported is measured here, on the files that are handed over."""
        self.session.worker.stop()
        setup = self.session.worker.setup
        names = {problem: kernel.name for problem, kernel in self.session.builder.table(records).items()}
        built = dataclasses.replace(setup, library_folders=[binaries, *setup.library_folders[1:]])
        compared, speeds, deep = [], [], list[depths.Measured]()
        with progress.task("Comparing it with stock"), Worker(built) as worker:
            for stepper in run.workload.steppers(worker):
                reference, changed = logits.Reference(stepper), bool(_reaching(records, stepper.batch))
                try:
                    if missed := together.missed(stepper, None, names):
                        return _Failure(stepper.batch, missed)
                    compared.append(reference.compare(stepper, None))
                    if not compared[-1].agree:
                        return _Failure(stepper.batch, together.differing(compared[-1]))
                    speeds.append(self._speed(stepper, changed, run.workload))
                except Died as error:
                    return _Failure(stepper.batch, f"in the model, {error}")
                if changed and (ratio := speeds[-1].ratio.value) < 1:
                    return _Failure(stepper.batch, f"the model is slower with it: {ratio:.3f}x")
            for stepper in depths.steppers(run.workload, worker):
                decides = bool(_attending(records, stepper.batch))
                if isinstance(found := depths.measure(run.workload, stepper, decides, self.until), str):
                    return _Failure(stepper.batch, found, deep=True)
                compared.append(found[0])
                deep += found[1]
        return PassedModel(run, logits.closest(compared), speeds, self.session.runner.bandwidth, deep)

    def _speed(self, stepper: Stepper, decides: bool, workload: Workload) -> together.EndToEnd:
        retaker, stepper = self.session.runner.retaker, dataclasses.replace(stepper, direct=False)
        speed, _ = retaker.take(lambda: together.speed(stepper, None, decides, self.until, workload.brief))
        # The sensor is one card's.
        if workload.brief or stepper.batch in workload.minor or stepper.served.placement.devices:
            return speed
        stock = energy.joules_per_token(retaker.monitor, stepper, {}, speed.stock)
        own = energy.joules_per_token(retaker.monitor, stepper, None, speed.tuned)
        return dataclasses.replace(speed, joules_per_token=(stock, own)) if stock and own else speed

    def _mended(
        self, decision: Decision, run: MeasuredModel, model: Model, failure: _Failure, bisect: bool
    ) -> Decision:
        """Without the offenders or, if they cannot be told, without all that the failing test runs."""
        test, own = run.workload.test(failure.batch), decision.about(model.problems).records
        suspects = _reaching(own, failure.batch) or [record for record in own if record.tuned]
        if failure.deep:
            suspects, bisect = _attending(own, failure.batch) or suspects, False
        if not suspects:
            raise TunerError(f"Nothing was delivered: even with no tuned kernel, in {test} {failure.reason}.")
        progress.say(f"The build is not delivered: in {test}, {failure.reason}.")
        check = whole_model.Check(self.session.searcher, run.workload, model.min_gain, self.until)
        if bisect and not check.late and (mended := check.of(decision, failure.batch)).records != decision.records:
            return mended
        reason = f"the build failed in {test} ({failure.reason}), and no single config could be blamed"
        return dataclasses.replace(
            decision,
            records=[record.set_aside() if record in suspects else record for record in decision.records],
            withdrawn=[*decision.withdrawn, *((record, reason) for record in suspects)],
        )

    def _result(
        self, model: Model, passed: PassedModel, decision: Decision, breakdown: Breakdown, libraries: Sequence[Path]
    ) -> Result:
        own, binaries = decision.about(model.problems), (self.folder / tuned.BIN).resolve()
        return result.of(self.session, passed, own, breakdown, model.earlier_trials, binaries, libraries, self.beside)


@contextmanager
def building_ahead(session: Session, records: Sequence[Record]) -> Iterator[None]:
    """A delivery of the same records then finds its table in the cache. A fault is for that to report."""
    builder = session.builder
    own = TargetKernels(session.store.target, builder.warp_size, builder.table(records))
    with output.scratch_folder(paths.cache("base")) as scratch, ThreadPoolExecutor() as pool:
        pool.submit(tuned.build, session.base.whole, builder, [own], scratch)
        yield


def _kernels_of(results: Sequence[Result]) -> list[TargetKernels]:
    tables: dict[Target, dict[Problem, Kernel]] = {}
    for part in (part for whole in results for part in whole.parts):
        for one in part.accepted:
            kernel = SOLVERS[str(one.solver)].kernel(one.problem, tuple(one.config.items()))
            tables.setdefault(Target.parse(part.target), {})[one.problem] = kernel
    return [
        TargetKernels(target, BACKENDS[target.backend].warp_size(target.arch), own) for target, own in tables.items()
    ]


def _reaching(records: Sequence[Record], batch: int) -> list[Record]:
    return [r for r in records if r.tuned and r.problem.runs_at(batch)]


def _attending(records: Sequence[Record], batch: int) -> list[Record]:
    return [record for record in _reaching(records, batch) if record.problem.axis == depths.AXIS]
