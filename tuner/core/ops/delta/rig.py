"""A delta net's step on the device, with the nodes that a model has around it. It is timed on cold states."""

import dataclasses
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.graph import Graph, GraphRig, Tensor
from tuner.core.ops.delta.reference import Floats, Operands, Shape
from tuner.core.ops.nodes import reference
from tuner.core.rig import CACHES_TO_OUTRUN, GUARD_BYTES, Judge, NativeRig, RigSetting

_FLOAT = 4
# One ahead of those that are written, and one behind.
_SPARE_SLOTS = 2
_MOST_TURNS = 128


def _turns(shape: Shape, cache_bytes: int) -> int:
    """The layers whose states calls take in turn, to push one out of the device's cache."""
    return min(math.ceil(CACHES_TO_OUTRUN * cache_bytes / (_FLOAT * _states(shape))) or 1, _MOST_TURNS)


def _states(shape: Shape) -> int:
    return shape.batch_max * shape.state_values


def device_bytes(shape: Shape, cache_bytes: int) -> int:
    return _FLOAT * _states(shape) * (_turns(shape, cache_bytes) + 3 + _SPARE_SLOTS)


@dataclass(frozen=True)
class _Layout:
    shape: Shape
    turns: int

    @property
    def slots(self) -> int:
        return self.shape.batch_max + _SPARE_SLOTS

    def add_call(self, graph: Graph, call: int) -> None:
        size, heads, sequences, state = *self._counts, self.shape.state_values
        outputs, offset = size * heads * sequences, call % self.turns * _FLOAT * _states(self.shape)
        cache = graph.add(Tensor([state, self.slots], "cache", offset=offset))
        slots = graph.add(Tensor([sequences], "slots", type="i32"))
        gather = graph.add(Tensor([state, sequences], "gathered", "GET_ROWS", [cache, slots]))
        sources = [
            *(graph.add(Tensor([size, self.shape.key_heads, 1, sequences], name)) for name in ("queries", "keys")),
            # In a model, the values lie among the convolution's other results.
            graph.add(Tensor([size, heads, 1, sequences], "values", strides=self._value_strides)),
            *(graph.add(Tensor([1, heads, 1, sequences], name)) for name in ("gates", "betas")),
            graph.add(Tensor([size, size, heads, sequences], op="VIEW", sources=[gather], inside=gather)),
        ]
        result = [size * heads, sequences * (1 + size)]
        net = graph.add(Tensor(result, "output", "GATED_DELTA_NET", sources, parameters=struct.pack("i", 1)))
        new = graph.add(Tensor([state, sequences], op="VIEW", sources=[net], offset=_FLOAT * outputs, inside=net))
        home = Tensor([state, sequences], op="VIEW", sources=[cache], offset=_FLOAT * state, inside=cache)
        graph.add(dataclasses.replace(home, op="CPY", sources=[new, graph.add(home)]))

    @property
    def _counts(self) -> tuple[int, int, int]:
        return self.shape.head_size, self.shape.heads, self.shape.batch_max

    @property
    def _value_strides(self) -> list[int]:
        size, heads, _ = self._counts
        return [_FLOAT * floats for floats in (1, size, 2 * size * heads, 2 * size * heads)]

    def in_memory(self, operands: Operands) -> dict[str, Floats]:
        apart = np.stack([operands.values, np.full_like(operands.values, np.nan)], axis=1)
        return vars(operands) | {"values": apart.ravel()[: -operands.values[0].size]}


def bare(harness: ModuleType, device: Any, shape: Shape) -> NativeRig:
    native = GraphRig(harness, device, GUARD_BYTES)
    native.build(_Layout(shape, 1).add_call, ["output"])
    native.buffers.write("slots", 0, np.arange(shape.batch_max, dtype=np.int32))
    return native


class DeltaRig:
    def __init__(self, shape: Shape, setting: RigSetting) -> None:
        self._shape, self._setting, self._rng = shape, setting, np.random.default_rng()
        self.native = GraphRig(setting.harness, setting.device, setting.guard_bytes)
        self.resize(shape.batch_max)

    def resize(self, size: int) -> None:
        shape = self._shape = dataclasses.replace(self._shape, batch_min=size, batch_max=size)
        layout = self._layout = _Layout(shape, _turns(shape, self._setting.cache_bytes))
        buffers, self.call_bytes = self.native.buffers, _FLOAT * _states(shape)
        buffers.keep_only(set())
        buffers.reserve("cache", layout.turns * self.call_bytes + _SPARE_SLOTS * _FLOAT * shape.state_values, False)
        self._cache = self._rng.standard_normal((layout.slots, shape.state_values), np.float32)
        for turn in range(layout.turns):
            buffers.write("cache", turn * self.call_bytes, self._cache)
        self.native.build(layout.add_call, ["output"], ["cache"])
        self.calls = self._setting.timer.calls_per_pass(layout.turns, self.call_bytes, _states(shape))
        self.native.repeat(self.calls)
        self._written(np.arange(1, size + 1))

    def checks(self, stock: bool, further_checks: bool) -> Iterator[Judge]:
        """Each sequence takes its neighbour's slot, in either direction, and then keeps its own."""
        own = np.arange(1, self._shape.batch_max + 1)
        for slots in (own - 1, own + 1, own):
            yield partial(self._fault, self._written(slots), slots)

    def _written(self, slots: NDArray[Any]) -> Operands:
        operands = Operands.drawn(self._shape, self._rng)
        written = {"cache": self._cache, "slots": slots.astype(np.int32), **self._layout.in_memory(operands)}
        for name, values in written.items():
            self.native.buffers.write(name, 0, values)
        return operands

    def _fault(self, operands: Operands, slots: NDArray[Any], damaged: str) -> str | None:
        def read(name: str, like: NDArray[Any]) -> Floats:
            return np.asarray(self.native.buffers.read(name, _FLOAT * like.size).view(np.float32).reshape(like.shape))

        if damaged:
            return f"it wrote outside the {damaged}"
        for name, values in self._layout.in_memory(operands).items():
            if not np.array_equal(read(name, values), values, equal_nan=True):
                return f"it changed the {name}"
        outputs, states = operands.results(self._cache[slots])
        if not np.array_equal((cache := read("cache", self._cache))[[0, -1]], self._cache[[0, -1]]):
            return "it changed the state of another sequence"
        for name, expected, got in (("output", outputs, read("output", outputs)), ("states", states, cache[1:-1])):
            if fault := reference.fault(expected, got, "f32", reference.TOLERANCE):
                return f"the {name}: {fault}"
        return None
