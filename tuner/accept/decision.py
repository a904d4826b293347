"""What the acceptance rule has decided so far. It serves from the database only once its build has passed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tuner.core.problem import Problem
from tuner.core.records import Record, Trial
from tuner.database.target_store import TargetStore


@dataclass(frozen=True)
class Decision:
    records: list[Record]
    """One for each problem that could be measured, in the workload's order."""
    withdrawn: list[tuple[Record, str]]
    finalists: Sequence[Trial] = ()
    """Each searched problem's first finalist, and the config that serves it if that is another."""
    postponed: Sequence[Problem] = ()
    """Those whose finalists there was no time to confirm. Their records are as they were."""

    @property
    def by_problem(self) -> dict[Problem, Record]:
        return {record.problem.tuned_at: record for record in self.records}

    def then(self, later: "Decision") -> "Decision":
        """With another model's, which has the last word on the problems that they share."""
        records = list((self.by_problem | later.by_problem).values())
        finalists, postponed = [*self.finalists, *later.finalists], [*self.postponed, *later.postponed]
        return Decision(records, self.withdrawn + later.withdrawn, finalists, postponed)

    def about(self, problems: Collection[Problem]) -> "Decision":
        return Decision(
            [record for record in self.records if record.problem.tuned_at in problems],
            [(record, reason) for record, reason in self.withdrawn if record.problem.tuned_at in problems],
            [trial for trial in self.finalists if trial.problem in problems],
            [problem for problem in self.postponed if problem in problems],
        )

    def put_into(self, store: TargetStore) -> None:
        store.put(*(record for record in self.records if record != store.current_record(record.problem)))


def standing(store: TargetStore, problem: Problem, pending: Mapping[Problem, Record]) -> Record | None:
    """The record that an earlier model of this campaign decided on, or else the database's."""
    record = pending.get(problem)
    if record and record.best.choice not in store.withdrawn(problem):
        return record
    return store.current_record(problem)
