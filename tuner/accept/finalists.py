"""Orders each problem's fastest configs by their time inside the model, where neighbouring kernels have their say."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tuner import progress
from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Measurement, Trial
from tuner.served import Stepper
from tuner.worker.table import Loadable
from tuner.workload import test_name

_MAX_FINALISTS = 16
_CHALLENGERS = 3
_PLAY_OFF_ROUNDS = 4
_SWEEPS = 2
_STEPS = 9
_SECONDS = 20


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    loadable: Loadable


def rank(
    lab: Lab, stepper: Stepper, passed: Mapping[Problem, Sequence[Trial]], until: float | None
) -> dict[Problem, list[Finalist]]:
    """One problem at a time, with the others' leaders in place. A slow model gets fewer finalists, not more time."""
    timings = _SECONDS / (stepper.seconds * _STEPS) / _SWEEPS / max(len(passed), 1)
    field = min(int(timings) - (1 + _CHALLENGERS) * _PLAY_OFF_ROUNDS, _MAX_FINALISTS)
    trials = [trial for found in passed.values() for trial in found[: max(field, _CHALLENGERS)]]
    loadables = lab.loadables([lab.kernel(trial.problem, trial.solver, trial.config) for trial in trials])
    ranking: dict[Problem, list[Finalist]] = {}
    for trial, loadable in zip(trials, loadables, strict=True):
        ranking.setdefault(trial.problem, []).append(Finalist(trial, loadable))
    contested = [problem for problem, finalists in ranking.items() if len(finalists) > 1 and field > 1] * _SWEEPS
    if not contested:
        return ranking

    def times(problem: Problem, finalists: Sequence[Finalist], rounds: int) -> list[list[float]]:
        leaders = {other: found[0].loadable for other, found in ranking.items()}
        return stepper.time_in_turn([leaders | {problem: finalist.loadable} for finalist in finalists], _STEPS, rounds)

    def contest(problem: Problem) -> list[Finalist]:
        leader, *rest = ranking[problem]
        heats = sorted(zip(times(problem, rest, 1), rest, strict=True), key=lambda heat: heat[0])
        challengers = [finalist for _, finalist in heats[:_CHALLENGERS]]
        to_beat, *others = times(problem, [leader, *challengers], _PLAY_OFF_ROUNDS)
        # Where the model's noise hides the difference, the order from the search stands.
        best, own = min(zip(challengers, others, strict=True), key=lambda pair: statistics.median(pair[1]))
        winner = best if all(mine < theirs for mine, theirs in zip(own, to_beat, strict=True)) else leader
        return [winner, *(finalist for finalist in ranking[problem] if finalist is not winner)]

    with progress.task(f"Timing the finalists in the model ({test_name(stepper.batch)})") as update:
        for step, problem in enumerate(contested):
            if until is not None and time.monotonic() > until:
                break
            order = lab.guarded(partial(contest, problem))
            if isinstance(order, Measurement):
                # Any of the table's kernels may be at fault. The check of the whole model finds out which.
                break
            ranking[problem] = order
            update((step + 1) / len(contested))
    return ranking
