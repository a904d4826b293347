"""One problem on the device, away from the model: verified against the reference, and timed with cold weights."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from tuner.errors import MachineFault
from tuner.problem import Problem
from tuner.records import Measurement, Outcome
from tuner.solvers import STOCK
from tuner.worker import verify
from tuner.worker.table import Loadable, Table

GUARD_BYTES = 1 << 14
_CACHES_TO_OUTRUN = 3
_MAX_COPIES = 2048
# On a GPU a graph must be long enough to hide the cost of launching it.
_MIN_GPU_CALLS = 24
_MAX_PASS_BYTES = 1 << 30
_CLOCK_RETRIES = 5


def _layout(harness: ModuleType, problem: Problem, cache_bytes: int) -> tuple[int, int]:
    """The bytes of weights in one call, and how many copies it takes to push one out of the cache."""
    block_size = harness.block_size(problem.type)
    block_bytes = harness.quantize(problem.type, np.ones((1, block_size), np.float32))[0].nbytes
    weight_bytes = problem.rows * problem.k // block_size * block_bytes * (1 + problem.gated)
    return weight_bytes, min(max(math.ceil(_CACHES_TO_OUTRUN * cache_bytes / weight_bytes), 1), _MAX_COPIES)


def device_bytes(harness: ModuleType, problem: Problem, cache_bytes: int) -> int:
    return math.prod(_layout(harness, problem, cache_bytes))


class Rig:
    def __init__(
        self, harness: ModuleType, device: Any, table: Table, problem: Problem, cache_bytes: int, guard_bytes: int
    ) -> None:
        self._table, self._problem = table, problem
        self._rng = np.random.default_rng()
        self.weight_bytes, copies = _layout(harness, problem, cache_bytes)
        wanted = 1 if device.is_host() else min(_MIN_GPU_CALLS, _MAX_PASS_BYTES // self.weight_bytes)
        self.calls = copies * max(math.ceil(wanted / copies), 1)
        self._native = harness.Rig(device, problem, copies, self.calls, guard_bytes)
        self._matrices = {}
        for name in ("weights", "gate")[: 1 + problem.gated]:
            self._matrices[name] = matrix = verify.Matrix(
                problem, harness.block_size(problem.type), lambda v: harness.quantize(problem.type, v), self._rng
            )
            self._native.write(name, matrix.bytes())

    def verify(self, kernel: Loadable | None) -> Measurement:
        """None is stock."""
        self._install(kernel)
        workspace = 0
        for exact in (True, False):
            case = verify.case(self._problem, self._matrices, exact, self._rng)
            for name, values in case.operands.items():
                self._native.write(name, values)
            with self._table.watched() as seen:
                damaged = self._native.run()
            ran = [(dispatch.target, dispatch.problem, dispatch.kernel) for dispatch in seen]
            if ran != [(self._table.target, self._problem, kernel.name if kernel else STOCK)]:
                others = ", ".join(f"{name} for {problem.key} on {target}" for target, problem, name in ran)
                return Measurement(Outcome.FAILED, f"it was not dispatched; what ran was {others or 'not hooked'}")
            if damaged:
                return Measurement(Outcome.WRONG, f"it wrote outside the {damaged}")
            for name, values in case.operands.items():
                if not np.array_equal(self._native.read(name), values):
                    return Measurement(Outcome.WRONG, f"it changed the {name}")
            if fault := case.fault(self._native.read("output")):
                return Measurement(Outcome.WRONG, fault)
            workspace = seen[0].workspace_bytes
        return Measurement(Outcome.OK, workspace_bytes=workspace)

    def time(self, kernel: Loadable | None) -> float:
        """Microseconds for one call, with the small kernel that it waits for."""
        self._install(kernel)
        # Events can read zero or less on Windows.
        for _ in range(_CLOCK_RETRIES):
            if (seconds := float(self._native.time())) > 0:
                return seconds * 1e6 / self.calls
        raise MachineFault("The device's clock keeps giving times of zero or less. Update the driver.")

    def time_neighbour(self) -> float:
        return float(self._native.time_neighbours()) * 1e6 / self.calls

    def _install(self, kernel: Loadable | None) -> None:
        self._table.install({self._problem: kernel} if kernel else {})
