"""Learns from the database which few configs to try on a problem that it has no record for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.core.records import Outcome, Record
from tuner.core.target import Target
from tuner.database.target_store import TargetStore
from tuner.targets.solvers.solver import Solver
from tuner.targets.spaces.grid import Grid

Choice = tuple[Solver[Any], Config]
_Gains = dict[tuple[str, Config], float]

_NEIGHBOURS, _LEADERS = 12, 12
# In doublings, as a solver's distance is.
_OTHER_SIZE_OF_CARD, _OTHER_ARCHITECTURE = 0.5, 1.5
# A config that is the best on a neighbour is only a guess for this problem, so a second one for it still has a use.
_COVERS = 0.8


@dataclass(frozen=True)
class Shortlist:
    store: TargetStore
    _gains: dict[tuple[Target, Problem], _Gains] = field(default_factory=dict)

    def of(self, problem: Problem, grids: Mapping[Solver[Any], Grid], count: int) -> list[Choice]:
        """Each next one adds most to what the list would have gained on the neighbours, the near ones above all.

        So a config that was nearly the best on many goes ahead of one that has won once.
        """
        neighbours = self._neighbours(problem, {solver.name: solver for solver in grids})
        scores: dict[Choice, dict[int, float]] = {}
        for at, (record, _) in enumerate(neighbours):
            for choice, share in self._legal(record, grids):
                own = scores.setdefault(choice, {})
                own[at] = max(own.get(at, 0), share)
        chosen: list[Choice] = []
        open_shares = [weight for _, weight in neighbours]
        while scores and len(chosen) < count:
            best = max(scores, key=lambda choice: sum(open_shares[at] * s**2 for at, s in scores[choice].items()))
            for at, share in scores.pop(best).items():
                open_shares[at] *= 1 - _COVERS * share**2
            chosen.append(best)
        return chosen

    def knows(self, problem: Problem) -> bool:
        """Whether a solver has won on its op and weight type."""
        return any(r.tuned for r in self.store.database.records.of_kind(self.store.target.backend, problem.kind))

    def _neighbours(self, problem: Problem, solvers: Mapping[str, Solver[Any]]) -> list[tuple[Record, float]]:
        """The nearest that one of these solvers has won, on any target of the backend, each with its weight."""
        here = self.store.target

        def distance(record: Record) -> float:
            there = record.target
            away = _OTHER_ARCHITECTURE if there.arch != here.arch else _OTHER_SIZE_OF_CARD * (there != here)
            return away + solvers[record.best.solver].distance(problem, record.problem.tuned_at)

        def won(kind: str) -> list[Record]:
            return [r for r in self.store.database.records.of_kind(here.backend, kind) if r.best.solver in solvers]

        # Other weight types are a poorer guide than any shape of this one, and a better one than nothing.
        known = won(problem.kind) or won(f"{problem.op}-*")
        return [(record, 2 ** -distance(record)) for record in sorted(known, key=distance)[:_NEIGHBOURS]]

    def _legal(self, record: Record, grids: Mapping[Solver[Any], Grid]) -> Iterator[tuple[Choice, float]]:
        solvers = {solver.name: solver for solver in grids}
        for (name, config), share in self._shares(record).items():
            if name not in solvers:
                continue
            grid = grids[solver := solvers[name]]
            if grid.code(config) is not None:
                yield (solver, config), share
            elif (name, config) == record.best.choice and (near := _nearest_legal(config, grid)):
                yield (solver, near), _COVERS

    def _shares(self, record: Record) -> _Gains:
        """Of the record's gain, what each of the best configs has shown there. It may come without its trials."""
        if record.slot not in self._gains:
            trials = self.store.database.trials.of(record.target, record.provenance, record.problem.tuned_at)
            costs = {(t.solver, t.config): t.result.cost or 1 for t in trials if t.result.outcome == Outcome.OK}
            costs |= {entry.choice: entry.time_us / record.stock.time_us for entry in record.entries}
            saved = max(1 - costs[record.best.choice], 1e-9)
            leaders = sorted((choice for choice in costs if costs[choice] < 1), key=costs.__getitem__)[:_LEADERS]
            others = {choice: min((1 - costs[choice]) / saved, 0.99) for choice in leaders}
            self._gains[record.slot] = others | {record.best.choice: 1}
        return self._gains[record.slot]


def _nearest_legal(config: Config, grid: Grid) -> Config | None:
    """With one parameter changed, as little as will do."""
    values = dict(config)
    steps = sorted(
        ((max(value, values[name]) + 1) / (min(value, values[name]) + 1), name, value)
        for name, allowed in grid.parameters.items()
        for value in allowed
        if name in values
    )
    changed = (tuple((values | {name: value}).items()) for _, name, value in steps)
    return next((one for one in changed if grid.code(one) is not None), None)
