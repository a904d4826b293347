"""All entries together, in the models: which values are examined first, and whether the chosen ones hold there."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from profiler.comparison import speed_up
from tuner.accept import together
from tuner.accept.logits import Reference
from tuner.commands.upstream.choice import Bounds, Choice, Contest, Refusal
from tuner.commands.upstream.results import Prediction
from tuner.core.config import Config
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.records import Measurement
from tuner.measure.served import Stepper
from tuner.measure.workload import Job
from tuner.session.session import MeasuredModel, Session
from tuner.support import progress
from tuner.targets.upstream_tables.table import Entry, Table

_FINALISTS = 12
_TRIES = 3
_ORDERING_ROUNDS, _PREDICTION_ROUNDS = 4, 9
_TURN_SECONDS, _MOST_STEPS = 0.05, 16
_CONFIDENCE = 0.95


def decide(session: Session, runs: Sequence[MeasuredModel], bounds: Bounds) -> tuple[list[Choice], list[Refusal]]:
    """No record is written: these solvers must never serve a tuned build."""
    jobs: dict[Entry, list[Job]] = {}
    for job in (job for run in runs for job in run.workload.jobs):
        for table in session.space.solvers_for(job.problem, session.builder.tree):
            assert isinstance(table, Table)
            jobs.setdefault(Entry.serving(table, job.problem), []).append(job)
    contests = {entry: Contest(session, entry, own, bounds) for entry, own in jobs.items()}
    with progress.task("Timing the finalists in the models"):
        orders = _ordered(session, runs, {entry: contest.promising() for entry, contest in contests.items()})
    survivors = {entry: contest.survivors(orders[entry]) for entry, contest in contests.items()}

    accepted: list[Choice] = []
    waiting = list(contests)
    for _ in range(_TRIES):
        proposed: list[Choice] = []
        for entry in waiting:
            with progress.task(f"Checking {entry} on every shape"):
                proposed += filter(None, [next(survivors[entry], None)])
        if not proposed:
            break
        waiting = []
        with progress.task("Checking the whole models"):
            for run in runs:
                proposed, failed = together.bisect(proposed, partial(_fault, session, run, accepted))
                for choice, reason in failed:
                    waiting.append(entry := choice.entry)
                    contests[entry].refusals.append(Refusal(entry, choice.kernel.config, run.model.name, reason))
        accepted += proposed
    return accepted, [refusal for contest in contests.values() for refusal in contest.refusals]


def predict(session: Session, runs: Sequence[MeasuredModel], choices: Sequence[Choice]) -> list[Prediction]:
    found = []
    for run in runs:
        for stepper, contents in _changed(session, run, choices):
            stock, own = session.runner.again_if_lost(partial(_in_turn, stepper, [{}, contents], _PREDICTION_ROUNDS))
            ratio, test = speed_up(stock, own, _CONFIDENCE), stepper.test
            found.append(Prediction(model=run.model.name, test=test, ratio=ratio.value, ci=(ratio.low, ratio.high)))
    return found


def _ordered(
    session: Session, runs: Sequence[MeasuredModel], configs: Mapping[Entry, list[Config]]
) -> dict[Entry, list[Config]]:
    """The first of each entry by their time in the models, where neighbouring kernels have their say."""
    costs = {entry: {one: np.zeros(_ORDERING_ROUNDS) for one in found[:_FINALISTS]} for entry, found in configs.items()}
    for jobs, stepper in ((run.workload.jobs, one) for run in runs for one in run.workload.steppers(session.worker)):
        problems = [job.problem for job in jobs if job.problem.batch == stepper.batch]
        for entry, cost in costs.items():
            served = [problem for problem in problems if entry.serves(problem, session.builder.tree)]
            if not served or len(cost) < 2:
                continue
            tables = [
                dict.fromkeys(served, kernel) for kernel in session.builder.loadables(list(map(entry.kernel, cost)))
            ]
            times = session.runner.guarded(partial(_in_turn, stepper, tables, _ORDERING_ROUNDS))
            # Any of the kernels may be at fault. The check of the whole model finds out which.
            if not isinstance(times, Measurement):
                for config, own in zip(cost, times, strict=True):
                    cost[config] += np.array(own) / stepper.seconds
    return {entry: _by_clear_wins(cost) + configs[entry][_FINALISTS:] for entry, cost in costs.items()}


def _by_clear_wins(costs: Mapping[Config, NDArray[np.float64]]) -> list[Config]:
    """A config passes another only if it won every round. Where noise hides the difference, the given order stands."""
    order: list[Config] = []
    for config, own in costs.items():
        order.insert(next((i for i, other in enumerate(order) if all(own < costs[other])), len(order)), config)
    return order


def _in_turn(stepper: Stepper, tables: Sequence[Mapping[Problem, Loadable]], rounds: int) -> list[list[float]]:
    return stepper.time_in_turn(tables, stepper.steps_in(_TURN_SECONDS, _MOST_STEPS), rounds)


def _changed(
    session: Session, run: MeasuredModel, choices: Sequence[Choice]
) -> list[tuple[Stepper, dict[Problem, Loadable]]]:
    """The batch sizes that these choices reach, each with the model's whole table."""
    own = {job.problem for job in run.workload.jobs}
    kernels = {problem: choice.kernel for choice in choices for problem in own & set(choice.ratios)}
    contents = dict(zip(kernels, session.builder.loadables(list(kernels.values())), strict=True))
    reached = {problem.batch for problem in kernels}
    return [(stepper, contents) for stepper in run.workload.steppers(session.worker) if stepper.batch in reached]


def _fault(
    session: Session, run: MeasuredModel, accepted: list[Choice], proposed: list[Choice], suspect: bool
) -> str | None:
    for stepper, contents in _changed(session, run, accepted + proposed):
        if fault := session.runner.again_if_lost(partial(_fault_at, stepper, contents, suspect)):
            return fault
    return None


def _fault_at(stepper: Stepper, contents: Mapping[Problem, Loadable], suspect: bool) -> str | None:
    return together.fault(stepper, Reference(stepper), contents, suspect)
