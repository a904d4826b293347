"""Everything as one JSON document: the records, and the trials and decisions behind them."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from profiler.resources import Resources
from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.core.records import (
    Entry,
    Measurement,
    Outcome,
    Provenance,
    Record,
    Replay,
    SearchDecision,
    StoredTrial,
    Trial,
    Withdrawal,
)
from tuner.core.target import Target
from tuner.database.exports import files, validity
from tuner.database.exports.contents import FORMAT, MALFORMED, Contents, check_format
from tuner.support.errors import InputError
from tuner.targets.solvers import read_config

Json = dict[str, Any]

KIND = files.kind("a JSON export", re.compile(r'\s*\{\s*"format":\s*\d+,\s*"records":\s*\[').match)


def key_json(target: Target, problem: Problem) -> Json:
    return {"target": str(target), "key": problem.key}


def entry_json(entry: Entry) -> Json:
    return {**vars(entry), "config": dict(entry.config)}


def record_json(record: Record) -> Json:
    entries = [entry_json(entry) for entry in record.entries]
    return key_json(record.target, record.problem) | {"entries": entries, "provenance": record.provenance.to_json()}


def withdrawal_json(w: Withdrawal) -> Json:
    return key_json(*w.slot) | {"solver": w.solver, "config": dict(w.config), "reason": w.reason}


def trial_json(kept: StoredTrial) -> Json:
    trial = kept.trial
    return key_json(kept.target, trial.problem) | {
        "kernel_source": kept.kernel_source,
        "compiler": kept.compiler,
        "solver": trial.solver,
        "config": dict(trial.config),
        **vars(trial.result),
        "outcome": trial.result.outcome.value,
        "resources": trial.resources and dict(vars(trial.resources)),
        "profile": dict(trial.profile),
    }


def decision_json(decided: SearchDecision) -> Json:
    return key_json(decided.target, decided.problem) | {"decision": decided.decision, "reason": decided.reason}


def text(contents: Contents) -> str:
    """One item a line, so that two exports can be compared as text."""
    parts = {
        "records": map(record_json, contents.records),
        "withdrawn": map(withdrawal_json, contents.withdrawals),
        "trials": map(trial_json, contents.trials),
        "decisions": map(decision_json, contents.decisions),
    }
    lists = (f'"{name}": [\n' + b",\n".join(map(to_json, items)).decode() + "\n]" for name, items in parts.items())
    return f'{{"format": {FORMAT},\n' + ",\n".join(lists) + "}\n"


def read(path: Path) -> Contents:
    try:
        document = from_json(files.read(path))
    except ValueError as error:
        raise InputError(f"{path} is not whole JSON: {error}.") from None
    found = Contents()
    parts: dict[str, tuple[Callable[[Json], object], list[Any]]] = {
        "records": (_record, found.records),
        "withdrawn": (withdrawal_from, found.withdrawals),
        "trials": (_trial, found.trials),
        "decisions": (_decision, found.decisions),
    }
    numbered = isinstance(document, dict) and isinstance(document.get("format"), int)
    if numbered:
        check_format(document["format"], path)
    if not numbered or not all(isinstance(document.get(name), list) for name in parts):
        raise InputError(f"{path} holds no llama.cpp problems: it is not the JSON that `tuner db export` writes.")
    for name, (parse, kept) in parts.items():
        for index, item in enumerate(document[name]):
            try:
                kept.append(parse(item))
            except MALFORMED as error:
                found.leave_out(path, f"{name}[{index}]: {error}{' is missing' if isinstance(error, KeyError) else ''}")
    return found


def entry_from(item: Json) -> Entry:
    fields: Json = {**item, "config": _config(item)}
    return Entry(**fields)


def record_of(item: Json, entries: Iterable[Entry]) -> Record:
    return validity.record(Record(*_key(item), tuple(entries), Provenance(**item["provenance"]), Replay.PENDING))


def withdrawal_from(item: Json) -> Withdrawal:
    target, problem = _key(item)
    return validity.note(Withdrawal(target, problem.tuned_at, item["solver"], _config(item), item["reason"]))


def _record(item: Json) -> Record:
    return record_of(item, map(entry_from, item["entries"]))


def _trial(item: Json) -> StoredTrial:
    target, problem = _key(item)
    figures = item["time_us"], item["stock_us"], item["workspace_bytes"]
    result = Measurement(Outcome(item["outcome"]), item["detail"], *figures)
    resources = Resources(**item["resources"]) if item["resources"] else None
    trial = Trial(problem, item["solver"], _config(item), result, resources, item["profile"])
    return validity.trial(StoredTrial(target, item["kernel_source"], item["compiler"], trial))


def _decision(item: Json) -> SearchDecision:
    return validity.note(SearchDecision(*_key(item), item["decision"], item["reason"]))


def _key(item: Json) -> tuple[Target, Problem]:
    return Target.parse(item["target"]), Problem.parse(item["key"])


def _config(item: Json) -> Config:
    return read_config(item["solver"], ",".join([f"{name}={value}" for name, value in item["config"].items()]))
