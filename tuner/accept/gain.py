"""Whether a config is faster than stock on its problem, beyond the machine's noise."""

import dataclasses
import operator
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from profiler.comparison import Ratio, speed_up
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.measure.runner import Runner
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import timeout_for

_FEW_ROUNDS, _ROUNDS = 9, 15
_CONFIDENCE = 0.99
_NOISE_CONFIDENCE = 0.95
_SURE_GAIN = 0.10
_ATTEMPTS = 3
_RETRY_SECONDS = 4


@dataclass(frozen=True)
class Gain:
    ratio: Ratio
    noise_floor: float
    """How far stock read from itself in the same rounds."""
    stock_us: float
    disturbed: bool = False
    """Taking the times again did not help."""

    @property
    def evidence(self) -> dict[str, object]:
        return {"noise_floor": self.noise_floor} | ({"disturbed": True} if self.disturbed else {})

    def passes(self, min_gain: float) -> bool:
        return self.ratio.value >= 1 + min_gain and self.ratio.low > 1 and self.ratio.value > 1 + self.noise_floor

    def drowned(self, min_gain: float) -> bool:
        """Whether the noise is large enough to hide or fake the answer."""
        return self.noise_floor > max(min_gain, abs(self.ratio.value - 1 - min_gain))


def measure(runner: Runner, problem: Problem, kernel: Loadable | None, min_gain: float) -> Gain:
    """A small gain is measured three times, and the median decides."""
    first = _undisturbed(runner, problem, kernel, min_gain)
    if not 1 + min_gain <= first.ratio.value < 1 + _SURE_GAIN:
        return first
    three = [first, *(_undisturbed(runner, problem, kernel, min_gain) for _ in range(2))]
    return sorted(three, key=lambda gain: gain.ratio.value)[1]


def _undisturbed(runner: Runner, problem: Problem, kernel: Loadable | None, min_gain: float) -> Gain:
    """The quietest attempt counts, whatever it found."""
    deadline = time.monotonic() + _RETRY_SECONDS
    attempts = [_once(runner, problem, kernel, min_gain)]
    while len(attempts) < _ATTEMPTS and attempts[-1].drowned(min_gain) and time.monotonic() < deadline:
        attempts.append(_once(runner, problem, kernel, min_gain))
    return min(attempts, key=lambda gain: gain.noise_floor)


def _once(runner: Runner, problem: Problem, kernel: Loadable | None, min_gain: float) -> Gain:
    """A few rounds will do if the worst of them has a sure gain, beyond the noise."""
    timeout = timeout_for(3 * _ROUNDS * runner.open(problem).pass_seconds)

    def timed(rounds: int) -> list[list[float]]:
        return runner.worker.call(timeout, Bench.time_in_turn, problem, [None, None, kernel], rounds)

    def taken() -> Gain:
        first = _gain(*(times := timed(_FEW_ROUNDS)))
        if first.ratio.low > 1 + max(min_gain, _SURE_GAIN) + first.noise_floor:
            return first
        return _gain(*map(operator.add, times, timed(_ROUNDS - _FEW_ROUNDS)))

    gain, disturbed = runner.retaker.take(taken)
    return dataclasses.replace(gain, disturbed=bool(disturbed))


def _gain(stock: Sequence[float], stock_again: Sequence[float], own: Sequence[float]) -> Gain:
    noise = speed_up(stock, stock_again, _NOISE_CONFIDENCE).reach
    return Gain(speed_up(stock, own, _CONFIDENCE), noise, statistics.median(stock))
