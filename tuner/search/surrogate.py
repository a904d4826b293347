"""A Gaussian process over a grid of configs, which says where to look next."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

_FIT_STEPS = 15


def choose(shape: tuple[int, ...], known: Places, costs: Floats, candidates: Places, count: int) -> list[int]:
    """The `count` candidates with the highest expected improvement, each given the ones chosen before it."""
    # Only the order of the costs is used, so neither an outlier nor a failure (infinity) bends the fit.
    scores = special.ndtri((costs.argsort(kind="stable").argsort() + 0.5) / len(costs))
    tables = [_distances(size) for size in shape]
    weights, noise = _fit(np.stack([table[np.ix_(at, at)] for table, at in zip(tables, known.T, strict=True)]), scores)

    def similarity(a: Places, b: Places) -> Floats:
        left = np.hstack([weight * table[at] for weight, table, at in zip(weights, tables, a.T, strict=True)])
        right = np.hstack([np.eye(size)[at] for size, at in zip(shape, b.T, strict=True)])
        return np.asarray(np.exp(-left @ right.T))

    factor = linalg.cholesky(similarity(known, known) + noise * np.eye(len(known)), lower=True)
    explained = linalg.solve_triangular(factor, similarity(known, candidates), lower=True)
    mean = explained.T @ linalg.solve_triangular(factor, scores, lower=True)
    variance = 1 - (explained**2).sum(axis=0)

    best = scores.min()
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        spread = np.sqrt(np.maximum(variance, 1e-9))
        z = (best - mean) / spread
        improvement = spread * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        improvement[chosen] = -1
        pick = int(improvement.argmax())
        chosen.append(pick)
        covariance = similarity(candidates[[pick]], candidates)[0] - explained[:, pick] @ explained
        row = covariance / np.sqrt(max(variance[pick], 0) + noise)
        explained = np.vstack([explained, row])
        variance = variance - row**2
    return chosen


def _distances(size: int) -> Floats:
    """Neighbouring values are alike, but a kernel can change character between any two: half order, half identity."""
    steps = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    return np.asarray((steps / max(size - 1, 1) + (steps > 0)) / 2)


def _fit(distances: Floats, scores: Floats) -> tuple[Floats, float]:
    """How much each parameter matters, and the noise, by maximum a posteriori."""
    prior = np.append(np.full(len(distances), np.log(1.5 / len(distances))), np.log(0.03))
    identity = np.eye(len(scores))

    def loss(logs: Floats) -> tuple[float, Floats]:
        weights, noise = np.exp(logs[:-1]), np.exp(logs[-1])
        kernel = np.exp(-np.tensordot(weights, distances, 1))
        factor = linalg.cho_factor(kernel + noise * identity, lower=True)
        inverse = linalg.cho_solve(factor, identity)
        fitted = inverse @ scores
        slope = (inverse - np.outer(fitted, fitted)) / 2
        gradient = np.append(-weights * np.tensordot(distances, slope * kernel, 2), noise * np.trace(slope))
        value = scores @ fitted / 2 + np.log(np.diag(factor[0])).sum() + ((logs - prior) ** 2).sum() / 2
        return value, gradient + logs - prior

    bounds = [(-7, 2)] * len(prior)
    logs = optimize.minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _FIT_STEPS}).x
    return np.exp(logs[:-1]), float(np.exp(logs[-1]))
