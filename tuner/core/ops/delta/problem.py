"""A delta net's step as an op. Its ranges run along the sequences, each of which has one token."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

from tuner.core.ops.batched import Batched
from tuner.core.ops.delta.reference import Shape
from tuner.core.ops.delta.rig import DeltaRig, bare, device_bytes
from tuner.core.outline import ModelOutline
from tuner.core.problem import TableKey
from tuner.core.rig import NativeRig, Rig, RigSetting
from tuner.support import paths

_N = r"(0|[1-9]\d*)"
_KEY = re.compile(rf"delta-f32-d{_N}-h{_N}\.{_N}-b{_N}\.{_N}", re.ASCII)
_MAX_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Delta(Shape, Batched):
    native = paths.NATIVE / "ops" / "delta"
    c_call = "tuner_delta_call"
    columns = "op", "type"
    # Another llama.cpp may lay its states out, or share its keys, in another way than the reference does.
    essential = False

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        if not (match := _KEY.fullmatch(key)):
            return None
        size, heads, key_heads, low, high = map(int, match.groups())
        return cls(size, heads, key_heads, low, high)

    @classmethod
    def expected(cls, model: ModelOutline, batch: int, fused: bool) -> dict[Self, list[str]]:
        """Only a model's graph tells."""
        return {}

    @cached_property
    def key(self) -> str:
        return f"delta-f32-d{self.head_size}-h{self.heads}.{self.key_heads}-b{self.batch_min}.{self.batch_max}"

    @property
    def table_key(self) -> TableKey:
        numbers = self.head_size, self.heads, self.key_heads
        return TableKey(self.op, self.type, "", numbers, self.batch_min, self.batch_max)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("key", "op", "type", "head_size", "heads", "key_heads", "batch")}

    def is_possible(self) -> bool:
        return (
            min(self.head_size, self.heads, self.key_heads, self.batch_min) > 0
            and self.heads % self.key_heads == 0
            and self.batch_min <= self.batch_max
            and self.values <= _MAX_COUNT
        )

    def probes(self, floor: int) -> list[int]:
        return sorted((size for size in {self.batch - 1, floor + 1} if floor < size < self.batch), reverse=True)

    @property
    def operations(self) -> int:
        return 7 * self.values

    @property
    def values(self) -> int:
        return self.batch * self.state_values

    def rig_bytes(self, harness: ModuleType, cache_bytes: int) -> int:
        return device_bytes(self, cache_bytes)

    def rig(self, setting: RigSetting) -> Rig:
        return DeltaRig(self, setting)

    def bare_rig(self, harness: ModuleType, device: Any) -> NativeRig:
        return bare(harness, device, self)

    def tensors(self, named: Collection[str]) -> set[str]:
        return set()

    def __str__(self) -> str:
        return self._with_batches(f"delta net {self.heads}/{self.key_heads}x{self.head_size}")
