"""Attention's fields, and what follows from them."""

from dataclasses import dataclass

# As in tuner-attention.h.
DEPTH_STEP = 256


@dataclass(frozen=True)
class Shape:
    type: str
    """The keys'."""
    value_type: str
    head_size: int
    heads: int
    kv_heads: int
    tokens: int = 1
    """Of each sequence."""
    sequences: int = 1
    sinks: bool = False
    depth_min: int = DEPTH_STEP
    depth_max: int = DEPTH_STEP
    op: str = "attention"

    @property
    def group(self) -> int:
        """The heads that share one of the cache."""
        return self.heads // self.kv_heads

    @property
    def shallowest(self) -> int:
        """The depth of a step on an empty cache."""
        return -(-self.tokens // DEPTH_STEP) * DEPTH_STEP

    @property
    def operations(self) -> int:
        return 4 * self.head_size * self.heads * self.tokens * self.sequences * self.depth_max


def fewest(count: int) -> int:
    """A record for a power of two of tokens, or of sequences, serves the counts down to this."""
    return count // 2 + 1 if count.bit_count() == 1 else count
