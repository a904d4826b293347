"""What a run found. A field with a default is one that an earlier release's JSON may lack."""

import math
import re
from typing import Annotated, Any, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from tuner.core.problem import Problem
from tuner.core.records import Outcome
from tuner.support.errors import InputError

FORMAT = 1


def _problem(value: object) -> Problem:
    return value if isinstance(value, Problem) else Problem.parse(str(value))


_Keyed = Annotated[
    Problem,
    pydantic.PlainValidator(_problem),
    pydantic.PlainSerializer(lambda problem: problem.key),
    pydantic.Field(alias="key"),
]


class _Value(pydantic.BaseModel, frozen=True, allow_inf_nan=False, populate_by_name=True):
    def to_json(self) -> dict[str, Any]:
        """A field that was not given stays out."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class RankedSolver(_Value, frozen=True):
    solver: str
    time_us: float
    workspace_bytes: NonNegativeInt = 0


class Launch(_Value, frozen=True, extra="allow"):
    """It keeps the other columns of a trace too."""

    name: str
    grid_x: int | None = None
    grid_y: int | None = None
    grid_z: int | None = None
    block_x: int | None = None
    block_y: int | None = None
    block_z: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None


class Counters(_Value, frozen=True, extra="allow"):
    dram_bytes: int | float | None = None
    cache_hit_rate: float | None = None
    achieved_occupancy: float | None = None
    stall_memory: float | None = None


class ProblemResult(_Value, frozen=True):
    problem: _Keyed
    """Over the range that its record covers."""
    test: str | None = None
    """The one whose steps it was tuned in."""
    calls: NonNegativeInt
    weight_bytes: NonNegativeInt | None = None
    neighbour_us: float = 0
    share: float
    solver: str | None
    """None if it has no record."""
    config: dict[str, int]
    kernel: str | None = None
    stock_us: PositiveFloat
    tuned_us: PositiveFloat
    workspace_bytes: NonNegativeInt = 0
    ranking: list[RankedSolver] = []
    noise_floor: float | None = None
    launches: list[Launch] = []
    counters: Counters | None = None

    @property
    def ratio(self) -> float:
        return self.stock_us / self.tuned_us

    def to_json(self) -> dict[str, Any]:
        least = {"batch_min": self.problem.batch} | {f"{self.problem.axis}_min": self.problem.sizes[0]}
        return self.problem.listed() | least | super().to_json()


class Pair(_Value, frozen=True):
    stock: NonNegativeFloat
    tuned: NonNegativeFloat


class Speed(Pair, frozen=True):
    """In tokens per second."""

    ratio: PositiveFloat
    ci: tuple[float, float]
    joules_per_token: Pair | None = None

    @property
    def verdict(self) -> str:
        return "faster" if self.ci[0] > 1 else "slower" if self.ci[1] < 1 else "no significant change"


class DeepSpeed(_Value, frozen=True):
    test: str
    depth: NonNegativeInt
    """The tokens that the context held."""
    speed: Speed


class StepTimes(_Value, frozen=True):
    """Nanoseconds by category."""

    stock: dict[str, NonNegativeInt]
    tuned: dict[str, NonNegativeInt]


class TriedConfig(_Value, frozen=True):
    problem: _Keyed
    solver: str
    config: dict[str, int]
    outcome: str
    detail: str
    time_us: float | None
    stock_us: float | None
    counters: Counters | None = None
    disturbed: str | None = None

    @property
    def ratio(self) -> float | None:
        """Over stock, timed in turn. Only a right kernel has one."""
        return self.stock_us / self.time_us if self.outcome == Outcome.OK and self.time_us and self.stock_us else None


class SteeringNote(_Value, frozen=True):
    problem: _Keyed
    decision: str
    reason: str


class Withdrawn(_Value, frozen=True):
    problem: _Keyed
    reason: str


class SkippedTensor(_Value, frozen=True):
    tensor: str
    reason: str


class LogitsCheck(_Value, frozen=True):
    nmse: float
    bound: float


class Result(_Value, frozen=True):
    target: str
    device: str
    model: str
    stand_in: bool
    tunable_share: dict[str, float] = {}
    problems: list[ProblemResult]
    skipped: list[SkippedTensor]
    trials: dict[str, int]
    withdrawn: list[Withdrawn]
    logits: LogitsCheck
    end_to_end: dict[str, Speed]
    at_depth: list[DeepSpeed] = []
    breakdown: dict[str, StepTimes] | None = None
    bandwidth_bytes_per_second: float | None = None
    decisions: list[SteeringNote] = []
    history: list[TriedConfig] = []
    binaries: str | None = None
    """Paths are text, since they may be another system's."""
    patch: str | None = None
    report: str | None = None
    next_command: str | None = None
    draft: "Result | None" = None
    """Of the draft model, which the same build serves."""
    other_devices: "list[Result]" = []
    """Of those that share the model and were tuned before this one. Their speeds lack the later ones' kernels."""
    warnings: list[str]

    @property
    def accepted(self) -> list[ProblemResult]:
        return [found for found in self.problems if found.config]

    @property
    def parts(self) -> "list[Result]":
        earlier = (part for other in self.other_devices for part in other.parts)
        return [*earlier, self, *([self.draft] if self.draft else [])]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            **super().to_json(),
            "problems": [found.to_json() for found in self.problems],
            "accepted": [found.to_json() for found in self.accepted],
            **({"draft": self.draft.to_json()} if self.draft else {}),
            **({"other_devices": [other.to_json() for other in self.other_devices]} if self.other_devices else {}),
        }

    @classmethod
    def from_json(cls, fields: object, source: str) -> Self:
        if isinstance(fields, dict) and isinstance(version := fields.get("format"), int) and version > FORMAT:
            raise InputError(f"{source} is in format {version}, which needs a newer tuner than this one.")
        try:
            return cls.model_validate(fields)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            place, cause = ".".join(map(str, fault["loc"])) or "the whole", fault["msg"].lower()
            raise InputError(f"{source} is not what `tuner run --json` prints: {place}: {cause}.") from None


class Runs(_Value, frozen=True):
    """One model and line, tuned on each backend that can run it."""

    results: dict[str, Result]
    left_out: dict[str, str]
    """With the reason."""
    main_tests: list[str]

    @property
    def speeds(self) -> dict[str, dict[str, float]]:
        """Tuned tokens per second in each test that all have run, by backend. A slow one generates fewer tokens."""
        found: dict[str, dict[str, float]] = {}
        for name, result in self.results.items():
            for test, speed in result.end_to_end.items():
                found.setdefault(re.sub(r"^tg\d+$", "tg", test), {})[name] = speed.tuned
        return {test: own for test, own in found.items() if len(own) == len(self.results)}

    @property
    def faster(self) -> dict[str, str]:
        return {test: max(own, key=own.__getitem__) for test, own in self.speeds.items()}

    @property
    def best(self) -> str:
        """By the geometric mean of the main tests."""
        main = [own for test, own in self.speeds.items() if test in self.main_tests]
        return max(self.results, key=lambda name: math.prod(own[name] for own in main))

    def to_json(self) -> dict[str, Any]:
        runs = {name: result.to_json() for name, result in self.results.items()}
        return {"runs": runs, "left_out": self.left_out, "faster": self.faster, "best": self.best}
