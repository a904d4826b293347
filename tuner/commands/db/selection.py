"""Which database a command means, and which of its records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.core.target import Target
from tuner.database.exports.contents import Contents
from tuner.support import paths
from tuner.support.errors import InputError
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces import space as spaces

_SHOWN = 12


def existing(path: Path | None) -> Path:
    """The default database is empty until it is first written. Any other that is missing is a slip."""
    if path and not path.exists():
        raise InputError(f"The database {path} does not exist. `tuner run` or `tuner db import` makes one.")
    return path or paths.default_database()


def inventory(records: Sequence[Record]) -> str:
    counts = sorted(Counter(str(record.target) for record in records).items())
    more = f" and {len(counts) - _SHOWN} more" if len(counts) > _SHOWN else ""
    return ", ".join(f"{target} ({count:,})" for target, count in counts[:_SHOWN]) + more


@cache
def _names(target: Target) -> set[str]:
    known = target.backend in BACKENDS and BACKENDS[target.backend].any_vendor
    arch = BACKENDS[target.backend].arch_of(target) if known else target.arch
    families = (space.family for space in spaces.installed().values() if arch in space.architectures)
    return {str(target).lower(), target.backend, target.arch.lower(), *families}


@dataclass(frozen=True)
class Selection:
    targets: Sequence[str] = ()
    """Each a whole target, or its backend, architecture or family."""
    problem: str | None = None
    """A part of the key, in which * stands for anything."""
    type: str | None = None
    solver: str | None = None
    """The one that serves."""

    def has(self, target: Target, problem: Problem) -> bool:
        return (
            (not self.targets or any(name.lower() in _names(target) for name in self.targets))
            and (not self.type or problem.type.lower() == self.type.lower())
            and (not self.problem or fnmatchcase(problem.key.lower(), f"*{self.problem.lower()}*"))
        )

    def unmatched(self, records: Sequence[Record]) -> list[str]:
        """A sentence if a filter finds none of the records, which is more likely a slip than meant."""
        if self == Selection() or not records:
            return []
        known = {name for target in {record.target for record in records} for name in _names(target)}
        if missing := [name for name in self.targets if name.lower() not in known]:
            return [f"No record is for --target {', '.join(missing)}. There are records for {inventory(records)}."]
        if not self.of(Contents(list(records))).records:
            return [f"The filters match none of the {len(records):,} records."]
        return []

    def of(self, contents: Contents) -> Contents:
        """A record with a range of batch sizes brings along what is kept under its largest."""
        if self == Selection():
            return contents
        keyed = [record for record in contents.records if self.has(record.target, record.problem)]
        slots = {record.slot for record in keyed}

        def wanted(target: Target, problem: Problem, solver: str | None) -> bool:
            by_solver = not self.solver or solver in (self.solver.lower(), None)
            return by_solver and ((target, problem) in slots or self.has(target, problem))

        return Contents(
            [record for record in keyed if wanted(*record.slot, record.best.solver)],
            [w for w in contents.withdrawals if wanted(*w.slot, w.solver)],
            [kept for kept in contents.trials if wanted(kept.target, kept.trial.problem, kept.trial.solver)],
            [decided for decided in contents.decisions if wanted(decided.target, decided.problem, None)],
            contents.faults,
        )
