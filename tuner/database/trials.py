"""The table of trials, and that of the configs that are running."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from profiler.resources import Resources
from tuner.core.config import Config, config_text, parse_config
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome, Provenance, Record, StoredTrial, Trial
from tuner.core.target import Target
from tuner.database.process_locks import ProcessLocks
from tuner.database.sql import Sql, undamaged
from tuner.targets.solvers import read_config

_KEY = "target, problem, kernel_source, compiler, solver, config"
_RESULT = "outcome, detail, time_us, stock_us, workspace_bytes, resources, profile"
_INSERT = f"INSERT INTO trials ({_KEY}, {_RESULT}, change) VALUES ({', '.join('?' * 14)}) ON CONFLICT ({_KEY}) DO"
_NEWER = ", ".join(f"{column} = excluded.{column}" for column in (*_RESULT.split(", "), "written", "change"))


class Running(NamedTuple):
    provenance: Provenance
    problem: Problem
    solver: str
    config: Config


@dataclass(frozen=True)
class RunningTable:
    """A config may take the machine down, so it is noted before it runs."""

    sql: Sql
    locks: ProcessLocks

    def mark(self, target: Target, made_by: Provenance, problem: Problem, solver: str, config: Config) -> None:
        """On the disk when this returns."""
        if self.locks.own is None:
            self._orphan(self.locks.take())
        self.sql.execute(
            f"INSERT INTO running ({_KEY}, device, driver, seat) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*_key(target, made_by, problem, solver, config), made_by.device, made_by.driver, self.locks.own),
        )

    def clear(self, target: Target, made_by: Provenance, problem: Problem, solver: str, config: Config) -> None:
        """Another live process's marker for the same config stays."""
        self.sql.execute(
            f"DELETE FROM running WHERE ({_KEY}) = (?, ?, ?, ?, ?, ?) AND (seat IS NULL OR seat = ?)",
            (*_key(target, made_by, problem, solver, config), self.locks.own),
        )

    def abandoned(self, target: Target) -> list[Running]:
        """What was running when its process died. It is listed until it gets a trial or is cleared."""
        for (number,) in self.sql.rows("SELECT DISTINCT seat FROM running WHERE seat IS NOT NULL"):
            with self.locks.vacant(number) as vacant:
                if vacant:
                    self._orphan(number)
        rows = self.sql.rows(
            "SELECT DISTINCT problem, solver, config, device, kernel_source, compiler, driver FROM running"
            " WHERE target = ? AND seat IS NULL",
            (str(target),),
        )
        return [
            Running(Provenance(*made_by), Problem.parse(problem), solver, parse_config(config))
            for problem, solver, config, *made_by in rows
        ]

    def abandon(self) -> None:
        """For a connection that writes on behalf of a process that has died."""
        if self.locks.own is not None:
            self._orphan(self.locks.own)

    def close(self) -> None:
        """A process that gets here was not brought down by the config that it was running."""
        try:
            if self.locks.own is not None:
                self.sql.execute("DELETE FROM running WHERE seat = ?", (self.locks.own,))
        finally:
            self.locks.leave()

    def _orphan(self, number: int) -> None:
        self.sql.execute("UPDATE running SET seat = NULL WHERE seat = ?", (number,))


@dataclass(frozen=True)
class TrialTable:
    sql: Sql
    running: RunningTable

    def add(self, target: Target, made_by: Provenance, trial: Trial) -> None:
        row = _row(StoredTrial(target, made_by.kernel_source, made_by.compiler, trial))
        with self.sql.transaction():
            self.sql.execute(f"{_INSERT} UPDATE SET {_NEWER}", (*row, self.sql.change))
            self.running.clear(target, made_by, trial.problem, trial.solver, trial.config)

    def add_missing(self, trials: Iterable[StoredTrial]) -> int:
        with self.sql.transaction():
            rows = ((*_row(stored), self.sql.change) for stored in trials)
            return self.sql.connection.executemany(f"{_INSERT} NOTHING", rows).rowcount

    def of(self, target: Target, made_by: Provenance, problem: Problem) -> list[Trial]:
        """The trials that are still good for this kernel source and compiler, in the order of their first writing."""
        rows = self.sql.rows(
            f"SELECT solver, config, {_RESULT} FROM trials"
            " WHERE target = ? AND problem = ? AND kernel_source = ? AND compiler = ? ORDER BY rowid",
            (str(target), problem.key, made_by.kernel_source, made_by.compiler),
        )
        return [_trial(problem, *row) for row in rows]

    def all(self) -> list[StoredTrial]:
        rows = self.sql.rows(f"SELECT {_KEY}, {_RESULT} FROM trials ORDER BY rowid")
        with undamaged("a trial"):
            return [
                StoredTrial(Target.parse(target), source, compiler, _trial(Problem.parse(problem), *rest))
                for target, problem, source, compiler, *rest in rows
            ]

    def right_solvers(self, target: Target) -> set[str]:
        """Those that have passed a trial there, with any kernel source and compiler."""
        where = str(target), Outcome.OK.value
        return {
            name
            for (name,) in self.sql.rows("SELECT DISTINCT solver FROM trials WHERE (target, outcome) = (?, ?)", where)
        }

    def refuted(self, record: Record) -> set[tuple[str, Config]]:
        """The configs that a trial has found wrong for the record's problem and kernel source, with any compiler."""
        rows = self.sql.rows(
            "SELECT solver, config FROM trials WHERE (target, problem, kernel_source, outcome) = (?, ?, ?, ?)",
            (str(record.target), record.problem.tuned_at.key, record.provenance.kernel_source, Outcome.WRONG.value),
        )
        with undamaged("a trial"):
            return {(solver, read_config(solver, config)) for solver, config in rows}


def _key(
    target: Target, made_by: Provenance | StoredTrial, problem: Problem, solver: str, config: Config
) -> tuple[str, ...]:
    return str(target), problem.key, made_by.kernel_source, made_by.compiler, solver, config_text(config)


def _row(stored: StoredTrial) -> tuple[object, ...]:
    trial = stored.trial
    resources = json.dumps(vars(trial.resources)) if trial.resources else None
    key = _key(stored.target, stored, trial.problem, trial.solver, trial.config)
    return *key, *vars(trial.result).values(), resources, json.dumps(trial.profile)


def _trial(problem: Problem, solver: str, config: str, outcome: str, *rest: Any) -> Trial:
    *measured, resources, profile = rest
    used = Resources(**json.loads(resources)) if resources else None
    result = Measurement(Outcome(outcome), *measured)
    return Trial(problem, solver, parse_config(config), result, used, json.loads(profile))
