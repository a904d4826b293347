"""Attention as an op. Its ranges run along the depth: the cells of the cache that a step looks at."""

import dataclasses
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

from tuner.core.ops.attention.rig import AttentionRig, bare, device_bytes
from tuner.core.ops.attention.shape import DEPTH_STEP, Shape, fewest
from tuner.core.outline import ModelOutline
from tuner.core.problem import Problem, TableKey
from tuner.core.rig import NativeRig, Rig, RigSetting
from tuner.support import paths

_N, _TYPE = r"(0|[1-9]\d*)", r"(\w{1,32})"
_KEY = re.compile(rf"attention-{_TYPE}-{_TYPE}-d{_N}-h{_N}\.{_N}-t{_N}\.{_N}-(sinks|none)-n{_N}\.{_N}", re.ASCII)
_MAX_COUNT = 2**31 - 1
# A deeper cache makes every trial slow, and few cards have room for one.
DEEPEST = 1 << 17
# Of all sequences together. A few times deeper, reading the cache hides the launches, and configs that differ here tie.
NEAR, _TIMES_DEEPER = 8192, 4


@dataclass(frozen=True)
class Attention(Shape, Problem):
    axis = "depth"
    native = paths.NATIVE / "ops" / "attention"
    c_call = "tuner_attention_call"
    columns = "op", "type"
    # Upstream may quantize the queries and sum in float16, which no bound allows for at every depth.
    essential = False

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        if not (match := _KEY.fullmatch(key)):
            return None
        keys, values, size, heads, kv_heads, tokens, sequences, sinks, low, high = match.groups()
        counts = int(size), int(heads), int(kv_heads), int(tokens), int(sequences)
        return cls(keys, values, *counts, sinks == "sinks", int(low), int(high))

    @classmethod
    def expected(cls, model: ModelOutline, batch: int, fused: bool) -> dict[Self, list[str]]:
        found: dict[Self, list[str]] = {}
        for own in model.heads:
            counts = own.size, own.count, own.kv_count, batch // model.sequences, model.sequences
            problem = cls(own.key_type, own.value_type, *counts, own.sinks)
            found.setdefault(problem.at(problem.shallowest), []).append(own.cache)
        return found

    @cached_property
    def key(self) -> str:
        return (
            f"attention-{self.type}-{self.value_type}-d{self.head_size}-h{self.heads}.{self.kv_heads}"
            f"-t{self.tokens}.{self.sequences}-{'sinks' if self.sinks else 'none'}-n{self.depth_min}.{self.depth_max}"
        )

    @property
    def table_key(self) -> TableKey:
        """As tuner_attention_request has it."""
        numbers = self.tokens, self.sequences, self.head_size, self.heads, self.kv_heads, int(self.sinks)
        return TableKey(self.op, self.type, self.value_type, numbers, self.depth_min, self.depth_max)

    def to_json(self) -> dict[str, Any]:
        names = "op", "type", "value_type", "head_size", "heads", "kv_heads", "tokens", "sequences", "sinks", "batch"
        return {"key": self.key, **{name: getattr(self, name) for name in names}, "depth": self.depth_max}

    def is_possible(self) -> bool:
        return (
            min(self.head_size, self.heads, self.kv_heads, self.tokens, self.sequences, self.depth_min) > 0
            and self.heads % self.kv_heads == 0
            and self.depth_min <= self.depth_max <= DEEPEST
            and self.depth_max % DEPTH_STEP == 0
            and self.batch * max(self.heads * self.head_size, self.depth_max) <= _MAX_COUNT
        )

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys([self.type, self.value_type]))

    @property
    def batch(self) -> int:
        return self.tokens * self.sequences

    @property
    def sizes(self) -> range:
        """Every depth is a multiple of a step."""
        return range(
            self.depth_max - (self.depth_max - self.depth_min) // DEPTH_STEP * DEPTH_STEP,
            self.depth_max + 1,
            DEPTH_STEP,
        )

    def over(self, low: int, high: int) -> Self:
        return dataclasses.replace(self, depth_min=low, depth_max=high)

    def serves(self, dispatched: Problem) -> bool:
        counts = (range(fewest(count), count + 1) for count in (self.tokens, self.sequences))
        return any(
            dataclasses.replace(self, tokens=t, sequences=s) == dispatched for t, s in itertools.product(*counts)
        )

    def within(self, context: int) -> Self:
        return self.at(max(min(context, DEEPEST) // DEPTH_STEP * DEPTH_STEP, self.depth_max))

    def nearer(self, sequences: int) -> list[Self]:
        near = self.at(self.shallowest).within(NEAR // max(sequences, 1))
        return [near] if sequences and _TIMES_DEEPER * near.depth_max <= self.depth_max else []

    @property
    def in_model(self) -> Self:
        return self.over(self.shallowest, self.depth_max)

    @property
    def least_depth(self) -> int:
        return self.depth_min if self.depth_min > self.shallowest else 0

    def ends_by(self, depth: int) -> bool:
        return self.depth_max <= depth

    def probes(self, floor: int) -> list[int]:
        """By halves, each with an odd number of steps, and the shallowest ones singly. `floor` is a batch's."""
        odd = ((self.depth_max // DEPTH_STEP >> times | 1) * DEPTH_STEP for times in range(1, DEEPEST.bit_length()))
        wanted = {*odd, *(self.shallowest + steps * DEPTH_STEP for steps in range(3))}
        return sorted((depth for depth in wanted if self.shallowest <= depth < self.depth_max), reverse=True)

    def runs_at(self, batch: int) -> bool:
        return fewest(self.tokens) * fewest(self.sequences) <= batch <= self.batch

    @property
    def values(self) -> int:
        return 2 * self.sequences * self.depth_max * self.kv_heads * self.head_size

    def rig_bytes(self, harness: ModuleType, cache_bytes: int) -> int:
        return device_bytes(harness, self, cache_bytes)

    def rig(self, setting: RigSetting) -> Rig:
        return AttentionRig(self, setting)

    def bare_rig(self, harness: ModuleType, device: Any) -> NativeRig:
        return bare(harness, device, self)

    def tensors(self, named: Collection[str]) -> set[str]:
        return set()

    def __str__(self) -> str:
        types = "/".join(self.types)
        words = [f"attention {types} {self.heads}/{self.kv_heads}x{self.head_size}", *["+sinks"] * self.sinks]
        if self.batch > 1:
            words.append(f"batch {f'{self.sequences}x' if self.sequences > 1 else ''}{self.tokens}")
        return " ".join([*words, f"depth {'-'.join(map(str, sorted({self.depth_min, self.depth_max})))}"])
