"""The last rule: with all configs in place, the model's logits agree with stock's, and it is not slower."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from profiler.comparison import Ratio, speed_up
from tuner.accept.logits import Logits, Reference
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.llamacpp.placement import Placement
from tuner.measure.served import UNTIMED_STEPS, Stepper, test_name
from tuner.measure.worker.supervisor import Died
from tuner.measure.worker.table import Contents

T = TypeVar("T")

_TOKENS, _FEW_TOKENS, _MOST_PROMPTS = 128, 16, 4
# Six are the fewest that can show a gain at `_CONFIDENCE`.
_FEW_ROUNDS, _ROUNDS, _MANY_ROUNDS, _TIMES_AS_MANY = 6, 9, 101, 4
_CHECK_SECONDS, _DECIDING_SECONDS, _LEAVING_OUT_SECONDS = 2.0, 20.0, 10.0
_LEAVING_OUT_ROUNDS, _WINS_TO_CLEAR = 12, 2
_CONFIDENCE, _PRECISE = 0.95, 1.06
_CONFIDENCE_TO_WITHDRAW = 0.99
_GLANCE_ROUNDS, _PLAIN_GAIN = 3, 1.1
_GENERATION_ROUND_SECONDS, _PROMPT_ROUND_SECONDS = 2.0, 0.1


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


def fault(
    stepper: Stepper,
    reference: Reference,
    contents: Mapping[Problem, Loadable],
    suspect: bool = False,
    until: float | None = None,
) -> str | None:
    """Why this table cannot be delivered, if it cannot.

    A `suspect` one comes from a table that has failed. It gets no benefit of the doubt about its speed: of the many
    parts that a bisection tries, some slower one would pass as noise. Nor does one whose rounds would go past `until`.
    """
    try:
        if absent := missed(stepper, contents, {problem: kernel.name for problem, kernel in contents.items()}):
            return absent
        if not (compared := reference.compare(stepper, contents)).agree:
            return differing(compared)
        return _slower(stepper, contents, suspect, until)
    except Died as error:
        return f"in the model, {error}"


def missed(stepper: Stepper, contents: Contents, expected: Mapping[Problem, str]) -> str | None:
    own = (seen for seen in stepper.dispatches(contents) if seen.target == stepper.worker.setup.target)
    ran = {(seen.problem.series, seen.problem.batch, seen.kernel) for seen in own}
    near = [problem for problem in expected if problem.batch == stepper.batch and problem.least_depth <= stepper.depth]
    due = (problem for problem in near if not any(map(problem.lies_behind, near)))
    absent = [problem for problem in due if (problem.series, problem.batch, expected[problem]) not in ran]
    return f"the model does not dispatch it for {min(absent).tuned_at}" if absent else None


def differing(logits: Logits) -> str:
    if not logits.repeatable:
        return "the model's logits change from one run to the next, and stock's do not"
    return f"the model's logits differ from stock's: NMSE {logits.nmse:.2g}, bound {logits.bound:.2g}"


def timed_test(batch: int, step_seconds: float, placement: Placement, brief: bool = False) -> tuple[str, int]:
    """What a reported speed is measured on: its name in llama-bench, and the steps of one round."""
    tokens = _TOKENS if _TOKENS * step_seconds < _GENERATION_ROUND_SECONDS and not brief else _FEW_TOKENS
    return f"{test_name(batch, placement)}{tokens if batch == 1 else ''}", _steps(batch, step_seconds, tokens)


def speed(
    stepper: Stepper, contents: Contents, decides: bool = False, until: float | None = None, brief: bool = False
) -> EndToEnd:
    """A few rounds will do if they agree. One that `decides` about a delivery gets more while that is open."""
    test, steps = timed_test(stepper.batch, stepper.seconds, stepper.served.placement, brief)
    if stepper.depth:
        test, steps = stepper.test, _steps(stepper.batch, stepper.seconds, _FEW_TOKENS) // 2 or 1
    stock, tuned = list[float](), list[float]()

    def after(rounds: int) -> Ratio:
        more_stock, more_tuned = stepper.time_in_turn([{}, contents], steps, rounds)
        stock.extend(more_stock)
        tuned.extend(more_tuned)
        return speed_up(stock, tuned, _CONFIDENCE)

    ratio = after(_FEW_ROUNDS)
    if not (ratio.significant and (brief or ratio.high < _PRECISE * ratio.low)):
        ratio = after(_ROUNDS - _FEW_ROUNDS)
    more = stepper.steps_in(_DECIDING_SECONDS / (2 * steps), _TIMES_AS_MANY * _ROUNDS)
    if decides and not ratio.significant and _in_time(2 * more * (steps + UNTIMED_STEPS) * stepper.seconds, until):
        ratio = after(more)
    stock_rate = stepper.batch / statistics.median(stock)
    # Under drift the two builds' own medians come from different rounds, and can contradict the paired ratio.
    return EndToEnd(test, stock_rate, stock_rate * ratio.value, ratio)


def _slower(stepper: Stepper, contents: Contents, suspect: bool, until: float | None) -> str | None:
    """A few short rounds show a gain. A small loss takes many, and more again where those only hint at it."""
    steps = _steps(stepper.batch, stepper.seconds, _FEW_TOKENS)

    def timed(rounds: int, earlier: Sequence[Sequence[float]] = ((), ())) -> Ratio:
        stock, tuned = stepper.time_in_turn([{}, contents], steps, rounds)
        return speed_up([*earlier[0], *stock], [*earlier[1], *tuned], _CONFIDENCE_TO_WITHDRAW)

    glance = [[], []] if suspect else stepper.time_in_turn([{}, contents], steps, _GLANCE_ROUNDS)
    if not suspect and all(stock > _PLAIN_GAIN * own for stock, own in zip(*glance, strict=True)):
        return None
    ratio, many = timed(_ROUNDS - len(glance[0]), glance), stepper.steps_in(_CHECK_SECONDS / steps, _MANY_ROUNDS)
    if ratio.low <= 1 and many > _ROUNDS:
        for rounds in [many] if suspect else [many, _TIMES_AS_MANY * many]:
            if not _in_time(2 * rounds * steps * stepper.seconds, until):
                suspect = True
                break
            ratio = timed(rounds)
            if not ratio.value < 1 <= ratio.high:
                break
    slower = (ratio.value if suspect else ratio.high) < 1
    return f"the model is slower with it: {ratio.value:.3f}x" if slower else None


def costly(
    stepper: Stepper, contents: Mapping[Problem, Loadable], problems: Sequence[Problem], until: float | None
) -> dict[Problem, str]:
    """Those of `problems` without whose kernel the model is faster: a loss that the others' gains hide.

    A kernel is cleared by winning two rounds, so most take no more. One that costs nothing fails once in 300 times.
    """
    steps = min(_steps(stepper.batch, stepper.seconds, _FEW_TOKENS), stepper.steps_in(_CHECK_SECONDS / 4, _FEW_TOKENS))
    ratios: dict[Problem, list[float]] = {problem: [] for problem in problems}
    for _ in range(_LEAVING_OUT_ROUNDS):
        seconds = (1 + len(ratios)) * steps * stepper.seconds
        if not ratios or seconds > _LEAVING_OUT_SECONDS or not _in_time(seconds, until):
            return {}
        tables = [{other: kernel for other, kernel in contents.items() if other != problem} for problem in ratios]
        [whole], *times = stepper.time_in_turn([contents, *tables], steps, 1)
        for found, [without] in zip(ratios.values(), times, strict=True):
            found.append(without / whole)
        ratios = {p: found for p, found in ratios.items() if sum(ratio >= 1 for ratio in found) < _WINS_TO_CLEAR}
    return {p: f"the model is slower with it: {statistics.median(found):.3f}x" for p, found in ratios.items()}


def _in_time(seconds: float, until: float | None) -> bool:
    return until is None or time.monotonic() + seconds <= until


def _steps(batch: int, step_seconds: float, tokens: int) -> int:
    return tokens if batch == 1 else min(max(int(_PROMPT_ROUND_SECONDS / step_seconds), 1), _MOST_PROMPTS)


def bisect(items: Sequence[T], fault_of: Callable[[list[T], bool], str | None]) -> tuple[list[T], list[tuple[T, str]]]:
    """As many of `items` as pass together, and the others with their faults. What is kept has passed as a whole.

    `fault_of` is also told whether a try has failed before. Its items cannot tell: the whole may come up again.
    """
    kept: list[T] = []
    withdrawn = []
    groups, suspect = [list(items)] if items else [], False
    while groups:
        group = groups.pop(0)
        if not (reason := fault_of(kept + group, suspect)):
            kept += group
        elif len(group) == 1:
            withdrawn.append((group[0], reason))
        else:
            groups[:0] = group[: len(group) // 2], group[len(group) // 2 :]
        suspect = True
    return kept, withdrawn
