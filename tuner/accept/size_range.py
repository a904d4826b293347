"""How far below its own size a config may serve. Prompts end in remainders of any length."""

import dataclasses
from functools import partial

from tuner.accept.finalists import Finalist
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome
from tuner.measure.runner import Runner
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import timeout_for

_ROUNDS = 3
_MOST_COST = 0.98


def widest(runner: Runner, finalist: Finalist, floor: int) -> Problem | Measurement:
    """The range ends at the last size before one where the config is not faster than stock.

    Gives the verdict instead if the config is wrong, or fails, at any size that is tried.
    """
    covered = finalist.trial.problem
    for size in covered.probes(floor):
        smaller = covered.at(size)
        baseline = runner.open(smaller)
        # At this size stock may not fuse, and then never asks for this problem.
        if baseline.verdict.outcome != Outcome.OK:
            continue
        timeout = timeout_for(2 * _ROUNDS * baseline.pass_seconds)
        result = runner.guarded(partial(runner.worker.call, timeout, Bench.trial, smaller, finalist.loadable, _ROUNDS))
        if result.outcome not in (Outcome.OK, Outcome.PRUNED):
            return dataclasses.replace(result, detail=f"at a {covered.axis} of {size}, {result.detail}")
        if (result.cost or 1) > _MOST_COST:
            break
        covered = covered.over(size, covered.sizes[-1])
    return covered
