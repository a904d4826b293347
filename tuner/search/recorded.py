"""Records that this machine has not verified with these kernels. Their configs are a problem's first trials."""

from collections.abc import Sequence

from tuner import progress
from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Layer, Outcome, Record, Replay, Trial
from tuner.search.trial import try_kernel
from tuner.solvers import Kernel


def unproven(lab: Lab, problem: Problem) -> list[Kernel]:
    """The kernels that the problem's record offers, and that must pass the acceptance rule before they serve."""
    record = lab.database.record(lab.target, problem)
    if not record or (lab.current_record(problem) and record.settled):
        return []
    usable = record.tuned and record.replay != Replay.FAILED and record.best.workspace_bytes <= lab.max_workspace_bytes
    entries = [*[record.best] * usable, *(() if usable and record.settled else record.entries[1:])]
    solvers = {solver.name for solver in lab.builder.backend.solvers if solver.serves(problem, lab.builder.tree)}
    return [lab.kernel(problem, *entry.choice) for entry in entries if entry.solver in solvers]


def try_all(lab: Lab, problems: Sequence[Problem]) -> list[Trial]:
    """What proves wrong is withdrawn, and then the record's other solvers get their trials."""
    trials = []
    while pairs := [(problem, kernel) for problem in problems for kernel in _untried(lab, problem)]:
        built = lab.builder.build(kernel for _, kernel in pairs)
        for problem, kernel in pairs:
            record = lab.database.record(lab.target, problem)
            assert record
            lab.decide(problem, "its record is verified first", _why(lab, record))
            trials.append(try_kernel(lab, problem, kernel, built[kernel]))
    return trials


def _untried(lab: Lab, problem: Problem) -> list[Kernel]:
    """After withdrawing what the record's trials so far speak against."""
    if not (record := lab.database.record(lab.target, problem)):
        return []
    tried = {(t.solver, t.config): t.result for t in lab.database.trials(lab.target, lab.provenance, problem)}
    for entry in () if lab.current_record(problem) else record.entries:
        # Failing with other sources or another compiler says nothing of the config where the record was made.
        if (result := tried.get(entry.choice)) and (
            result.outcome == Outcome.WRONG or (result.outcome == Outcome.FAILED and not lab.stale(record))
        ):
            progress.say(f"The {entry.solver} config on record for {problem} is withdrawn: {result.detail}")
            lab.withdraw(problem, *entry.choice, result.detail)
    return [kernel for kernel in unproven(lab, problem) if (kernel.solver.name, kernel.config) not in tried]


def _why(lab: Lab, record: Record) -> str:
    if lab.stale(record):
        return "it was made with other kernel sources or another compiler"
    if record.layer == Layer.SYSTEM:
        return "it is shipped with the tuner, and has not run on this machine"
    return "its best config has been dropped" if record.reopened else "it has not been verified on this machine"
