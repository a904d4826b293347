"""Everything that touches the device. It runs in the worker process; the supervisor calls these methods by name."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.placement import Placement
from tuner.problem import Problem
from tuner.records import Measurement, Outcome
from tuner.worker import rig
from tuner.worker.table import Contents, Dispatch, Loadable, Table

_SPARE_BYTES = 256 << 20
# After a change of table, one token runs directly and one is captured.
_SETTLING_TOKENS = 3


@dataclass(frozen=True)
class Baseline:
    verdict: Measurement
    """Stock's, with its time."""
    neighbour_us: float = 0
    """How much of that time is the kernel ahead of the matmul."""
    pass_seconds: float = 0
    weight_bytes: int = 0
    jitter: float = 0
    """The typical relative difference between two of stock's timings."""


class Bench:
    """Holds either the model or rigs, never both."""

    def __init__(self, harness: ModuleType, device: str, threads: int, cache_bytes: int, target: str) -> None:
        self._harness, self._cache_bytes = harness, cache_bytes
        self._device = harness.Device(device, threads)
        self._table = Table(harness)
        self._table.target = target
        self._rigs: dict[Problem, tuple[rig.Rig, Baseline]] = {}
        self._model: Any = None

    def open(self, problem: Problem) -> Baseline:
        """Sets the problem up, and verifies stock on it. Raises MemoryError if the device has no room."""
        self._model = None
        if problem not in self._rigs:
            needed = rig.device_bytes(self._harness, problem, self._cache_bytes) + _SPARE_BYTES
            if 2 * needed > self._free_bytes():
                self._rigs.clear()
            if needed > self._free_bytes():
                raise MemoryError(f"it needs {needed >> 20} MiB, and {self._free_bytes() >> 20} are free")
            new = rig.Rig(self._harness, self._device, self._table, problem, self._cache_bytes, rig.GUARD_BYTES)
            self._rigs[problem] = new, self._baseline(new)
        return self._rigs[problem][1]

    @staticmethod
    def _baseline(new: rig.Rig) -> Baseline:
        verdict = new.verify(None)
        if verdict.outcome != Outcome.OK:
            return Baseline(verdict)
        times = np.array([new.time(None) for _ in range(9)])
        time = float(np.median(times))
        neighbour = min(new.time_neighbour() for _ in range(3))
        jitter = float(np.median(np.abs(np.diff(times)))) / time
        verdict = dataclasses.replace(verdict, time_us=time, stock_us=time)
        return Baseline(verdict, neighbour, time * new.calls / 1e6, new.weight_bytes, jitter)

    def _free_bytes(self) -> int:
        return int(psutil.virtual_memory().available if self._device.is_host() else self._device.free_bytes())

    def trial(self, problem: Problem, kernel: Loadable, rounds: int) -> Measurement:
        verdict = self._rigs[problem][0].verify(kernel)
        if verdict.outcome != Outcome.OK:
            return verdict
        stock, own = self.time_in_turn(problem, [None, kernel], rounds)
        cost = statistics.median(mine / theirs for mine, theirs in zip(own, stock, strict=True))
        return dataclasses.replace(verdict, time_us=cost * statistics.median(stock), stock_us=statistics.median(stock))

    def time_in_turn(self, problem: Problem, kernels: Sequence[Loadable | None], rounds: int) -> list[list[float]]:
        """Microseconds per call: for each kernel, one per round. None is stock."""
        times: list[list[float]] = [[] for _ in kernels]
        for turn in _turns(len(kernels), rounds):
            times[turn].append(self._rigs[problem][0].time(kernels[turn]))
        return times

    def verify_alone(
        self, problem: Problem, kernel: Loadable | None, guard_bytes: int = rig.GUARD_BYTES
    ) -> Measurement:
        """Verifies on new buffers that no other kernel has run on."""
        return rig.Rig(self._harness, self._device, self._table, problem, 0, guard_bytes).verify(kernel)

    def load(self, model: Path, placement: Placement) -> None:
        self._rigs.clear()
        if self._model is None:
            try:
                self._model = self._harness.Model(self._device, str(model), placement)
            except ValueError as error:
                raise InputError(f"{model}: {error}.") from None

    def dispatches(self, contents: Contents, batch: int = 1) -> list[Dispatch]:
        """What one step of generation sends through the hooks."""
        self._start(contents)
        self._decode(self._tokens(1))
        with self._table.watched() as seen:
            self._decode(self._tokens(batch))
        return seen

    def logits(self, contents: Contents, tokens: int, batch: int = 1) -> NDArray[np.float32]:
        """The logits after each batch, on the same tokens every time."""
        self._start(contents)
        rows = []
        for step in self._tokens(tokens).reshape(-1, batch):
            self._decode(step)
            rows.append(self._model.logits())
        return np.stack(rows)

    def generate_in_turn(self, tables: Sequence[Contents], tokens: int, rounds: int) -> list[list[float]]:
        """Median seconds per token: for each table, one per round."""
        times: list[list[float]] = [[] for _ in tables]
        for turn in _turns(len(tables), rounds):
            self._start(tables[turn])
            steps = [self._decode(token) for token in self._tokens(_SETTLING_TOKENS + tokens).reshape(-1, 1)]
            times[turn].append(statistics.median(steps[_SETTLING_TOKENS:]))
        return times

    def _start(self, contents: Contents) -> None:
        self._table.install(contents)
        self._model.forget()

    def _tokens(self, count: int) -> NDArray[np.int64]:
        return np.random.default_rng(0).integers(self._model.vocabulary(), size=count)

    def _decode(self, tokens: NDArray[np.int64]) -> float:
        return float(self._model.decode(tokens.tolist()))


def _turns(arms: int, rounds: int) -> list[int]:
    """Each arm once a round, in a random order, so that neither drift nor a periodic disturbance favours one."""
    rng = np.random.default_rng()
    return [int(arm) for _ in range(rounds) for arm in rng.permutation(arms)]
