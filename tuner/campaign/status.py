"""Where a campaign stands, from its folder and its database. It changes neither."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner import database, reports
from tuner.campaign import file, state
from tuner.campaign.state import State, Track
from tuner.database import Database
from tuner.errors import InputError
from tuner.problem import Problem
from tuner.records import Outcome, Trial
from tuner.workload import Workload, test_name


def find(named: Path | None) -> Path:
    """The output folder, given itself or its campaign file. By default that of the campaign started last."""
    if not (folder := file.load(named).options.output if named and named.is_file() else named or state.latest()):
        raise InputError("No campaign has been started. `tuner campaign FILE.yaml` starts one.")
    return folder


def of(folder: Path) -> dict[str, Any]:
    now = _read(folder)
    running, left = state.running(folder), now.seconds_left()
    with database.reading(now.database) as store:
        targets = [_target(folder, now, track, store) for track in now.tracks.values()]
    return {
        "state": "running" if running else "finished" if now.finished else "interrupted",
        "file": str(now.file),
        "output": str(folder),
        "database": str(now.database),
        "report": next(map(str, folder.glob(reports.PAGE)), None),
        "spent_seconds": now.spent_seconds,
        "seconds_left": None if left is None or now.finished else max(left, 0),
        "activity": now.activity,
        "targets": targets,
        "notes": now.notes,
    }


def succeeded(result: dict[str, Any]) -> bool:
    models = [model for target in result["targets"] for model in target["models"]]
    return bool(models) and all(model["state"] == "done" for model in models)


def for_report(folder: Path, target: str | None = None) -> tuple[list[dict[str, Any]], list[str]]:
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


def _runs(folder: Path, track: Track) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, stored in track.results.items():
        if (path := folder / str(track.identity.target) / stored).exists():
            yield name, json.loads(path.read_bytes())


def _target(folder: Path, now: State, track: Track, store: Database) -> dict[str, Any]:
    runs = {name: {key: run[key] for key in run if key != "history"} for name, run in _runs(folder, track)}
    target, made_by = track.identity.target, track.identity.provenance
    problems = dict.fromkeys(problem for survey in track.surveys.values() for problem in survey.problems)
    trials = {problem: store.trials(target, made_by, problem) for problem in problems}
    made = Counter(t.result.outcome for p, found in trials.items() for t in found[track.opening[p.key] :])
    best = {problem: _best(found) for problem, found in trials.items()}
    return {
        "target": str(target),
        "device": made_by.device,
        "host": track.host or None,
        "trials": {outcome.value: made[outcome] for outcome in Outcome},
        "problems": [
            {"key": problem.key, "trials": len(found), "best_ratio": 1 / best[problem]}
            for problem, found in trials.items()
        ],
        "models": [
            {
                "model": model,
                "state": _stage(track, name),
                "reason": _reason(track, name),
                "predicted": _predicted(track.surveys[name].workload, best) if name in track.surveys else {},
                "run": runs.get(name),
            }
            for name, model in now.models.items()
        ],
    }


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
        return sum(job.share * (1 - best[job.problem]) for job in workload.jobs if job.problem.batch_max == batch)

    return {test_name(batch): 1 / (1 - saved(batch)) for batch in workload.step_seconds}
