"""Attention's operands on the device: checked against the reference, and timed with a cold cache."""

import dataclasses
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tuner.core.graph import Graph, GraphRig, Tensor
from tuner.core.ops.attention import reference
from tuner.core.ops.attention.reference import Cache, Case, Sight
from tuner.core.ops.attention.shape import DEPTH_STEP, Shape, fewest
from tuner.core.rig import CACHES_TO_OUTRUN, GUARD_BYTES, Judge, NativeRig, RigSetting

_CACHES = "keys", "values"
_MOST_TURNS = 256
# As llama.cpp asks for.
_FLOAT32_PRECISION = 10


def _row_bytes(harness: ModuleType, shape: Shape) -> list[int]:
    """Of one head's keys, and of its values."""
    return [int(harness.row_bytes(name, shape.head_size)) for name in (shape.type, shape.value_type)]


def _call_bytes(harness: ModuleType, shape: Shape) -> int:
    return sum(_row_bytes(harness, shape)) * shape.kv_heads * shape.depth_max * shape.sequences


def _turns(harness: ModuleType, shape: Shape, cache_bytes: int) -> int:
    """The parts of the cache that calls take in turn, to push one out of the device's own."""
    return min(max(math.ceil(CACHES_TO_OUTRUN * cache_bytes / _call_bytes(harness, shape)), 1), _MOST_TURNS)


def device_bytes(harness: ModuleType, shape: Shape, cache_bytes: int) -> int:
    # Stock may convert the cache to float16.
    per_cell = 2 * shape.tokens + 4 * shape.kv_heads * shape.head_size
    beside = shape.sequences * (shape.depth_max * per_cell + 8 * shape.tokens * shape.heads * shape.head_size)
    return _call_bytes(harness, shape) * _turns(harness, shape, cache_bytes) + beside


