"""The search: propose, build, verify and time, in rounds."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tuner.build.candidates import Batch, Builder, Refused, require_a_working_compiler
from tuner.core.config import STOCK
from tuner.core.problem import Problem
from tuner.core.records import Outcome, Trial
from tuner.measure.profiles import Profiler
from tuner.measure.trials import TrialRunner, set_aside_abandoned
from tuner.measure.workload import Job
from tuner.search import opening, recorded, variants
from tuner.search.limits import FindMode, Limits
from tuner.search.shortlist import Shortlist
from tuner.search.solver_search import SolverSearch
from tuner.search.steering import Steering
from tuner.support import process, progress
from tuner.support.errors import TunerError
from tuner.targets.solvers.solver import Kernel, Solver
from tuner.targets.spaces.grid import Grid
from tuner.targets.spaces.space import Space

_KERNELS_PER_CORE = 10
MIN_ROUNDS = 6
"""A problem's trials come in at least this many rounds, so that most proposals can learn from earlier ones."""
# Reading the stalls takes seconds, so it is done once: when there are good kernels, and half of the trials are left.
_EXAMINED_AFTER, _SECONDS_TO_EXAMINE = MIN_ROUNDS // 2, 60
_SLOW_AT_ONCE = 8
_CORES_FOR_MEASURING = 2
# A worker never unloads a kernel, and a process can map only so many libraries.
_KERNELS_PER_WORKER = 3000

_Pair = tuple[SolverSearch, Kernel]


@dataclass(frozen=True)
class Findings:
    counts: Counter[str]
    """This search's trials by outcome, and how many earlier ones were `reused`."""
    passed: dict[Problem, list[Trial]]
    """The right configs of each problem, fastest first."""
    new: set[Problem]
    """The problems that this search made trials on."""
    last_fault: str
    hurried: Collection[Problem] = ()
    """Those that have neither a record from a whole search nor the trials of one."""


