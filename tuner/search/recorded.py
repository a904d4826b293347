"""Records that this machine has not verified with these kernels. Their configs are a problem's first trials."""

from collections.abc import Sequence

from tuner import progress
from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Entry, Layer, Outcome, Record, Replay, Trial
from tuner.search.trial import try_kernel
from tuner.solvers import Kernel


def unproven(lab: Lab, problem: Problem) -> list[Kernel]:
    """The kernels that the problem's record offers, and that must pass the acceptance rule before they serve."""
    record = lab.database.record(lab.target, problem)
    if not record or (lab.current_record(problem) and not record.reopened):
        return []
    usable = record.tuned and record.replay != Replay.FAILED and record.best.workspace_bytes <= lab.max_workspace_bytes
    entries: list[Entry] = [*[record.best] * usable, *(record.candidates if record.reopened or not usable else ())]
    solvers = {solver.name for solver in lab.builder.backend.solvers if solver.serves(problem, lab.builder.tree)}
    return [lab.kernel(problem, entry.solver, entry.config) for entry in entries if entry.solver in solvers]


def try_all(lab: Lab, problems: Sequence[Problem]) -> list[Trial]:
    pairs = []
    for problem in problems:
        tried = {(trial.solver, trial.config) for trial in lab.database.trials(lab.target, lab.provenance, problem)}
        pairs += [(problem, k) for k in unproven(lab, problem) if (k.solver.name, k.config) not in tried]
    built = lab.builder.build(kernel for _, kernel in pairs)
    trials = []
    for problem, kernel in pairs:
        record = lab.database.record(lab.target, problem)
        assert record
        lab.decide(problem, "its record is verified first", _why(lab, record))
        trials.append(trial := try_kernel(lab, problem, kernel, built[kernel]))
        if trial.result.outcome == Outcome.WRONG or (trial.result.outcome == Outcome.FAILED and not lab.stale(record)):
            progress.say(f"The record for {problem} is withdrawn: {trial.result.detail}")
            lab.withdraw(problem, trial.solver, trial.config, trial.result.detail)
    return trials


def _why(lab: Lab, record: Record) -> str:
    if lab.stale(record):
        return "it was made with other kernel sources or another compiler"
    if record.layer == Layer.SYSTEM:
        return "it is shipped with the tuner, and has not run on this machine"
    return "its best config has been dropped" if record.reopened else "it has not been verified on this machine"