@dataclass(frozen=True)
class _Layout:
    """As llama.cpp has the operands."""

    shape: Shape
    row_bytes: list[int]
    room: int
    """The cells of each sequence."""
    listed_among: int = 0
    """If the cells are listed, the sequences whose rooms make up the cache."""

    def add_call(self, graph: Graph, call: int) -> None:
        shape, depth = self.shape, self.shape.depth_max
        size, heads, tokens, sequences = shape.head_size, shape.heads, shape.tokens, shape.sequences
        strides = 4, 4 * size * heads, 4 * size, 4 * size * heads * tokens
        sources = [graph.add(Tensor([size, tokens, heads, sequences], "queries", strides=strides))]
        for name, kind, row in zip(_CACHES, (shape.type, shape.value_type), self.row_bytes, strict=True):
            cell = row * shape.kv_heads
            extent = (self.listed_among * self.room, 1) if self.listed_among else (depth, sequences)
            own = 2 if kind.endswith("f16") else row * 32 // size, cell, row, cell * self.room
            offset = call % (self.room // depth) * depth * cell
            cache = Tensor([size, extent[0], shape.kv_heads, extent[1]], name, type=kind, strides=own, offset=offset)
            sources.append(graph.add(cache))
        sources.append(graph.add(Tensor([depth, tokens, 1, sequences], "mask", type="f16")))
        sources.append(graph.add(Tensor([heads], "sinks", weights=True)) if shape.sinks else -1)
        sources.append(graph.add(Tensor([depth, sequences], "cells", type="i32")) if self.listed_among else -1)
        parameters = struct.pack("3fi", reference.scale_of(shape), 0, 0, _FLOAT32_PRECISION)
        graph.add(Tensor([size, heads, tokens, sequences], "output", "FLASH_ATTN_EXT", sources, parameters=parameters))


def bare(harness: ModuleType, device: Any, shape: Shape) -> NativeRig:
    native = GraphRig(harness, device, GUARD_BYTES)
    native.build(_Layout(shape, _row_bytes(harness, shape), shape.depth_max).add_call, ["output"])
    native.buffers.write("mask", 0, Sight.drawn(shape, False, False, np.random.default_rng(0)).mask())
    return native


class AttentionRig:
    def __init__(self, shape: Shape, setting: RigSetting) -> None:
        self._shape, self._setting, self._rng = shape, setting, np.random.default_rng()
        self._row_bytes, self._room = _row_bytes(setting.harness, shape), 0
        self.native = GraphRig(setting.harness, setting.device, setting.guard_bytes)
        self.resize(shape.depth_max)

    def resize(self, size: int) -> None:
        harness, self._shape = self._setting.harness, dataclasses.replace(self._shape, depth_min=size, depth_max=size)
        turns = _turns(harness, self._shape, self._setting.cache_bytes)
        # A little less is cold enough, and spares filling it again at every depth.
        if self._room < size * max(turns * 3 // 4, 1):
            self._fill(size * turns)
        self.call_bytes = _call_bytes(harness, self._shape)
        cold = min(turns, self._room // size)
        self.calls = self._setting.timer.calls_per_pass(cold, self.call_bytes, self._shape.operations)
        self._written(self._shape, "near")
        self.native.repeat(self.calls)

    def _fill(self, room: int) -> None:
        shape, buffers, self._room, self._caches = self._shape, self.native.buffers, room, []
        buffers.keep_only(set())
        for name, kind, row in zip(_CACHES, (shape.type, shape.value_type), self._row_bytes, strict=True):
            quantize, part = partial(self._setting.harness.quantize, kind), room * shape.kv_heads * row
            packed, exact = Cache.drawn(shape, room // DEPTH_STEP, quantize, self._rng)
            self._caches.append(exact)
            buffers.reserve(name, shape.sequences * part, False)
            for sequence in range(shape.sequences):
                buffers.write(name, sequence * part, packed.cells(sequence))

    def checks(self, stock: bool, further_checks: bool) -> Iterator[Judge]:
        """The further ones are a tighter bound, large logits and listed cells."""
        shape, tolerance = self._shape, reference.TOLERANCE if further_checks else reference.UPSTREAM_TOLERANCE
        yield partial(self._fault, self._written(shape, "near", ragged=True, windowed=True), tolerance)
        if not stock:
            # With weights that are spread thin, on which a long sum in float16 loses most.
            fewer = dataclasses.replace(shape, tokens=fewest(shape.tokens), sequences=fewest(shape.sequences))
            yield partial(self._fault, self._written(fewer, "none", ragged=True, listed=further_checks), tolerance)
        case = self._written(shape, "far" if further_checks else "near")
        self.native.repeat(self.calls)
        yield partial(self._fault, case, tolerance)

    def _written(
        self, shape: Shape, aim: str, ragged: bool = False, windowed: bool = False, listed: bool = False
    ) -> Case:
        rng, buffers, among = self._rng, self.native.buffers, self._shape.sequences
        self.native.build(_Layout(shape, self._row_bytes, self._room, listed * among).add_call, ["output"], _CACHES)
        sight = Sight.drawn(shape, ragged, windowed, rng)
        picks = np.arange(shape.sequences), np.arange(shape.depth_max // DEPTH_STEP), np.arange(DEPTH_STEP)
        if listed:
            picks = rng.permutation(among)[: shape.sequences], rng.permutation(picks[1]), rng.permutation(picks[2])
            cells = (picks[0][:, None] * self._room + (picks[1][:, None] * DEPTH_STEP + picks[2]).ravel()).astype(
                np.int32
            )
            cells[np.arange(shape.depth_max) >= sight.end[:, -1:]] = -1
            buffers.write("cells", 0, cells)
        keys, values = (cache.picked(*picks) for cache in self._caches)
        case = reference.case(shape, keys, values, sight, aim, rng)
        buffers.write("queries", 0, case.queries)
        buffers.write("mask", 0, sight.mask())
        if shape.sinks:
            buffers.write("sinks", 0, case.sinks)
        return case

    def _fault(self, case: Case, tolerance: float, damaged: str) -> str | None:
        if damaged:
            return f"it wrote outside the {damaged}"
        queries, output = (
            self.native.buffers.read(name, case.queries.nbytes).view(np.float32) for name in ("queries", "output")
        )
        return (
            case.fault(output, tolerance) if np.array_equal(queries, case.queries.ravel()) else "it changed the queries"
        )
