"""A remote worker's database: a copy of what one step reads, whose writes go on to the campaign's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.campaign.steps import Identity
from tuner.database import Database
from tuner.problem import Problem
from tuner.records import Kept, Record, Withdrawal

WRITES = ("add_trial", "add_decision", "mark_running", "clear_running", "put", "withdraw")


@dataclass(frozen=True)
class Seed:
    """Of one target only."""

    identity: Identity
    trials: list[Kept]
    records: list[Record]
    withdrawals: list[Withdrawal]
    decisions: list[tuple[Problem, str, str]]

    @classmethod
    def of(cls, store: Database, identity: Identity, problems: Sequence[Problem]) -> "Seed":
        target, made_by = identity.target, identity.provenance
        trials = (trial for problem in problems for trial in store.trials(target, made_by, problem))
        return cls(
            identity,
            [Kept(target, made_by.kernel_source, made_by.compiler, trial) for trial in trials],
            store.records(target, system=False),
            [withdrawal for withdrawal in store.withdrawals() if withdrawal.target == target],
            [(problem, *decision) for problem in problems for decision in store.decisions(target, problem)],
        )

    def plant(self, store: Database) -> None:
        with store.transaction():
            store.add_missing_trials(self.trials)
            store.put(*self.records)
            for w in self.withdrawals:
                store.withdraw(w.target, w.problem, w.solver, w.config, w.reason)
            for decision in self.decisions:
                store.add_decision(self.identity.target, *decision)


@dataclass(frozen=True)
class Write:
    method: str
    arguments: tuple[Any, ...]

    def apply(self, store: Database) -> None:
        getattr(store, self.method)(*self.arguments)


@dataclass(frozen=True)
class Watched:
    """Stands in for a database, and tells of each write before the caller goes on."""

    store: Database
    tell: Callable[[Write], None]

    def __getattr__(self, name: str) -> Any:
        def written(*arguments: Any) -> None:
            Write(name, arguments).apply(self.store)
            self.tell(Write(name, arguments))

        return written if name in WRITES else getattr(self.store, name)
