"""How much to search."""

import time
from dataclasses import dataclass
from enum import StrEnum


class FindMode(StrEnum):
    FAST = "fast"
    """Records only, verified on this device."""
    QUICK = "quick"
    """Records, and where there is none the few configs that the database suggests. No search."""
    HYBRID = "hybrid"
    """Search the problems that have no record, or a stale one that no longer gains."""
    FULL = "full"
    """Search every problem again."""


@dataclass(frozen=True)
class Limits:
    """With neither `trials` nor `until`, `mode` says which problems get the trials that the search space sets."""

    trials: int | None = None
    """For each problem and solver, earlier ones included."""
    until: float | None = None
    """When to stop, on time.monotonic()."""
    mode: FindMode = FindMode.HYBRID
    open_ended: bool = True
    """Whether time that is left before `until` goes into more trials."""
    min_gain: float = 0.05
    """A stale record that still gains this much is not searched again."""

    @property
    def seconds_left(self) -> float | None:
        return None if self.until is None else max(self.until - time.monotonic(), 0)
