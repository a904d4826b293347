"""One solver's search on one problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.core.records import Record, Trial
from tuner.database.target_store import TargetStore
from tuner.measure.workload import Job
from tuner.search.study import Study
from tuner.targets.solvers.solver import Solver
from tuner.targets.spaces.grid import Grid
from tuner.targets.spaces.space import SolverSpace

_SEEDS_FROM_RELATIVES = 4
# Of the search space's trials, a problem that takes little of the time still gets this share.
_LEAST_WEIGHT = 0.6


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
    def resumed(cls, job: Job, solver: Solver[Any], space: SolverSpace, grid: Grid, store: TargetStore) -> Self:
        """With the trials that the database has."""
        related = [config for config in relatives(store, solver, job.problem) if grid.code(config) is not None]
        seeds = [*related[:_SEEDS_FROM_RELATIVES], *map(solver.config, space.first)]
        search = cls(job, solver, space, Study(grid, seeds), sum(grid.code(seed) is not None for seed in set(seeds)))
        for trial in store.trials(job.problem):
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


def relatives(store: TargetStore, solver: Solver[Any], problem: Problem) -> list[Config]:
    """The solver's winners on any target of the backend, nearest first. They may seed a search, and never serve it."""

    def distance(record: Record) -> tuple[bool, bool, float]:
        other = record.problem.tuned_at
        return other != problem, record.target != store.target, solver.distance(problem, other)

    won = (
        r for r in store.database.records.of_kind(store.target.backend, problem.kind) if r.best.solver == solver.name
    )
    return list(dict.fromkeys(record.best.config for record in sorted(won, key=distance)))
