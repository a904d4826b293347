"""The search: propose, build, verify and time, in rounds."""

import math
import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from tuner import observe, process, progress
from tuner.build.candidates import Batch, require_a_working_compiler
from tuner.errors import TunerError
from tuner.lab import Lab
from tuner.options import FindMode
from tuner.problem import Problem
from tuner.records import Outcome, Trial
from tuner.search import recorded, steering
from tuner.search.line import Line, opened, usual_quota
from tuner.search.trial import set_aside_abandoned, try_kernel
from tuner.solvers import Kernel
from tuner.workload import Job

_KERNELS_PER_CORE = 10
MIN_ROUNDS = 6
"""A problem's trials come in at least this many rounds, so that most proposals can learn from earlier ones."""
_SLOW_AT_ONCE = 8
_CORES_FOR_MEASURING = 2
# A worker never unloads a kernel, and a process can map only so many libraries.
_KERNELS_PER_WORKER = 3000


@dataclass(frozen=True)
class Limits:
    """With neither `trials` nor `until`, `mode` says which problems get the trials that the search space sets."""

    trials: int | None = None
    """For each problem and solver, earlier ones included."""
    until: float | None = None
    """When to stop, on time.monotonic()."""
    mode: FindMode = FindMode.HYBRID
    open_ended: bool = True
    """Whether time that is left before `until` goes into more trials."""

    @property
    def seconds_left(self) -> float | None:
        return None if self.until is None else max(self.until - time.monotonic(), 0)


@dataclass(frozen=True)
class Findings:
    counts: Counter[str]
    """This search's trials by outcome, and how many earlier ones were `reused`."""
    passed: dict[Problem, list[Trial]]
    """The right configs of each problem, fastest first."""
    new: set[Problem]
    """The problems that this search made trials on."""
    last_fault: str


def search(lab: Lab, jobs: Sequence[Job], limits: Limits) -> Findings:
    if limits.mode == FindMode.FAST and not any(lab.database.record(lab.target, job.problem) for job in jobs):
        raise TunerError(f"There is no record for this model's problems on {lab.target}. Leave out --find-mode fast.")
    set_aside_abandoned(lab.database, lab.target)
    made: Counter[str] = Counter(dict.fromkeys(Outcome, 0))
    new, last_fault = set(), ""

    def count(trial: Trial) -> None:
        nonlocal last_fault
        made[trial.result.outcome] += 1
        new.add(trial.problem)
        last_fault = trial.result.detail or last_fault

    made["reused"] = sum(len(lab.database.trials(lab.target, lab.provenance, job.problem)) for job in jobs)
    for trial in recorded.try_all(lab, [job.problem for job in jobs]):
        count(trial)
    lines = []
    if limits.mode != FindMode.FAST:
        lines = [opened(lab, job, s) for job in jobs for s in lab.space.solvers_for(job.problem, lab.builder.tree)]
        for line in lines:
            line.quota, line.fixed = _quota(lab, line, jobs, limits), bool(limits.trials)
    wanted, budget = sum(line.left for line in lines), limits.seconds_left
    if wanted and budget != 0:
        with progress.task("Searching") as update, closing(_rounds(lab, lines, limits)) as trials:
            for trial in trials:
                count(trial)
                by_time = 1 - (limits.seconds_left or 0) / budget if budget and limits.open_ended else 0
                update(max(1 - sum(line.left for line in lines) / wanted, by_time))

    observe.trace_due(lab)
    lab.observer.stop()
    passed = {job.problem: _passed(lab, job.problem, lines) for job in jobs}
    return Findings(made, passed, new, last_fault)


def _quota(lab: Lab, line: Line, jobs: Sequence[Job], limits: Limits) -> int:
    if limits.trials:
        return limits.trials
    if limits.until is not None and limits.open_ended:
        return len(line.study.grid)
    if limits.mode == FindMode.FULL:
        return line.study.measured + usual_quota(lab, line, jobs)
    record = lab.database.record(lab.target, line.job.problem)
    fits = record and record.best.workspace_bytes <= lab.max_workspace_bytes
    return 0 if record and fits and record.settled and not lab.stale(record) else usual_quota(lab, line, jobs)