@dataclass(frozen=True)
class Searcher:
    trials: TrialRunner
    profiler: Profiler
    space: Space
    arch: str

    def search(self, jobs: Sequence[Job], limits: Limits) -> Findings:
        store, problems = self.trials.store, [job.problem for job in jobs]
        if limits.mode == FindMode.FAST and not any(map(store.record, problems)):
            raise TunerError(
                f"There is no record for this model's problems on {store.target}. Leave out --find-mode fast."
            )
        set_aside_abandoned(store.database, store.target)
        made: Counter[str] = Counter(dict.fromkeys(Outcome, 0))
        new, last_fault = set(), ""

        def count(trial: Trial) -> None:
            nonlocal last_fault
            made[trial.result.outcome] += 1
            new.add(trial.problem)
            last_fault = trial.result.detail or last_fault

        made["reused"] = sum(store.trial_counts(problems).values())
        for trial in recorded.try_all(self.trials, problems):
            count(trial)
        searches = [] if limits.mode == FindMode.FAST else [search for job in jobs for search in self.resumed(job)]
        unsearched = {problem for problem in problems if not recorded.holds(store, problem, limits.min_gain)}
        if limits.mode == FindMode.QUICK:
            for trial in self._suggested([s for s in searches if s.job.problem in unsearched], limits):
                count(trial)
        for search in searches:
            search.quota, search.fixed = self._quota(search, jobs, limits), bool(limits.trials)
        wanted, budget = sum(search.left for search in searches), limits.seconds_left
        if wanted and budget != 0:
            with progress.task("Searching") as update, closing(self._rounds(searches, limits)) as trials:
                for trial in trials:
                    count(trial)
                    by_time = 1 - (limits.seconds_left or 0) / budget if budget and limits.open_ended else 0
                    update(max(1 - sum(search.left for search in searches) / wanted, by_time))

        self.profiler.trace_due()
        self.profiler.tracing.stop()
        short = (s.job.problem for s in searches if s.study.measured < min(s.usual_quota(jobs), len(s.study.grid)))
        passed = {problem: self._passed(problem, searches) for problem in problems}
        return Findings(made, passed, new, last_fault, unsearched.intersection(short))

    @contextmanager
    def working_ahead(self, problems: Sequence[Problem], mode: FindMode) -> Iterator[None]:
        """Compiles what `search` and the checks will ask for first, and reads the code that the records rest on."""
        store, builder = self.trials.store, self._builder
        if not builder.backend.compiles_while_timing:
            yield
            return
        kernels, readings = [builder.backend.read_kernel], list[Callable[[], object]]()
        for problem in problems:
            if record := store.record(problem):
                kernels += recorded.likely(store, builder, problem, record)
                readings.append(partial(store.stale, record))
            else:
                if mode == FindMode.QUICK:
                    grids = {s: self.legal(s, problem) for s in self.space.solvers_for(problem, builder.tree)}
                    kernels += opening.likeliest(self._shortlist, self.space, problem, grids)
                readings.append(partial(store.own_code, problem, STOCK))
        with builder.ahead(kernels, _CORES_FOR_MEASURING), ThreadPoolExecutor(1) as reader:
            reader.map(operator.call, readings)
            yield

    def variants(self, leaders: Sequence[Trial]) -> list[Trial]:
        return variants.tried(self.trials, self.space, leaders)

    def legal(self, solver: Solver[Any], problem: Problem) -> Grid:
        return self.space.legal(solver, problem, self._builder.tree, self.arch, self.trials.store.target.compute_units)

    def resumed(self, job: Job) -> list[SolverSearch]:
        return [
            SolverSearch.resumed(job, s, self.space.solvers[s.name], self.legal(s, job.problem), self._shortlist)
            for s in self.space.solvers_for(job.problem, self._builder.tree)
        ]

    @property
    def _builder(self) -> Builder:
        return self.trials.runner.builder

    @cached_property
    def _shortlist(self) -> Shortlist:
        return Shortlist(self.trials.store)

    def _suggested(self, searches: Sequence[SolverSearch], limits: Limits) -> Iterator[Trial]:
        """Every problem's first choice, however late it is, and then the others that are worth most."""
        due = []
        for problem, group in itertools.groupby(searches, lambda search: search.job.problem):
            own = {search.solver: search for search in group}
            grids = {solver: search.study.grid for solver, search in own.items()}
            likeliest = opening.likeliest(self._shortlist, self.space, problem, grids)
            due += [(own[kernel.solver], kernel, rank) for rank, kernel in enumerate(likeliest)]
        due = [(search, kernel, rank) for search, kernel, rank in due if search.study.wants(kernel.config)]
        due.sort(key=lambda one: opening.turn(one[1], one[2], one[0].job.share))
        with (
            progress.task("Trying the likeliest configs") as update,
            self._builder.start(k for _, k, _ in due) as batch,
        ):
            ready = self.trials.rehearsed(
                due, lambda one: (one[0].job.problem, batch.result(one[1], limits.seconds_left))
            )
            for done, (search, kernel, rank) in enumerate(ready, 1):
                left = limits.seconds_left if rank else None
                if left == 0 or not (built := batch.result(kernel, left)):
                    break
                if isinstance(built, Refused):
                    require_a_working_compiler(batch.results(limits.seconds_left), least=4)
                search.tell(trial := self.trials.run(search.job.problem, kernel, built, search.best))
                yield trial
                update(done / len(due))
        # Their launches would serve only the report.
        self.profiler.tracing.due.clear()

    def _quota(self, search: SolverSearch, jobs: Sequence[Job], limits: Limits) -> int:
        if limits.mode == FindMode.QUICK:
            return 0
        if limits.trials:
            return limits.trials
        if limits.until is not None and limits.open_ended:
            return len(search.study.grid)
        if limits.mode == FindMode.FULL:
            return search.study.measured + search.usual_quota(jobs)
        known = self.trials.store, search.job.problem, limits.min_gain
        spared = recorded.holds(*known) or recorded.still_loses(*known, search.solver.name)
        return 0 if spared else search.usual_quota(jobs)

    def _rounds(self, searches: Sequence[SolverSearch], limits: Limits) -> Generator[Trial, None, None]:
        """Where that disturbs no timing, the next round compiles while this one is measured."""
        builder, runner = self._builder, self.trials.runner
        steering = Steering(self.trials.store, runner.bandwidth, builder.warp_size)

        def begin(pending: Sequence[SolverSearch]) -> Batch | None:
            steering.spare_the_saturated(searches)
            asked[:] = _propose(steering, searches, pending) if limits.seconds_left != 0 else []
            kernels = list(dict.fromkeys(kernel for _, kernel in asked))
            spare = _CORES_FOR_MEASURING if pending else 0
            return stack.enter_context(builder.start(kernels, spare)) if kernels else None

        batch, loaded, rounds, asked = None, 0, 0, list[_Pair]()
        with ExitStack() as stack:
            while batch := batch or begin([]):
                built = batch.results(limits.seconds_left)
                stack.close()
                require_a_working_compiler(built, least=4)
                if (loaded := loaded + len(built)) > _KERNELS_PER_WORKER:
                    runner.worker.stop()
                    loaded = len(built)
                pairs = _as_asked(asked, built) if builder.backend.driver_compiles else _pairs(searches, list(built))
                batch = begin([search for search, _ in pairs]) if builder.backend.compiles_while_timing else None
                due = [(search.job.problem, built[kernel], search, kernel) for search, kernel in pairs]
                for problem, compiled, search, kernel in self.trials.rehearsed(due, lambda one: one[:2]):
                    if limits.seconds_left == 0:
                        return
                    trial = self.trials.run(problem, kernel, compiled, search.best)
                    search.tell(trial)
                    yield trial
                steering.widen_the_starved(searches, self.profiler.trace_due())
                if (rounds := rounds + 1) == _EXAMINED_AFTER and _has_time_to_examine(limits):
                    steering.relieve_the_stalled(searches, self.profiler.stalls(steering.worth_examining(searches)))

    def _passed(self, problem: Problem, searches: Sequence[SolverSearch]) -> list[Trial]:
        """A record's config may lie outside this run's search space."""
        store = self.trials.store
        offered = {(kernel.solver.name, kernel.config) for kernel in recorded.unproven(store, self._builder, problem)}
        grids = {search.solver.name: search.study.grid for search in searches if search.job.problem == problem}
        withdrawn = store.withdrawn(problem)

        def eligible(trial: Trial) -> bool:
            legal = trial.solver in grids and grids[trial.solver].code(trial.config) is not None
            return legal or (trial.solver, trial.config) in offered

        usable = [
            trial
            for trial in store.trials(problem)
            if trial.result.outcome == Outcome.OK
            and trial.result.workspace_bytes <= store.max_workspace_bytes
            and eligible(trial)
            and (trial.solver, trial.config) not in withdrawn
        ]
        return sorted(usable, key=lambda trial: trial.result.cost or math.inf)


