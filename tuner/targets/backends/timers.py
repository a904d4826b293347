"""How each kind of device is timed. The worker imports this, so it must stay quick to import."""

import math
from dataclasses import dataclass
from typing import Any

import psutil


@dataclass(frozen=True)
class HostClock:
    """The fields are those of a GPU that shares the model."""

    settling_steps: int = 0
    loading_seconds: float = 0
    sleeps = captures = False

    def calls_per_pass(self, cold_calls: int, call_bytes: int, call_operations: int) -> int:
        """The CPU takes seconds to multiply a batch by every copy, so each timing takes the next few."""
        return min(cold_calls, math.ceil(8e8 / call_operations))

    def bandwidth_bytes(self, cache_bytes: int) -> int:
        return 4 * cache_bytes

    def free_bytes(self, device: Any) -> int:
        return int(psutil.virtual_memory().available)


@dataclass(frozen=True)
class GraphEvents:
    """Events around the replay of a captured graph."""

    # One step runs directly, and the next is captured.
    settling_steps = 2
    captures = True
    loading_seconds = 0
    sleeps = False

    def calls_per_pass(self, cold_calls: int, call_bytes: int, call_operations: int) -> int:
        """A graph must be long enough to hide the cost of launching it."""
        wanted = min(24, (1 << 30) / call_bytes, 2e11 / call_operations)
        return cold_calls * math.ceil(wanted / cold_calls)

    def bandwidth_bytes(self, cache_bytes: int) -> int:
        return max(8 * cache_bytes, 512 << 20)

    def free_bytes(self, device: Any) -> int:
        return int(device.free_bytes())


@dataclass(frozen=True)
class Timestamps:
    """Timestamp queries around a graph's commands."""

    sleeps: bool = True
    # A pipeline is created on its first use.
    settling_steps = 1
    captures = False
    loading_seconds = 120

    def calls_per_pass(self, cold_calls: int, call_bytes: int, call_operations: int) -> int:
        """No launch is timed, so one turn through the copies will do."""
        return cold_calls

    def bandwidth_bytes(self, cache_bytes: int) -> int:
        """One dispatch reads it all, and a device need not address more than 128 MiB."""
        return max(4 * cache_bytes, 32 << 20)

    def free_bytes(self, device: Any) -> int:
        return int(device.free_bytes())
