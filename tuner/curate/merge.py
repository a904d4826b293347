"""Taking in another machine's records: as they are (import), or weighed against ours (merge)."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

from tuner import database, paths
from tuner.curate import transfer
from tuner.curate.selection import Selection
from tuner.errors import InputError
from tuner.exports import validity
from tuner.exports.contents import Contents, barred, warnings
from tuner.exports.document import entry_json, key_json, withdrawal_json
from tuner.records import Entry, Layer, Record, Replay


class Policy(Enum):
    """For a problem that both sides have a record of."""

    KEEP = auto()
    REPLACE = auto()
    MERGE = auto()


@transfer.in_bulk()
def take_in(db: Path | None, sources: Sequence[Path], selection: Selection, policy: Policy) -> dict[str, Any]:
    """Everything is read before anything is written, and then written in one transaction."""
    path = db or paths.default_database()
    database.check(path)
    theirs = sum(map(transfer.load, sources), Contents())
    if not (theirs.records or theirs.withdrawals or theirs.trials):
        raise InputError(" ".join(["There is no valid record to take in.", *warnings(theirs.faults)]))
    with database.opened(path) as store, store.transaction():
        return _take(store, selection.of(theirs), policy) | {"warnings": warnings(theirs.faults)}


def _take(store: database.Database, theirs: Contents, policy: Policy) -> dict[str, Any]:
    known = {(w.slot, w.choice): w for w in store.withdrawals()}
    news = {(w.slot, w.choice): w for w in theirs.withdrawals if (w.slot, w.choice) not in known}
    for w in news.values():
        store.withdraw(w.target, w.problem, w.solver, w.config, w.reason)
    known |= news
    dropped = barred(known.values())
    ours = {record.slot: record for record in store.contents(system=policy == Policy.MERGE).records}

    counts = Counter(added=0, updated=0, unchanged=0)
    written, conflicts, refused = {}, [], []
    for other in theirs.records:
        slot = other.slot
        if choices := dropped.get(slot):
            refused += [known[slot, entry.choice] for entry in other.entries if entry.choice in choices]
            other = other.without(choices)
        if other.replay != Replay.PENDING:
            other = dataclasses.replace(other, replay=Replay.PENDING)
        result = other
        if mine := ours.get(slot):
            result, why = _resolved(store, mine, other, policy)
            if why:
                sides = {"ours": entry_json(mine.best), "theirs": entry_json(other.best)}
                serving = "ours" if result.best.choice == mine.best.choice and policy != Policy.REPLACE else "theirs"
                conflicts.append(key_json(mine.target, mine.problem) | sides | {"kept": serving, "reason": why})
        counts["unchanged" if result is mine else "updated" if mine else "added"] += 1
        if result is not mine:
            written[slot] = ours[slot] = result
    store.put(*written.values())
    for decided in theirs.decisions:
        store.add_decision(decided.target, decided.problem, decided.decision, decided.reason)
    return {
        **counts,
        "trials": store.add_missing_trials(theirs.trials),
        "conflicts": conflicts,
        "withdrawn": [withdrawal_json(w) for w in news.values()],
        "refused": [withdrawal_json(w) for w in refused],
    }


def _resolved(store: database.Database, mine: Record, other: Record, policy: Policy) -> tuple[Record, str | None]:
    """The record to keep and, if the two are in conflict, why it is that one."""
    if (mine.problem, mine.entries, mine.provenance) == (other.problem, other.entries, other.provenance):
        return mine, None
    if policy == Policy.REPLACE:
        return other, "--replace was given"
    if policy == Policy.KEEP:
        return mine, "an import overwrites nothing; use `tuner db merge`, or --replace"
    if mine.provenance.kernel_source != other.provenance.kernel_source:
        return mine, "other kernel sources, so the times do not compare; `tuner db import --replace` takes theirs"
    bad = store.refuted(mine) | ({mine.best.choice} if mine.replay == Replay.FAILED else set())
    sound = mine.without(bad)
    result = merged(sound, other.without(bad))
    result = mine if result is sound else result
    if other.best.choice in bad:
        return result, "theirs has failed here"
    if other.best.choice == mine.best.choice:
        return result, None
    scaled = other.best.time_us * mine.stock.time_us / other.stock.time_us
    return result, f"ours takes {mine.best.time_us:.4g} us, and theirs {scaled:.4g} us when scaled by stock's time"


def merged(mine: Record, other: Record) -> Record:
    """Each solver's faster config, on our machine's scale. It is `mine` itself if `other` has nothing to add."""
    scale = mine.stock.time_us / other.stock.time_us
    own = {entry.solver: entry for entry in mine.entries}
    scaled = (dataclasses.replace(entry, time_us=entry.time_us * scale) for entry in other.entries)
    taken = {
        entry.solver: entry
        for entry in scaled
        if validity.is_time(entry.time_us)
        and (not (rival := own.get(entry.solver)) or (rival.config != entry.config and _rank(entry) < _rank(rival)))
    }
    if not taken:
        return mine
    best = min(mine.best, *taken.values(), key=_rank)
    rest = sorted((entry for entry in (own | taken).values() if entry is not best), key=lambda entry: entry.time_us)
    if best is mine.best:
        return dataclasses.replace(mine, entries=(best, *rest), layer=Layer.USER)
    # A range of batch sizes was measured for the serving config alone.
    problem = other.problem if best.solver == other.best.solver else other.problem.tuned_at
    return Record(mine.target, problem, (best, *rest), other.provenance, Replay.PENDING)


def _rank(entry: Entry) -> tuple[bool, float]:
    return not entry.accepted, entry.time_us
