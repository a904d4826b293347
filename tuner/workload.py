"""The problems that a model really dispatches, and how much of its time they take."""

from collections.abc import Iterable
from dataclasses import dataclass

from tuner.backends.interface import Backend
from tuner.errors import TunerError
from tuner.lab import Lab, NoRoom, Served
from tuner.model import estimate
from tuner.model.estimate import Skipped
from tuner.model.resolve import Model
from tuner.problem import Problem, Target
from tuner.records import Outcome
from tuner.worker.bench import Baseline, Bench
from tuner.worker.supervisor import SET_UP_SECONDS, Died, Worker
from tuner.worker.table import Dispatch


@dataclass(frozen=True)
class Observation:
    target: Target
    dispatches: list[Dispatch]
    token_seconds: float


@dataclass(frozen=True)
class Job:
    problem: Problem
    calls: int
    """Per token."""
    baseline: Baseline
    share: float
    """Of a token's time, predicted from the problem's time alone."""


@dataclass(frozen=True)
class Workload:
    jobs: list[Job]
    """The largest share first."""
    skipped: list[Skipped]
    token_seconds: float

    @property
    def tunable_share(self) -> float:
        return sum(job.share for job in self.jobs)


def observe(worker: Worker, served: Served, backend: Backend) -> Observation:
    try:
        dispatches = served.call(worker, SET_UP_SECONDS, Bench.dispatches, {})
        [[token_seconds]] = served.call(worker, SET_UP_SECONDS, Bench.generate_in_turn, [{}], 9, 1)
    except Died as error:
        raise TunerError(f"Stock llama.cpp fails on this model: {error}") from None
    targets = [target for dispatch in dispatches if (target := Target.parse(dispatch.target)).backend == backend.name]
    if not targets:
        advice = "They are unquantized, or llama.cpp repacks them (`-- --no-repack` stops that)."
        raise TunerError(
            f"Nothing can be tuned: none of the model's matmuls reach the {backend.device_kind}'s quantized kernels. "
            + (advice if backend.on_host else "They are unquantized, or the flags keep them on the CPU.")
        )
    return Observation(targets[0], dispatches, token_seconds)


def measure(lab: Lab, model: Model, seen: Observation) -> Workload:
    tree, backend = lab.builder.tree, lab.builder.backend
    reasons: dict[str, str] = {}
    timed: list[tuple[Dispatch, Baseline]] = []
    for dispatch in seen.dispatches:
        result = _baseline(lab, dispatch)
        if isinstance(result, str):
            reasons |= dict.fromkeys(dispatch.calls, result)
        else:
            timed.append((dispatch, result))

    # A problem alone can take longer than in the model, where kernels overlap; the shares still cannot pass the whole.
    seconds = [d.calls.total() * max((b.verdict.time_us or 0) - b.neighbour_us, 0) / 1e6 for d, b in timed]
    whole = max(seen.token_seconds, sum(seconds))
    jobs = [Job(d.problem, d.calls.total(), b, own / whole) for (d, b), own in zip(timed, seconds, strict=True)]

    unhooked = f"llama.cpp {'repacks it' if backend.on_host else 'keeps it on the CPU'}, or generation does not use it"
    tuned = _with_gates(dispatch for dispatch, _ in timed)
    skipped = [
        Skipped(tensor.name, reasons.get(tensor.name) or estimate.type_fault(tensor, tree) or unhooked)
        for tensor in estimate.matrices(model.tensors)
        if tensor.name not in tuned
    ]
    if not jobs:
        raise TunerError(f"Nothing can be tuned. {estimate.summary(skipped)}")
    return Workload(sorted(jobs, key=lambda job: -job.share), skipped, seen.token_seconds)


def _baseline(lab: Lab, dispatch: Dispatch) -> Baseline | str:
    """Or why the problem is skipped."""
    if dispatch.target != str(lab.target):
        return "it stays on the CPU"
    if not lab.space.solvers_for(dispatch.problem, lab.builder.tree):
        return estimate.no_solver(dispatch.problem)
    try:
        baseline = lab.open(dispatch.problem)
    except NoRoom as error:
        return str(error)
    return baseline if baseline.verdict.outcome == Outcome.OK else f"outside the model, {baseline.verdict.detail}"


def _with_gates(dispatches: Iterable[Dispatch]) -> set[str]:
    """The hook names a fused call by its up matrix alone."""
    names = set()
    for dispatch in dispatches:
        names |= {*dispatch.calls, *(estimate.gate_of(name) for name in dispatch.calls if dispatch.problem.gated)}
    return names
