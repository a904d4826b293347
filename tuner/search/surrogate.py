"""A Gaussian process over a grid of configs, which says where to look next."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

_FIT_STEPS = 10
_PRIOR_WEIGHT = 1.5
"""Of all parameters together: configs that differ in every one still have a correlation of about exp(-1.5)."""
_PRIOR_NOISE = 0.03
_TINY = 1e-9


class Surrogate:
    """Two configs are alike as far as their values are, in each of the ways that `_traits` lists."""

    def __init__(self, parameters: Iterable[Sequence[int]]) -> None:
        varied = {axis: _traits(np.array(values)) for axis, values in enumerate(parameters) if len(values) > 1}
        self._traits = [(axis, trait) for axis, traits in varied.items() for trait, _ in traits]
        shares = [share / len(varied) for traits in varied.values() for _, share in traits]
        self._prior = np.log([*(_PRIOR_WEIGHT * share for share in shares), _PRIOR_NOISE])
        self._logs = self._prior

    def fit(self, known: Places, costs: Floats) -> None:
        """Learns how much each trait matters, and the noise, by maximum a posteriori."""
        scores, count = _scores(costs), len(costs)
        apart = np.stack([_apart(trait[known[:, at]], trait[known[:, at]]).ravel() for at, trait in self._traits])

        def loss(logs: Floats) -> tuple[float, Floats]:
            weights, noise = np.exp(logs[:-1]), np.exp(logs[-1])
            kernel = np.exp(-weights @ apart).reshape(count, count)
            whiten = _whitening(kernel, noise)
            _, residuals, scale = _level(whiten, scores)
            fitted = whiten.T @ residuals
            slope = (whiten.T @ whiten - np.outer(fitted, fitted) / scale) / 2
            gradient = np.append(-weights * (apart @ (slope * kernel).ravel()), noise * np.trace(slope))
            value = count * np.log(scale) / 2 - np.log(np.diag(whiten)).sum()
            return value + ((logs - self._prior) ** 2).sum() / 2, gradient + logs - self._prior

        bounds, options = [(-8, 2)] * len(self._prior), {"maxiter": _FIT_STEPS, "ftol": 1e-3}
        self._logs = optimize.minimize(loss, self._logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x

    def choose(self, known: Places, costs: Floats, pending: Places, candidates: Places, count: int) -> list[int]:
        """The candidates with the highest expected improvement, if the pending and chosen ones turn out as expected."""
        scores, noise, points = _scores(costs), np.exp(self._logs[-1]), np.vstack([pending, candidates])
        whiten = _whitening(self._similarity(known, known), noise)
        level, residuals, scale = _level(whiten, scores)
        steps = len(pending) + min(count, len(candidates))
        explained = np.vstack([whiten @ self._similarity(points, known).T, np.zeros((steps, len(points)))])
        mean = level + residuals @ explained[: len(known)]
        variance = 1 - np.einsum("ij,ij->j", explained, explained)

        best = scores.min()
        chosen: list[int] = []
        for step in range(steps):
            gain = _expected_improvement(best - mean, np.sqrt(scale * np.maximum(variance, _TINY)))
            gain[chosen] = -1
            chosen.append(pick := step if step < len(pending) else int(gain.argmax()))
            covariance = self._similarity(points, points[[pick]])[:, 0] - explained[:, pick] @ explained
            row = explained[len(known) + step] = covariance / np.sqrt(max(variance[pick], 0) + noise)
            variance -= row**2
            best = min(best, mean[pick])
        return [pick - len(pending) for pick in chosen[len(pending) :]]

    def _similarity(self, many: Places, few: Places) -> Floats:
        by_value: dict[int, Floats] = {}
        for (axis, trait), weight in zip(self._traits, np.exp(self._logs[:-1]), strict=True):
            by_value[axis] = by_value.get(axis, 0) + weight * _apart(trait, trait[few[:, axis]])
        total = np.zeros((len(many), len(few)))
        for axis, table in by_value.items():
            total -= table[many[:, axis]]
        return np.exp(total, out=total)


def _traits(values: NDArray[np.int64]) -> list[tuple[Floats, float]]:
    """The ways in which a parameter's values can be alike: for each, a number per value and a prior weight."""
    order = np.arange(len(values), dtype=float)
    if len(values) == 2:
        return [(order, 1)]
    # Sizes that are near behave alike, but a kernel can change character between any two.
    size = (_unit(order) + _unit(np.log(values - min(values.min() - 1, 0)))) / 2
    traits = [(size, 0.5), (order, 0.5)]
    # Warps, cache lines and banks come in powers of two, so 64 can be more like 128 than like 72.
    positive = np.maximum(values, 1)
    alignment = positive & -positive
    if len(values) > 3 and (alignment < positive).any():
        traits += [(_unit(np.log2(alignment)), 0.25), ((alignment == positive).astype(float), 0.25)]
    return traits


def _unit(values: Floats) -> Floats:
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


def _apart(a: Floats, b: Floats) -> Floats:
    return np.minimum(np.abs(a[:, None] - b), 1)


def _scores(costs: Floats) -> Floats:
    """Half rank, which no outlier bends, and half speed, which shows how far ahead a leader is. Lower is better."""
    ordered = np.sort(costs)
    ranks = (np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right")) / (2 * len(costs))
    # A failure, which costs infinity, counts as the slowest success.
    speeds = 1 / costs
    speeds = np.maximum(speeds, speeds.min(where=speeds > 0, initial=speeds.max()))
    return np.asarray((special.ndtri(ranks) - (speeds - speeds.mean()) / (speeds.std() or 1)) / 2)


def _whitening(kernel: Floats, noise: float) -> Floats:
    """The inverse of the covariance's Cholesky factor."""
    factor = linalg.cholesky(kernel + noise * np.eye(len(kernel)), lower=True, check_finite=False)
    return np.asarray(linalg.lapack.dtrtri(factor, lower=True)[0])


def _level(whiten: Floats, scores: Floats) -> tuple[float, Floats, float]:
    """The mean, whitened residuals and variance. Trials crowd round good configs, so a plain mean is too hopeful."""
    ones, white = whiten.sum(axis=1), whiten @ scores
    level = float(ones @ white / (ones @ ones))
    residuals = white - level * ones
    return level, residuals, float(np.mean(residuals**2)) + _TINY


def _expected_improvement(lead: Floats, spread: Floats) -> Floats:
    z = lead / spread
    return np.asarray(lead * special.ndtr(z) + spread * np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
