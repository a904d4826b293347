"""Diagnoses that steer the search. Each decision goes into the database with its reason."""

from collections.abc import Sequence

from tuner.lab import Lab
from tuner.search.line import Line

_NEAR_THE_LIMIT = 0.9
_TRIALS_AT_THE_LIMIT = 24


def share_of_limit(lab: Lab, line: Line) -> float:
    """How near the best kernel so far is to the time that reading the weights takes. 0 if that is unknown."""
    baseline = line.job.baseline
    own_us = line.best * (baseline.verdict.time_us or 0) - baseline.neighbour_us
    return baseline.weight_bytes / lab.bandwidth * 1e6 / own_us if lab.bandwidth and own_us > 0 else 0


def expected_gain(lab: Lab, line: Line) -> float:
    """The share of the model's time that this problem could still give up."""
    return line.job.share * line.best * max(1 - share_of_limit(lab, line), 1 - _NEAR_THE_LIMIT)


def spare_the_saturated(lab: Lab, lines: Sequence[Line]) -> None:
    """A problem that is near the bandwidth limit gets few trials, and the others get the rest of them."""
    free = [line for line in lines if not line.fixed and line.left]
    reached = {id(line): share_of_limit(lab, line) for line in free}
    for line in free:
        if reached[id(line)] >= _NEAR_THE_LIMIT and line.quota > _TRIALS_AT_THE_LIMIT:
            had, line.quota = line.left, _TRIALS_AT_THE_LIMIT
            reason = f"it reads its weights at {reached[id(line)]:.0%} of the measured bandwidth"
            lab.decide(line.job.problem, "it gets little of the budget", reason)
            others = [other for other in free if other.solver is line.solver and reached[id(other)] < _NEAR_THE_LIMIT]
            for other in others:
                other.quota += (had - line.left) // len(others)
