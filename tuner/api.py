"""The Python interface. Results have the fields of the command line's JSON; docs/python.md has examples."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pandas as pd

from tuner import database
from tuner.commands import every_backend
from tuner.commands import run as running
from tuner.commands.db import browse
from tuner.commands.db.selection import existing
from tuner.core.problem import Problem
from tuner.core.target import Target
from tuner.database.exports import document
from tuner.search.limits import FindMode
from tuner.session.options import Options
from tuner.support import duration
from tuner.support.errors import InputError, TunerError, unknown

__all__ = ["Database", "InputError", "TunerError", "open_database", "run"]

_File = str | PathLike[str]
_RECORD_COLUMNS = "target", "key", "solver", "config", "time_us", "stock_us", "layer", "replay"
_TRIAL_COLUMNS = (
    *("target", "key", "kernel_source", "compiler", "solver", "config"),
    *("outcome", "detail", "time_us", "stock_us", "workspace_bytes", "resources", "profile"),
)


def run(
    model: _File | None = None,
    *,
    arch: str | None = None,
    backend: str | None = None,
    device: int | None = None,
    llama_cpp: _File | None = None,
    bundle: _File | None = None,
    space: _File | None = None,
    db: _File | None = None,
    output: _File = "tuned",
    batch: Sequence[int] = (),
    trials: int | None = None,
    budget: str | None = None,
    find_mode: str = "hybrid",
    llama_flags: Sequence[str] = (),
) -> dict[str, Any]:
    """What `tuner run --json` does with the options of the same names."""
    if find_mode not in list(FindMode):
        raise unknown("find mode", find_mode, FindMode)
    if trials is not None and trials < 1:
        raise InputError("trials must be at least 1.")
    options = Options(
        model=None if model is None else fspath(model),
        arch=arch,
        backend=backend,
        device=device,
        llama_cpp=_path(llama_cpp),
        bundle=_path(bundle),
        space=_path(space),
        database=_path(db),
        output=Path(output),
        batches=",".join(map(str, batch)) or None,
        trials=trials,
        budget_seconds=None if budget is None else duration.seconds(budget),
        find_mode=FindMode(find_mode),
        llama_flags=llama_flags,
    )
    return (every_backend.run if backend == every_backend.ALL else running.run)(options).to_json()


class Database:
    """Your records over those that ship in the package. `open_database` gives one."""

    def __init__(self, store: database.Database) -> None:
        self._store = store

    def lookup(self, target: str, key: str) -> dict[str, Any] | None:
        """The record whose range of batch sizes holds the key's, on exactly this target."""
        try:
            wanted = Target.parse(target), Problem.parse(key)
        except ValueError as error:
            raise InputError(f"{error}.") from None
        record = self._store.records.covering(*wanted)
        return browse.record_json(record) if record else None

    def records(self) -> pd.DataFrame:
        return pd.DataFrame(map(browse.record_json, self._store.records.all()), columns=list(_RECORD_COLUMNS))

    def trials(self) -> pd.DataFrame:
        """One row per trial, in the order of measuring, with a column `config.NAME` for each parameter."""
        rows = [document.trial_json(stored) for stored in self._store.trials.all()]
        parameters = pd.DataFrame([row["config"] for row in rows], dtype="Int64").add_prefix("config.")
        return pd.DataFrame(rows, columns=list(_TRIAL_COLUMNS)).join(parameters)


@contextmanager
def open_database(path: _File | None = None) -> Iterator[Database]:
    """Only to read, so it may be used while a run writes. The default is the command line's."""
    with database.reading(existing(_path(path))) as store:
        yield Database(store)


def _path(file: _File | None) -> Path | None:
    return None if file is None else Path(file)
