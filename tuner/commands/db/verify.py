"""Whether a database can be trusted: the static check, then the replay."""

import dataclasses
from functools import cache
from pathlib import Path
from typing import Any

from tuner import database
from tuner.build import bundle
from tuner.build.own_code import OwnCode
from tuner.commands.db import replay, transfer
from tuner.commands.db.selection import Selection, existing
from tuner.core.records import Outcome, Record, Withdrawal
from tuner.database.exports import validity
from tuner.database.exports.contents import Contents, Fault
from tuner.database.exports.document import key_json, withdrawal_json
from tuner.llamacpp.source import default
from tuner.llamacpp.source.tree import Tree
from tuner.session.options import Options
from tuner.support.errors import InputError
from tuner.targets.backends.registry import BACKENDS


@dataclasses.dataclass
class _Findings:
    faults: list[Fault]
    blamed: list[Withdrawal] = dataclasses.field(default_factory=list)
    stale: list[Record] = dataclasses.field(default_factory=list)
    sound: list[Record] = dataclasses.field(default_factory=list)
    """Tuned, valid, and such that this llama.cpp can run them."""


def verify(
    options: Options, export: Path | None, selection: Selection, system: bool, static_only: bool, drop: bool
) -> dict[str, Any]:
    """An export gets the static check only."""
    if export and (drop or options.database):
        raise InputError("An export is only read, so --db and --drop do not go with it. Import it first.")
    path = existing(options.database)
    with transfer.in_bulk():
        if export:
            stored = transfer.load(export)
        else:
            with database.reading(path) as store:
                stored = store.contents(system)
        contents = selection.of(stored)
    tree = _tree(options)
    found = _static(contents, tree)

    replayed = []
    if found.sound and not (export or static_only):
        device = options.chosen()[0]
        if here := [record for record in found.sound if replay.may_be(record.target, device)]:
            with database.opened(path) as store:
                replayed = list(replay.replay(store, options, here))
    for record, verdict in replayed:
        if verdict.outcome not in (Outcome.OK, Outcome.QUARANTINED):
            found.blamed.append(Withdrawal(*record.slot, *record.best.choice, verdict.detail))
    notes = selection.unmatched(stored.records)
    if any(record.problem.lacking_in(tree) for record in contents.records if record.tuned):
        notes.append(f"The llama.cpp was {tree.root}. --llama-cpp names another; what has run here is not dropped.")
    if drop and (found.blamed or contents.faults):
        with database.opened(path) as store, store.undoable("verify --drop"):
            spared = {r.slot for r in contents.records if r.problem.lacking_in(tree) and _has_run(store, r)}
            found.blamed = [w for w in found.blamed if w.slot not in spared]
            store.records.remove_damaged()
            for w in found.blamed:
                store.withdrawals.add(*w.slot, *w.choice, w.reason)
    return {
        "ok": not found.faults and all(verdict.outcome == Outcome.OK for _, verdict in replayed),
        "checked": len(contents.records),
        "faults": [dataclasses.asdict(fault) for fault in found.faults],
        "stale": [key_json(record.target, record.problem) for record in found.stale],
        "replayed": [
            key_json(r.target, r.problem) | {"solver": r.best.solver, "outcome": v.outcome.value, "detail": v.detail}
            for r, v in replayed
        ],
        "not_replayed": sum(record.tuned for record in contents.records) - len(replayed),
        "withdrawn": [withdrawal_json(w) for w in found.blamed if drop],
        "removed": [fault.where for fault in contents.faults if drop],
        "warnings": notes,
    }


def _has_run(store: database.Database, record: Record) -> bool:
    """Then its type and activation exist in some llama.cpp of the user's, if not in the one at hand."""
    return record.verified and bool(store.trials.of(record.target, record.provenance, record.problem.tuned_at))


def _tree(options: Options) -> Tree:
    if options.bundle:
        return bundle.unpack(options.bundle, options.chosen()[0].arch).sdk
    return default.tree(options.llama_cpp)


def _static(contents: Contents, tree: Tree) -> _Findings:
    code_of = cache(lambda backend: OwnCode(tree, BACKENDS[backend]))
    found = _Findings(list(contents.faults))
    for record in contents.records:
        if code_of(record.target.backend).stale(record):
            found.stale.append(record)
        faults = {entry.choice: why for entry in record.entries if (why := validity.entry_fault(record, entry, tree))}
        for choice, why in faults.items():
            found.faults.append(Fault(f"{record.target} {record.problem.key}", why))
            found.blamed.append(Withdrawal(*record.slot, *choice, why))
        valid = record.tuned and record.best.choice not in faults
        if valid and validity.solver_of(record.target, *record.best.choice).serves(record.problem, tree):
            found.sound.append(record)
    return found
