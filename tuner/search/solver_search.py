"""One solver's search on one problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tuner.core.records import Trial
from tuner.measure.workload import Job
from tuner.search.shortlist import Shortlist
from tuner.search.study import Study
from tuner.targets.solvers.solver import Solver
from tuner.targets.spaces.grid import Grid
from tuner.targets.spaces.space import SolverSpace

_SUGGESTED_SEEDS = 4
# Of the search space's trials, a problem that takes little of the time still gets this share.
_LEAST_WEIGHT = 0.4


@dataclass
class SolverSearch:
    job: Job
    solver: Solver[Any]
    space: SolverSpace
    study: Study
    seeds: int
    """How many legal configs it tries before any others."""
    quota: int = 0
    """The trials that it is to end with, earlier ones included."""
    fixed: bool = False
    """The user has set the quota, so no diagnosis may change it."""
    best: float = 1
    """The lowest cost so far, or stock's."""

    @classmethod
    def resumed(cls, job: Job, solver: Solver[Any], space: SolverSpace, grid: Grid, shortlist: Shortlist) -> Self:
        """With the trials that the database has."""
        suggested = (config for _, config in shortlist.of(job.problem, {solver: grid}, _SUGGESTED_SEEDS))
        seeds = [*suggested, *map(solver.config, space.first)]
        search = cls(job, solver, space, Study(grid, seeds), sum(grid.code(seed) is not None for seed in set(seeds)))
        for trial in shortlist.store.trials(job.problem):
            if trial.solver == solver.name:
                search.tell(trial)
        return search

    def tell(self, trial: Trial) -> None:
        self.study.tell(trial.config, trial.result.cost)
        self.best = min(self.best, trial.result.cost or 1)

    @property
    def left(self) -> int:
        return max(min(self.quota, len(self.study.grid)) - self.study.measured, 0)

    def usual_quota(self, jobs: Sequence[Job]) -> int:
        largest = max(job.share for job in jobs if job.problem.batch == self.job.problem.batch) or 1
        return usual_trials(self.space, self.job.weight, self.job.share / largest, self.seeds)


def usual_trials(space: SolverSpace, weight: float, share_of_largest: float, seeds: int) -> int:
    """`weight` is that of the problem's batch size."""
    return max(math.ceil(space.trials * weight * max(share_of_largest, _LEAST_WEIGHT)), min(space.trials, seeds))