def _has_time_to_examine(limits: Limits) -> bool:
    return (left := limits.seconds_left) is None or left > _SECONDS_TO_EXAMINE


def _propose(steering: Steering, searches: Sequence[SolverSearch], pending: Sequence[SolverSearch]) -> list[_Pair]:
    """One round's kernels, shared out by what each problem may still gain. `pending` has one for each trial due."""
    hungry = [
        (search, left) for search in searches if (left := search.left - sum(due is search for due in pending)) > 0
    ]
    gains = [steering.expected_gain(search) for search, _ in hungry]
    size = _KERNELS_PER_CORE * process.usable_cores()
    asked = []
    for (search, left), gain in zip(hungry, gains, strict=True):
        count = min(math.ceil(size * gain / (sum(gains) or 1)), math.ceil(search.quota / MIN_ROUNDS))
        # A round waits for its slowest unit, so a solver that is slow to compile is not spread over many.
        configs = search.study.ask(min(max(count, _SLOW_AT_ONCE if search.solver.own_unit else 2), left))
        asked += [(search, search.solver.kernel(search.job.problem, config)) for config in configs]
    return asked


def _as_asked(asked: Sequence[_Pair], built: Collection[Kernel]) -> list[_Pair]:
    """For where each problem costs a compile of its own. A deadline then cuts off those that count least."""
    ready = (pair for pair in asked if pair[1] in built)
    return sorted(ready, key=lambda pair: -pair[0].job.weight * pair[0].job.share)


def _pairs(searches: Sequence[SolverSearch], kernels: Sequence[Kernel]) -> list[_Pair]:
    """Compiling costs far more than measuring, so a kernel is tried on every unfinished problem that it can serve."""
    return [
        (search, kernel)
        for search in searches
        for kernel in kernels
        if search.left
        and kernel.solver is search.solver
        and search.study.wants(kernel.config)
        and search.solver.kernel(search.job.problem, kernel.config) == kernel
    ]
