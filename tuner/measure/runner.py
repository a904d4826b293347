"""Runs things on the device, and says whose fault it is when the worker dies."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from tuner.build.candidates import Builder
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome
from tuner.measure.disturbance import Retaker
from tuner.measure.worker.bench import Baseline, Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, DeviceLost, Died, R, Worker
from tuner.support import process, progress
from tuner.support.errors import MachineFault, TunerError

_MAX_DEVICE_LOSSES = 3


class NoRoom(MachineFault):
    """The device has no memory for a problem."""


def stock_is_wrong(problem: Problem, verdict: Measurement) -> bool:
    return verdict.outcome == Outcome.WRONG and problem.essential and not problem.stock_is_inexact


@dataclass
class Runner:
    worker: Worker
    builder: Builder
    retaker: Retaker
    _losses: int = field(default=0, init=False)

    @cached_property
    def bandwidth(self) -> float | None:
        """Bytes read per second, as measured. None if the device has no room for that."""
        [reader] = self.builder.loadables([self.builder.backend.read_kernel])
        try:
            return self.again_if_lost(lambda: self.worker.call(SET_UP_SECONDS, Bench.read_bandwidth, reader))
        except MemoryError:
            return None

    def open(self, problem: Problem, roughly: bool = False) -> Baseline:
        """Readies the problem in the worker. A new worker verifies stock again, so that happens after every fault."""
        baseline = self._with_stock(problem, lambda: self.worker.call(SET_UP_SECONDS, Bench.open, problem, roughly))
        if isinstance(baseline, Died):
            return Baseline(Measurement(Outcome.FAILED, f"stock fails: {baseline}"))
        by_design = self.builder.backend.stock_sums_in_half and problem.batch > 1 and "NMSE" in baseline.verdict.detail
        if stock_is_wrong(problem, baseline.verdict) and not by_design:
            raise TunerError(
                f"Stock llama.cpp is wrong on {problem}: {baseline.verdict.detail}. "
                f"The cause is an edit to its kernels, the compiler ({self.builder.compiler.version}), or else the "
                f"device or its driver. {self.builder.backend.compiler_advice}"
            )
        return baseline

    def asked_for(self, problem: Problem) -> bool:
        """Readies the problem too, but only sees whether stock dispatches it."""
        return self._with_stock(problem, partial(self.worker.call, SET_UP_SECONDS, Bench.asked_for, problem)) is True

    def _with_stock(self, problem: Problem, work: Callable[[], R]) -> R | Died:
        try:
            return self.again_if_lost(work)
        except MemoryError as error:
            raise NoRoom(f"The device has no memory to measure {problem}: {error}.") from None
        except Died as error:
            if problem.essential:
                raise TunerError(f"Stock llama.cpp fails on {problem}: {error}") from None
            return error

    def rehearse(self, pairs: Iterable[tuple[Problem, Loadable]]) -> None:
        """Lets the driver compile them side by side. Any fault is left for a kernel's own trial."""
        if not self.builder.backend.driver_compiles:
            return
        kernels: dict[Problem, list[Loadable]] = {}
        for problem, kernel in pairs:
            kernels.setdefault(problem, []).append(kernel)
        with suppress(Died, MemoryError):
            self.again_if_lost(
                partial(self.worker.call, SET_UP_SECONDS, Bench.rehearse, kernels, process.usable_cores())
            )

    def guarded(self, work: Callable[[], R]) -> R | Measurement:
        """What `work` gives or, if a kernel takes the worker or the device down, that as the kernel's outcome."""
        try:
            return work()
        except Died as error:
            return Measurement(Outcome.FAILED, str(error))
        except DeviceLost as error:
            self._count(error)
            progress.say("The config that was running is set aside.")
            return Measurement(Outcome.QUARANTINED, str(error))

    def again_if_lost(self, work: Callable[[], R]) -> R:
        """For work in which no single config can be blamed for a reset."""
        while True:
            try:
                return work()
            except DeviceLost as error:
                self._count(error)

    def _count(self, loss: DeviceLost) -> None:
        self._losses += 1
        if self._losses >= _MAX_DEVICE_LOSSES:
            raise MachineFault(
                f"{loss} That makes {self._losses} times, so the run stops; its trials are kept."
            ) from None
        progress.say(str(loss))
