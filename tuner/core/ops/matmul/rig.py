"""A matmul's operands on the device: checked against the reference, and timed with cold weights."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any, cast

import numpy as np

from tuner.core.ops.matmul import reference
from tuner.core.ops.matmul.reference import Case, Inputs
from tuner.core.ops.matmul.shape import Shape
from tuner.core.rig import CACHES_TO_OUTRUN, GUARD_BYTES, Judge, NativeRig, RigSetting

_MAX_CALLS = 2048
_MOST_INPUTS_KEPT = 1 << 20


def _matrix_bytes(harness: ModuleType, shape: Shape) -> int:
    """Of one expert's weights and gate."""
    return sum(int(harness.row_bytes(name, shape.k)) * rows for name, rows in shape.matrices) * (1 + shape.gated)


def _turns_to_outrun(cache_bytes: int, size: int) -> int:
    return min(max(math.ceil(CACHES_TO_OUTRUN * cache_bytes / size), 1), _MAX_CALLS)


def _copies(harness: ModuleType, shape: Shape, cache_bytes: int) -> int:
    """How many copies of the weights it takes to push one out of the cache."""
    return _turns_to_outrun(cache_bytes, _matrix_bytes(harness, shape) * max(shape.experts, 1))


def device_bytes(harness: ModuleType, shape: Shape, cache_bytes: int) -> int:
    weights = _matrix_bytes(harness, shape) * (max(shape.experts, 1) + shape.shares_an_expert)
    # Each node of the two graphs has a buffer, fused or not.
    floats = shape.slots * ((1 + 2 * shape.normed) * shape.k + shape.all_rows * (1 + len(shape.operands) + shape.gated))
    return weights * _copies(harness, shape, cache_bytes) + 2 * 4 * floats


def bare(harness: ModuleType, device: Any, shape: Shape) -> NativeRig:
    native = harness.MatmulRig(device, shape, 1, GUARD_BYTES)
    native.set_batch(shape.batch_max, 1, 1)
    native.write("input", np.ones_like(native.read("input")))
    if shape.experts:
        native.write("ids", reference.routes(shape, np.random.default_rng(0)))
    return cast(NativeRig, native)


class MatmulRig:
    def __init__(self, shape: Shape, setting: RigSetting) -> None:
        harness, self._shape, self._setting, self._rng = setting.harness, shape, setting, np.random.default_rng()
        self._copies, self._matrix_bytes = _copies(harness, shape, setting.cache_bytes), _matrix_bytes(harness, shape)
        self.native = harness.MatmulRig(setting.device, shape, self._copies, setting.guard_bytes)
        self._matrices = {}
        for name in ("weights", "gate")[: 1 + shape.gated]:
            self._matrices[name] = matrix = reference.Matrix(
                shape, harness.block_size(shape.type), partial(harness.quantize, shape.type), self._rng
            )
            experts = matrix.bytes()
            self.native.write(name, experts[: max(shape.experts, 1)])
            if shape.shares_an_expert:
                self.native.write(f"shared_{name}", experts[-1])
        for at, (kind, rows) in enumerate(shape.siblings):
            own, name = dataclasses.replace(shape, rows=rows), f"sibling{at}_weights"
            matrix = reference.Matrix(own, harness.block_size(kind), partial(harness.quantize, kind), self._rng)
            self._matrices[name] = matrix
            self.native.write(name, matrix.bytes())
        self.resize(shape.batch_max)

    def resize(self, size: int) -> None:
        self._shape = shape = dataclasses.replace(self._shape, batch_min=size, batch_max=size)
        routes = reference.routes(shape, self._rng) if shape.experts else np.zeros(1, np.int32)
        active, ranks = np.unique(routes, return_inverse=True)
        self.call_bytes = self._matrix_bytes * (len(active) + shape.shares_an_expert)
        cold = self._copies * math.ceil(_turns_to_outrun(self._setting.cache_bytes, self.call_bytes) / self._copies)
        self.calls = self._setting.timer.calls_per_pass(cold, self.call_bytes, shape.operations)
        graphs = math.ceil(cold / self.calls)
        self.native.set_batch(size, self.calls, graphs)
        # When a copy's turn comes again, other experts of it are used.
        for call in range(self.calls * graphs if shape.experts else 0):
            self.native.route(call, (ranks + call // self._copies * len(active)) % shape.experts)
        self._cases: dict[Inputs, Case] = {}
        self._written(Inputs.GAUSSIAN)

    def checks(self, stock: bool, further_checks: bool) -> Iterator[Judge]:
        # For a batch, stock may use float16 sums, so only upstream's own limit can be asked of it.
        per_row = not stock or self._shape.batch_max == 1
        if further_checks:
            judge = partial(self._fault, self._written(Inputs.OUTLIERS), per_row)
            yield lambda damaged: (fault := judge(damaged)) and f"with outliers, {fault}"
        for inputs in (Inputs.EXACT, Inputs.GAUSSIAN):
            yield partial(self._fault, self._written(inputs), per_row)

    def _written(self, inputs: Inputs) -> Case:
        """Trials may share a case: the one ahead of it had other inputs, so nothing that is left over is of use."""
        case = self._cases.get(inputs) or reference.case(self._shape, self._matrices, inputs, self._rng)
        if self._shape.slots * self._shape.k <= _MOST_INPUTS_KEPT:
            self._cases[inputs] = case
        for name, values in case.operands.items():
            self.native.write(name, values)
        return case

    def _fault(self, case: Case, per_row: bool, damaged: str) -> str | None:
        if damaged:
            return f"it wrote outside the {damaged}"
        for name, values in case.operands.items():
            if not np.array_equal(self.native.read(name).view(values.dtype), values.ravel()):
                return f"it changed the {name}"
        output = self.native.read("output")
        if self._shape.shares_an_expert:
            output = np.concatenate([output, self.native.read("shared_output")])
        if siblings := [self.native.read(f"sibling{at}_output") for at in range(len(self._shape.siblings))]:
            output = np.hstack([part.reshape(self._shape.slots, -1) for part in (output, *siblings)])
        return case.fault(output, per_row)
