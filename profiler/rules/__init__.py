"""Diagnosis rules. Each is a `Rule`, registered in `tuner.diagnosis_rules`, and is shown one subject at a time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from profiler import kernels
from profiler.plugins import Registry

NEAR_THE_LIMIT = 0.85
DEFAULT_UBATCH = 512
ON_VULKAN = "--backend vulkan"


@dataclass(frozen=True)
class Subject:
    """A part of the trace that takes enough of the time to be worth naming."""

    title: str
    ns: int
    tuning: str
    """The `tuner run` line for its steps."""

    def tuned_by(self, search: str, options: str = "") -> tuple[str, str | None]:
        """Advice and an action. `search` says what tuning does about it."""
        line = f"{self.tuning} {options}".strip()
        return f"`{line}` {search}.", line


@dataclass(frozen=True)
class Category(Subject):
    """The kernels of one category in one phase."""

    name: str
    phase: str
    """One of `PHASES`, or `all`. No advice may take `unknown` or `all` for one of the others."""
    tokens: int
    """The most in a step, or 0."""
    share: float
    """Of the time of the phase's kernels."""
    functions: frozenset[str]
    share_of_limit: float | None
    """How near to the memory's peak it reads the model's weights, where that is known."""


@dataclass(frozen=True)
class Gaps(Subject):
    """The time between the kernels of one phase."""

    busy_ns: int


@dataclass(frozen=True)
class Kernel(Subject):
    """Dispatches of one kernel. What the trace does not tell is None."""

    name: str
    category: str
    share_of_limit: float | None

    @property
    def at_the_limit(self) -> bool:
        return (self.share_of_limit or 0) >= NEAR_THE_LIMIT

    def tuned_by(self, search: str, options: str = "") -> tuple[str, str | None]:
        if self.category in (kernels.MMVQ, kernels.MMQ, kernels.ATTENTION):
            return super().tuned_by(search, options)
        return "The tuner does not search this kernel's parameters; its source has to change.", None


@dataclass(frozen=True)
class Launch(Kernel):
    """All that have one geometry."""

    dispatches: int
    blocks: int | None
    compute_units: int | None
    scratch_bytes: int | None
    occupancy: float | None
    occupancy_limiter: str | None

    @property
    def could_gain(self) -> bool:
        """From another geometry. For a tuned kernel, the search has timed the others and found them slower."""
        return not self.at_the_limit and "tuned_" not in self.name


@dataclass(frozen=True)
class Stalls(Kernel):
    """All in one phase, of a kernel whose instructions were profiled."""

    causes: Mapping[str, float]
    """For each cause in `profiler.stalls`, its share of the kernel's cycles or samples."""
    places: Mapping[str, str]
    """For each cause, the line or the instruction that it holds up most."""


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    advice: str
    action: str | None = None
    """The `tuner run` line or the flags of llama.cpp that the advice names."""
    at_stake_ns: int | None = None
    """The most that a remedy can save, where that is less than all of the subject's time."""


S = TypeVar("S", bound=Subject)


@dataclass(frozen=True)
class Rule(Generic[S]):
    about: type[S]
    findings: Callable[[S], Iterable[Finding]]


RULES: Registry[Rule[Any]] = Registry("tuner.diagnosis_rules")
