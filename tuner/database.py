"""The tuning database: SQLite, one transaction per result. docs/database.md describes the format."""

import dataclasses
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from profiler.resources import Resources
from tuner.errors import InputError, MachineFault
from tuner.problem import Problem, Target
from tuner.records import Measurement, Outcome, Provenance, Record, Trial
from tuner.solvers import Config, config_text, parse_config

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"TUNR")
_NOW = "TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now'))"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS trials (
    target TEXT NOT NULL, problem TEXT NOT NULL, kernel_source TEXT NOT NULL, compiler TEXT NOT NULL,
    solver TEXT NOT NULL, config TEXT NOT NULL,
    outcome TEXT NOT NULL, detail TEXT NOT NULL, time_us REAL, stock_us REAL, workspace_bytes INTEGER NOT NULL,
    resources TEXT, written {_NOW},
    PRIMARY KEY (target, problem, kernel_source, compiler, solver, config));
CREATE TABLE IF NOT EXISTS records (
    target TEXT NOT NULL, problem TEXT NOT NULL, entries TEXT NOT NULL, provenance TEXT NOT NULL, written {_NOW},
    PRIMARY KEY (target, problem));
CREATE TABLE IF NOT EXISTS withdrawn (
    target TEXT NOT NULL, problem TEXT NOT NULL, solver TEXT NOT NULL, config TEXT NOT NULL, reason TEXT NOT NULL,
    written {_NOW},
    PRIMARY KEY (target, problem, solver, config));
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_SAME = "target = ? AND problem GLOB ?"


def _any_range(problem: Problem) -> str:
    return problem.key.replace(f"-b{problem.batch_min}.", "-b*.")


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection

    def add_trial(self, target: Target, made_by: Provenance, trial: Trial) -> None:
        key = str(target), trial.problem.key, made_by.kernel_source, made_by.compiler
        resources = json.dumps(dataclasses.asdict(trial.resources)) if trial.resources else None
        self._sql.execute(
            "INSERT OR REPLACE INTO trials (target, problem, kernel_source, compiler, solver, config, outcome, detail,"
            " time_us, stock_us, workspace_bytes, resources) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*key, trial.solver, config_text(trial.config), *dataclasses.astuple(trial.result), resources),
        )

    def trials(self, target: Target, made_by: Provenance, problem: Problem) -> list[Trial]:
        """The trials that are still good for this kernel source and compiler."""
        rows = self._sql.execute(
            "SELECT solver, config, resources, outcome, detail, time_us, stock_us, workspace_bytes FROM trials"
            " WHERE target = ? AND problem = ? AND kernel_source = ? AND compiler = ?",
            (str(target), problem.key, made_by.kernel_source, made_by.compiler),
        )
        return [
            Trial(
                problem,
                solver,
                parse_config(config),
                Measurement(Outcome(outcome), *measured),
                Resources(**json.loads(resources)) if resources else None,
            )
            for solver, config, resources, outcome, *measured in rows
        ]

    def put(self, record: Record) -> None:
        """Replaces the record that was tuned at the same batch size, whatever its range."""
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            self._sql.execute(f"DELETE FROM records WHERE {_SAME}", (str(record.target), _any_range(record.problem)))
            self._sql.execute(
                "INSERT INTO records (target, problem, entries, provenance) VALUES (?, ?, ?, ?)", record.to_row()
            )

    def record(self, target: Target, problem: Problem) -> Record | None:
        """The one that was tuned at this problem's batch size."""
        return next(self._records(_SAME, str(target), _any_range(problem)), None)

    def relatives(self, target: Target, problem: Problem) -> list[Record]:
        """Records of the same backend, op and type, nearest first. They may seed a search, and never serve it."""
        found = self._records(
            "target GLOB ? AND problem GLOB ?", f"{target.backend}-*", f"{problem.op}-{problem.type}-*"
        )
        return sorted(
            found, key=lambda r: (r.problem.tuned_at != problem, r.target != target, abs(r.problem.k - problem.k))
        )

    def _records(self, where: str, *values: str) -> Iterator[Record]:
        for row in self._sql.execute(f"SELECT target, problem, entries, provenance FROM records WHERE {where}", values):
            try:
                yield Record.from_row(*row)
            except (ValueError, TypeError, KeyError) as error:
                raise InputError(f"The database's record {row[0]} {row[1]} is damaged: {error}") from None

    def withdraw(self, target: Target, problem: Problem, solver: str, config: Config, reason: str) -> None:
        self._sql.execute(
            "INSERT OR REPLACE INTO withdrawn (target, problem, solver, config, reason) VALUES (?, ?, ?, ?, ?)",
            (str(target), problem.key, solver, config_text(config), reason),
        )

    def withdrawn(self, target: Target, problem: Problem) -> set[tuple[str, Config]]:
        rows = self._sql.execute(
            "SELECT solver, config FROM withdrawn WHERE target = ? AND problem = ?", (str(target), problem.key)
        )
        return {(solver, parse_config(config)) for solver, config in rows}


def check(path: Path) -> None:
    """Refuses a file that is not ours to write, and leaves it as it is."""
    if not path.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as sql:
            application, version, tables = (
                sql.execute(query).fetchone()[0]
                for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            )
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a tuning database ({error}). Give --db another file.") from None
    if application != _APPLICATION_ID and tables:
        raise InputError(f"{path} is another program's database. Give --db another file.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this tuner reads up to {FORMAT}. Upgrade the tuner.")


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    check(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as sql:
            sql.executescript(_SCHEMA)
            sql.execute("PRAGMA journal_mode = WAL")
            sql.execute("PRAGMA synchronous = NORMAL")
            yield Database(sql)
    except sqlite3.DatabaseError as error:
        raise MachineFault(f"The database {path} failed: {error}. What was written before is kept.") from None
