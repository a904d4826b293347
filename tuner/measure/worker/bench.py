"""Everything that touches the device. It runs in the worker process; the supervisor calls these methods by name."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from profiler.tracing.native import Session, Traced
from tuner.core.loadable import Loadable
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome
from tuner.core.rig import GUARD_BYTES, RigSetting, Timer
from tuner.core.target import Target
from tuner.llamacpp.placement import Placement
from tuner.measure.worker.model import Model, Output, Reading, Routes
from tuner.measure.worker.rig import TabledRig
from tuner.measure.worker.table import Contents, Dispatch, Table
from tuner.measure.worker.waking import AS_USUAL, Waker
from tuner.support.errors import InputError

# Also for the candidates' workspace.
_SPARE_BYTES = 512 << 20
_SMALL_BYTES = 1 << 18


@dataclass(frozen=True)
class Baseline:
    verdict: Measurement
    """Stock's, with its time."""
    neighbour_us: float = 0
    """How much of that time is the kernel ahead of it."""
    pass_seconds: float = 0
    weight_bytes: int = 0
    jitter: float = 0
    """The typical relative difference between two of stock's timings."""


class Bench:
    """Holds either the model or rigs, never both."""

    def __init__(
        self,
        harness: ModuleType,
        session: Session | None,
        device: str,
        threads: int,
        cache_bytes: int,
        timer: Timer,
        target: str,
    ) -> None:
        self._harness, self._session, self._cache_bytes = harness, session, cache_bytes
        self._timer, self._waker = timer, Waker(timer.sleeps)
        self._device = harness.Device(device, threads)
        self._table = Table(harness)
        self._table.target = target
        # One rig serves every size of its problem.
        self._rigs: dict[str, TabledRig] = {}
        self._baselines: dict[Problem, Baseline] = {}
        self._model: Model | None = None
        self._served: tuple[Path, Placement] | None = None

    def find_target(self) -> Target:
        """As the hooks name this device."""
        self._table.target = self._new_rig(Matmul.reading(_SMALL_BYTES, self._harness), 0, 0).target()
        return Target.parse(self._table.target)

    def read_bandwidth(self, reader: Loadable) -> float:
        """Bytes per second, over weights that are many times the cache. Raises MemoryError if there is no room."""
        self._model = None
        problem = Matmul.reading(self._timer.bandwidth_bytes(self._cache_bytes), self._harness)
        new = self._new_rig(problem, 0, 0)
        with self._waker.awake(partial(new.time, reader)):
            return new.rig.call_bytes / (min(new.time(reader) for _ in range(25)) - new.time_neighbour()) * 1e6

    def open(self, problem: Problem, roughly: bool = False) -> Baseline:
        """Sets the problem up, and verifies stock on it. Raises MemoryError if the device has no room.

        If `roughly`, stock is timed only once, and its jitter is not known.
        """
        rig = self._set_up(problem)
        if problem not in self._baselines:
            baseline = self._baseline(rig, roughly)
            if roughly:
                return baseline
            self._baselines[problem] = baseline
        return self._baselines[problem]

    def asked_for(self, problem: Problem) -> bool:
        """Sets the problem up as `open` does. Stock does not fuse at every size, and then never asks for it."""
        return self._set_up(problem).dispatched(None).outcome == Outcome.OK

    def _set_up(self, problem: Problem) -> TabledRig:
        self._model = None
        series = problem.series
        if series not in self._rigs or self._rigs[series].problem != problem:
            needed = problem.rig_bytes(self._harness, self._cache_bytes) + _SPARE_BYTES
            if 2 * needed > self.free_bytes():
                self._rigs.clear()
            if needed > self.free_bytes():
                raise MemoryError(f"it needs {needed >> 20} MiB, and {self.free_bytes() >> 20} are free")
            if kept := self._rigs.pop(series, None):
                kept.resize(problem)
            self._rigs[series] = kept or self._new_rig(problem, self._cache_bytes, GUARD_BYTES)
        return self._rigs[series]

    def _new_rig(self, problem: Problem, cache_bytes: int, guard_bytes: int) -> TabledRig:
        return TabledRig(
            problem, RigSetting(self._harness, self._device, self._timer, cache_bytes, guard_bytes), self._table
        )

    def _opened(self, problem: Problem) -> TabledRig:
        found = self._rigs[problem.series]
        assert found.problem == problem
        return found

    def _baseline(self, new: TabledRig, roughly: bool) -> Baseline:
        verdict = new.verify(None)
        if verdict.outcome != Outcome.OK:
            return Baseline(verdict)
        with self._waker.awake(partial(new.time, None)):
            times = np.array([new.time(None) for _ in range(1 if roughly else 9)])
        time = float(np.median(times))
        neighbour = min(new.time_neighbour() for _ in range(1 if roughly else 3))
        jitter = 0 if roughly else float(np.median(np.abs(np.diff(times)))) / time
        verdict = dataclasses.replace(verdict, time_us=time, stock_us=time)
        return Baseline(verdict, neighbour, time * new.rig.calls / 1e6, new.rig.call_bytes, jitter)

    def free_bytes(self) -> int:
        return self._timer.free_bytes(self._device)

    def trial(self, problem: Problem, kernel: Loadable, rounds: int, hopeless: float = math.inf) -> Measurement:
        """One round is enough for a kernel that takes over `hopeless` times as long as stock."""
        return self._timed(self._opened(problem).verify(kernel), problem, kernel, rounds, hopeless)

    def probe(self, problem: Problem, kernel: Loadable, rounds: int) -> Measurement:
        """A trial whose outputs are left for `verify_alone`, which needs no idle device."""
        return self._timed(self._opened(problem).dispatched(kernel), problem, kernel, rounds, math.inf)

    def _timed(
        self, verdict: Measurement, problem: Problem, kernel: Loadable, rounds: int, hopeless: float
    ) -> Measurement:
        if verdict.outcome != Outcome.OK:
            return verdict
        stock, own = self.time_in_turn(problem, [None, kernel], 1)
        # One disturbed timing of stock would make a leader of any kernel.
        if stock[0] > AS_USUAL * self._usual_us(problem):
            self._waker.suspect_sleep()
            rounds = max(rounds, 3)
        if own[0] < hopeless * stock[0]:
            more = self.time_in_turn(problem, [None, kernel], rounds - 1)
            stock, own = stock + more[0], own + more[1]
        cost = statistics.median(mine / theirs for mine, theirs in zip(own, stock, strict=True))
        return dataclasses.replace(verdict, time_us=cost * statistics.median(stock), stock_us=statistics.median(stock))

    def time_in_turn(self, problem: Problem, kernels: Sequence[Loadable | None], rounds: int) -> list[list[float]]:
        """Microseconds per call: for each kernel, one per round. None is stock."""
        times: list[list[float]] = [[] for _ in kernels]
        rig = self._opened(problem)
        with self._waker.awake(partial(rig.time, None), self._usual_us(problem)):
            for turn in _turns(len(kernels), rounds):
                times[turn].append(rig.time(kernels[turn]))
        return times

    def _usual_us(self, problem: Problem) -> float:
        return (problem in self._baselines and self._baselines[problem].verdict.time_us) or math.inf

    def rehearse(self, kernels: Mapping[Problem, Sequence[Loadable]], threads: int) -> int:
        """Has the driver compile what they will need, side by side, and launches none. Gives the number of jobs."""
        self._harness.begin_rehearsal()
        try:
            for problem, own in kernels.items():
                self.launch(problem, own)
        finally:
            jobs: int = self._harness.finish_rehearsal(threads)
        return jobs

    def verify_alone(self, problem: Problem, kernel: Loadable | None, guard_bytes: int = GUARD_BYTES) -> Measurement:
        """Verifies on new buffers that no other kernel has run on. A range is verified at the sizes of its probes."""
        rig = self._new_rig(problem.tuned_at, 0, guard_bytes)
        if (verdict := rig.verify(kernel)).outcome != Outcome.OK:
            return verdict
        for size in problem.samples:
            rig.resize(smaller := problem.at(size))
            if rig.dispatched(None).outcome == Outcome.OK and (found := rig.verify(kernel)).outcome != Outcome.OK:
                return found.at(smaller)
        return verdict

    def launch(self, problem: Problem, kernels: Sequence[Loadable | None]) -> list[Traced]:
        """One call of each, for this process's tracer or for a tool that it runs under. No value is looked at."""
        self._model = None
        native = problem.bare_rig(self._harness, self._device)
        self._traced()
        traces = []
        for kernel in kernels:
            self._table.install({problem: kernel} if kernel else {})
            native.run()
            traces.append(self._traced())
        return traces

    def _traced(self) -> Traced:
        return self._session.take() if self._session else Traced([], 0, [])

    def load(self, model: Path, placement: Placement) -> None:
        self._rigs.clear()
        if self._model is None or self._served != (model, placement):
            self._model, self._served = None, (model, placement)
            try:
                self._model = Model(self._harness.Model(self._device, str(model), placement), placement)
            except ValueError as error:
                raise InputError(f"{model}: {error}.") from None

    def room(self, batch: int) -> int:
        assert self._model
        return self._model.room(batch)

    def caches(self) -> dict[str, int]:
        assert self._model
        return self._model.caches()

    def dispatches(self, contents: Contents, batch: int, depth: int = 0) -> list[Dispatch]:
        """What one step sends through the hooks. A sequence's first has nodes of its own, which clear its state."""
        model = self._with(contents, batch, depth)
        *first, step = model.steps(1 + bool(self._served and self._served[1].sequences(batch)), batch)
        for tokens in first:
            model.step(tokens)
        with self._table.watched() as seen:
            model.step(step)
        return seen

    def logits(self, contents: Contents, reading: Reading, routes: Routes | None, depth: int = 0) -> Output:
        """With None the routers are not watched."""
        batch = reading.batch if reading.in_slots else 1
        return self._with(contents, batch, depth, exactly=True, watched=routes is not None).read(reading, routes)

    def time_steps(
        self, tables: Sequence[Contents], batch: int, steps: int, rounds: int, depth: int, direct: bool
    ) -> list[list[float]]:
        """Median seconds per step: for each table, one per round."""
        settling = self._timer.settling_steps
        if direct and self._timer.captures:
            settling, steps = 0, 1
        times: list[list[float]] = [[] for _ in tables]
        with self._waker.awake(partial(self._step_seconds, tables[0], batch, depth, settling, 1)):
            for turn in _turns(len(tables), rounds):
                times[turn].append(self._step_seconds(tables[turn], batch, depth, settling, steps))
        return times

    def _step_seconds(self, contents: Contents, batch: int, depth: int, settling: int, count: int) -> float:
        model = self._with(contents, batch, depth)
        seconds = [model.step(step) for step in model.steps(settling + count, batch)]
        return statistics.median(seconds[settling:])

    def trace_steps(self, contents: Contents, batch: int, steps: int, depth: int = 0) -> Traced:
        settling = self._timer.settling_steps
        # The device idles while the driver compiles a table's pipelines.
        self._waker.suspect_sleep()
        with self._waker.awake(partial(self._step_seconds, contents, batch, depth, settling, 1)):
            model = self._with(contents, batch, depth)
            for number, step in enumerate(model.steps(settling + steps, batch)):
                if number == settling:
                    self._traced()
                model.step(step)
        return self._traced()

    def _with(self, contents: Contents, batch: int, depth: int, exactly: bool = False, watched: bool = False) -> Model:
        """It is stock that fills the context."""
        assert self._model
        self._table.install({})
        self._model.begin(batch, depth, exactly, watched)
        self._table.install(contents)
        return self._model


def _turns(arms: int, rounds: int) -> list[int]:
    """Each arm once a round, in a random order, so that neither drift nor a periodic disturbance favours one."""
    rng = np.random.default_rng()
    return [int(arm) for _ in range(rounds) for arm in rng.permutation(arms)]
