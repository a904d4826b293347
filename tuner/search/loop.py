"""The search: propose, build, verify and time, in rounds."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tuner import process, progress
from tuner.build import fitness
from tuner.build.candidates import Compiled, Refused
from tuner.errors import TunerError
from tuner.lab import Lab
from tuner.problem import Problem
from tuner.records import Measurement, Outcome, Trial
from tuner.search.study import Study
from tuner.solvers import Kernel, Solver
from tuner.worker.bench import Bench
from tuner.worker.supervisor import timeout_for
from tuner.workload import Job

_KERNELS_PER_CORE = 10
# A problem's trials come in at least this many rounds, so that most proposals can learn from earlier ones.
_MIN_ROUNDS = 5
_SLOW_AT_ONCE = 8
_QUIET_JITTER = 0.01
_SEEDS_FROM_RELATIVES = 4


@dataclass(frozen=True)
class Line:
    """One solver's search on one problem."""

    job: Job
    solver: Solver
    study: Study
    quota: int

    @property
    def left(self) -> int:
        return max(self.quota - self.study.measured, 0)


@dataclass(frozen=True)
class Findings:
    counts: Counter[str]
    """This search's trials by outcome, and how many earlier ones were `reused`."""
    passed: dict[Problem, list[Trial]]
    """The right configs of each problem, fastest first."""
    new: set[Problem]
    """The problems that this search made trials on."""
    last_fault: str


def search(lab: Lab, jobs: Sequence[Job], trials: int | None, budget_seconds: float | None) -> Findings:
    """With neither limit, a problem gets the trials that the search space sets, or none if it has a current record."""
    counts = Counter(dict.fromkeys([*Outcome, "reused"], 0))
    largest = {job.problem.batch_max: job.share or 1 for job in sorted(jobs, key=lambda job: job.share)}
    lines = [
        _line(lab, job, solver, trials, bool(budget_seconds), job.share / largest[job.problem.batch_max])
        for job in jobs
        for solver in lab.space.solvers_for(job.problem, lab.builder.tree)
    ]
    counts["reused"] = sum(line.study.measured for line in lines)
    wanted, started = sum(line.left for line in lines), time.monotonic()
    new, last_fault = set(), ""

    def done() -> float:
        by_time = (time.monotonic() - started) / budget_seconds if budget_seconds else 0
        return max(1 - sum(line.left for line in lines) / wanted, by_time) if wanted else 1

    with progress.task("Searching") as update:
        while done() < 1 and (kernels := _propose(lines)):
            built = lab.builder.build(kernels)
            _require_a_working_compiler(list(built.values()))
            for line, kernel in _pairs(lines, kernels):
                trial = try_kernel(lab, line.job.problem, kernel, built[kernel])
                line.study.tell(kernel.config, trial.result.cost)
                counts[trial.result.outcome] += 1
                new.add(trial.problem)
                last_fault = trial.result.detail or last_fault
                update(done())
                if done() >= 1:
                    break

    passed = {job.problem: _passed(lab, [line for line in lines if line.job is job]) for job in jobs}
    return Findings(counts, passed, new, last_fault)


def _line(lab: Lab, job: Job, solver: Solver, trials: int | None, open_ended: bool, weight: float) -> Line:
    problem, space = job.problem, lab.space.solvers[solver.name]
    grid = lab.space.legal(solver, problem, lab.builder.tree, lab.device.arch, lab.target.compute_units)
    related = [
        record.best.config
        for record in lab.database.relatives(lab.target, problem)
        if record.best.solver == solver.name
    ]
    study = Study(grid, [*related[:_SEEDS_FROM_RELATIVES], *map(solver.config, space.first)])
    for trial in lab.database.trials(lab.target, lab.provenance, problem):
        if trial.solver == solver.name:
            study.tell(trial.config, trial.result.cost)

    if trials:
        quota = trials
    elif open_ended:
        quota = len(grid)
    elif lab.current_record(problem):
        quota = 0
    else:
        quota = max(math.ceil(space.trials * max(weight, 0.6)), min(space.trials, len(space.first)))
    return Line(job, solver, study, min(quota, len(grid)))


def _propose(lines: Sequence[Line]) -> list[Kernel]:
    """One round's kernels, shared out by where the time goes."""
    hungry = [line for line in lines if line.left]
    size, shares = _KERNELS_PER_CORE * process.usable_cores(), sum(line.job.share for line in hungry) or 1
    kernels = []
    for line in hungry:
        count = min(math.ceil(size * line.job.share / shares), math.ceil(line.quota / _MIN_ROUNDS))
        # A round waits for its slowest unit, so a solver that is slow to compile is not spread over many.
        configs = line.study.ask(min(max(count, _SLOW_AT_ONCE if line.solver.own_unit else 2), line.left))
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


def _require_a_working_compiler(results: Sequence[Compiled | Refused]) -> None:
    if len(results) > 3 and all(isinstance(result, Refused) for result in results):
        assert isinstance(results[0], Refused)
        raise TunerError(f"No candidate compiles; `tuner doctor` may say why.\n{results[0].complaint}")


def try_kernel(lab: Lab, problem: Problem, kernel: Kernel, built: Compiled | Refused) -> Trial:
    resources, unfit = None, None
    if isinstance(built, Compiled) and built.resources:
        resources, unfit = fitness.assess(kernel, built.resources, problem, lab.space.architectures[lab.device.arch])
    if isinstance(built, Refused):
        result = Measurement(Outcome.FAILED, f"it does not compile: {built.complaint}")
    elif unfit:
        result = Measurement(Outcome.PRUNED, unfit)
    else:
        baseline = lab.open(problem)
        rounds = 1 if baseline.jitter < _QUIET_JITTER else 3
        timeout = timeout_for(2 * rounds * baseline.pass_seconds)
        result = lab.guarded(lambda: lab.worker.call(timeout, Bench.trial, problem, built.loadable, rounds))
    trial = Trial(problem, kernel.solver.name, kernel.config, result, resources)
    lab.keep(trial)
    return trial


def _passed(lab: Lab, lines: Sequence[Line]) -> list[Trial]:
    problem, grids = lines[0].job.problem, {line.solver.name: line.study.grid for line in lines}
    withdrawn = lab.database.withdrawn(lab.target, problem)
    usable = [
        trial
        for trial in lab.database.trials(lab.target, lab.provenance, problem)
        if trial.result.outcome == Outcome.OK
        and trial.result.workspace_bytes <= lab.max_workspace_bytes
        and trial.solver in grids
        and grids[trial.solver].code(trial.config) is not None
        and (trial.solver, trial.config) not in withdrawn
    ]
    return sorted(usable, key=lambda trial: trial.result.cost or math.inf)
