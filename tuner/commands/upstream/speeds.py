"""Two builds' speeds on the same models, in turns."""

import random
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from profiler.comparison import Ratio, speed_up
from tuner.accept.together import timed_test
from tuner.measure.served import ServedModel, Stepper
from tuner.measure.worker.supervisor import Setup, Worker
from tuner.support import progress

ROUNDS, CONFIDENCE = 8, 0.99
RESOLUTION = 0.01
"""A smaller difference counts as none."""


@dataclass(frozen=True)
class Test:
    served: ServedModel
    batch: int
    step_seconds: float

    @property
    def name(self) -> str:
        return timed_test(self.batch, self.step_seconds, self.served.placement)[0]

    def time(self, worker: Worker) -> float:
        stepper = Stepper(worker, self.served, self.batch, self.step_seconds)
        # The first step pays for page faults and for loading kernels.
        stepper.time_in_turn([{}], 1, 1)
        _, steps = timed_test(self.batch, self.step_seconds, self.served.placement)
        return stepper.time_in_turn([{}], steps, 1)[0][0]


@dataclass(frozen=True)
class Speed:
    before: float
    after: float
    """Tokens per second."""
    ratio: Ratio

    @property
    def change(self) -> str:
        if not self.ratio.significant or abs(self.ratio.value - 1) < RESOLUTION:
            return "no significant change"
        return "faster" if self.ratio.value > 1 else "slower"


def in_turn(before: Setup, after: Setup, tests: Sequence[Test]) -> Mapping[Test, Speed]:
    """Each turn is a new process. Where a process has its memory moves all its timings alike, and two long-lived ones
    would show that as a change. The device also holds only one copy of a model at a time.
    """
    times: dict[Test, tuple[list[float], list[float]]] = {test: ([], []) for test in tests}
    with progress.task("Timing the builds in turn") as update:
        for done in range(ROUNDS):
            for side in random.sample(range(2), 2):
                with Worker((before, after)[side]) as worker:
                    for test in tests:
                        times[test][side].append(test.time(worker))
            update((done + 1) / ROUNDS)
    return {
        test: Speed(test.batch / statistics.median(a), test.batch / statistics.median(b), speed_up(a, b, CONFIDENCE))
        for test, (a, b) in times.items()
    }
