"""Traces and counters come from processes of their own, so that no tool is ever loaded where times are taken."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from profiler import Unavailable
from profiler.tracing.dispatch import Dispatch
from profiler.tracing.native import Tracer
from profiler.tracing.tools import Counted, Profiled, Run
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.records import Trial
from tuner.core.target import Target
from tuner.measure import instruments
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, DeviceLost, Died, Setup, Worker, timeout_for
from tuner.targets.backends.interface import Instruments

_MAX_FAULTS = 3
_LAUNCH_SECONDS = 0.02
# With less, this process's share of the device's memory is given back before any timing goes on.
_PLENTY_BYTES = 4 << 30

Candidate = tuple[Trial, Loadable | None]
"""A trial that passed, and its kernel. None is stock."""


class CountersFor(StrEnum):
    NONE = "none"
    FINALISTS = "finalists"
    ALL = "all"


@dataclass
class TracingWorker:
    tools: Instruments | None
    counters: CountersFor
    warnings: list[str]
    worker: Worker | None = None
    """Traced from its start. None where there is no tracer."""
    due: list[Candidate] = field(default_factory=list)
    _seen: set[Problem] = field(default_factory=set)
    _faults: int = 0

    def expect(self, candidate: Candidate, stock: Trial) -> None:
        """Stock is traced too, once for each problem."""
        if self.worker:
            self.due += [candidate] if stock.problem in self._seen else [(stock, None), candidate]
            self._seen.add(stock.problem)

    def forget(self, trial: Trial) -> None:
        """A config has a new verdict, which storing the profile of its earlier trial would undo."""
        same = trial.problem, trial.solver, trial.config
        self.due = [(due, kernel) for due, kernel in self.due if (due.problem, due.solver, due.config) != same]

    @contextmanager
    def attempt(self, what: str, on_crash: Callable[[], None]) -> Iterator[None]:
        """A fault here is a warning, and says nothing of any config. After a few, tracing ends."""
        with instruments.optional(what, self.warnings):
            try:
                yield
            except Exception as error:
                self._faults += 1
                self.stop()
                if self._faults >= _MAX_FAULTS:
                    self.worker = None
                if isinstance(error, Died | DeviceLost):
                    on_crash()
                raise

    def launches(self, problem: Problem, kernels: Sequence[Loadable | None]) -> list[list[Dispatch]]:
        """For each of `kernels`, the GPU kernels of one call."""
        assert self.worker
        timeout = timeout_for(1 + _LAUNCH_SECONDS * len(kernels))
        traces = self.worker.call(timeout, Bench.launch, problem, kernels)
        if self.worker.call(timeout, Bench.free_bytes) < _PLENTY_BYTES:
            self.stop()
        if not any(trace.dispatches for trace in traces):
            raise Unavailable(" ".join(["The tracer saw no dispatch.", *traces[-1].warnings]))
        return [[d for d in trace.dispatches if d.launch.kind == "kernel" and not trace.dropped] for trace in traces]

    def count(self, setup: Setup, kernels: Mapping[Problem, Sequence[Loadable | None]]) -> Counted:
        """One call of each, all in one process, since the tool takes seconds to start."""
        assert self.tools
        return self.tools.counter_tool().count(
            self._one_call_each(setup, kernels), Target.parse(setup.target).arch, repeats=True
        )

    def instructions(self, setup: Setup, kernels: Mapping[Problem, Sequence[Loadable | None]]) -> Profiled:
        assert self.tools
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            return self.tools.counter_tool().instructions(self._one_call_each(setup, kernels), Path(folder))

    def _one_call_each(self, setup: Setup, kernels: Mapping[Problem, Sequence[Loadable | None]]) -> Run:
        assert self.tools
        direct = self.tools.direct_launches

        def run(ahead: Sequence[str]) -> None:
            tooled = dataclasses.replace(setup, python=(*ahead, *setup.python), pin={**setup.pin, **direct})
            with Worker(tooled) as worker:
                for problem, own in kernels.items():
                    worker.call(SET_UP_SECONDS, Bench.launch, problem, own)
                worker.finish()

        return run

    def stop(self) -> None:
        if self.worker:
            self.worker.stop()

    @contextmanager
    def started(self, tracer: Tracer | None, setup: Setup) -> Iterator[None]:
        with tempfile.TemporaryDirectory(prefix="tuner-") as spool:
            if tracer:
                self.worker = Worker(dataclasses.replace(setup, tracing=(tracer, Path(spool))))
            try:
                yield
            finally:
                self.stop()
