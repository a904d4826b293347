"""Whether a model's logits are stock's, as nearly as stock's own kernels agree with each other."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tuner.core.problem import LARGEST_DECODING_BATCH
from tuner.measure.served import Stepper
from tuner.measure.worker.model import Reading, Routes
from tuner.measure.worker.table import Contents
from tuner.support.errors import TunerError

MAX_NMSE = 1e-3
MARGIN = 1.5
"""A right kernel's error is another draw of the noise between stock's kernels, so it is above that half the time."""

_MOST_TOKENS, _FEWEST_TOKENS, _SECONDS = 128, 32, 3.0
_SMALL_BATCH = 4
# A lower quartile is at most 4/3 of the mean, so within the margin however many tokens have a flipped tie.
_QUARTILE = 0.25

Rows = NDArray[np.float32]


class NotFinite(TunerError):
    pass


@dataclass(frozen=True)
class Logits:
    nmse: float
    bound: float
    repeatable: bool = True

    @property
    def agree(self) -> bool:
        """NaN is below no bound."""
        return self.repeatable and self.nmse <= self.bound


def closest(compared: Iterable[Logits]) -> Logits:
    """The one that is nearest to failing, or furthest beyond it."""
    return max(compared, key=lambda logits: (not logits.agree, logits.nmse / logits.bound))


class Reference:
    """Stock's logits at one batch size, for tables and for other builds to be held against.

    In an expert model, any rounding can send a token to another expert of nearly equal score. So it is compared twice:
    with stock's experts imposed, over all tokens; and as it is served, by the best quarter of its tokens.
    """

    def __init__(self, stock: Stepper, in_slots: bool = True) -> None:
        self._stock, batch = stock, stock.batch
        steps = max(stock.steps_in(_SECONDS, math.ceil(_MOST_TOKENS / batch)), math.ceil(_FEWEST_TOKENS / batch))
        several = in_slots and stock.served.placement.sequences(batch) > 1
        self._reading = Reading(steps * batch, batch, batch <= LARGEST_DECODING_BATCH, several)
        output = stock.logits({}, self._reading, {})
        if not np.isfinite(output.logits).all():
            raise NotFinite(
                f"Stock llama.cpp's logits are not finite at a batch of {batch}, so nothing can be checked."
            )
        self._rows, self._routes = output.logits, output.routes or None
        self._sizes = _variances(self._rows)
        self._spreads: dict[bool, float] = {}

    def compare(self, stepper: Stepper, contents: Contents) -> Logits:
        rows = stepper.logits(contents, self._reading, self._routes).logits
        if not (held := self._judged(self._nmse(rows), self._routes)).agree:
            return held
        if self._routes:
            errors = self._errors(rows := stepper.logits(contents, self._reading).logits)
            quartile = float(np.quantile(errors / self._sizes, _QUARTILE)) if np.isfinite(errors).all() else math.nan
            if not (served := self._judged(quartile, None)).agree:
                return served
        return dataclasses.replace(held, repeatable=self._repeats(stepper, contents, rows) or not self._stock_repeats)

    def complete(self) -> None:
        """Takes all that a comparison may need of stock, whose worker can then go."""
        self._spread(self._routes)
        self._spread(None)
        _ = self._stock_repeats

    def _repeats(self, stepper: Stepper, contents: Contents, rows: Rows) -> bool:
        """A race between kernels spoils a few tokens, which the mean can hide. Only short steps have it to speak of."""
        if self._reading.batch > _SMALL_BATCH:
            return True
        if np.array_equal(rows, again := stepper.logits(contents, self._reading).logits):
            return True
        # A sliding window that has been restored lies in other cells than one just filled, and is summed in that order.
        return stepper.depth > 0 and np.array_equal(again, stepper.logits(contents, self._reading).logits)

    @cached_property
    def _stock_repeats(self) -> bool:
        return self._repeats(self._stock, {}, self._stock.logits({}, self._reading).logits)

    def _judged(self, nmse: float, routes: Routes | None) -> Logits:
        """Stock's spread takes time, and is left out where the error is well within the bound without it."""
        return Logits(nmse, max(MAX_NMSE, MARGIN * self._spread(routes)) if MARGIN * nmse > MAX_NMSE else MAX_NMSE)

    @cached_property
    def _one_sequence(self) -> "Reference":
        """Batches of other sizes would take several sequences' tokens in another order, and so impose other routes."""
        return Reference(self._stock, in_slots=False)

    def _spread(self, routes: Routes | None) -> float:
        """How far stock is from itself on the same tokens at other batch sizes, which take other kernels."""
        if self._reading.in_slots:
            return self._one_sequence._spread(routes and self._one_sequence._routes)
        if (held := routes is not None) not in self._spreads:
            tokens, own = self._reading.tokens, self._reading.batch
            largest = min(tokens, self._stock.served.placement.largest_batch)
            found = []
            for batch in {1 if own <= _SMALL_BATCH else _SMALL_BATCH, largest} - {own}:
                rows = self._stock.logits({}, Reading(tokens, batch, self._reading.whole_rows), routes).logits
                found.append(self._nmse(rows))
            self._spreads[held] = max(filter(math.isfinite, found), default=0)
        return self._spreads[held]

    def _nmse(self, rows: Rows) -> float:
        return float(self._errors(rows).sum() / self._sizes.sum())

    def _errors(self, rows: Rows) -> NDArray[np.float64]:
        """Each token's mean squared error."""
        return _variances(row - exact for row, exact in zip(rows, self._rows, strict=True))


def _variances(rows: Iterable[Rows]) -> NDArray[np.float64]:
    """A row's mean changes no probability, and in some models is large enough to hide any error."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array([np.var(row) for row in rows], np.float64)
