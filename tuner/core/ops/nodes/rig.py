"""A run of small nodes on the device. Its operands stay warm, as a model's activations do."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tuner.core.graph import GraphRig
from tuner.core.ops.nodes import reference
from tuner.core.ops.nodes.graph import SPARE_ROWS, Call, matrix_of, memory_of, token_stride
from tuner.core.ops.nodes.program import Item, Program
from tuner.core.rig import GUARD_BYTES, Judge, NativeRig, RigSetting

# A batch repeats so many tokens in a random order.
_DISTINCT_TOKENS = 8
_POISON = 0xFF


def values_of(program: Program, tokens: int) -> int:
    return sum(item.extent * (1 if item.op == "w" else tokens) for item in program)


def _built(native: GraphRig, program: Program, tokens: int) -> None:
    results = [memory_of(index) for index, item in enumerate(program) if item.kept]
    native.build(Call(program, tokens).add_to, results)
    for item in program:
        if item.op == "hadamard":
            native.buffers.write(matrix_of(item), 0, reference.hadamard_matrix(item.columns).astype(np.float32))


def bare(harness: ModuleType, device: Any, program: Program, tokens: int) -> NativeRig:
    _built(native := GraphRig(harness, device, GUARD_BYTES), program, tokens)
    for index, item in enumerate(program):
        if item.op in ("index", "cell"):
            native.buffers.write(
                memory_of(index), 0, np.arange(tokens, dtype=np.int64 if item.op == "cell" else np.int32)
            )
    return native


def _in_memory(item: Item, values: NDArray[Any]) -> NDArray[Any]:
    """From [token][row][column]."""
    if item.op == "position":
        return np.ascontiguousarray(values[:, 0].T)
    if item.strides == (1, item.columns):
        return values
    memory = np.full((len(values), token_stride(item)), np.nan, np.float32)
    memory[:, np.arange(item.rows)[:, None] * item.strides[1] + np.arange(item.columns) * item.strides[0]] = values
    return memory.ravel()[: memory.size - token_stride(item) + item.extent]


class NodesRig:
    def __init__(self, program: Program, tokens: int, setting: RigSetting) -> None:
        self._program, self._setting, self._rng = program, setting, np.random.default_rng()
        self.native = GraphRig(setting.harness, setting.device, setting.guard_bytes)
        self.call_bytes = 4 * sum(item.count for item in program if item.op == "w")
        self.resize(tokens)

    def resize(self, size: int) -> None:
        self._tokens, values = size, values_of(self._program, size)
        self.calls = self._setting.timer.calls_per_pass(1, 4 * values, values)
        _built(self.native, self._program, size)
        self.native.repeat(self.calls)
        self._written()

    def checks(self, stock: bool, further_checks: bool) -> Iterator[Judge]:
        yield partial(self._fault, *self._written(), reference.UPSTREAM_TOLERANCE if stock else reference.TOLERANCE)

    def _written(self) -> tuple[dict[int, NDArray[Any]], dict[int, NDArray[Any]]]:
        """The inputs as they lie in memory, and the results as [token][value]."""
        program, rng, distinct = self._program, self._rng, min(self._tokens, _DISTINCT_TOKENS)
        order = rng.permutation(self._tokens) % distinct
        inputs = {
            index: reference.drawn(item, distinct, rng)
            for index, item in enumerate(program)
            if not item.operands and item.op != "cell"
        }
        reference.scaled_for_dots(program, inputs)
        written = {
            index: _in_memory(program[index], values if program[index].op in ("w", "table") else values[order])
            for index, values in inputs.items()
        }
        for index in (index for index, item in enumerate(program) if item.op == "cell"):
            written[index] = rng.permutation(self._tokens + SPARE_ROWS)[: self._tokens]
        for index, values in written.items():
            self.native.buffers.write(memory_of(index), 0, values)
        results = reference.results(program, inputs)
        return written, {
            index: values.astype(np.float32)[order].reshape(self._tokens, -1) for index, values in results.items()
        }

    def _fault(
        self, inputs: Mapping[int, NDArray[Any]], results: Mapping[int, NDArray[Any]], tolerance: float, damaged: str
    ) -> str | None:
        read = self.native.buffers.read
        if damaged:
            return f"it wrote outside {damaged}"
        for index, values in inputs.items():
            if not np.array_equal(read(memory_of(index), values.nbytes), values.reshape(-1).view(np.uint8)):
                return f"it changed {memory_of(index)}"
        for index, expected in results.items():
            item = self._program[index]
            if not (kind := item.cache_type):
                got = read(memory_of(index), 4 * expected.size).view(np.float32).reshape(expected.shape)
            else:
                rows, cells = self._tokens + SPARE_ROWS, inputs[item.operands[1].item]
                cache = read(memory_of(index), rows * self._setting.harness.row_bytes(kind, item.columns)).reshape(
                    rows, -1
                )
                if (np.delete(cache, cells, axis=0) != _POISON).any():
                    return f"{memory_of(index)}, {item.op}: it wrote to another cell"
                with np.errstate(invalid="ignore"):
                    got = gguf.dequantize(cache[cells], gguf.GGMLQuantizationType[kind.upper()])
            if fault := reference.fault(expected, got, kind or "f32", tolerance):
                return f"{memory_of(index)}, {item.op}: {fault}"
        return None
