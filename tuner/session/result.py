"""A model's result, from what its session has measured and delivered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.accept import depths
from tuner.accept.decision import Decision
from tuner.accept.logits import Logits
from tuner.accept.together import EndToEnd
from tuner.build.tuned import PATCH, programs
from tuner.core.problem import Problem
from tuner.core.records import Profile, Record
from tuner.core.result import (
    Counters,
    DeepSpeed,
    Launch,
    LogitsCheck,
    Pair,
    ProblemResult,
    RankedSolver,
    Result,
    SkippedTensor,
    Speed,
    StepTimes,
    Withdrawn,
)
from tuner.core.target import Target
from tuner.measure.profiles import Breakdown
from tuner.measure.workload import Job
from tuner.session.evidence import Evidence
from tuner.session.session import MeasuredModel, Session
from tuner.support import process
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.solver import Kernel


@dataclass(frozen=True)
class PassedModel:
    """A model, with what was measured on the build that it passed."""

    run: MeasuredModel
    logits: Logits
    speeds: list[EndToEnd]
    """One for each of the workload's batch sizes."""
    bandwidth: float | None
    deep: Sequence[depths.Measured] = ()


def of(
    session: Session,
    passed: PassedModel,
    decision: Decision,
    breakdown: Breakdown,
    earlier_trials: Mapping[str, int],
    binaries: Path,
    libraries: Sequence[Path],
    beside: Sequence[Result] = (),
) -> Result:
    """The programs must be in `binaries` by now. They start only with `libraries` on the search path."""
    run, workload = passed.run, passed.run.workload
    records = decision.by_problem
    covered = [records[job.problem].problem if job.problem in records else job.problem for job in workload.jobs]
    evidence, kernels = Evidence.gather(session.store, covered), session.builder.table(decision.records)
    others = [part for whole in beside for part in whole.parts if part.model == run.model.name]
    skipped = [one for one in workload.skipped if all(one.tensor in {s.tensor for s in o.skipped} for o in others)]
    targets = [session.store.target, *(Target.parse(other.target) for other in others)]
    tests = dict(zip(workload.step_seconds, passed.speeds, strict=True))
    return Result(
        target=str(session.store.target),
        device=session.device.name,
        model=run.model.name,
        stand_in=run.model.stand_in is not None,
        tunable_share={workload.test(batch): workload.tunable_share(batch) for batch in tests},
        problems=[
            _problem(job, workload.test(job.problem.batch), records.get(job.problem), kernels, evidence)
            for job in workload.jobs
        ],
        skipped=[SkippedTensor(tensor=item.tensor, reason=item.reason) for item in skipped],
        trials=evidence.counts(earlier_trials),
        withdrawn=[Withdrawn(problem=record.problem, reason=reason) for record, reason in decision.withdrawn],
        logits=LogitsCheck(nmse=passed.logits.nmse, bound=passed.logits.bound),
        end_to_end={speed.test: _speed(speed) for speed in passed.speeds},
        breakdown={speed.test: StepTimes(**breakdown[batch]) for batch, speed in tests.items() if batch in breakdown},
        at_depth=[DeepSpeed(test=own.test, depth=depth, speed=_speed(own)) for depth, own in passed.deep],
        bandwidth_bytes_per_second=passed.bandwidth,
        decisions=evidence.steering(),
        history=evidence.history(),
        binaries=str(binaries),
        patch=str(binaries.with_name(PATCH)),
        report=None,
        next_command=_next_command(session, run, binaries, libraries, targets),
        warnings=[*run.warnings, *session.warnings, *_impossible_rates(session, run, records), *_too_noisy(records)],
    )


def _problem(
    job: Job, test: str, record: Record | None, kernels: Mapping[Problem, Kernel], evidence: Evidence
) -> ProblemResult:
    best, profile = (record.best, evidence.profile(record)) if record else (None, Profile())
    stock_us = record.stock.time_us if record else job.baseline.verdict.time_us
    assert stock_us is not None
    covered = record.problem if record else job.problem
    return ProblemResult(
        problem=covered,
        test=test,
        calls=job.calls,
        weight_bytes=job.baseline.weight_bytes,
        neighbour_us=job.baseline.neighbour_us,
        share=job.share,
        solver=best.solver if best else None,
        config=dict(best.config) if best else {},
        kernel=kernels[covered].name if covered in kernels else None,
        stock_us=stock_us,
        tuned_us=best.time_us if best else stock_us,
        workspace_bytes=best.workspace_bytes if best else 0,
        ranking=[
            RankedSolver(solver=entry.solver, time_us=entry.time_us, workspace_bytes=entry.workspace_bytes)
            for entry in (record.entries if record else ())
        ],
        noise_floor=best.evidence.get("noise_floor") if best else None,
        launches=[Launch.model_validate(launch) for launch in profile.get("launches", [])],
        counters=Counters.model_validate(profile["counters"]) if "counters" in profile else None,
    )


def _speed(measured: EndToEnd) -> Speed:
    ratio = measured.ratio
    speed = Speed(stock=measured.stock, tuned=measured.tuned, ratio=ratio.value, ci=(ratio.low, ratio.high))
    if not measured.joules_per_token:
        return speed
    stock, tuned = measured.joules_per_token
    return speed.model_copy(update={"joules_per_token": Pair(stock=stock, tuned=tuned)})


def _next_command(
    session: Session, run: MeasuredModel, binaries: Path, libraries: Sequence[Path], targets: Sequence[Target]
) -> str:
    # A stand-in has no tokenizer, so there is nothing to serve.
    name = "llama-bench" if run.model.stand_in else "llama-server"
    program = next((path for path in programs(binaries) if path.stem == name), None)
    backend, placed, device = session.builder.backend, run.workload.served.placement, session.device
    if run.model.toy or not program:
        return "tuner run --model YOUR_MODEL.gguf"
    flags = [] if run.model.stand_in else [*placed.flags]
    threads = max(BACKENDS[target.backend].threads(target) or 0 for target in targets)
    if threads and (run.model.stand_in or not placed.threads):
        flags += ["-t", str(threads)]
    return process.quoted([program, "-m", run.model.file().path, *flags], backend.selection(device), libraries)


def _impossible_rates(session: Session, run: MeasuredModel, records: Mapping[Problem, Record]) -> list[str]:
    peak = session.device.peak_bytes_per_second
    return [
        f"{job.problem} read its weights faster than the memory can deliver them, so its times are a cache's."
        for job in run.workload.jobs
        if peak
        and job.problem in records
        and job.baseline.weight_bytes / records[job.problem].best.time_us * 1e6 > peak
    ]


def _too_noisy(records: Mapping[Problem, Record]) -> list[str]:
    undecided = ", ".join(str(problem) for problem, record in records.items() if record.inconclusive)
    return [f"Timings were too noisy to decide {undecided}. Run again when the machine is idle."] if undecided else []
