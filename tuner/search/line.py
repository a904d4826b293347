"""One solver's search on one problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.lab import Lab
from tuner.records import Trial
from tuner.search.study import Study
from tuner.solvers import Solver
from tuner.workload import Job

_SEEDS_FROM_RELATIVES = 4
# Of the search space's trials, a problem that takes little of the time still gets this share.
_LEAST_WEIGHT = 0.6


@dataclass
class Line:
    job: Job
    solver: Solver
    study: Study
    quota: int = 0
    """The trials that it is to end with, earlier ones included."""
    fixed: bool = False
    """The user has set the quota, so no diagnosis may change it."""
    best: float = 1
    """The lowest cost so far, or stock's."""

    def tell(self, trial: Trial) -> None:
        self.study.tell(trial.config, trial.result.cost)
        self.best = min(self.best, trial.result.cost or 1)

    @property
    def left(self) -> int:
        return max(min(self.quota, len(self.study.grid)) - self.study.measured, 0)


def opened(lab: Lab, job: Job, solver: Solver) -> Line:
    """With the trials that the database has."""
    problem = job.problem
    grid = lab.space.legal(solver, problem, lab.builder.tree, lab.device.arch, lab.target.compute_units)
    related = [
        record.best.config
        for record in lab.database.relatives(lab.target, problem)
        if record.best.solver == solver.name and grid.code(record.best.config) is not None
    ]
    seeds = list(dict.fromkeys(related))[:_SEEDS_FROM_RELATIVES]
    line = Line(job, solver, Study(grid, [*seeds, *map(solver.config, lab.space.solvers[solver.name].first)]))
    for trial in lab.database.trials(lab.target, lab.provenance, problem):
        if trial.solver == solver.name:
            line.tell(trial)
    return line


def usual_quota(lab: Lab, line: Line, jobs: Sequence[Job]) -> int:
    space, batch = lab.space.solvers[line.solver.name], line.job.problem.batch_max
    largest = max(job.share for job in jobs if job.problem.batch_max == batch) or 1
    weight = max(line.job.share / largest, _LEAST_WEIGHT)
    return max(math.ceil(space.trials * weight), min(space.trials, len(space.first)))
