"""The batch sizes that a run tunes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.llamacpp.placement import Placement
from tuner.support import lists
from tuner.support.errors import InputError


@dataclass(frozen=True)
class Batches:
    main: Sequence[int]
    """Those that the user has listed, or that most of their server's steps have."""
    listed: bool

    @classmethod
    def of(cls, text: str | None, placement: Placement) -> "Batches":
        """From a list like 1,4,512. Without one: generation for one slot and for all, and a full piece of a prompt."""
        largest = placement.largest_batch
        if text is None:
            steps = (slots * (1 + placement.drafted) for slots in (1, placement.slots))
            return cls(sorted({1, largest, *(min(step, largest) for step in steps)}), False)
        words = lists.numbers([text])
        if not words or not all(word.isdecimal() and int(word) > 0 for word in words):
            raise InputError(f"--batch takes sizes like 1,4,512, not {text!r}.")
        sizes = sorted({int(word) for word in words})
        if sizes[-1] > largest:
            raise InputError(
                f"With these flags llama.cpp multiplies at most {largest} tokens at once. "
                f"To tune a batch of {sizes[-1]}, give --ubatch {sizes[-1]} and a context that holds it."
            )
        return cls(sizes, True)

    def covering(self, rungs: Sequence[int]) -> list[int]:
        """With a backend's sizes in between, whose ranges reach all the others."""
        return sorted({*self.main, *(rung for rung in rungs if not self.listed and rung < self.main[-1])})


def is_rung(batch: int, step: int = 2) -> bool:
    """Whether it is a power of `step`, which is one of two."""
    return batch.bit_count() == 1 and (batch.bit_length() - 1) % (step.bit_length() - 1) == 0


def floor(batch: int, tuned: Sequence[int], step: int = 2) -> int:
    """Where a record's range stops. Not at a size that only this line implies: the next run's might leave a gap."""
    return max((size for size in tuned if size < batch and is_rung(size, step)), default=1)
