"""A matmul's fields, and what follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass

# In the order of tuner_operand's bits.
OPERANDS = ("gate", "bias", "gate_bias", "scale", "gate_scale", "shared_expert", "expert_inputs", "repacked", "norm")
MOST_SIBLINGS = 3
# As in tuner-projections.h.
MOST_TOKENS_TOGETHER = 32


@dataclass(frozen=True)
class Shape:
    """The harness reads these by name."""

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
    siblings: tuple[tuple[str, int], ...] = ()
    """The type and rows of each further matrix that multiplies the input in the same launch."""

    def __post_init__(self) -> None:
        # JSON has no tuples.
        if self.siblings != ():
            object.__setattr__(self, "siblings", tuple((name, rows) for name, rows in self.siblings))

    @property
    def matrices(self) -> tuple[tuple[str, int], ...]:
        return (self.type, self.rows), *self.siblings

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.matrices))

    @property
    def all_rows(self) -> int:
        return sum(rows for _, rows in self.matrices)

    @property
    def normed(self) -> bool:
        return "norm" in self.operands

    @property
    def folded(self) -> bool:
        """Whether it begins ahead of the matmul's own node, or has several."""
        return self.normed or bool(self.siblings)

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

    @property
    def operations(self) -> int:
        return 2 * self.all_rows * self.k * self.slots * (1 + self.gated)


def in_order(matrices: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """As a key has siblings."""
    return sorted(matrices, key=lambda matrix: (-matrix[1], matrix[0]))
