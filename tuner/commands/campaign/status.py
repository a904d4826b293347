"""Where a campaign stands, from its folder and its database. It changes neither."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner import database
from tuner.commands import reports
from tuner.commands.campaign import file, state
from tuner.commands.campaign.state import State, Track
from tuner.core.problem import Problem
from tuner.core.records import Outcome, Trial
from tuner.core.result import Result
from tuner.database import Database
from tuner.measure.workload import Workload
from tuner.support.errors import InputError


@dataclass(frozen=True)
class ProblemStatus:
    problem: Problem
    trials: int
    best_ratio: float

    def to_json(self) -> dict[str, Any]:
        return {"key": self.problem.key, "trials": self.trials, "best_ratio": self.best_ratio}


@dataclass(frozen=True)
class ModelStatus:
    model: str
    state: str
    reason: str | None
    predicted: dict[str, float]
    run: Result | None

    def to_json(self) -> dict[str, Any]:
        run = self.run and {name: value for name, value in self.run.to_json().items() if name != "history"}
        return vars(self) | {"run": run}


@dataclass(frozen=True)
class TargetStatus:
    target: str
    device: str
    host: str | None
    trials: dict[str, int]
    problems: list[ProblemStatus]
    models: list[ModelStatus]

    def to_json(self) -> dict[str, Any]:
        problems, models = [one.to_json() for one in self.problems], [one.to_json() for one in self.models]
        return vars(self) | {"problems": problems, "models": models}


@dataclass(frozen=True)
class Status:
    state: str
    file: str
    output: str
    database: str
    report: str | None
    spent_seconds: float
    seconds_left: float | None
    activity: str
    targets: list[TargetStatus]
    notes: list[str]

    @property
    def succeeded(self) -> bool:
        models = [model for target in self.targets for model in target.models]
        return bool(models) and all(model.state == "done" for model in models)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"targets": [target.to_json() for target in self.targets]}


def find(named: Path | None) -> Path:
    """The output folder, given itself or its campaign file. By default that of the campaign started last."""
    if not (folder := file.load(named).options.output if named and named.is_file() else named or state.latest()):
        raise InputError("No campaign has been started. `tuner campaign FILE.yaml` starts one.")
    return folder


def of(folder: Path) -> Status:
    now = _read(folder)
    running, left = state.running(folder), now.seconds_left()
    with database.reading(now.database) as store:
        targets = [_target(folder, now, track, store) for track in now.tracks.values()]
    return Status(
        state="running" if running else "finished" if now.finished else "interrupted",
        file=str(now.file),
        output=str(folder),
        database=str(now.database),
        report=next(map(str, folder.glob(reports.PAGE)), None),
        spent_seconds=now.spent_seconds,
        seconds_left=None if left is None or now.finished else max(left, 0),
        activity=now.activity,
        targets=targets,
        notes=now.notes,
    )


def for_report(folder: Path, target: str | None = None) -> tuple[list[Result], list[str]]:
    """The finished runs of one target or of all, and sentences on what became of the rest."""
    now = _read(folder)
    tracks = {name: track for name, track in now.tracks.items() if target in (None, name)}
    remarks = [
        f"{model} on {where}: {stage}. {_reason(track, name) or 'It has no result yet.'}"
        for where, track in tracks.items()
        for name, model in now.models.items()
        if (stage := _stage(track, name)) != "done"
    ]
    return [run for track in tracks.values() for _, run in _runs(folder, track)], [*remarks, *now.notes]


def _read(folder: Path) -> State:
    if not (now := state.read(folder)):
        raise InputError(f"No campaign has been started in {folder}.")
    return now


def _runs(folder: Path, track: Track) -> Iterator[tuple[str, Result]]:
    for name, stored in track.results.items():
        if (path := folder / str(track.identity.target) / stored).exists():
            yield name, reports.read(path)


def _target(folder: Path, now: State, track: Track, store: Database) -> TargetStatus:
    runs = dict(_runs(folder, track))
    target, made_by = track.identity.target, track.identity.provenance
    problems = dict.fromkeys(problem for survey in track.surveys.values() for problem in survey.problems)
    trials = {problem: store.trials.of(target, made_by, problem) for problem in problems}
    made = Counter(t.result.outcome for p, found in trials.items() for t in found[track.opening[p.key] :])
    best = {problem: _best(found) for problem, found in trials.items()}
    return TargetStatus(
        target=str(target),
        device=made_by.device,
        host=track.host or None,
        trials={outcome.value: made[outcome] for outcome in Outcome},
        problems=[ProblemStatus(problem, len(found), 1 / best[problem]) for problem, found in trials.items()],
        models=[
            ModelStatus(
                model=model,
                state=_stage(track, name),
                reason=_reason(track, name),
                predicted=_predicted(track.surveys[name].workload, best) if name in track.surveys else {},
                run=runs.get(name),
            )
            for name, model in now.models.items()
        ],
    )


def _stage(track: Track, name: str) -> str:
    stages = {"failed": [*track.failed], "left": [*track.left], "done": [*track.results], "tuning": [*track.surveys]}
    return next((stage for stage, names in stages.items() if name in names), "waiting")


def _reason(track: Track, name: str) -> str | None:
    return track.failed.get(name) or track.left.get(name)


def _best(trials: list[Trial]) -> float:
    """As a share of stock's time, which stands if nothing is faster."""
    return min([1, *(trial.result.cost or 1 for trial in trials if trial.result.outcome == Outcome.OK)])


def _predicted(workload: Workload, best: dict[Problem, float]) -> dict[str, float]:
    def saved(batch: int) -> float:
        return sum(job.share * (1 - best[job.problem]) for job in workload.jobs if job.problem.batch == batch)

    return {workload.test(batch): 1 / (1 - saved(batch)) for batch in workload.step_seconds}
