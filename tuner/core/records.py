"""What is kept: trials and records."""

import dataclasses
from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypedDict

from profiler.resources import Resources
from tuner.core.config import STOCK, Config
from tuner.core.problem import Problem
from tuner.core.target import Target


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

    def at(self, problem: Problem) -> "Measurement":
        """Says at which size of a range it was found."""
        return dataclasses.replace(self, detail=f"at a {problem.axis} of {problem.sizes[-1]}, {self.detail}")


class TracedLaunch(TypedDict):
    """It has the other columns of a trace too."""

    name: str
    kind: str
    duration_ns: int
    grid_x: int
    grid_y: int
    grid_z: int


class Profile(TypedDict, total=False):
    """It is stored as JSON."""

    launches: list[TracedLaunch]
    counters: dict[str, float | None]
    disturbed: str


@dataclass(frozen=True)
class Trial:
    problem: Problem
    solver: str
    config: Config
    result: Measurement
    resources: Resources | None = None
    profile: Profile = dataclasses.field(default_factory=Profile, hash=False)


@dataclass(frozen=True)
class StoredTrial:
    """A trial, with what it is valid for."""

    target: Target
    kernel_source: str
    compiler: str
    trial: Trial


@dataclass(frozen=True)
class Withdrawal:
    target: Target
    problem: Problem
    """At the size that was tuned."""
    solver: str
    config: Config
    reason: str

    @property
    def slot(self) -> tuple[Target, Problem]:
        return self.target, self.problem

    @property
    def choice(self) -> tuple[str, Config]:
        return self.solver, self.config


@dataclass(frozen=True)
class SearchDecision:
    """A decision of the search, with the problem that it was made for."""

    target: Target
    problem: Problem
    decision: str
    reason: str


@dataclass(frozen=True)
class Entry:
    """One solver that may serve a record's problem."""

    solver: str
    config: Config
    time_us: float
    workspace_bytes: int = 0
    evidence: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def choice(self) -> tuple[str, Config]:
        return self.solver, self.config

    @property
    def accepted(self) -> bool:
        """A runner-up was right and was timed, but it has not been through the acceptance rule."""
        return self.evidence.get("accepted") is not False


@dataclass(frozen=True)
class Provenance:
    device: str
    kernel_source: str
    """A hash of our kernels and of the upstream code that they call or compete with."""
    compiler: str
    driver: str
    own_code: str = ""
    """In a record, a hash of only that part which its serving solver runs."""

    def to_json(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value or name != "own_code"}


OwnCodeOf = Callable[[Problem, str], str]
"""By problem and solver."""


class Layer(StrEnum):
    USER = "user"
    SYSTEM = "system"


class Replay(StrEnum):
    """How the serving config fared alone, in a fresh process on this machine."""

    PASSED = "passed"
    PENDING = "pending"
    FAILED = "failed"


@dataclass(frozen=True)
class Record:
    target: Target
    problem: Problem
    entries: tuple[Entry, ...]
    """The one that serves, then the others by their time. Stock is always among them."""
    provenance: Provenance
    replay: Replay = Replay.PASSED
    layer: Layer = Layer.USER

    @property
    def slot(self) -> tuple[Target, Problem]:
        """A database holds one record for each."""
        return self.target, self.problem.tuned_at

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

    @property
    def verified(self) -> bool:
        return self.replay == Replay.PASSED

    @property
    def hurried(self) -> bool:
        """It has passed the whole rule, but a quick or short run has tried few configs, so a usual one searches on."""
        return bool(self.best.evidence.get("hurried"))

    @property
    def reopened(self) -> bool:
        """A withdrawal, or its undoing, has changed the field, so the next run decides again."""
        return bool(self.best.evidence.get("reopened"))

    @property
    def settled(self) -> bool:
        """If not, its problem counts as a miss."""
        return not (self.inconclusive or self.reopened or self.replay == Replay.FAILED)

    @property
    def candidates(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if not entry.accepted)

    def made_with(self, kernel_source: str, own_code: OwnCodeOf) -> bool:
        """Whether the code that its serving solver runs is the same in these sources."""
        made = self.provenance
        if made.kernel_source == kernel_source:
            return True
        return bool(made.own_code) and made.own_code == own_code(self.problem, self.best.solver)

    def flagged(self, flag: str) -> "Record":
        best = dataclasses.replace(self.best, evidence={**self.best.evidence, flag: True})
        return dataclasses.replace(self, entries=(best, *self.entries[1:]))

    def reopen(self) -> "Record":
        return self.flagged("reopened")

    def set_aside(self) -> "Record":
        """Stock serves, and the next run decides again. The config is not barred."""
        others = (dataclasses.replace(e, evidence={"accepted": False}) for e in self.entries if e.solver != STOCK)
        entries = self.stock, *sorted(others, key=lambda entry: entry.time_us)
        return dataclasses.replace(self, problem=self.problem.tuned_at, entries=entries).reopen()

    def without(self, withdrawn: Container[tuple[str, Config]]) -> "Record":
        """If the serving entry goes, the next accepted one serves. A runner-up must first pass the rule."""
        left = [entry for entry in self.entries if entry.solver == STOCK or entry.choice not in withdrawn]
        if left[0] is self.best:
            return self if len(left) == len(self.entries) else dataclasses.replace(self, entries=tuple(left))
        heir = next(entry for entry in left if entry.accepted)
        entries = heir, *(entry for entry in left if entry is not heir)
        # The range was measured, and the replay made, for the entry that is gone.
        return Record(self.target, self.problem.tuned_at, entries, self.provenance, Replay.PENDING, self.layer).reopen()
