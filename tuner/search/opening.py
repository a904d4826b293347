"""The few configs that a quick run tries on a problem."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tuner.core.problem import Problem
from tuner.search.shortlist import Shortlist
from tuner.targets.solvers.solver import Kernel, Solver
from tuner.targets.spaces.grid import Grid
from tuner.targets.spaces.space import Space

T = TypeVar("T")

_COUNT = 6
# For a weight type that no record has, other types' winners are a poor guide, and may all be one solver's.
_COUNT_FOR_A_NEW_KIND, _FROM_OTHER_KINDS = 10, 4


def likeliest(shortlist: Shortlist, space: Space, problem: Problem, grids: Mapping[Solver[Any], Grid]) -> list[Kernel]:
    """What the database suggests, then the space's first configs, then draws that are the same in every run.

    A solver that is slow to compile gets the last two only where nothing is suggested.
    """
    known = shortlist.knows(problem)
    count = _COUNT if known else _COUNT_FOR_A_NEW_KIND
    learnt = shortlist.of(problem, grids, count if known else _FROM_OTHER_KINDS)
    filling = {solver: grid for solver, grid in grids.items() if not (learnt and solver.own_unit)}
    first = (
        [(solver, c) for c in map(solver.config, space.solvers[solver.name].first) if grid.code(c) is not None]
        for solver, grid in filling.items()
    )
    drawn = ([(solver, config) for config in grid.sample(count)] for solver, grid in filling.items())
    choices = dict.fromkeys([*learnt, *_in_turn(first), *_in_turn(drawn)])
    return [solver.kernel(problem, config) for solver, config in list(choices)[:count]]


def turn(kernel: Kernel, rank: int, share: float) -> tuple[bool, bool, float]:
    """Sorts the choices of all problems. `share` is of the model's time."""
    return rank > 0, kernel.solver.own_unit, -share / (1 + rank)


def _in_turn(lists: Iterable[Sequence[T]]) -> list[T]:
    return [item for row in itertools.zip_longest(*lists) for item in row if item is not None]
