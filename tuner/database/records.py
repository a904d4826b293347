"""The table of records: the user's, over those that ship in the package, without what is withdrawn."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tuner.core.problem import Problem
from tuner.core.records import Record, Replay, Withdrawal
from tuner.core.target import Target
from tuner.database import schema, shipped
from tuner.database.exports import validity
from tuner.database.exports.contents import MALFORMED, Fault, barred
from tuner.database.notes import WithdrawalTable
from tuner.database.rows import from_row, to_row
from tuner.database.sql import Sql, undamaged

_RECORD = "target, problem, entries, provenance, replay"
_SLOT = "(target, series, size) = (?, ?, ?)"


@dataclass(frozen=True)
class RecordTable:
    sql: Sql
    withdrawals: WithdrawalTable
    system: bool

    def put(self, *records: Record) -> None:
        """Into the user's layer. Each replaces the record that was tuned at the same size, whatever its range."""
        with self.sql.transaction():
            self.sql.connection.executemany(
                f"INSERT OR REPLACE INTO records ({_RECORD}, kind, series, size, change) VALUES ({', '.join('?' * 9)})",
                ((*to_row(r), r.replay.value, *schema.filed_under(r.problem), self.sql.change) for r in records),
            )

    def set_replay(self, record: Record, replay: Replay) -> None:
        """For a record as it is served. It stays the work of the import that brought it, and is undone with that."""
        with self.sql.transaction():
            rows = self.sql.rows(f"SELECT change FROM records WHERE {_SLOT}", _slot(*record.slot))
            self.put(dataclasses.replace(self._with_withdrawn(record), replay=replay))
            for (change,) in rows:
                self.sql.execute(f"UPDATE records SET change = ? WHERE {_SLOT}", (change, *_slot(*record.slot)))

    def restore(self, withdrawal: Withdrawal) -> None:
        """The config is no longer barred, and serves again only once a run has verified it."""
        with self.sql.transaction():
            if served := self.get(*withdrawal.slot):
                self.put(self._with_withdrawn(served).reopen())
            self.withdrawals.remove(withdrawal)

    def get(self, target: Target, problem: Problem) -> Record | None:
        """The one that was tuned at this problem's largest size."""
        found = self._stored(target, problem)
        return found and found.without(self.withdrawals.of(target, problem))

    def covering(self, target: Target, problem: Problem) -> Record | None:
        """The one whose range holds this problem's. As in a tuned build, the one tuned nearest wins."""
        own = self._own("(target, series) = (?, ?)", str(target), problem.series)
        system = (r for r in self._shipped.values() if r.problem.series == problem.series and r.target == target)
        low, high = problem.sizes.start, problem.sizes.stop - 1
        for size in sorted({r.problem.sizes[-1] for r in (*own, *system)}):
            if size >= high and (found := self.get(target, problem.at(size))) and found.problem.sizes[0] <= low:
                return found
        return None

    def of_kind(self, backend: str, kind: str) -> list[Record]:
        """On any target of the backend. The kind may be a pattern."""
        own = self._own("target GLOB ? AND kind GLOB ?", f"{backend}-*", kind)
        system = (
            r for r in self._shipped.values() if r.target.backend == backend and fnmatchcase(r.problem.kind, kind)
        )
        return self._served([*system, *own])

    def all(self, target: Target | None = None, system: bool = True) -> list[Record]:
        under = [record for record in self._shipped.values() if system and target in (None, record.target)]
        return self._served([*under, *self._own("target GLOB ?", str(target or "*"))])

    def readable(self, system: bool) -> tuple[list[Record], list[Fault]]:
        """Like `all`, but a damaged one is listed instead of being an error."""
        records, faults = list(self._shipped.values()) if system else [], []
        for row in self.sql.rows(f"SELECT {_RECORD} FROM records"):
            try:
                records.append(validity.well_formed(from_row(*row)))
            except MALFORMED as error:
                faults.append(Fault(f"{row[0]} {row[1]}", f"it is damaged: {error}"))
        return self._served(records), faults

    def remove_damaged(self) -> None:
        """Those that `readable` lists as faults."""
        with self.sql.transaction():
            for rowid, *row in self.sql.rows(f"SELECT rowid, {_RECORD} FROM records"):
                try:
                    validity.well_formed(from_row(*row))
                except MALFORMED:
                    self.sql.execute("DELETE FROM records WHERE rowid = ?", (rowid,))

    @property
    def _shipped(self) -> Mapping[tuple[Target, Problem], Record]:
        return shipped.records() if self.system else {}

    def _stored(self, target: Target, problem: Problem) -> Record | None:
        return next(self._own(_SLOT, *_slot(target, problem)), None) or self._shipped.get((target, problem.tuned_at))

    def _own(self, where: str, *values: object) -> Iterator[Record]:
        for row in self.sql.rows(f"SELECT {_RECORD} FROM records WHERE {where}", values):
            with undamaged(f"the record {row[0]} {row[1]}"):
                record = validity.well_formed(from_row(*row))
            yield record

    def _served(self, layered: Iterable[Record]) -> list[Record]:
        """A later record hides an earlier one for the same problem, and withdrawn entries are taken out."""
        withdrawn = barred(self.withdrawals.all())
        top = {record.slot: record for record in layered}
        return [record.without(withdrawn[key]) if key in withdrawn else record for key, record in top.items()]

    def _with_withdrawn(self, served: Record) -> Record:
        """The entries that withdrawals hide stay in the row as runners-up, for the day that one is undone."""
        hidden = [
            dataclasses.replace(entry, evidence={"accepted": False})
            for entry in (self._stored(*served.slot) or served).entries
            if entry.solver not in {shown.solver for shown in served.entries}
        ]
        others = sorted([*served.entries[1:], *hidden], key=lambda entry: entry.time_us)
        return dataclasses.replace(served, entries=(served.best, *others)) if hidden else served


def _slot(target: Target, problem: Problem) -> tuple[str, str, int]:
    return str(target), problem.series, problem.sizes[-1]
