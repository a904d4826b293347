"""An Optuna study of one problem and solver, which proposes only legal configs, and each only once."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.search import surrogate
from tuner.search.grid import Grid
from tuner.solvers import Config

optuna.logging.set_verbosity(optuna.logging.ERROR)

_MIN_TO_MODEL = 8
_MAX_MODELLED = 256
_RANDOM_CANDIDATES = 1500
_LEADERS = 6


class GridSurrogateSampler(optuna.samplers.BaseSampler):
    """Optuna's own samplers know no constraints and repeat themselves, which wastes most of their proposals."""

    def __init__(self, grid: Grid, seed: int | None) -> None:
        self._grid = grid
        self._rng = np.random.default_rng(seed)
        self._batch: list[int] = []
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in grid.parameters.items()
        }

    def plan(self, costs: dict[int, float], taken: set[int], count: int) -> int:
        """Chooses the next trials together, so that they differ. Gives how many there are."""
        unseen = np.setdiff1d(self._grid.codes, list(taken), assume_unique=True)
        drawn = self._rng.choice(unseen, min(len(unseen), max(count, _RANDOM_CANDIDATES)), replace=False)
        if len(costs) < _MIN_TO_MODEL or len(unseen) <= count:
            self._batch = drawn[:count].tolist()
            return len(self._batch)

        known = np.array(sorted(costs, key=costs.__getitem__))
        if len(known) > _MAX_MODELLED:
            half = _MAX_MODELLED // 2
            known = np.concatenate([known[:half], self._rng.choice(known[half:], half, replace=False)])
        near = self._neighbours(known[:_LEADERS])
        farther = self._neighbours(near[np.isin(near, self._grid.codes)])
        farther = self._rng.permutation(farther[np.isin(farther, unseen)])[:_RANDOM_CANDIDATES]
        candidates = np.unique(np.concatenate([drawn, near[np.isin(near, unseen)], farther]))
        values = np.array([costs[code] for code in known])
        picks = surrogate.choose(
            self._grid.shape, self._grid.places(known), values, self._grid.places(candidates), count
        )
        self._batch = candidates[picks].tolist()
        return len(self._batch)

    def _neighbours(self, codes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Every config that differs from one of `codes` in one parameter."""
        places, shape = self._grid.places(codes), self._grid.shape
        steps = [
            codes[:, None] + (np.arange(size) - places[:, [axis]]) * math.prod(shape[axis + 1 :])
            for axis, size in enumerate(shape)
        ]
        return np.unique(np.hstack(steps))

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return dict(self._grid.config(self._batch.pop(0)))

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is not a parameter of this grid")


class Study:
    def __init__(self, grid: Grid, first: Iterable[Config] = (), seed: int | None = None) -> None:
        self.grid = grid
        self._first = list(first)
        self._sampler = GridSurrogateSampler(grid, seed)
        self._study = optuna.create_study(sampler=self._sampler)
        self._costs: dict[int, float] = {}
        self._asked: dict[int, optuna.Trial] = {}

    @property
    def measured(self) -> int:
        return len(self._costs)

    def wants(self, config: Config) -> bool:
        code = self.grid.code(config)
        return code is not None and code not in self._costs

    def ask(self, count: int) -> list[Config]:
        """Up to `count` new configs; fewer only when the space runs out."""
        configs: list[Config] = []
        while self._first and len(configs) < count:
            config = self._first.pop(0)
            if self.wants(config) and self.grid.code(config) not in self._asked:
                self._study.enqueue_trial(dict(config))
                configs.append(self._next())
        planned = self._sampler.plan(self._costs, {*self._costs, *self._asked}, count - len(configs))
        return configs + [self._next() for _ in range(planned)]

    def _next(self) -> Config:
        trial = self._study.ask(self._sampler.distributions)
        config = tuple((name, trial.params[name]) for name in self.grid.parameters)
        code = self.grid.code(config)
        assert code is not None
        self._asked[code] = trial
        return config

    def tell(self, config: Config, cost: float | None) -> None:
        """`cost` is None for a config that failed. The config may be one that another study asked for."""
        code = self.grid.code(config)
        if code is None or code in self._costs:
            return
        self._costs[code] = math.inf if cost is None else cost
        state = TrialState.FAIL if cost is None else TrialState.COMPLETE
        if code in self._asked:
            self._study.tell(self._asked.pop(code), cost, state)
        else:
            distributions = self._sampler.distributions
            self._study.add_trial(
                optuna.trial.create_trial(state=state, value=cost, params=dict(config), distributions=distributions)
            )
