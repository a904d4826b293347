"""What the ops have in common whose ranges run along the batch."""

import dataclasses
from typing import Any, Self, cast

from tuner.core.problem import Problem


class Batched(Problem):
    axis = "batch"

    batch_min: int
    batch_max: int

    @property
    def batch(self) -> int:
        return self.batch_max

    @property
    def sizes(self) -> range:
        return range(self.batch_min, self.batch_max + 1)

    def over(self, low: int, high: int) -> Self:
        return cast(Self, dataclasses.replace(cast(Any, self), batch_min=low, batch_max=high))

    def runs_at(self, batch: int) -> bool:
        return batch in self.sizes

    def _with_batches(self, *words: str) -> str:
        batches = "-".join(map(str, sorted({self.batch_min, self.batch_max})))
        return " ".join([*words, f"batch {batches}"] if self.batch_max > 1 else words)
