"""A rig: one problem on the device, away from the model. Each op builds its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

GUARD_BYTES = 1 << 14
CACHES_TO_OUTRUN = 3

Judge = Callable[[str], str | None]
"""From the name of a buffer whose guard bands were damaged, or "", to what is wrong with the run, if anything."""


class Timer(Protocol):
    """How a backend's device is timed. It is sent to the worker."""

    @property
    def settling_steps(self) -> int:
        """The model's steps after a change of table that are not yet like the rest."""

    @property
    def captures(self) -> bool:
        """Whether those only serve to capture a graph, so that the first has the same kernels."""

    @property
    def loading_seconds(self) -> float:
        """What the driver may take to compile the kernels of one call, before that counts as a hang."""

    @property
    def sleeps(self) -> bool:
        """Whether the device must be woken after a pause, before it is timed."""

    def calls_per_pass(self, cold_calls: int, call_bytes: int, call_operations: int) -> int:
        """How many are timed at once. It takes `cold_calls` to come round to the same operands."""

    def bandwidth_bytes(self, cache_bytes: int) -> int:
        """How much to read, to measure the memory's rate."""

    def free_bytes(self, device: Any) -> int: ...


@dataclass(frozen=True)
class RigSetting:
    harness: ModuleType
    device: Any
    timer: Timer
    cache_bytes: int
    """Timed calls find their operands in no cache of this size."""
    guard_bytes: int


class NativeRig(Protocol):
    def run(self) -> str:
        """One call, into NaN. Gives the name of a buffer whose guard bands were damaged, or ""."""

    def time(self) -> float:
        """Seconds for one pass."""

    def time_neighbours(self) -> float:
        """Seconds for the small kernels that a pass has between its calls."""


class Rig(Protocol):
    calls: int
    """In one timed pass."""
    call_bytes: int
    """What one call must read."""

    @property
    def native(self) -> NativeRig: ...

    def resize(self, size: int) -> None:
        """Along the op's axis. What does not depend on it stays."""

    def checks(self, stock: bool, further_checks: bool) -> Iterator[Judge]:
        """Writes other inputs for each, and knows their reference. The last ones stay for timing.

        The op says what its further checks are, which only some solvers can pass.
        """
