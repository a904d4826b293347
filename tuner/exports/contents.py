"""What an export holds, and what was wrong with it."""

from dataclasses import dataclass, field

from tuner.records import Kept, Record, Withdrawal

FORMAT = 1
# What taking apart text or JSON of the wrong shape raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Fault:
    where: str
    """A file, or a record's target and key."""
    reason: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.where}{f', line {self.line}' if self.line else ''}: {self.reason}"[:400]


@dataclass(frozen=True)
class Contents:
    records: list[Record] = field(default_factory=list)
    withdrawals: list[Withdrawal] = field(default_factory=list)
    trials: list[Kept] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """What could not be read, and was left out."""

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )
