"""The last rule: with all configs in place, the model's logits agree with stock's, and it is not slower."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from profiler.comparison import Ratio, speed_up
from tuner.errors import TunerError
from tuner.lab import Served, timeout_for
from tuner.problem import Problem
from tuner.worker.bench import Bench
from tuner.worker.supervisor import Died, Worker
from tuner.worker.table import Contents

T = TypeVar("T")

MAX_LOGITS_NMSE = 1e-3
_LOGITS_TOKENS = 32
_STOCK_BATCH = 16
_ROUNDS = 9
_CONFIDENCE = 0.95
_CONFIDENCE_TO_WITHDRAW = 0.99
_ROUND_SECONDS = 1.0


@dataclass(frozen=True)
class Logits:
    nmse: float
    bound: float
    """MAX_LOGITS_NMSE, or how far stock's own kernels are from each other on this model if that is more."""

    @property
    def agree(self) -> bool:
        return self.nmse <= self.bound


@dataclass(frozen=True)
class EndToEnd:
    tokens: int
    stock: float
    tuned: float
    """Tokens per second."""
    ratio: Ratio


@dataclass(frozen=True)
class WholeModel:
    """A table, against stock in the same process and on the same tokens."""

    worker: Worker
    served: Served
    token_seconds: float

    def fault(self, contents: Contents, expected: Mapping[Problem, str]) -> str | None:
        """Why this table cannot be delivered, if it cannot."""
        try:
            if fault := self.missed(contents, expected):
                return fault
            if not (logits := self.logits(contents)).agree:
                return f"the model's logits differ from stock's: NMSE {logits.nmse:.2g}, bound {logits.bound:.2g}"
            ratio = self.speed(contents, 16, _CONFIDENCE_TO_WITHDRAW).ratio
        except Died as error:
            return f"in the model, {error}"
        return f"the model is slower with it: {ratio.value:.3f}x" if ratio.high < 1 else None

    def missed(self, contents: Contents, expected: Mapping[Problem, str]) -> str | None:
        seen = self.served.call(self.worker, self._timeout(2), Bench.dispatches, contents)
        absent = set(expected.items()) - {(dispatch.problem, dispatch.kernel) for dispatch in seen}
        return f"the model does not dispatch it for {min(absent)[0]}" if absent else None

    def logits(self, contents: Contents) -> Logits:
        stock = self._logits({})
        if not np.isfinite(stock).all():
            raise TunerError(
                "Stock llama.cpp gives logits that are not finite for this model, so nothing can be checked."
            )
        nmse = _nmse(self._logits(contents), stock)
        if nmse <= MAX_LOGITS_NMSE:
            return Logits(nmse, MAX_LOGITS_NMSE)
        # A batch takes other kernels than single tokens do.
        among_themselves = _nmse(self._logits({}, _STOCK_BATCH), stock[_STOCK_BATCH - 1 :: _STOCK_BATCH])
        return Logits(nmse, max(MAX_LOGITS_NMSE, among_themselves))

    def speed(self, contents: Contents, most_tokens: int = 128, confidence: float = _CONFIDENCE) -> EndToEnd:
        tokens = most_tokens if most_tokens * self.token_seconds < 2 * _ROUND_SECONDS else 16
        timeout = self._timeout(2 * _ROUNDS * tokens)
        stock, tuned = self.served.call(self.worker, timeout, Bench.generate_in_turn, [{}, contents], tokens, _ROUNDS)
        return EndToEnd(
            tokens, 1 / statistics.median(stock), 1 / statistics.median(tuned), speed_up(stock, tuned, confidence)
        )

    def _logits(self, contents: Contents, batch: int = 1) -> NDArray[np.float32]:
        return self.served.call(
            self.worker, self._timeout(_LOGITS_TOKENS), Bench.logits, contents, _LOGITS_TOKENS, batch
        )

    def _timeout(self, tokens: int) -> float:
        return timeout_for(tokens * self.token_seconds)


def bisect(items: Sequence[T], fault: Callable[[list[T]], str | None]) -> tuple[list[T], list[tuple[T, str]]]:
    """As many of `items` as pass together, and the others with their faults. What is kept has passed as a whole."""
    kept: list[T] = []
    withdrawn = []
    groups = [list(items)] if items else []
    while groups:
        group = groups.pop(0)
        if not (reason := fault(kept + group)):
            kept += group
        elif len(group) == 1:
            withdrawn.append((group[0], reason))
        else:
            groups[:0] = group[: len(group) // 2], group[len(group) // 2 :]
    return kept, withdrawn


def _nmse(values: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """NaN if a value is, and NaN is below no bound."""
    exact = reference.astype(np.float64)
    return float(((values - exact) ** 2).sum() / (exact**2).sum())
