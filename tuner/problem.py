"""The keys of every result: what was computed, and on what."""

import dataclasses
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

# In the order of tuner_operand's bits.
OPERANDS = ("gate", "bias", "gate_bias", "scale", "gate_scale", "shared_expert", "expert_inputs")

# Batches this small come from parallel or speculative decoding, which needs every token's logits. A prompt needs one's.
LARGEST_DECODING_BATCH = 16

_N = r"(0|[1-9]\d*)"
_PROBLEM = re.compile(
    rf"(mul_mat|mul_mat_id)-(\w+)-{_N}x{_N}-b{_N}\.{_N}-e{_N}\.{_N}-(\w+)-([\w+]+)-p{_N}\.{_N}", re.ASCII
)


@dataclass(frozen=True, order=True)
class Problem:
    """One matmul as the backend dispatches it."""

    type: str
    rows: int
    k: int
    op: str = "mul_mat"
    batch_min: int = 1
    batch_max: int = 1
    experts: int = 0
    experts_used: int = 0
    glu: str = "none"
    operands: tuple[str, ...] = ()
    precision_sum: int = 0
    precision_input: int = 0

    @cached_property
    def key(self) -> str:
        """The same text as the table library logs."""
        return (
            f"{self.op}-{self.type}-{self.rows}x{self.k}-b{self.batch_min}.{self.batch_max}"
            f"-e{self.experts}.{self.experts_used}-{self.glu}-{'+'.join(self.operands) or 'none'}"
            f"-p{self.precision_sum}.{self.precision_input}"
        )

    @classmethod
    @lru_cache(maxsize=1 << 16)
    def parse(cls, key: str) -> "Problem":
        match = _PROBLEM.fullmatch(key)
        if not match:
            raise ValueError(f"{key!r} is not a problem key")
        op, type_, rows, k, low, high, experts, used, glu, operands, of_sum, of_input = match.groups()
        named = tuple(filter(operands.split("+").__contains__, OPERANDS))
        counts = int(low), int(high), int(experts), int(used)
        if operands != ("+".join(named) or "none"):
            raise ValueError(f"{key!r} is not a problem key")
        return cls(type_, int(rows), int(k), op, *counts, glu, named, int(of_sum), int(of_input))

    @property
    def operand_bits(self) -> int:
        return sum(1 << OPERANDS.index(name) for name in self.operands)

    @property
    def gated(self) -> bool:
        return "gate" in self.operands

    @property
    def shares_an_expert(self) -> bool:
        return "shared_expert" in self.operands

    @property
    def slots(self) -> int:
        """The columns of the output."""
        return self.batch_max * max(self.experts_used, 1)

    def at(self, batch: int) -> "Problem":
        return dataclasses.replace(self, batch_min=batch, batch_max=batch)

    @property
    def tuned_at(self) -> "Problem":
        """A range of batch sizes reaches down from the one that was searched."""
        return self if self.batch_min == self.batch_max else self.at(self.batch_max)

    def __str__(self) -> str:
        fused = [self.glu.lower() if name == "gate" else name for name in self.operands if name != "expert_inputs"]
        words = [self.type, f"{self.rows}x{self.k}", *(f"+{name}" for name in fused)]
        words += [f"{self.experts_used}/{self.experts} experts"] * bool(self.experts)
        words += [f"batch {'-'.join(map(str, sorted({self.batch_min, self.batch_max})))}"] * (self.batch_max > 1)
        return " ".join(words)


@dataclass(frozen=True)
class Target:
    """What a result is valid for. On the CPU, `compute_units` is the thread count."""

    backend: str
    arch: str
    compute_units: int

    @classmethod
    @lru_cache
    def parse(cls, key: str) -> "Target":
        match = re.fullmatch(r"([a-z]+)-(\w+)-(\d+)", key, re.ASCII)
        if not match:
            raise ValueError(f"{key!r} is not a target")
        return cls(match[1], match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.backend}-{self.arch}-{self.compute_units}"
