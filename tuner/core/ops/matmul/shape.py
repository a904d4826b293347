"""A matmul's fields, and what follows from them."""

from dataclasses import dataclass

# In the order of tuner_operand's bits.
OPERANDS = ("gate", "bias", "gate_bias", "scale", "gate_scale", "shared_expert", "expert_inputs", "repacked")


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
        return 2 * self.rows * self.k * self.slots * (1 + self.gated)
