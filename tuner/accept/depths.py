"""The built model with a context that is not empty. There its attention splits the cache, and RoPE turns far."""

import dataclasses
import time

from tuner.accept import logits, together
from tuner.measure.served import Stepper
from tuner.measure.worker.supervisor import Died, Worker
from tuner.measure.workload import Workload

AXIS = "depth"

# Each as the seconds that filling the context may take, and the most tokens.
_BRIEFLY_CHECKED, _CHECKED, _DEEPEST = (0.5, 4096), (2.0, 4096), (15.0, 32768)

Measured = tuple[int, together.EndToEnd]


def batches(workload: Workload) -> set[int]:
    """The main ones, on a backend whose attention is tuned."""
    return {job.problem.batch for job in workload.jobs if job.problem.axis == AXIS} - set(workload.minor)


def steppers(workload: Workload, worker: Worker) -> list[Stepper]:
    return [stepper for stepper in workload.steppers(worker) if stepper.batch in batches(workload)]


def of_the_logits(workload: Workload, shallow: Stepper) -> int:
    """The depth at which they are compared. 0 if there is none."""
    if shallow.batch in workload.minor:
        return 0
    return _depth(workload, shallow, *(_BRIEFLY_CHECKED if workload.brief else _CHECKED))


def _depth(workload: Workload, shallow: Stepper, seconds: float, tokens: int) -> int:
    room, sequences = shallow.room(), shallow.served.placement.sequences(shallow.batch) or 1
    # There must be room for the steps too.
    most = max(room - max(4 * shallow.batch, room // 64), 0)
    return min(workload.depth_in(seconds / sequences, min(tokens, most)), most)


def measure(
    workload: Workload, shallow: Stepper, decides: bool, until: float | None
) -> tuple[logits.Logits, list[Measured]] | str:
    """Or why the build cannot be delivered. Being slower is a reason only where that `decides`."""
    checked, deepest = of_the_logits(workload, shallow), _depth(workload, shallow, *_DEEPEST)
    in_time = not workload.brief and (until is None or time.monotonic() + 2 * _DEEPEST[0] < until)
    speeds = []
    try:
        stepper = dataclasses.replace(shallow, depth=checked)
        if not (compared := logits.Reference(stepper).compare(stepper, None)).agree:
            return f"at a depth of {checked}, {together.differing(compared)}"
        for depth in sorted({checked, deepest if in_time else 0} - {0}):
            speed = together.speed(dataclasses.replace(shallow, depth=depth), None, decides, until, workload.brief)
            if decides and speed.ratio.value < 1:
                return f"at a depth of {depth}, the model is slower with it: {speed.ratio.value:.3f}x"
            speeds.append((depth, speed))
    except Died as error:
        return f"with a context that is not empty, {error}"
    return compared, speeds