def _rounds(lab: Lab, lines: Sequence[Line], limits: Limits) -> Generator[Trial, None, None]:
    """On a GPU the next round compiles while this one is measured. On the CPU that would disturb the timings."""
    overlap = not lab.builder.backend.on_host

    def begin(pending: Sequence[Line]) -> Batch | None:
        steering.spare_the_saturated(lab, lines)
        kernels = _propose(lab, lines, pending) if limits.seconds_left != 0 else []
        spare = _CORES_FOR_MEASURING if pending else 0
        return stack.enter_context(lab.builder.start(kernels, spare)) if kernels else None

    batch, loaded = None, 0
    with ExitStack() as stack:
        while batch := batch or begin([]):
            built = batch.results(limits.seconds_left)
            stack.close()
            require_a_working_compiler(built, least=4)
            if (loaded := loaded + len(built)) > _KERNELS_PER_WORKER:
                lab.worker.stop()
                loaded = len(built)
            pairs = _pairs(lines, list(built))
            batch = begin([line for line, _ in pairs]) if overlap else None
            for line, kernel in pairs:
                if limits.seconds_left == 0:
                    return
                trial = try_kernel(lab, line.job.problem, kernel, built[kernel], line.best)
                line.tell(trial)
                yield trial
            steering.widen_the_starved(lab, lines, observe.trace_due(lab))


def _propose(lab: Lab, lines: Sequence[Line], pending: Sequence[Line]) -> list[Kernel]:
    """One round's kernels, shared out by what each problem may still gain. `pending` has a line for each trial due."""
    hungry = [(line, left) for line in lines if (left := line.left - sum(due is line for due in pending)) > 0]
    gains = [steering.expected_gain(lab, line) for line, _ in hungry]
    size = _KERNELS_PER_CORE * process.usable_cores()
    kernels = []
    for (line, left), gain in zip(hungry, gains, strict=True):
        count = min(math.ceil(size * gain / (sum(gains) or 1)), math.ceil(line.quota / MIN_ROUNDS))
        # A round waits for its slowest unit, so a solver that is slow to compile is not spread over many.
        configs = line.study.ask(min(max(count, _SLOW_AT_ONCE if line.solver.own_unit else 2), left))
        kernels += [line.solver.kernel(line.job.problem, config) for config in configs]
    return list(dict.fromkeys(kernels))


def _pairs(lines: Sequence[Line], kernels: Sequence[Kernel]) -> list[tuple[Line, Kernel]]:
    """Compiling costs far more than measuring, so a kernel is tried on every unfinished problem that it can serve."""
    return [
        (line, kernel)
        for line in lines
        for kernel in kernels
        if line.left
        and kernel.solver is line.solver
        and line.study.wants(kernel.config)
        and line.solver.kernel(line.job.problem, kernel.config) == kernel
    ]


def _passed(lab: Lab, problem: Problem, lines: Sequence[Line]) -> list[Trial]:
    """A record's config may lie outside this run's search space."""
    offered = {(kernel.solver.name, kernel.config) for kernel in recorded.unproven(lab, problem)}
    grids = {line.solver.name: line.study.grid for line in lines if line.job.problem == problem}
    withdrawn = lab.database.withdrawn(lab.target, problem)

    def eligible(trial: Trial) -> bool:
        legal = trial.solver in grids and grids[trial.solver].code(trial.config) is not None
        return legal or (trial.solver, trial.config) in offered

    usable = [
        trial
        for trial in lab.database.trials(lab.target, lab.provenance, problem)
        if trial.result.outcome == Outcome.OK
        and trial.result.workspace_bytes <= lab.max_workspace_bytes
        and eligible(trial)
        and (trial.solver, trial.config) not in withdrawn
    ]
    return sorted(usable, key=lambda trial: trial.result.cost or math.inf)
