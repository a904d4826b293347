"""The pieces of a campaign's work. Each runs whole on one device, so a problem and its stock are timed on the same."""

import dataclasses
import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from tuner.accept import alone, rule
from tuner.accept.decision import Decision, standing
from tuner.commands import cache
from tuner.core.problem import Problem
from tuner.core.records import Provenance, Record, Trial
from tuner.core.result import Result
from tuner.core.target import Target
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS
from tuner.measure.workload import Job
from tuner.search.limits import Limits
from tuner.session import budget, deciding, delivery
from tuner.session.options import Options
from tuner.session.pace import Surveyed
from tuner.session.session import MeasuredModel, Request, Session
from tuner.session.start import DeviceBuild
from tuner.support import progress
from tuner.support.errors import TunerError

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Identity:
    target: Target
    provenance: Provenance

    def shares_trials_with(self, other: "Identity") -> bool:
        ours, theirs = self.provenance, other.provenance
        return (ours.kernel_source, ours.compiler) == (theirs.kernel_source, theirs.compiler)


@dataclass(frozen=True)
class CampaignDevice:
    built: DeviceBuild
    identity: Identity
    start_seconds: float
    """What a new worker process takes to reach the device."""
    telemetry: Path
    warnings: list[str] = field(default_factory=list)
    """Those of the steps so far."""
    clock_lead: float = 0
    """How far this machine's clock is ahead of the campaign's."""

    def monotonic(self, moment: float | None) -> float | None:
        return None if moment is None else time.monotonic() + moment + self.clock_lead - time.time()


class Step(Protocol[R_co]):
    @property
    def problems(self) -> Sequence[Problem]:
        """Those whose trials it reads."""

    def __call__(self, device: CampaignDevice, session: Session) -> R_co: ...


@dataclass(frozen=True)
class Survey:
    model: Options
    problems: Sequence[Problem] = ()

    def __call__(self, device: CampaignDevice, session: Session) -> Surveyed:
        request = Request.of(self.model)
        progress.say(request.model.label)
        request.model.file()
        started = time.monotonic()
        with session.measured(request) as measured:
            deciding.announce(measured.workload)
            return Surveyed(measured.workload, time.monotonic() - started, device.start_seconds)


@dataclass(frozen=True)
class Search:
    jobs: Sequence[Job]
    limits: Limits
    """Its `until` is on the campaign's time.time()."""

    @property
    def problems(self) -> list[Problem]:
        return [job.problem for job in self.jobs]

    def __call__(self, device: CampaignDevice, session: Session) -> dict[Problem, str | None]:
        """The problems that are to be searched no further, with the fault if that is why."""
        cache.trim(midway=True)
        limits = dataclasses.replace(self.limits, until=device.monotonic(self.limits.until))
        try:
            session.searcher.search(self.jobs, limits)
        except TunerError:
            if faults := {problem: fault for problem in self.problems if (fault := _fault(session, problem))}:
                return dict(faults)
            raise
        return {} if limits.seconds_left == 0 else dict.fromkeys(self.problems)


def require_the_device(session: Session) -> None:
    """With the device gone everything fails, and no problem or model is to blame."""
    session.worker.call(SET_UP_SECONDS, Bench.find_target)


def _fault(session: Session, problem: Problem) -> str | None:
    try:
        session.runner.open(problem)
    except TunerError as error:
        require_the_device(session)
        return str(error)
    return None


@dataclass(frozen=True)
class Accepted:
    trials: dict[str, int]
    """How many each problem has, now that it is decided. One that there was no time for is left out."""
    records: dict[Problem, Record]
    """They are stored once a build with them has passed."""


@dataclass(frozen=True)
class Accept:
    model: Options
    survey: Surveyed
    settled: Mapping[str, int]
    until: float | None
    """For timing the finalists in the model."""
    confirm_until: float | None
    pending: Mapping[Problem, Record]
    """The earlier models' records."""

    @property
    def problems(self) -> list[Problem]:
        return self.survey.problems

    def __call__(self, device: CampaignDevice, session: Session) -> Accepted:
        with _opened(session, self.model, self.survey) as measured:
            progress.say(f"Final checks of {measured.model.label}")
            found = session.searcher.search(measured.workload.jobs, Limits(until=0.0))
            counts = session.store.trial_counts(self.problems)
            new = {problem for problem in self.problems if counts[problem.key] != self.settled[problem.key]}
            found = dataclasses.replace(found, new=new)
            until, end = device.monotonic(self.until), device.monotonic(self.confirm_until)
            times = until, alone.always if end is None else budget.in_time_for(self.survey, end), end
            decision = rule.apply(session.searcher, measured.workload, found, self.model.min_gain, *times, self.pending)
        decided = session.store.trial_counts(problem for problem in self.problems if problem not in decision.postponed)
        return Accepted(decided, decision.by_problem)


@dataclass(frozen=True)
class Delivered:
    host: str
    results: dict[str, Result]
    failed: dict[str, str]


@dataclass(frozen=True)
class Deliver:
    """One build with the records of all the models, and each model compared on it."""

    models: Mapping[str, tuple[Options, Surveyed]]
    opening: Mapping[str, int]
    folder: Path
    counters: bool
    """Whether there is time to read the accepted kernels' hardware counters."""
    pending: Mapping[Problem, Record]
    until: float | None

    @property
    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(problem for _, survey in self.models.values() for problem in survey.problems))

    def __call__(self, device: CampaignDevice, session: Session) -> Delivered:
        failed = {}

        def on_fault(name: str, error: TunerError) -> None:
            require_the_device(session)
            failed[name] = str(error)

        models = {
            name: delivery.Model(
                partial(_opened, session, model, survey), survey.problems, model.min_gain, self.opening
            )
            for name, (model, survey) in self.models.items()
        }
        making = delivery.Delivery(session, self.folder, device.monotonic(self.until), self.counters)
        results = making.of(self._decision(session), models, on_fault)
        return Delivered(platform.node(), results, failed)

    def _decision(self, session: Session) -> Decision:
        """A later model's checks may have withdrawn what an earlier one's passed."""
        records = {
            problem: record for problem in self.problems if (record := standing(session.store, problem, self.pending))
        }
        withdrawals = [
            w
            for w in session.store.database.withdrawals.all()
            if w.target == session.store.target and w.problem in records
        ]
        withdrawn = [(records[w.problem], w.reason) for w in withdrawals]
        return Decision(list(records.values()), withdrawn, _serving(session, records.values()))


def _opened(session: Session, model: Options, survey: Surveyed) -> AbstractContextManager[MeasuredModel]:
    return session.measured(Request.of(model), survey.workload)


def _serving(session: Session, records: Iterable[Record]) -> list[Trial]:
    return [
        trial
        for record in records
        for trial in session.store.trials(record.problem.tuned_at)
        if (trial.solver, trial.config) == record.best.choice
    ]
