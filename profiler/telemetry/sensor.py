"""What a GPU tells of itself. Sensors only read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True, kw_only=True)
class Reading:
    """None is what the device does not report."""

    utilisation: float | None = None
    """A fraction."""
    core_mhz: float | None = None
    memory_mhz: float | None = None
    watts: float | None = None
    celsius: float | None = None
    memory_bytes: float | None = None
    throttled: str = ""
    """What is holding the clocks down. A power limit does not count: under load most cards always run at it."""
    processes: Mapping[int, bool] = field(default_factory=dict)
    """Those that have the device open, by id, and whether each is keeping it busy."""


class Sensor(Protocol):
    def read(self) -> Reading: ...


def number(read: Callable[[], Any], unsupported: type[Exception], factor: float = 1) -> float | None:
    """Every card lacks some reading, and says so with an error, "N/A" or None."""
    try:
        value = read()
    except unsupported:
        return None
    return value * factor if isinstance(value, int | float) else None
