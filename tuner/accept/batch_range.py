"""How far below its own batch size a config may serve. Prompts end in remainders of any length."""

import dataclasses
from functools import partial

from tuner.accept.finalists import Finalist
from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Measurement, Outcome
from tuner.worker.bench import Bench
from tuner.worker.supervisor import timeout_for

# Up to here upstream changes kernels from one size to the next.
_LARGEST_WITHOUT_RANGE = 32
_ROUNDS = 3
_MOST_COST = 0.98


def probes(batch: int) -> list[int]:
    """Downwards, by turns just past a tile's edge and on one: tiled kernels are at their worst and their best there."""
    eighths = [batch * eighth // 8 + eighth % 2 for eighth in range(7, 0, -1)]
    return [size for size in dict.fromkeys([batch - 1, *eighths]) if _LARGEST_WITHOUT_RANGE < size < batch]


def widest(lab: Lab, finalist: Finalist) -> Problem | Measurement:
    """The range ends at the last size before one where the config is not faster than stock.

    Gives the verdict instead if the config is wrong, or fails, at any size that is tried.
    """
    covered = finalist.trial.problem
    for size in probes(covered.batch_max):
        smaller = covered.at(size)
        baseline = lab.open(smaller)
        # At this size stock may not fuse, and then never asks for this problem.
        if baseline.verdict.outcome != Outcome.OK:
            continue
        timeout = timeout_for(2 * _ROUNDS * baseline.pass_seconds)
        result = lab.guarded(partial(lab.worker.call, timeout, Bench.trial, smaller, finalist.loadable, _ROUNDS))
        if result.outcome not in (Outcome.OK, Outcome.PRUNED):
            return dataclasses.replace(result, detail=f"at a batch of {size}, {result.detail}")
        if (result.cost or 1) > _MOST_COST:
            break
        covered = dataclasses.replace(covered, batch_min=size)
    return covered
