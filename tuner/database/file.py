"""Opening the database's file, to write or only to read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from tuner.database import schema
from tuner.database.seats import Seats
from tuner.database.store import Database
from tuner.errors import InputError, MachineFault


def _connect(path: Path | str) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=60, isolation_level=None))


def check(path: Path) -> None:
    """Refuses a file that is not ours to write, and leaves it as it is."""
    if not path.exists():
        return
    try:
        with _connect(path) as sql:
            application, version, objects, programs = sql.execute(
                "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),"
                " (SELECT count(*) FROM sqlite_master WHERE type IN ('view', 'trigger') AND tbl_name IN"
                " ('records', 'trials', 'withdrawn', 'decisions', 'running'))"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a tuning database ({error}). Give --db another file.") from None
    if (application != schema.APPLICATION_ID and objects) or (programs and version <= schema.FORMAT):
        raise InputError(f"{path} is another program's database. Give --db another file.")
    if version > schema.FORMAT:
        raise InputError(f"{path} has format {version}, and this tuner reads up to {schema.FORMAT}. Upgrade the tuner.")


@contextmanager
def opened(path: Path, system: bool = True) -> Iterator[Database]:
    check(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    seats = Seats(path)
    with _reporting(path), _connect(path) as sql:
        if sql.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            # SQLite does not wait for another process that is changing the journal mode too.
            with FileLock(seats.folder / "set-up"):
                sql.execute("PRAGMA journal_mode = WAL")
        schema.migrate(sql)
        sql.execute("PRAGMA synchronous = FULL")
        # In KiB. A large import would write its indices' pages out again and again.
        sql.execute("PRAGMA cache_size = -131072")
        with closing(Database(sql, seats, system)) as database:
            yield database


@contextmanager
def reading(path: Path) -> Iterator[Database]:
    """Leaves the file as it is, in an older format too. One that does not exist reads as empty."""
    check(path)
    with _reporting(path), _connect(path if path.exists() else ":memory:") as sql, _connect(":memory:") as copy:
        if outdated := schema.version(sql) < schema.FORMAT:
            sql.backup(copy)
            schema.migrate(copy)
        current = copy if outdated else sql
        current.execute("PRAGMA query_only = ON")
        yield Database(current, Seats(path))


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise MachineFault(f"The database {path} failed: {error}. What was written before is kept.") from None
