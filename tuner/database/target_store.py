"""The database as one run sees it: one target, with one set of kernel sources and one compiler."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.core.records import Entry, OwnCodeOf, Provenance, Record, SearchDecision, Trial
from tuner.core.target import Target
from tuner.database import Database


@dataclass(frozen=True)
class TargetStore:
    database: Database
    target: Target
    provenance: Provenance
    max_workspace_bytes: int
    own_code: OwnCodeOf

    def trials(self, problem: Problem) -> list[Trial]:
        return self.database.trials.of(self.target, self.provenance, problem)

    def trial_counts(self, problems: Iterable[Problem]) -> dict[str, int]:
        """By the problems' keys."""
        return {problem.key: len(self.trials(problem)) for problem in problems}

    def mark_running(self, problem: Problem, solver: str, config: Config) -> None:
        self.database.running.mark(self.target, self.provenance, problem, solver, config)

    def add(self, *trials: Trial) -> None:
        if trials:
            with self.database.transaction():
                for trial in trials:
                    self.database.trials.add(self.target, self.provenance, trial)

    def record(self, problem: Problem) -> Record | None:
        return self.database.records.get(self.target, problem)

    def new_record(self, problem: Problem, *entries: Entry) -> Record:
        """It is not stored."""
        made_by = dataclasses.replace(self.provenance, own_code=self.own_code(problem, entries[0].solver))
        return Record(self.target, problem, entries, made_by)

    def put(self, *records: Record) -> None:
        self.database.records.put(*records)

    def stale(self, record: Record) -> bool:
        return record.provenance.compiler != self.provenance.compiler or not self.has_the_code_of(record)

    def has_the_code_of(self, record: Record) -> bool:
        return record.made_with(self.provenance.kernel_source, self.own_code)

    def current_record(self, problem: Problem) -> Record | None:
        """One that may serve as it is: verified on this machine, with the same code and this compiler."""
        record = self.record(problem)
        usable = record and record.verified and record.best.workspace_bytes <= self.max_workspace_bytes
        return record if record and usable and not self.stale(record) else None

    def withdraw(self, problem: Problem, solver: str, config: Config, reason: str) -> None:
        self.database.withdrawals.add(self.target, problem, solver, config, reason)

    def withdrawn(self, problem: Problem) -> set[tuple[str, Config]]:
        return self.database.withdrawals.of(self.target, problem)

    def note(self, problem: Problem, decision: str, reason: str) -> None:
        self.database.decisions.add(self.target, problem, decision, reason)

    def decisions(self, problem: Problem) -> list[SearchDecision]:
        return self.database.decisions.of(self.target, problem)
