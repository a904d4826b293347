"""How far below its own size a config may serve. Prompts end in remainders of any length."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from tuner.accept.finalists import Finalist
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome
from tuner.measure.runner import Runner
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import timeout_for

_ROUNDS = 3
_MOST_COST = 0.98


def rehearse(runner: Runner, finalists: Iterable[Finalist], floors: Mapping[Problem, int]) -> None:
    """A matrix-vector shader is compiled for each number of tokens."""
    tuned = ((finalist.trial.problem, finalist.loadable) for finalist in finalists)
    runner.rehearse((top.at(size), kernel) for top, kernel in tuned for size in top.probes(floors[top]))


def widest(
    runner: Runner, finalist: Finalist, floor: int, in_time: Callable[[], bool] = lambda: True
) -> Problem | Measurement:
    """The range ends at the last size before one where the config is not faster than stock. Between the probes that
    lie on either side of that edge, it is found by halving. Once it is not `in_time`, the range ends where it is,
    if an empty context reaches that.

    Gives the verdict instead if the config fails at any size that is tried. Its outputs there are for the replay.
    """
    covered = finalist.trial.problem
    waiting, slower = covered.probes(floor), None
    timeout = timeout_for(2 * _ROUNDS * runner.open(covered).pass_seconds)
    while waiting and (covered.least_depth or in_time()):
        size = waiting.pop(0)
        if isinstance(faster := _faster(runner, finalist, covered.at(size), timeout), Measurement):
            return faster
        if faster:
            covered = covered.over(size, covered.sizes[-1])
        elif faster is False:
            slower = size
        step = covered.sizes.step
        if slower and covered.sizes[0] - slower > step and faster is not None:
            waiting = [(covered.sizes[0] + slower) // (2 * step) * step]
        elif slower:
            break
    return covered


def _faster(runner: Runner, finalist: Finalist, problem: Problem, timeout: float) -> bool | Measurement | None:
    """None if stock does not fuse at this size, and so never asks for the problem."""
    if not runner.asked_for(problem):
        return None
    result = runner.guarded(partial(runner.worker.call, timeout, Bench.probe, problem, finalist.loadable, _ROUNDS))
    if result.outcome not in (Outcome.OK, Outcome.PRUNED):
        return result.at(problem)
    return (result.cost or 1) <= _MOST_COST
