"""The tuning database: SQLite, one transaction per result. docs/database.md describes the format."""

from tuner.database.file import check, opened, reading, scratch
from tuner.database.schema import FORMAT
from tuner.database.store import Database

__all__ = ["FORMAT", "Database", "check", "opened", "reading", "scratch"]
