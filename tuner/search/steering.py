"""Diagnoses that steer the search. Each decision goes into the database with its reason."""

from collections.abc import Sequence
from dataclasses import dataclass

from profiler import stalls
from tuner.core.config import STOCK
from tuner.core.records import Trial
from tuner.database.target_store import TargetStore
from tuner.measure.profiles import Stall, longest_launch
from tuner.search.solver_search import SolverSearch

_NEAR_THE_LIMIT = 0.9
_TRIALS_AT_THE_LIMIT = 24
# Of the compute units. A grid that leaves only a few of them idle is often the best that divides the rows evenly.
_STARVED_BELOW = 0.75
_STEERED_TRIALS = 12
_MOST_EXAMINED = 6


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
            longest = longest_launch(leader)
            workgroups = longest["grid_x"] * longest["grid_y"] * longest["grid_z"]
            if workgroups < _STARVED_BELOW * units and self._share_of_limit(search) < _NEAR_THE_LIMIT:
                search.study.prefer(filling, _STEERED_TRIALS)
                reason = f"grid starvation: {leader.solver} launches {workgroups} workgroups on {units} compute units"
                self.store.note(problem, "wider launches and split-k go first", reason)

    def worth_examining(self, searches: Sequence[SolverSearch]) -> list[Trial]:
        """The traced leaders that have the most to gain, and trials left to do it in. No two share a kernel."""
        found: dict[str, Trial] = {}
        for search in sorted(searches, key=self.expected_gain, reverse=True):
            problem, solver = search.job.problem, search.solver
            if solver.remedies and search.left >= _STEERED_TRIALS and self._share_of_limit(search) < _NEAR_THE_LIMIT:
                rivals = (other.best for other in searches if other.job.problem == problem)
                own = (trial for trial in self.store.trials(problem) if trial.solver == solver.name)
                leader = next((trial for trial in own if trial.result.cost == search.best), None)
                if leader and "launches" in leader.profile and search.best == min(rivals):
                    found.setdefault(longest_launch(leader)["name"], leader)
        return list(found.values())[:_MOST_EXAMINED]

    def relieve_the_stalled(self, searches: Sequence[SolverSearch], stalled: Sequence[tuple[Trial, Stall]]) -> None:
        """Where the fastest kernel so far waits much for one thing, the configs that shorten that wait go first."""
        by_solver = {(search.job.problem, search.solver.name): search for search in searches}
        for leader, stall in stalled:
            search = by_solver[leader.problem, leader.solver]
            if stall.share >= stalls.MUCH and (relief := search.solver.relieving(stall.cause)):
                search.study.prefer(relief, _STEERED_TRIALS)
                remedy = search.solver.remedies[stall.cause].items()
                ways = " and ".join(f"a {'larger' if way > 0 else 'smaller'} {name}" for name, way in remedy)
                reason = (
                    f"{leader.solver} waits for {stall.cause} {stall.share:.0%} of the time, most at {stall.most_at}"
                )
                self.store.note(leader.problem, f"configs with {ways} go first", reason)

    def _share_of_limit(self, search: SolverSearch) -> float:
        """How near the best kernel so far is to the time that reading its operands takes. 0 if that is unknown."""
        baseline = search.job.baseline
        # With the neighbour's time, during which a kernel that starts early is already reading.
        own_us = search.best * (baseline.verdict.time_us or 0)
        return baseline.weight_bytes / self.bandwidth * 1e6 / own_us if self.bandwidth and own_us > 0 else 0
