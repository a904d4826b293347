"""A record as the text that a database holds."""

import json
from functools import lru_cache

from pydantic_core import from_json, to_json

from tuner.core.config import config_text
from tuner.core.problem import Problem
from tuner.core.records import Entry, Provenance, Record, Replay
from tuner.core.target import Target
from tuner.targets.solvers import read_config


def to_row(record: Record) -> tuple[str, str, str, str]:
    entries = [{**vars(entry), "config": config_text(entry.config)} for entry in record.entries]
    return str(record.target), record.problem.key, to_json(entries).decode(), _provenance_text(record.provenance)


def from_row(target: str, problem: str, entries: str, provenance: str, replay: str = "passed") -> Record:
    ranked = tuple(Entry(**e | {"config": read_config(e["solver"], e["config"])}) for e in from_json(entries))
    return Record(Target.parse(target), Problem.parse(problem), ranked, _provenance(provenance), Replay(replay))


# Most records share theirs with many others.
@lru_cache
def _provenance_text(provenance: Provenance) -> str:
    return json.dumps(provenance.to_json())


@lru_cache
def _provenance(text: str) -> Provenance:
    return Provenance(**json.loads(text))
