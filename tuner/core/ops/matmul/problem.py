"""The matmul as an op."""

import dataclasses
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

from tuner.core.ops.batched import Batched
from tuner.core.ops.matmul.expected import gate_of, shapes_of
from tuner.core.ops.matmul.rig import MatmulRig, bare, device_bytes
from tuner.core.ops.matmul.shape import MOST_SIBLINGS, OPERANDS, Shape, in_order
from tuner.core.outline import ModelOutline
from tuner.core.problem import Ggml, TableKey
from tuner.core.rig import NativeRig, Rig, RigSetting
from tuner.support import paths

_N = r"(0|[1-9]\d*)"
_SIBLINGS = r"((?:\+\w+\.[1-9]\d*)*)"
_KEY = re.compile(
    rf"(mul_mat|mul_mat_id)-(\w+)-{_N}x{_N}{_SIBLINGS}-b{_N}\.{_N}-e{_N}\.{_N}-(\w+)-([\w+]+)-p{_N}\.{_N}", re.ASCII
)
_MAX_COUNT, _MAX_NAME = 2**31 - 1, 32
_SMALL_FLOATS = ("mxfp4", "nvfp4", "f8_e4m3")
# Up to here upstream changes kernels from one size to the next.
_LARGEST_PROBED_SINGLY = 16


@dataclass(frozen=True)
class Matmul(Shape, Batched):
    native = paths.NATIVE / "ops" / "matmul"
    c_call = "tuner_call"
    columns = "op", "type", "rows", "k", "batch_min", "batch_max", "experts", "experts_used"

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        if not (match := _KEY.fullmatch(key)):
            return None
        op, type_, rows, k, more, low, high, experts, used, glu, operands, of_sum, of_input = match.groups()
        named = tuple(filter(operands.split("+").__contains__, OPERANDS))
        counts = int(low), int(high), int(experts), int(used)
        if operands != ("+".join(named) or "none"):
            return None
        siblings = tuple((name, int(own)) for name, own in (part.split(".") for part in more.split("+")[1:]))
        return cls(type_, int(rows), int(k), op, *counts, glu, named, int(of_sum), int(of_input), siblings)

    @classmethod
    def expected(cls, model: ModelOutline, batch: int, fused: bool) -> dict[Self, list[str]]:
        return {cls(**vars(shape)): names for shape, names in shapes_of(model, batch, fused).items()}

    @classmethod
    def reading(cls, size: int, harness: ModuleType) -> Self:
        """A plain one whose weights take about `size` bytes."""
        return cls("q8_0", max(size // harness.row_bytes("q8_0", 4096), 1), 4096)

    @cached_property
    def key(self) -> str:
        return self._key(self.batch_min, self.batch_max)

    @cached_property
    def series(self) -> str:
        """As the interface has it, in a tenth of the time, which a large import feels."""
        return self._key(1, 1)

    def _key(self, low: int, high: int) -> str:
        return (
            f"{self.op}-{self.type}-{self.rows}x{self.k}{self._siblings_text}-b{low}.{high}"
            f"-e{self.experts}.{self.experts_used}"
            f"-{self.glu}-{'+'.join(self.operands) or 'none'}-p{self.precision_sum}.{self.precision_input}"
        )

    @property
    def _siblings_text(self) -> str:
        return "".join([f"+{name}.{rows}" for name, rows in self.siblings])

    @property
    def table_key(self) -> TableKey:
        """As tuner_matmul_request has it."""
        sizes = self.rows, self.k, self.experts, self.experts_used
        numbers = *sizes, self.operand_bits, self.precision_sum, self.precision_input
        return TableKey(self.op, self.type, self._siblings_text or self.glu, numbers, self.batch_min, self.batch_max)

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("op", "type", "rows", "k", "batch", "experts", "experts_used")}
        more = {"siblings": [{"type": name, "rows": rows} for name, rows in self.siblings]} if self.siblings else {}
        return {"key": self.key, **fields, "glu": self.glu, "operands": list(self.operands), **more}

    def is_possible(self) -> bool:
        counts = self.rows * self.slots, self.k * self.batch_max, self.experts, self.precision_sum, self.precision_input
        return (
            min(self.rows, self.k, self.batch_min) > 0
            and max(counts) <= _MAX_COUNT
            and self.batch_min <= self.batch_max
            and self.experts_used <= self.experts
            and (self.op == "mul_mat_id") == (self.experts > 0) == (self.experts_used > 0)
            and self.gated == (self.glu != "none")
            and max(len(self.type), len(self.glu)) <= _MAX_NAME
            and (not self.folded or self._can_be_folded())
        )

    def _can_be_folded(self) -> bool:
        return (
            not self.experts
            and set(self.operands) <= ({"norm"} if self.siblings else {"norm", "gate"})
            and len(self.siblings) <= MOST_SIBLINGS
            and list(self.matrices) == in_order(self.matrices)
            and max(map(len, self.types)) <= _MAX_NAME
        )

    def apart(self) -> list[Self]:
        operands = tuple(name for name in self.operands if name != "norm")
        alone = (
            dataclasses.replace(self, type=t, rows=rows, operands=operands, siblings=()) for t, rows in self.matrices
        )
        return list(alone) if self.folded else []

    def lacking_in(self, ggml: Ggml) -> str | None:
        unknown = self.gated and self.glu not in ggml.glu_names
        return super().lacking_in(ggml) or (f"activation {self.glu}" if unknown else None)

    def probes(self, floor: int) -> list[int]:
        """By turns just past a tile's edge and on one: tiled kernels are at their worst and their best there."""
        eighths = [self.batch * eighth // 8 + eighth % 2 for eighth in range(7, 0, -1)]
        edge = max(floor, _LARGEST_PROBED_SINGLY)
        sampled = [size for size in (self.batch - 1, *eighths, edge + 1) if size > edge]
        return [size for size in dict.fromkeys([*sampled, *range(edge, floor, -1)]) if size < self.batch]

    @property
    def values(self) -> int:
        return self.all_rows * self.k * max(self.experts, 1)

    def rig_bytes(self, harness: ModuleType, cache_bytes: int) -> int:
        return device_bytes(harness, self, cache_bytes)

    def rig(self, setting: RigSetting) -> Rig:
        return MatmulRig(self, setting)

    def bare_rig(self, harness: ModuleType, device: Any) -> NativeRig:
        return bare(harness, device, self)

    @property
    def stock_is_inexact(self) -> bool:
        """Where it can, stock multiplies a batch by floats of four or eight bits in as few."""
        return any(name in _SMALL_FLOATS for name in self.types) and self.batch_max > 1

    def tensors(self, named: Collection[str]) -> set[str]:
        """The hook names a gated call by its up matrix, and has commas between siblings."""
        if self.siblings:
            return {name for names in named for name in names.split(",")}
        ups = {*named, *(name.replace("_exps", "_shexp") for name in named if self.shares_an_expert)}
        return ups | {gate_of(name) for name in ups if self.gated}

    def __str__(self) -> str:
        fused = [self.glu.lower() if name == "gate" else name for name in self.operands if name != "expert_inputs"]
        words = [self.type, f"{self.rows}x{self.k}", *(f"+{name} {rows}" for name, rows in self.siblings)]
        words += [f"+{name}" for name in fused]
        if self.experts:
            words.append(f"{self.experts_used}/{self.experts} experts")
        return self._with_batches(*words)
