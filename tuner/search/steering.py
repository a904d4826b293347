"""Diagnoses that steer the search. Each decision goes into the database with its reason."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Trial
from tuner.search.line import Line
from tuner.solvers import STOCK, mmvq_tile_rows

_NEAR_THE_LIMIT = 0.9
_TRIALS_AT_THE_LIMIT = 24
# Of the compute units. A grid that leaves only a few of them idle is often the best that divides the rows evenly.
_STARVED_BELOW = 0.75
_WIDER_TRIALS = 12


def share_of_limit(lab: Lab, line: Line) -> float:
    """How near the best kernel so far is to the time that reading the weights takes. 0 if that is unknown."""
    baseline = line.job.baseline
    # With the neighbour's time, during which a kernel that starts early is already reading.
    own_us = line.best * (baseline.verdict.time_us or 0)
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


def widen_the_starved(lab: Lab, lines: Sequence[Line], traced: Sequence[Trial]) -> None:
    """Where the fastest kernel so far has too few workgroups to fill the device, wider launches go first."""
    units = lab.device.compute_units
    for line in lines:
        problem = line.job.problem
        own = (trial for trial in traced if trial.problem == problem and trial.solver in (STOCK, line.solver.name))
        leader = next((trial for trial in own if trial.result.cost == line.best), None)
        if not leader or not line.left or not {"threads_per_row", "stream_k"} & set(line.solver.domain):
            continue
        longest = max(leader.profile["launches"], key=lambda launch: launch["duration_ns"])
        workgroups = math.prod(longest[f"grid_{axis}"] for axis in "xyz")
        if workgroups < _STARVED_BELOW * units and share_of_limit(lab, line) < _NEAR_THE_LIMIT:
            line.study.prefer(partial(_units_filled, problem, lab.builder.warp_size, units), _WIDER_TRIALS)
            reason = f"grid starvation: {leader.solver} launches {workgroups} workgroups on {units} compute units"
            lab.decide(problem, "wider launches and split-k go first", reason)


def _units_filled(
    problem: Problem, warp_size: int, units: int, configs: Mapping[str, NDArray[np.int64]]
) -> NDArray[np.float64]:
    if "stream_k" in configs:
        tiles = np.ceil(problem.rows / configs["tile_rows"]) * np.ceil(problem.slots / configs["tile_columns"])
        workgroups = np.where(configs["stream_k"] > 0, units, tiles)
    else:
        copies = configs.get("split_k", 1) * (problem.slots if problem.experts else 1)
        workgroups = np.ceil(problem.rows / mmvq_tile_rows(configs, warp_size)) * copies
    return np.asarray(np.minimum(workgroups, units), np.float64)
