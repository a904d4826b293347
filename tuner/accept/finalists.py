"""Orders each problem's fastest configs by their time inside the model, where neighbouring kernels have their say."""

import itertools
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tuner.build.candidates import Builder
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Trial
from tuner.database.target_store import TargetStore
from tuner.measure.runner import Runner
from tuner.measure.served import Stepper
from tuner.search.searcher import Searcher
from tuner.support import progress

_MAX_FINALISTS = 16
_CHALLENGERS = 3
_AS_GOOD = 1.08
_PLAY_OFF_ROUNDS = 4
_STEPS = 9
# For one sweep over all problems' finalists.
_SWEEP_SECONDS = 10
# With less time left, variants would be compiled too late, and a second sweep would take that of the ranges.
_SECONDS_TO_GO_ON = 20


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    loadable: Loadable


def promising(trials: Sequence[Trial], min_gain: float) -> list[Trial]:
    """The search's single timings are rough, so a config need only show half the gain to be looked at closely."""
    most = 1 / (1 + min_gain / 2)
    # In the model they are timed at another size, which must not undo what the search has found.
    if trials and trials[0].problem.in_model != trials[0].problem:
        most = min(most, _AS_GOOD * (trials[0].result.cost or 1))
    return [trial for trial in trials if (trial.result.cost or 1) < most]


def rank(
    searcher: Searcher,
    stepper: Stepper,
    passed: Mapping[Problem, Sequence[Trial]],
    until: float | None,
    weight: float = 1,
) -> dict[Problem, list[Finalist]]:
    """One problem at a time, with the others' leaders in place. A slow model gets fewer finalists, not more time."""
    runner = searcher.trials.runner
    builder = runner.builder
    timings = weight * _SWEEP_SECONDS / (stepper.seconds * _STEPS) / max(len(passed), 1)
    field = min(int(timings) - (1 + _CHALLENGERS) * _PLAY_OFF_ROUNDS, _MAX_FINALISTS)
    ranking = loaded(builder, [trial for found in passed.values() for trial in _field(found, max(field, _CHALLENGERS))])
    contested = [problem for problem, finalists in ranking.items() if len(finalists) > 1 and field > 1]
    race = _Race(runner, searcher.trials.store, stepper, ranking, until)
    swept = contested and race.sweep("the finalists", {problem: ranking[problem][1:] for problem in contested})
    if swept and race.in_time(_SECONDS_TO_GO_ON):
        varied = loaded(builder, searcher.variants([ranking[problem][0].trial for problem in contested]))
        for problem, more in varied.items():
            ranking[problem] += more
        if not varied or race.sweep("the leaders' variants", varied):
            race.sweep("the finalists again", {problem: ranking[problem][1:] for problem in contested})
    return ranking


@dataclass(frozen=True)
class _Race:
    runner: Runner
    store: TargetStore
    stepper: Stepper
    ranking: dict[Problem, list[Finalist]]
    """Reordered in place."""
    until: float | None

    def in_time(self, seconds: float = 0) -> bool:
        return self.until is None or time.monotonic() + seconds < self.until

    def sweep(self, title: str, entrants: Mapping[Problem, Sequence[Finalist]]) -> bool:
        """Lets the entrants challenge each problem's leader. False if no further sweep should follow."""
        with progress.task(f"Timing {title} in the model ({self.stepper.test})") as update:
            for step, (problem, rest) in enumerate(entrants.items()):
                contest = partial(self._contest, problem, rest)
                # Any kernel of the table may take the worker down. The check of the whole model finds out which.
                if not self.in_time() or isinstance(self.runner.guarded(contest), Measurement):
                    return False
                update((step + 1) / len(entrants))
        return self.in_time()

    def _contest(self, problem: Problem, rest: Sequence[Finalist]) -> None:
        order = self.ranking[problem]
        heats = sorted(zip(self._times(problem, rest, 1), rest, strict=True), key=lambda heat: heat[0])
        challengers = [finalist for _, finalist in heats[:_CHALLENGERS]]
        to_beat, *others = self._times(problem, [order[0], *challengers], _PLAY_OFF_ROUNDS)
        best, own = min(zip(challengers, others, strict=True), key=lambda pair: statistics.median(pair[1]))
        # Where the model's noise hides the difference, the order from the search stands.
        if all(mine < theirs for mine, theirs in zip(own, to_beat, strict=True)):
            gain = statistics.median(to_beat) / statistics.median(own) - 1
            self.store.note(problem, f"{best.loadable.name} takes the lead", f"the model is {gain:.1%} faster with it")
            order.sort(key=lambda finalist: finalist is not best)

    def _times(self, problem: Problem, finalists: Sequence[Finalist], rounds: int) -> list[list[float]]:
        leaders = {other.in_model: found[0].loadable for other, found in self.ranking.items()}
        tables = [leaders | {problem.in_model: finalist.loadable} for finalist in finalists]
        return self.stepper.time_in_turn(tables, _STEPS, rounds)


def _field(trials: Sequence[Trial], size: int) -> list[Trial]:
    """The solvers take turns to fill it, since neighbours may favour one over another. The order stays."""
    turns = {trial.solver: itertools.count() for trial in trials}
    places = [next(turns[trial.solver]) for trial in trials]
    return [trials[at] for at in sorted(sorted(range(len(trials)), key=places.__getitem__)[:size])]


def loaded(builder: Builder, trials: Sequence[Trial]) -> dict[Problem, list[Finalist]]:
    loadables = builder.loadables([builder.kernel(trial.problem, trial.solver, trial.config) for trial in trials])
    found: dict[Problem, list[Finalist]] = {}
    for trial, loadable in zip(trials, loadables, strict=True):
        found.setdefault(trial.problem, []).append(Finalist(trial, loadable))
    return found
