"""Whether one thing is faster than another, from timings taken in turn."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float

    @property
    def significant(self) -> bool:
        return not self.low <= 1 <= self.high

    @property
    def reach(self) -> float:
        """How far from 1 the interval goes. For a thing against itself, this is the noise floor."""
        return max(self.high - 1, 1 / self.low - 1)


def speed_up(before: Sequence[float], after: Sequence[float], confidence: float) -> Ratio:
    """The median of before/after over pairs of times, with the sign test's interval.

    Pairing cancels drift, and order statistics assume nothing about the noise, which is seldom normal.
    """
    ratios = sorted(a / b for a, b in zip(before, after, strict=True))
    n = len(ratios)
    tail = (1 - confidence) / 2 * 2**n
    outside = sum(sum(math.comb(n, i) for i in range(k + 1)) <= tail for k in range(n // 2))
    if outside == 0:
        raise ValueError(f"{n} pairs are too few for an interval at {confidence:.0%}")
    return Ratio(statistics.median(ratios), ratios[outside - 1], ratios[-outside])
