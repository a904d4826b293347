"""Random operands for a delta net's step, and its results in float64. tuner-delta.h has the formula."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Shape:
    head_size: int
    heads: int
    key_heads: int
    batch_min: int = 1
    batch_max: int = 1
    """In sequences."""
    op: str = "delta"
    type: str = "f32"

    @property
    def state_values(self) -> int:
        """Of one sequence."""
        return self.heads * self.head_size**2


@dataclass(frozen=True)
class Operands:
    """Each is [sequence][head], with a row for the first three."""

    queries: Floats
    keys: Floats
    values: Floats
    gates: Floats
    betas: Floats

    @classmethod
    def drawn(cls, shape: Shape, rng: np.random.Generator) -> Self:
        """As in a model, keys have a length of one and states decay, so that they stay bounded over many steps."""
        each = shape.batch_max, shape.heads
        queries, keys = rng.standard_normal((2, shape.batch_max, shape.key_heads, shape.head_size), np.float32)
        values = rng.standard_normal((*each, shape.head_size), np.float32)
        gates, betas = (rng.uniform(*ends, each).astype(np.float32) for ends in ((-2.0, -0.05), (0.1, 1.0)))
        return cls(queries, keys / np.linalg.norm(keys, axis=2, keepdims=True), values, gates, betas)

    def results(self, states: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The outputs and the new states, from the old ones. All are [sequence][value]."""
        sequences, heads, size = self.values.shape
        own = np.arange(heads) % self.keys.shape[1]
        queries, keys = (both[:, own, :, None].astype(np.float64) for both in (self.queries, self.keys))
        decayed = states.reshape(sequences, heads, size, size) * np.exp(self.gates, dtype=np.float64)[..., None, None]
        change = (self.values[..., None] - decayed @ keys) * self.betas[..., None, None]
        new = decayed + change * keys.swapaxes(2, 3)
        return (new @ queries).reshape(sequences, -1) / np.sqrt(size), new.reshape(sequences, -1)
