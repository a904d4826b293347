"""Diagnoses that steer the search. Each decision goes into the database with its reason."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.config import STOCK
from tuner.core.records import Trial
from tuner.database.target_store import TargetStore
from tuner.search.solver_search import SolverSearch

_NEAR_THE_LIMIT = 0.9
_TRIALS_AT_THE_LIMIT = 24
# Of the compute units. A grid that leaves only a few of them idle is often the best that divides the rows evenly.
_STARVED_BELOW = 0.75
_WIDER_TRIALS = 12


@dataclass(frozen=True)
class Steering:
    store: TargetStore
    bandwidth: float | None
    warp_size: int

    def expected_gain(self, search: SolverSearch) -> float:
        """The share of the model's time that this problem could still give up."""
        return (
            search.job.weight
            * search.job.share
            * search.best
            * max(1 - self._share_of_limit(search), 1 - _NEAR_THE_LIMIT)
        )

    def spare_the_saturated(self, searches: Sequence[SolverSearch]) -> None:
        """A problem that is near the bandwidth limit gets few trials, and the others get the rest of them."""
        free = [(search, self._share_of_limit(search)) for search in searches if not search.fixed and search.left]
        for search, reached in free:
            if reached >= _NEAR_THE_LIMIT and search.quota > _TRIALS_AT_THE_LIMIT:
                had, search.quota = search.left, _TRIALS_AT_THE_LIMIT
                reason = f"it reads its weights at {reached:.0%} of the measured bandwidth"
                self.store.note(search.job.problem, "it gets little of the budget", reason)
                others = [other for other, share in free if other.solver is search.solver and share < _NEAR_THE_LIMIT]
                for other in others:
                    other.quota += (had - search.left) // len(others)

    def widen_the_starved(self, searches: Sequence[SolverSearch], traced: Sequence[Trial]) -> None:
        """Where the fastest kernel so far has too few workgroups to fill the device, wider launches go first."""
        units = self.store.target.compute_units
        for search in searches:
            problem, solver = search.job.problem, search.solver
            own = (trial for trial in traced if trial.problem == problem and trial.solver in (STOCK, solver.name))
            leader = next((trial for trial in own if trial.result.cost == search.best), None)
            if not leader or not search.left or not (filling := solver.filling(problem, self.warp_size, units)):
                continue
            longest = max(leader.profile["launches"], key=lambda launch: launch["duration_ns"])
            workgroups = longest["grid_x"] * longest["grid_y"] * longest["grid_z"]
            if workgroups < _STARVED_BELOW * units and self._share_of_limit(search) < _NEAR_THE_LIMIT:
                search.study.prefer(filling, _WIDER_TRIALS)
                reason = f"grid starvation: {leader.solver} launches {workgroups} workgroups on {units} compute units"
                self.store.note(problem, "wider launches and split-k go first", reason)

    def _share_of_limit(self, search: SolverSearch) -> float:
        """How near the best kernel so far is to the time that reading its operands takes. 0 if that is unknown."""
        baseline = search.job.baseline
        # With the neighbour's time, during which a kernel that starts early is already reading.
        own_us = search.best * (baseline.verdict.time_us or 0)
        return baseline.weight_bytes / self.bandwidth * 1e6 / own_us if self.bandwidth and own_us > 0 else 0
