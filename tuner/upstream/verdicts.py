"""Whether a build is right: each matmul of a model against the independent reference, and the model's logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.accept import together
from tuner.errors import MachineFault
from tuner.lab import stock_is_wrong
from tuner.problem import Problem
from tuner.records import Outcome
from tuner.served import Served, Stepper
from tuner.worker.bench import Bench
from tuner.worker.supervisor import SET_UP_SECONDS, Died, Worker

Logits = NDArray[np.float32]


@dataclass(frozen=True)
class Fault:
    problem: Problem | None
    """None where it showed in the whole model."""
    detail: str


@dataclass(frozen=True)
class Seen:
    """One model on one build."""

    verified: list[Problem]
    faults: list[Fault]
    logits: dict[int, tuple[Logits, Logits]]
    """By batch size: at that size, and on the same tokens through other kernels."""
    step_seconds: dict[int, float]


def examine(worker: Worker, served: Served, batches: Sequence[int]) -> Seen:
    problems: list[Problem] = []
    seen = Seen([], [], {}, {})
    try:
        for batch in batches:
            stepper = Stepper(worker, served, batch)
            problems += [d.problem for d in stepper.dispatches({}) if d.target == worker.setup.target]
            [[seen.step_seconds[batch]]] = stepper.time_in_turn([{}], 3 if batch == 1 else 1, 1)
            seen.logits[batch] = together.logits_of(stepper, {}), together.logits_of(stepper, {}, other_kernels=True)
            if not np.isfinite(seen.logits[batch][0]).all():
                seen.faults.append(Fault(None, f"at a batch of {batch}, its logits are not finite"))
    except Died as error:
        seen.faults.append(Fault(None, str(error)))

    for problem in dict.fromkeys(problems):
        try:
            verdict = worker.call(SET_UP_SECONDS, Bench.open, problem).verdict
        except MemoryError as error:
            raise MachineFault(f"The device has no memory to verify {problem}: {error}.") from None
        except Died as error:
            seen.faults.append(Fault(problem, str(error)))
            continue
        if stock_is_wrong(problem, verdict):
            seen.faults.append(Fault(problem, verdict.detail))
        elif verdict.outcome == Outcome.OK:
            seen.verified.append(problem)
    return seen


def agreement(before: Seen, after: Seen) -> together.Logits:
    """At the batch size that comes closest to failing, by the acceptance rule's bound."""
    compared = [
        together.Logits(
            together.nmse(after.logits[batch][0], own), max(together.MAX_LOGITS_NMSE, together.nmse(other, own))
        )
        for batch, (own, other) in before.logits.items()
    ]
    return max(compared, key=lambda logits: logits.nmse / logits.bound)
