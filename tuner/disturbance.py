"""A timing that throttling or another process has disturbed is taken again."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from profiler.telemetry.monitor import PERIOD_SECONDS, Monitor

T = TypeVar("T")

RETAKES = 2
_PAUSE_SECONDS = 5 * PERIOD_SECONDS


@dataclass
class Retaker:
    monitor: Monitor
    warnings: list[str]
    _lasting: bool = False
    """Retakes have not helped, so there are no more of them until one timing has been undisturbed."""

    def take(self, timing: Callable[[], T], worth_again: Callable[[T], bool] = lambda _: True) -> tuple[T, str]:
        """The last result, and what disturbed it, if anything did."""
        left = 0 if self._lasting else RETAKES
        while True:
            started = time.perf_counter_ns()
            result = timing()
            if not worth_again(result):
                return result, ""
            if not (cause := self.monitor.disturbance(started)) or not left:
                break
            left -= 1
            time.sleep(_PAUSE_SECONDS)
        self._lasting = bool(cause)
        warning = f"Some timings were disturbed by {cause}, also when retaken. Run again when that has ended."
        self.warnings += [warning] * (bool(cause) and warning not in self.warnings)
        return result, cause
