"""A solver's first trials on a card where it has never been right. One that fails them is left out of the search."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.records import Outcome, Trial
from tuner.database import shipped
from tuner.measure.trials import set_aside_abandoned
from tuner.measure.workload import Job
from tuner.search.solver_search import SolverSearch
from tuner.session.session import Session
from tuner.support import progress
from tuner.support.errors import TunerError

# One fault may be a config's own. A pruned config tells nothing, so the attempts have a limit too.
_FAULTS, _ATTEMPTS = 2, 6


@dataclass
class SolverTest:
    searches: Sequence[SolverSearch]
    """One for each problem that the solver serves."""
    trials: list[Trial]
    """With those of earlier runs."""
    ran_now: bool = False

    @property
    def solver(self) -> str:
        return self.searches[0].solver.name

    @property
    def faults(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.result.outcome not in (Outcome.OK, Outcome.PRUNED)]

    @property
    def verdict(self) -> str:
        if any(trial.result.outcome == Outcome.OK for trial in self.trials):
            return "passed"
        return "failed" if self.faults else "not run"

    def next_search(self) -> SolverSearch | None:
        """The problems take turns. A run survives only a few losses of the device, so one is enough."""
        lost = self.ran_now and self.trials[-1].result.outcome == Outcome.QUARANTINED
        if self.verdict == "passed" or lost or len(self.faults) >= _FAULTS or len(self.trials) >= _ATTEMPTS:
            return None
        unfinished = [search for search in self.searches if search.study.measured < len(search.study.grid)]
        return unfinished[len(self.trials) % len(unfinished)] if unfinished else None


def run(session: Session, jobs: Sequence[Job]) -> list[SolverTest]:
    """The trials are stored as any others, so the search does not repeat them."""
    set_aside_abandoned(session.store.database, session.store.target)
    tests = _due(session, jobs)
    while turn := [(test, search) for test in tests if (search := test.next_search())]:
        with progress.task(f"Self-test of {', '.join(test.solver for test, _ in turn)}"):
            kernels = [search.solver.kernel(search.job.problem, *search.study.ask(1)) for _, search in turn]
            built = session.builder.build(kernels)
            for (test, search), kernel in zip(turn, kernels, strict=True):
                test.trials.append(session.trials.run(search.job.problem, kernel, built[kernel]))
                search.tell(test.trials[-1])
                test.ran_now = True
    return tests


def without_the_failed(session: Session, jobs: Sequence[Job], tests: Sequence[SolverTest]) -> Session:
    if not (failed := {test.solver: test.faults[-1].result.detail for test in tests if test.verdict == "failed"}):
        return session
    reasons = [f"The solver {name} failed its self-test: {fault.rstrip('.')}." for name, fault in failed.items()]
    left = {name: one for name, one in session.space.solvers.items() if name not in failed}
    space = session.space.model_copy(update={"solvers": left})
    if not any(space.solvers_for(job.problem, session.builder.tree) for job in jobs):
        raise TunerError(f"Nothing could be measured. {' '.join(reasons)}")
    for reason in reasons:
        session.warnings.append(f"{reason} It is left out until the tuner, llama.cpp's kernels or the compiler change.")
        progress.say(session.warnings[-1])
    return dataclasses.replace(session, space=space)


def _due(session: Session, jobs: Sequence[Job]) -> list[SolverTest]:
    store, tree = session.store, session.builder.tree
    if any(target == store.target for target, _ in shipped.records()):
        return []
    passed = store.database.trials.right_solvers(store.target)
    searches: dict[str, list[SolverSearch]] = {}
    for job in jobs:
        if any(solver.name not in passed for solver in session.space.solvers_for(job.problem, tree)):
            for search in session.searcher.resumed(job):
                searches.setdefault(search.solver.name, []).append(search)
    return [
        SolverTest(own, [trial for one in own for trial in store.trials(one.job.problem) if trial.solver == name])
        for name, own in searches.items()
        if name not in passed
    ]
