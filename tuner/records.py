"""What is kept: trials and records."""

import dataclasses
import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from profiler.resources import Resources
from tuner.problem import Problem, Target
from tuner.solvers import STOCK, Config, config_text, parse_config


class Outcome(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    """It gave a wrong result, or wrote where it must not."""
    FAILED = "failed"
    """It did not compile, was not dispatched, crashed or hung."""
    PRUNED = "pruned"
    """The compiler's report ruled it out, and it never ran."""
    QUARANTINED = "quarantined"
    """The device was lost while it ran. That is no verdict, but it is not run again."""


@dataclass(frozen=True)
class Measurement:
    outcome: Outcome
    detail: str = ""
    time_us: float | None = None
    stock_us: float | None = None
    """Stock's time, taken in turn with `time_us`."""
    workspace_bytes: int = 0

    @property
    def cost(self) -> float | None:
        """The time as a share of stock's, which drift cancels out of."""
        return self.time_us / self.stock_us if self.time_us and self.stock_us else None


@dataclass(frozen=True)
class Trial:
    problem: Problem
    solver: str
    config: Config
    result: Measurement
    resources: Resources | None = None


@dataclass(frozen=True)
class Entry:
    """One solver that may serve a record's problem."""

    solver: str
    config: Config
    time_us: float
    workspace_bytes: int = 0
    evidence: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Provenance:
    device: str
    kernel_source: str
    """A hash of our kernels and of the upstream code that they call or compete with."""
    compiler: str
    driver: str


@dataclass(frozen=True)
class Record:
    target: Target
    problem: Problem
    entries: tuple[Entry, ...]
    """The one that serves, then the others by their time. Stock is always among them."""
    provenance: Provenance

    @property
    def best(self) -> Entry:
        return self.entries[0]

    @property
    def stock(self) -> Entry:
        return next(entry for entry in self.entries if entry.solver == STOCK)

    @property
    def tuned(self) -> bool:
        return self.best.solver != STOCK

    @property
    def inconclusive(self) -> bool:
        """Stock stands only because the machine was too noisy to tell, so the next run measures again."""
        return bool(self.best.evidence.get("inconclusive"))

    def to_row(self) -> tuple[str, str, str, str]:
        entries = [{**dataclasses.asdict(entry), "config": config_text(entry.config)} for entry in self.entries]
        return str(self.target), self.problem.key, json.dumps(entries), json.dumps(dataclasses.asdict(self.provenance))

    @classmethod
    def from_row(cls, target: str, problem: str, entries: str, provenance: str) -> "Record":
        ranked = tuple(Entry(**{**entry, "config": parse_config(entry["config"])}) for entry in json.loads(entries))
        return cls(Target.parse(target), Problem.parse(problem), ranked, Provenance(**json.loads(provenance)))
