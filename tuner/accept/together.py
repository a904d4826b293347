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
_LOGITS_TOKENS = 32
_ROUNDS = 9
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


def fault(stepper: Stepper, contents: Contents, expected: Mapping[Problem, str]) -> str | None:
    """Why this table cannot be delivered, if it cannot."""
    try:
        if absent := missed(stepper, contents, expected):
            return absent
        if not (compared := logits(stepper, contents)).agree:
            return f"the model's logits differ from stock's: NMSE {compared.nmse:.2g}, bound {compared.bound:.2g}"
        ratio = speed(stepper, contents, 16, _CONFIDENCE_TO_WITHDRAW).ratio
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
    tokens = batch * math.ceil(_LOGITS_TOKENS / batch)
    stock = stepper.logits({}, tokens, batch)
    if not np.isfinite(stock).all():
        raise TunerError("Stock llama.cpp gives logits that are not finite for this model, so nothing can be checked.")
    nmse = _nmse(stepper.logits(contents, tokens, batch), stock)
    if nmse <= MAX_LOGITS_NMSE:
        return Logits(nmse, MAX_LOGITS_NMSE)
    # Single tokens and batches take different kernels.
    among_themselves = _nmse(stepper.logits({}, tokens, 1 if batch > 1 else _LOGITS_TOKENS), stock)
    return Logits(nmse, max(MAX_LOGITS_NMSE, among_themselves))


def speed(stepper: Stepper, contents: Contents, tokens: int = 128, confidence: float = _CONFIDENCE) -> EndToEnd:
    """`tokens` is how many to generate, unless the model is too slow for that."""
    if stepper.batch > 1:
        steps = stepper.steps_in(_PROMPT_ROUND_SECONDS, 8)
    else:
        steps = tokens if stepper.steps_in(_GENERATION_ROUND_SECONDS, tokens) == tokens else 16
    stock, tuned = stepper.time_in_turn([{}, contents], steps, _ROUNDS)
    rates = (stepper.batch / statistics.median(times) for times in (stock, tuned))
    test = test_name(stepper.batch) + (str(steps) if stepper.batch == 1 else "")
    return EndToEnd(test, next(rates), next(rates), speed_up(stock, tuned, confidence))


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


def _nmse(values: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """NaN if a value is, and NaN is below no bound."""
    exact = reference.astype(np.float64)
    return float(((values - exact) ** 2).sum() / (exact**2).sum())
