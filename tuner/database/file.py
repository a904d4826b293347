"""Opening the database's file, to write or only to read."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from tuner.database import schema
from tuner.database.connection import connected, is_busy
from tuner.database.process_locks import ProcessLocks
from tuner.database.store import Database
from tuner.support import output, paths
from tuner.support.errors import InputError, MachineFault

_NOT_OURS = "is not a tuning database. Give --db another file; `tuner db import` reads an export"
_SMALLEST_PAGE = 512
_CONVERSION_SECONDS = 2


def check(path: Path) -> None:
    """Refuses a file that is not ours to write, and leaves it as it is."""
    if not path.exists():
        return
    # SQLite takes a file of one byte for an empty database.
    if not path.is_file() or 0 < path.stat().st_size < _SMALLEST_PAGE:
        raise InputError(f"{path} {_NOT_OURS}.")
    try:
        with connected(path) as sql:
            application, version, objects, programs = sql.execute(
                "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),"
                " (SELECT count(*) FROM sqlite_master WHERE type IN ('view', 'trigger') AND tbl_name IN"
                " ('records', 'trials', 'withdrawn', 'decisions', 'running'))"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            why = _NOT_OURS
        elif error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT:
            why = "is cut short or damaged. Copy it again, or name another file"
        else:
            why = f"cannot be opened ({error}). Check your rights to it and to its folder"
        raise InputError(f"{path} {why}.") from None
    if (application != schema.APPLICATION_ID and (application or objects)) or (programs and version <= schema.FORMAT):
        raise InputError(f"{path} is another program's database. Name another file.")
    if version > schema.FORMAT:
        raise InputError(f"{path} has format {version}, and this tuner reads up to {schema.FORMAT}. Upgrade the tuner.")


@contextmanager
def opened(path: Path, system: bool = True) -> Iterator[Database]:
    check(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    locks = ProcessLocks(path)
    with _reporting(path):
        _leave_wal(path, locks)
    with _reporting(path), connected(path) as sql:
        # A transaction ends as its journal is deleted, and only this waits until that is on the disk too.
        sql.execute("PRAGMA synchronous = EXTRA")
        # Pages that were written before the commit would lock readers out for all of a large import.
        sql.execute("PRAGMA cache_spill = OFF")
        sql.execute("PRAGMA cache_size = -131072")
        schema.migrate(sql)
        with closing(Database(sql, locks, system)) as database:
            yield database


def _leave_wal(path: Path, locks: ProcessLocks) -> None:
    """WAL needs memory that all users of the file share, which a network file system does not give them.

    SQLite moves the log into the file as it changes the mode. It cannot while another program has the file open, and
    then a later writer does it.
    """
    with connected(path) as sql:
        if sql.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            return
    with FileLock(locks.folder / "set-up"):
        deadline = time.monotonic() + _CONVERSION_SECONDS
        while time.monotonic() < deadline:
            try:
                with closing(sqlite3.connect(path, timeout=0)) as sql:
                    sql.execute("PRAGMA journal_mode = DELETE")
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                time.sleep(0.02)


@contextmanager
def reading(path: Path) -> Iterator[Database]:
    """Leaves the file as it is, in an older format too. One that does not exist reads as empty."""
    check(path)
    with _reporting(path), connected(path if path.exists() else ":memory:") as sql, connected(":memory:") as copy:
        if outdated := schema.version(sql) < schema.FORMAT:
            sql.backup(copy)
            schema.migrate(copy)
        current = copy if outdated else sql
        current.execute("PRAGMA query_only = ON")
        yield Database(current, ProcessLocks(path))


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise MachineFault(f"The database {path} failed: {error}. What was written before is kept.") from None


@contextmanager
def scratch() -> Iterator[Database]:
    """An empty one that is not kept."""
    with output.scratch_folder(paths.cache("kernels")) as folder, opened(folder / "db") as store:
        yield store
