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
from tuner.worker.verify import Case, Inputs

GUARD_BYTES = 1 << 14
CACHES_TO_OUTRUN = 3
_MAX_CALLS = 2048
# On a GPU a graph must be long enough to hide the cost of launching it.
_MIN_GPU_CALLS = 24
_MAX_PASS_BYTES = 1 << 30
_MAX_GPU_PASS_PRODUCTS = 1e11
# The CPU takes seconds to multiply a batch by every copy, so each timing takes the next few.
_MAX_HOST_PASS_PRODUCTS = 4e8
_CLOCK_RETRIES = 5


def _matrix_bytes(harness: ModuleType, problem: Problem) -> int:
    """Of one expert's weights and gate."""
    return int(harness.row_bytes(problem.type, problem.k)) * problem.rows * (1 + problem.gated)


def _copies(harness: ModuleType, problem: Problem, cache_bytes: int) -> int:
    """How many copies of the weights it takes to push one out of the cache."""
    whole = _matrix_bytes(harness, problem) * max(problem.experts, 1)
    return min(max(math.ceil(CACHES_TO_OUTRUN * cache_bytes / whole), 1), _MAX_CALLS)


def device_bytes(harness: ModuleType, problem: Problem, cache_bytes: int) -> int:
    weights = _matrix_bytes(harness, problem) * (max(problem.experts, 1) + problem.shares_an_expert)
    # Each node of the two graphs has a buffer, fused or not.
    floats = problem.slots * (problem.k + problem.rows * (1 + len(problem.operands) + problem.gated))
    return weights * _copies(harness, problem, cache_bytes) + 2 * 4 * floats


def bare(harness: ModuleType, device: Any, problem: Problem) -> Any:
    """A native rig that is ready in milliseconds, since its weights hold no numbers. It shows only what is launched."""
    native = harness.Rig(device, problem, 1, GUARD_BYTES)
    native.set_batch(problem.batch_max, 1, 1)
    native.write("input", np.ones_like(native.read("input")))
    if problem.experts:
        native.write("ids", verify.routes(problem, np.random.default_rng(0)))
    return native


class Rig:
    def __init__(
        self, harness: ModuleType, device: Any, table: Table, problem: Problem, cache_bytes: int, guard_bytes: int
    ) -> None:
        self._table, self._on_host, self._cache_bytes = table, device.is_host(), cache_bytes
        self._rng = np.random.default_rng()
        self._copies, self._matrix_bytes = _copies(harness, problem, cache_bytes), _matrix_bytes(harness, problem)
        self._native = harness.Rig(device, problem, self._copies, guard_bytes)
        self._matrices = {}
        for name in ("weights", "gate")[: 1 + problem.gated]:
            self._matrices[name] = matrix = verify.Matrix(
                problem, harness.block_size(problem.type), lambda v: harness.quantize(problem.type, v), self._rng
            )
            experts = matrix.bytes()
            self._native.write(name, experts[: max(problem.experts, 1)])
            if problem.shares_an_expert:
                self._native.write(f"shared_{name}", experts[-1])
        self.set_batch(problem)

    def set_batch(self, problem: Problem) -> None:
        """The weights stay."""
        self.problem = problem
        routes = verify.routes(problem, self._rng) if problem.experts else np.zeros(1, np.int32)
        active, ranks = np.unique(routes, return_inverse=True)
        self.weight_bytes = self._matrix_bytes * (len(active) + problem.shares_an_expert)
        cold = min(max(math.ceil(CACHES_TO_OUTRUN * self._cache_bytes / self.weight_bytes), 1), _MAX_CALLS)
        cold = self._copies * math.ceil(cold / self._copies)
        products = problem.rows * problem.k * problem.slots * (1 + problem.gated)
        if self._on_host:
            self.calls = min(cold, math.ceil(_MAX_HOST_PASS_PRODUCTS / products))
        else:
            wanted = min(_MIN_GPU_CALLS, _MAX_PASS_BYTES / self.weight_bytes, _MAX_GPU_PASS_PRODUCTS / products)
            self.calls = cold * math.ceil(wanted / cold)
        graphs = math.ceil(cold / self.calls)
        self._native.set_batch(problem.batch_max, self.calls, graphs)
        # When a copy's turn comes again, other experts of it are used.
        for call in range(self.calls * graphs if problem.experts else 0):
            self._native.route(call, (ranks + call // self._copies * len(active)) % problem.experts)
        self._write(verify.case(problem, self._matrices, Inputs.GAUSSIAN, self._rng))

    def target(self) -> str:
        self._install(None)
        with self._table.watched() as seen:
            self._native.run()
        if not seen:
            raise MachineFault("This llama.cpp build does not pass its matmuls through the tuner's hooks.")
        return seen[0].target

    def verify(self, kernel: Loadable | None) -> Measurement:
        """None is stock."""
        self._install(kernel)
        workspace = 0
        # Gaussian last: it is what timing then runs on.
        for inputs in (*[Inputs.OUTLIERS] * bool(kernel and kernel.half_inputs), Inputs.EXACT, Inputs.GAUSSIAN):
            case = verify.case(self.problem, self._matrices, inputs, self._rng)
            self._write(case)
            with self._table.watched() as seen:
                damaged = self._native.run()
            ran, key = [(d.target, d.problem, d.kernel) for d in seen], (self._table.target, self.problem)
            if kernel and ran == [(*key, STOCK)]:
                return Measurement(Outcome.PRUNED, "it was not dispatched, as it does not serve this problem")
            if ran != [(*key, kernel.name if kernel else STOCK)]:
                others = ", ".join(f"{name} for {problem.key} on {target}" for target, problem, name in ran)
                return Measurement(Outcome.FAILED, f"it was not dispatched; what ran was {others or 'not hooked'}")
            # For a batch, stock may use float16 sums, so only upstream's own limit can be asked of it.
            if fault := self._fault(case, damaged, per_row=bool(kernel) or self.problem.batch_max == 1):
                return Measurement(Outcome.WRONG, f"with outliers, {fault}" if inputs == Inputs.OUTLIERS else fault)
            workspace = seen[0].workspace_bytes
        return Measurement(Outcome.OK, workspace_bytes=workspace)

    def _fault(self, case: Case, damaged: str, per_row: bool) -> str | None:
        if damaged:
            return f"it wrote outside the {damaged}"
        for name, values in case.operands.items():
            if not np.array_equal(self._native.read(name).view(values.dtype), values.ravel()):
                return f"it changed the {name}"
        output = self._native.read("output")
        if self.problem.shares_an_expert:
            output = np.concatenate([output, self._native.read("shared_output")])
        return case.fault(output, per_row)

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

    def _write(self, case: Case) -> None:
        for name, values in case.operands.items():
            self._native.write(name, values)

    def _install(self, kernel: Loadable | None) -> None:
        self._table.install({self.problem: kernel} if kernel else {})
