"""Under Vulkan, a GPU that has idled for a second can take four times as long over a kernel, until it is awake."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

AS_USUAL = 1.2
"""Of stock's usual time. More than that is not the device at its best."""

_IDLE_SECONDS, _WINDOW_SECONDS, _MOST_SECONDS = 0.25, 0.2, 2.0
_STEADY = 0.97


@dataclass
class Waker:
    sleeps: bool
    _busy_at: float = -math.inf

    @contextmanager
    def awake(self, work: Callable[[], float], usual: float = math.inf) -> Iterator[None]:
        """After a pause, repeats `work` until the times that it gives have stopped falling, and are as `usual`."""
        if self.sleeps and time.monotonic() - self._busy_at > _IDLE_SECONDS:
            # The first may wait for the driver's compiler.
            work()
            end, before = time.monotonic() + _MOST_SECONDS, math.inf
            while not _STEADY * before <= (best := _best(work)) <= AS_USUAL * usual and time.monotonic() < end:
                before = best
        yield
        self._busy_at = time.monotonic()

    def suspect_sleep(self) -> None:
        self._busy_at = -math.inf


def _best(work: Callable[[], float]) -> float:
    end, best = time.monotonic() + _WINDOW_SECONDS, work()
    while time.monotonic() < end:
        best = min(best, work())
    return best
