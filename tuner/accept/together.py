"""The last rule: with all configs in place, the model's logits agree with stock's, and it is not slower."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from profiler.comparison import Ratio, speed_up
from tuner.errors import TunerError
from tuner.problem import Problem
from tuner.served import Stepper
from tuner.worker.supervisor import Died
from tuner.worker.table import Contents
from tuner.workload import test_name

T = TypeVar("T")

MAX_LOGITS_NMSE = 1e-3
LOGITS_TOKENS = 32
_TOKENS, _FEW_TOKENS = 128, 16
_ROUNDS, _MOST_ROUNDS = 9, 101
_CHECK_SECONDS = 2.0
_CONFIDENCE = 0.95
_CONFIDENCE_TO_WITHDRAW = 0.99
_GENERATION_ROUND_SECONDS, _PROMPT_ROUND_SECONDS = 2.0, 0.1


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
    test: str
    """As llama-bench names it."""
    stock: float
    tuned: float
    """Tokens per second."""
    ratio: Ratio
    joules_per_token: tuple[float, float] | None = None
    """Stock's and the tuned build's."""


def fault(stepper: Stepper, contents: Contents, expected: Mapping[Problem, str]) -> str | None:
    """Why this table cannot be delivered, if it cannot."""
    try:
        if absent := missed(stepper, contents, expected):
            return absent
        if not (compared := logits(stepper, contents)).agree:
            return f"the model's logits differ from stock's: NMSE {compared.nmse:.2g}, bound {compared.bound:.2g}"
        ratio = _closely(stepper, contents)
    except Died as error:
        return f"in the model, {error}"
    return f"the model is slower with it: {ratio.value:.3f}x" if ratio.high < 1 else None


def missed(stepper: Stepper, contents: Contents, expected: Mapping[Problem, str]) -> str | None:
    wanted = {(problem.tuned_at, name) for problem, name in expected.items() if problem.batch_max == stepper.batch}
    absent = wanted - {(dispatch.problem, dispatch.kernel) for dispatch in stepper.dispatches(contents)}
    return f"the model does not dispatch it for {min(absent)[0]}" if absent else None


def logits(stepper: Stepper, contents: Contents) -> Logits:
    """Against stock in the same process, on the same tokens."""
    batch = stepper.batch
    tokens = batch * math.ceil(LOGITS_TOKENS / batch)
    stock = stepper.logits({}, tokens, batch)
    if not np.isfinite(stock).all():
        raise TunerError("Stock llama.cpp gives logits that are not finite for this model, so nothing can be checked.")
    error = nmse(stepper.logits(contents, tokens, batch), stock)
    if error <= MAX_LOGITS_NMSE:
        return Logits(error, MAX_LOGITS_NMSE)
    # Single tokens and batches take different kernels.
    among_themselves = nmse(stepper.logits({}, tokens, 1 if batch > 1 else LOGITS_TOKENS), stock)
    return Logits(error, max(MAX_LOGITS_NMSE, among_themselves))


def speed(stepper: Stepper, contents: Contents) -> EndToEnd:
    steps = _steps(stepper, _TOKENS if _TOKENS * stepper.seconds < _GENERATION_ROUND_SECONDS else _FEW_TOKENS)
    stock, tuned = stepper.time_in_turn([{}, contents], steps, _ROUNDS)
    stock_rate, tuned_rate = (stepper.batch / statistics.median(times) for times in (stock, tuned))
    test = test_name(stepper.batch) + (str(steps) if stepper.batch == 1 else "")
    return EndToEnd(test, stock_rate, tuned_rate, speed_up(stock, tuned, _CONFIDENCE))


def _closely(stepper: Stepper, contents: Contents) -> Ratio:
    """Unless a few rounds show a gain, many short ones follow: they show a small loss that a few would not."""
    steps = _steps(stepper, _FEW_TOKENS)
    for rounds in sorted({_ROUNDS, max(stepper.steps_in(_CHECK_SECONDS / steps, _MOST_ROUNDS), _ROUNDS)}):
        stock, tuned = stepper.time_in_turn([{}, contents], steps, rounds)
        if (ratio := speed_up(stock, tuned, _CONFIDENCE_TO_WITHDRAW)).low > 1:
            break
    return ratio


def _steps(stepper: Stepper, tokens: int) -> int:
    return tokens if stepper.batch == 1 else stepper.steps_in(_PROMPT_ROUND_SECONDS, 8)


def bisect(items: Sequence[T], fault_of: Callable[[list[T]], str | None]) -> tuple[list[T], list[tuple[T, str]]]:
    """As many of `items` as pass together, and the others with their faults. What is kept has passed as a whole."""
    kept: list[T] = []
    withdrawn = []
    groups = [list(items)] if items else []
    while groups:
        group = groups.pop(0)
        if not (reason := fault_of(kept + group)):
            kept += group
        elif len(group) == 1:
            withdrawn.append((group[0], reason))
        else:
            groups[:0] = group[: len(group) // 2], group[len(group) // 2 :]
    return kept, withdrawn


def nmse(values: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """NaN if a value is, and NaN is below no bound."""
    exact = reference.astype(np.float64)
    return float(((values - exact) ** 2).sum() / (exact**2).sum())
