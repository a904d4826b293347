"""A run's JSON, as far as a report reads it. Fields that a run may lack have defaults."""

from typing import Annotated, Any

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from tuner.errors import InputError
from tuner.problem import Problem
from tuner.result import FORMAT

Key = Annotated[Problem, pydantic.PlainValidator(lambda key: Problem.parse(str(key)))]


class _Model(pydantic.BaseModel, allow_inf_nan=False):
    pass


class Ranked(_Model):
    solver: str
    time_us: float


class Launch(_Model):
    name: str
    grid_x: int | None = None
    grid_y: int | None = None
    grid_z: int | None = None
    block_x: int | None = None
    block_y: int | None = None
    block_z: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None


class Counters(_Model):
    dram_bytes: float | None = None
    cache_hit_rate: float | None = None
    achieved_occupancy: float | None = None
    stall_memory: float | None = None


class Tuned(_Model):
    key: Key
    calls: NonNegativeInt
    share: float
    solver: str | None
    config: dict[str, int]
    stock_us: PositiveFloat
    tuned_us: PositiveFloat
    neighbour_us: float = 0
    weight_bytes: NonNegativeInt | None = None
    workspace_bytes: NonNegativeInt = 0
    noise_floor: float | None = None
    ranking: list[Ranked] = []
    launches: list[Launch] = []
    counters: Counters | None = None


class Pair(_Model):
    stock: NonNegativeFloat
    tuned: NonNegativeFloat


class Speed(Pair):
    ratio: PositiveFloat
    ci: tuple[float, float]
    joules_per_token: Pair | None = None

    @property
    def verdict(self) -> str:
        return "faster" if self.ci[0] > 1 else "slower" if self.ci[1] < 1 else "no significant change"


class Breakdown(_Model):
    stock: dict[str, NonNegativeFloat]
    tuned: dict[str, NonNegativeFloat]


class Tried(_Model):
    key: Key
    solver: str
    config: dict[str, int]
    outcome: str
    detail: str
    time_us: float | None
    stock_us: float | None

    @property
    def ratio(self) -> float | None:
        """Over stock, timed in turn. Only a right kernel has one."""
        return self.stock_us / self.time_us if self.outcome == "ok" and self.time_us and self.stock_us else None


class Decided(_Model):
    key: Key
    decision: str
    reason: str


class Withdrawn(_Model):
    key: Key
    reason: str


class Skipped(_Model):
    tensor: str
    reason: str


class Logits(_Model):
    nmse: float
    bound: float


class Run(_Model):
    model: str
    stand_in: bool
    device: str
    target: str
    problems: list[Tuned]
    end_to_end: dict[str, Speed]
    trials: dict[str, int]
    logits: Logits
    skipped: list[Skipped]
    withdrawn: list[Withdrawn]
    warnings: list[str]
    bandwidth_bytes_per_second: float | None = None
    breakdown: dict[str, Breakdown] | None = None
    decisions: list[Decided] = []
    history: list[Tried] = []


def parsed(fields: Any, source: str) -> Run:
    if isinstance(fields, dict) and isinstance(version := fields.get("format"), int) and version > FORMAT:
        raise InputError(f"{source} is in format {version}, which needs a newer tuner than this one.")
    try:
        return Run.model_validate(fields)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the whole"
        raise InputError(f"{source} is not what `tuner run --json` prints: {place}: {fault['msg'].lower()}.") from None
