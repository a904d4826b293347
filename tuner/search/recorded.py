"""Records that this machine has not verified with these kernels. Their configs are a problem's first trials."""

from collections.abc import Sequence

from tuner.build.candidates import Builder
from tuner.core.problem import Problem
from tuner.core.records import Entry, Layer, Outcome, Record, Replay, Trial
from tuner.database.target_store import TargetStore
from tuner.measure.trials import TrialRunner
from tuner.support import progress
from tuner.targets.solvers.solver import Kernel


def unproven(store: TargetStore, builder: Builder, problem: Problem) -> list[Kernel]:
    """The kernels that the problem's record offers, and that must pass the acceptance rule before they serve."""
    record = store.record(problem)
    if not record or (store.current_record(problem) and record.settled):
        return []
    return _offered(store, builder, problem, record)


def likely(store: TargetStore, builder: Builder, problem: Problem, record: Record) -> list[Kernel]:
    """Those that a run may need of it, without the wait for whether it is stale."""
    proven = record.verified and record.provenance.kernel_source == store.provenance.kernel_source
    return [] if proven and not record.tuned else _offered(store, builder, problem, record)


def _offered(store: TargetStore, builder: Builder, problem: Problem, record: Record) -> list[Kernel]:
    usable = (
        record.tuned and record.replay != Replay.FAILED and record.best.workspace_bytes <= store.max_workspace_bytes
    )
    others = () if usable and record.settled else record.entries[1:]
    entries = (record.best, *others) if usable else others
    solvers = {solver.name for solver in builder.backend.solvers if solver.serves(problem, builder.tree)}
    return [builder.kernel(problem, *entry.choice) for entry in entries if entry.solver in solvers]


def holds(store: TargetStore, problem: Problem, min_gain: float) -> bool:
    """Whether its record spares a search. A stale one does if its trial with these sources has shown the gain."""
    record = store.record(problem)
    if not record or not record.settled or record.hurried or record.best.workspace_bytes > store.max_workspace_bytes:
        return False
    return not store.stale(record) or any(gain >= min_gain for gain in _gains(store, problem, record.best))


def still_loses(store: TargetStore, problem: Problem, min_gain: float, solver: str) -> bool:
    """Whether stock has won a whole search, and the solver's best config of then does not gain with these sources."""
    record = store.record(problem)
    if not record or record.tuned or not record.settled or record.hurried:
        return False
    own = (entry for entry in record.entries if entry.solver == solver)
    return any(gain < min_gain for entry in own for gain in _gains(store, problem, entry))


def _gains(store: TargetStore, problem: Problem, entry: Entry) -> list[float]:
    own = (trial.result for trial in store.trials(problem) if (trial.solver, trial.config) == entry.choice)
    return [1 / (result.cost or 1) - 1 for result in own if result.outcome == Outcome.OK]


def try_all(trials: TrialRunner, problems: Sequence[Problem]) -> list[Trial]:
    """What proves wrong is withdrawn, and then the record's other solvers get their trials."""
    made, store, builder = [], trials.store, trials.runner.builder
    while pairs := [(problem, kernel) for problem in problems for kernel in _untried(store, builder, problem)]:
        built = builder.build(kernel for _, kernel in pairs)
        due = [(problem, built[kernel], kernel) for problem, kernel in pairs]
        for problem, compiled, kernel in trials.rehearsed(due, lambda one: one[:2]):
            record = store.record(problem)
            assert record
            store.note(
                problem, f"its record is verified {'again' if record.verified else 'first'}", _why(store, record)
            )
            made.append(trials.run(problem, kernel, compiled))
    return made


def _untried(store: TargetStore, builder: Builder, problem: Problem) -> list[Kernel]:
    """After withdrawing what the record's trials so far speak against."""
    if not (record := store.record(problem)):
        return []
    tried = {(t.solver, t.config): t.result for t in store.trials(problem)}
    for entry in () if store.current_record(problem) else record.entries:
        # Failing with other sources or another compiler says nothing of the config where the record was made.
        if (result := tried.get(entry.choice)) and (
            result.outcome == Outcome.WRONG or (result.outcome == Outcome.FAILED and not store.stale(record))
        ):
            progress.say(f"The {entry.solver} config on record for {problem} is withdrawn: {result.detail}")
            store.withdraw(problem, *entry.choice, result.detail)
    return [kernel for kernel in unproven(store, builder, problem) if (kernel.solver.name, kernel.config) not in tried]


def _why(store: TargetStore, record: Record) -> str:
    if store.stale(record):
        return "it was made with other kernel sources or another compiler"
    if record.layer == Layer.SYSTEM:
        return "it is shipped with the tuner, and has not run on this machine"
    return "its best config has been dropped" if record.reopened else "it has not been verified on this machine"
