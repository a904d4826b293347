"""Parameters whose effect lies in the kernels around a matmul. The search cannot see it, so they are varied last."""

import itertools
from collections import Counter
from collections.abc import Sequence

from tuner.lab import Lab
from tuner.records import Outcome, Trial
from tuner.search.trial import try_kernel
from tuner.solvers import Kernel


def tried(lab: Lab, leaders: Sequence[Trial], counts: Counter[str]) -> list[Trial]:
    """The right ones among the leaders' variants. New trials are added to `counts`."""
    wanted = [(leader.problem, kernel) for leader in leaders for kernel in _variants(lab, leader)]
    built = lab.builder.build(kernel for _, kernel in wanted)
    earlier = {
        (trial.problem, trial.solver, trial.config): trial
        for leader in leaders
        for trial in lab.database.trials(lab.target, lab.provenance, leader.problem)
    }
    trials = []
    for problem, kernel in wanted:
        if not (trial := earlier.get((problem, kernel.solver.name, kernel.config))):
            trial = try_kernel(lab, problem, kernel, built[kernel])
            counts[trial.result.outcome] += 1
        trials.append(trial)
    return [trial for trial in trials if trial.result.outcome == Outcome.OK]


def _variants(lab: Lab, leader: Trial) -> list[Kernel]:
    if leader.solver not in lab.space.solvers:
        return []
    varied = lab.space.solvers[leader.solver].in_model
    solver = lab.kernel(leader.problem, leader.solver, leader.config).solver
    changes = (dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values()))
    configs = (solver.config(dict(leader.config) | change) for change in changes)
    withdrawn = lab.database.withdrawn(lab.target, leader.problem)
    return [
        solver.kernel(leader.problem, config)
        for config in configs
        if config != leader.config and (solver.name, config) not in withdrawn
    ]
