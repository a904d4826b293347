"""Out of a database into files, and from any of those back into memory."""

import dataclasses
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any

from tuner import database
from tuner.curate.selection import Selection, existing
from tuner.errors import InputError, TunerError
from tuner.exports import document, files, pair, sheet, validity
from tuner.exports.contents import MALFORMED, Contents, Fault, warnings
from tuner.problem import Target
from tuner.records import Record, Replay

_SINGLE_FILES = ".json", ".csv"


class Compression(StrEnum):
    BZ2 = "bz2"
    GZ = "gz"


@contextmanager
def in_bulk() -> Iterator[None]:
    """Records hold no cycles, and the collector would go through all of them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def load(path: Path) -> Contents:
    """An export in any form, or another database. Nothing in it is trusted, so only what is valid is kept."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        if (found := pair.read_folder(path)) == Contents():
            raise InputError(f"{path} holds no llama.cpp problems: it has no *{pair.FIND} with records.")
        return found
    if _suffix(path) in _SINGLE_FILES:
        return sheet.read(path) if _suffix(path) == ".csv" else document.read(path)
    if _suffix(path) == ".txt":
        return pair.read(path)
    if not is_database(path):
        raise InputError(f"{path} is neither a database nor an export (*{pair.FIND}, *.json, *.csv, or a folder).")
    files.check_size(path, path.stat().st_size)
    return _shareable(path, Selection(), system=False, evidence=True)


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


@in_bulk()
def export(
    db: Path | None, output: Path, selection: Selection, system: bool = False, compression: Compression | None = None
) -> dict[str, Any]:
    """The name of `output` gives the form."""
    suffix = _suffix(output)
    single = suffix in _SINGLE_FILES
    if (output.is_dir() if single else output.is_file() or suffix == ".txt") or is_database(output):
        raise InputError(f"{output} cannot take the export. Give -o a folder, or a file named *.json or *.csv.")
    contents = _shareable(existing(db), selection, system, evidence=suffix == ".json")
    if not (contents.records or contents.withdrawals or contents.trials):
        raise TunerError(" ".join(["There is no record to export.", *warnings(contents.faults)]))
    texts = {}
    if single:
        contents.records.sort(key=lambda record: (str(record.target), record.problem.key))
        texts[output] = sheet.text(contents) if suffix == ".csv" else document.text(contents)
    else:
        records: dict[Target, list[Record]] = {w.target: [] for w in contents.withdrawals}
        for record in contents.records:
            records.setdefault(record.target, []).append(record)
        for target in sorted(records, key=str):
            halves = pair.texts(records[target], (w for w in contents.withdrawals if w.target == target))
            texts |= {
                output / f"{target}{kind}": half for kind, half in zip((pair.FIND, pair.PERF), halves, strict=True)
            }
    if compression:
        texts = {path.with_name(f"{files.plain_name(path)}.{compression}"): text for path, text in texts.items()}
    for path, text in texts.items():
        files.check_size(path, len(text))
    for path, text in texts.items():
        files.write(path, text)
    counts = {"records": len(contents.records), "withdrawn": len(contents.withdrawals), "trials": len(contents.trials)}
    return {"files": list(map(str, texts)), **counts, "warnings": warnings(contents.faults)}


def _suffix(path: Path) -> str:
    return Path(files.plain_name(path)).suffix.lower()


def _shareable(path: Path, selection: Selection, system: bool, evidence: bool) -> Contents:
    with database.reading(path) as db:
        stored = db.contents(system)
        if evidence:
            stored = dataclasses.replace(stored, trials=db.all_trials(), decisions=db.all_decisions())
    stored = selection.of(stored)
    found = Contents(faults=stored.faults)
    parts: list[tuple[Callable[[Any], object], list[Any], list[Any]]] = [
        (_not_known_to_be_bad, stored.records, found.records),
        (validity.note, stored.withdrawals, found.withdrawals),
        (validity.trial, stored.trials, found.trials),
        (validity.note, stored.decisions, found.decisions),
    ]
    for check, items, kept in parts:
        for item in items:
            try:
                kept.append(check(item))
            except MALFORMED as error:
                found.faults.append(Fault(f"{item.target} {getattr(item, 'trial', item).problem.key}", str(error)))
    return found


def _not_known_to_be_bad(record: Record) -> Record:
    if record.replay == Replay.FAILED:
        raise ValueError("it failed its replay; `tuner db verify --drop` withdraws it")
    return validity.with_valid_configs(record)
