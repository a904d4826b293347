"""A run of small nodes as an op."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

from tuner.core.ops.batched import Batched
from tuner.core.ops.nodes import program
from tuner.core.ops.nodes.rig import NodesRig, bare, values_of
from tuner.core.outline import ModelOutline
from tuner.core.problem import TableKey
from tuner.core.rig import NativeRig, Rig, RigSetting
from tuner.support import paths

_KEY = re.compile(r"nodes-f32-b(0|[1-9]\d*)\.(0|[1-9]\d*)-([\w.+/]+)", re.ASCII)
# As in tuner-nodes-describe.h.
_MOST_TOKENS = 65535
_PROBED_SINGLY = 4


@dataclass(frozen=True)
class Nodes(Batched):
    native = paths.NATIVE / "ops" / "nodes"
    c_call = "tuner_nodes_call"
    columns = "op", "type", "batch_min", "batch_max"
    # The first layer and the last have runs of their own.
    least_calls = 2
    # Each token has blocks of its own, here as in stock, so one config serves many sizes.
    rung_step = 8
    # Upstream's kernels for these take only some layouts, and a rig has its own.
    essential = False

    text: str
    batch_min: int = 1
    batch_max: int = 1
    op: str = "nodes"
    type: str = "f32"

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        match = _KEY.fullmatch(key)
        return cls(match[3], int(match[1]), int(match[2])) if match and program.parse(match[3]) else None

    @classmethod
    def expected(cls, model: ModelOutline, batch: int, fused: bool) -> dict[Self, list[str]]:
        """Only a model's graph tells."""
        return {}

    @property
    def program(self) -> program.Program:
        return program.parse(self.text) or ()

    @cached_property
    def key(self) -> str:
        return f"nodes-f32-b{self.batch_min}.{self.batch_max}-{self.text}"

    @property
    def table_key(self) -> TableKey:
        return TableKey(self.op, self.type, self.text, (0,), self.batch_min, self.batch_max)

    @property
    def ops(self) -> list[str]:
        return [item.op for item in self.program if item.operands]

    def to_json(self) -> dict[str, Any]:
        return {"key": self.key, "op": self.op, "type": self.type, "batch": self.batch, "nodes": self.ops}

    def is_possible(self) -> bool:
        return 0 < self.batch_min <= self.batch_max <= _MOST_TOKENS

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(item.cache_type or self.type for item in self.program))

    def probes(self, floor: int) -> list[int]:
        wanted = {self.batch // 2, self.batch // 4, floor + 1, *range(_PROBED_SINGLY)}
        return sorted((size for size in wanted if floor < size < self.batch), reverse=True)

    @property
    def operations(self) -> int:
        dots = (self.program[item.operands[1].item].count for item in self.program if item.op == "dot")
        return self.batch * (2 * sum(dots) + sum(item.count for item in self.program if item.operands))

    @property
    def values(self) -> int:
        return values_of(self.program, self.batch)

    def rig_bytes(self, harness: ModuleType, cache_bytes: int) -> int:
        return 4 * self.values

    def rig(self, setting: RigSetting) -> Rig:
        return NodesRig(self.program, self.batch, setting)

    def bare_rig(self, harness: ModuleType, device: Any) -> NativeRig:
        return bare(harness, device, self.program, self.batch)

    def tensors(self, named: Collection[str]) -> set[str]:
        return set()

    def __str__(self) -> str:
        runs = ((op, len(list(alike))) for op, alike in itertools.groupby(self.ops))
        words = [", ".join(f"{count} {op}" if count > 1 else op for op, count in runs), f"on {self.program[-1].count}"]
        return self._with_batches(*words)
