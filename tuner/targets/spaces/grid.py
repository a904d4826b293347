"""The legal configs of one problem, as an array."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Config
from tuner.targets.spaces import constraint

Codes = NDArray[np.int64]
"""Configs, each as its place in the full product of the parameters' values."""
Mask = NDArray[np.bool_]

MAX_ENUMERATED = 1_000_000
"""Of more legal configs, only a fixed random sample of this size is listed."""
_MAX_CHECKED = 8 * MAX_ENUMERATED


def among(codes: Codes, rising: Codes) -> Mask:
    """Like `np.isin`, but in a time that hardly depends on how many there are to look through."""
    if not len(rising):
        return np.zeros(len(codes), bool)
    return np.asarray(rising.take(rising.searchsorted(codes), mode="clip") == codes)


@dataclass(frozen=True, eq=False)
class Grid:
    parameters: Mapping[str, Sequence[int]]
    codes: Codes
    """The legal configs, in rising order."""
    rules: Sequence[Mask] | None = None
    """If `codes` is only a sample, each constraint's table. A config outside the sample can then be legal too."""

    @classmethod
    def constrained(
        cls, parameters: Mapping[str, Sequence[int]], constraints: Sequence[str], facts: Mapping[str, int]
    ) -> "Grid":
        """Adds one parameter at a time, so that what a constraint has ruled out is never multiplied further."""
        rules = constraint.tables(constraints, parameters, facts)
        shape = [len(values) for values in parameters.values()]
        rng, codes, sampled = np.random.default_rng(0), np.zeros(1, np.int64), False

        def at_most(count: int) -> Codes:
            nonlocal sampled
            if len(codes) <= count:
                return codes
            sampled = True
            return np.sort(rng.choice(codes, count, replace=False, shuffle=False))

        for axis, size in enumerate(shape):
            codes = at_most(_MAX_CHECKED // size)
            legal = np.ones((len(codes), size), bool)
            for rule in rules:
                named = np.flatnonzero(np.array(rule.shape) > 1)
                if max(named, default=0) == axis:
                    places = {at: codes // math.prod(shape[at + 1 : axis]) % shape[at] for at in named[:-1]}
                    legal &= rule[tuple(places.get(at, 0) for at in range(axis))].reshape(-1, rule.shape[axis])
            codes = (codes[:, None] * size + np.arange(size))[legal]
        codes = at_most(MAX_ENUMERATED)
        return cls(parameters, codes, rules if sampled else None)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.parameters.values())

    @cached_property
    def _strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def legal(self, codes: Codes) -> Mask:
        if self.rules is None:
            return among(codes, self.codes)
        places = np.unravel_index(codes, self.shape)
        holds = (np.broadcast_to(rule, self.shape)[places] for rule in self.rules)
        return reduce(np.logical_and, holds, np.ones(len(codes), bool))

    def places(self, codes: Codes) -> NDArray[np.intp]:
        """One row per code, with each parameter's place in its list of values."""
        return np.stack(np.unravel_index(codes, self.shape), axis=1)

    def columns(self, codes: Codes) -> dict[str, NDArray[np.int64]]:
        """Each parameter's values in these configs."""
        places = zip(self.parameters.items(), np.unravel_index(codes, self.shape), strict=True)
        return {name: np.array(values, np.int64)[at] for (name, values), at in places}

    def neighbours(self, codes: Codes) -> Codes:
        """The legal configs that differ from one of `codes` in at most one parameter."""
        axes = zip(self.shape, self._strides, self.places(codes).T, strict=True)
        steps = [codes[:, None] + (np.arange(size) - at[:, None]) * stride for size, stride, at in axes]
        found = np.unique(np.hstack(steps))
        return found[self.legal(found)]

    def sample(self, count: int) -> list[Config]:
        """In one random order for every problem, so that those of one type share most of their kernels."""
        order = np.random.default_rng(0).integers(2**62, size=1 << 16)[self.codes % (1 << 16)].argsort(kind="stable")
        return [self.config(int(code)) for code in self.codes[order[:count]]]

    def config(self, code: int) -> Config:
        axes = zip(self.parameters.items(), self._strides, strict=True)
        return tuple((name, values[int(code) // stride % len(values)]) for (name, values), stride in axes)

    def code(self, config: Config) -> int | None:
        """None if the config is not legal here."""
        values = dict(config)
        if any(values.get(name) not in allowed for name, allowed in self.parameters.items()):
            return None
        axes = zip(self.parameters.items(), self._strides, strict=True)
        code = sum(allowed.index(values[name]) * stride for (name, allowed), stride in axes)
        return code if self.legal(np.array([code]))[0] else None
