"""The first seam: a kind of work. All that the rest of the tuner knows of one is this interface."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from pydantic_core import core_schema

from tuner.core.outline import ModelOutline
from tuner.core.rig import NativeRig, Rig, RigSetting
from tuner.support.plugins import Registry

# Batches this small come from parallel or speculative decoding, which needs every token's logits. A prompt needs one's.
LARGEST_DECODING_BATCH = 64


class TableKey(NamedTuple):
    """What the table library looks a call up by: `tuner_key` in native/table/tuner-abi.h."""

    op: str
    type: str
    variant: str
    numbers: tuple[int, ...]
    low: int
    high: int


class Ggml(Protocol):
    """The names that one llama.cpp has."""

    @property
    def types(self) -> Container[str]: ...

    @property
    def glu_names(self) -> Container[str]: ...


class Problem(ABC):
    """One piece of work as a backend dispatches it, over a range of sizes along its op's axis.

    An op is a frozen dataclass that derives from this, registered in `tuner.ops` under its keys' first word.
    """

    axis: ClassVar[str]
    native: ClassVar[Path]
    """Its C description, which goes into llama.cpp as tuner-*.h, and rig-binding.h for the harness."""
    c_call: ClassVar[str]
    """The struct that its kernels are launched with."""
    columns: ClassVar[Sequence[str]]
    """The fields that a CSV export shows beside the key."""
    least_calls: ClassVar[int] = 1
    """In a step. With fewer it is not worth a search."""
    rung_step: ClassVar[int] = 2
    """Between the main batch sizes it is searched at the powers of this. Its ranges reach the others."""
    essential: ClassVar[bool] = True
    """Whether a run stops if stock fails on its rig. Otherwise the problem is left to stock."""

    op: str
    type: str
    """ggml's name for the type of what it mostly reads."""

    @staticmethod
    @lru_cache(maxsize=1 << 16)
    def parse(key: str) -> "Problem":
        if (op := key.partition("-")[0]) not in OPS or not (problem := OPS[op].from_key(key)):
            raise ValueError(f"{key!r} is not a problem key")
        return problem

    @classmethod
    @abstractmethod
    def from_key(cls, key: str) -> Self | None: ...

    @classmethod
    @abstractmethod
    def expected(cls, model: ModelOutline, batch: int, fused: bool) -> Mapping[Self, list[str]]:
        """What one step will dispatch, as far as a header tells, each with the tensor of every call."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The same text as the table library logs."""

    @property
    @abstractmethod
    def table_key(self) -> TableKey: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Its own fields."""

    def listed(self) -> dict[str, Any]:
        """As an item of the commands' `problems[]`, which all have the fields of a matmul."""
        own, lacking = self.to_json(), {"rows": 0, "k": 0, "experts": 0, "experts_used": 0, "glu": "none"}
        return own | {name: value for name, value in (lacking | {"operands": []}).items() if name not in own}

    @abstractmethod
    def is_possible(self) -> bool:
        """Whether any llama.cpp could dispatch it. A key may come from anyone's file."""

    def lacking_in(self, ggml: Ggml) -> str | None:
        """What it needs and this llama.cpp has not, as in "type q9_K"."""
        return next((f"type {name}" for name in self.types if name not in ggml.types), None)

    @property
    @abstractmethod
    def batch(self) -> int:
        """The tokens of the step that it is tuned in."""

    @property
    @abstractmethod
    def sizes(self) -> range:
        """Along the axis. The last was searched, and the others were verified and timed from there."""

    @abstractmethod
    def over(self, low: int, high: int) -> Self: ...

    @abstractmethod
    def probes(self, floor: int) -> list[int]:
        """The smaller sizes, above `floor`, at which a config must show that it may serve them, downwards."""

    @property
    def samples(self) -> list[int]:
        """The smaller sizes of its range at which its config is verified, downwards."""
        low = self.sizes[0]
        return sorted({size for size in (*self.probes(low - 1), low) if low <= size < self.sizes[-1]}, reverse=True)

    @abstractmethod
    def runs_at(self, batch: int) -> bool:
        """Whether a step of this many tokens can reach its record."""

    @property
    @abstractmethod
    def operations(self) -> int:
        """Of one call, counting a multiplication and an addition as two."""

    @property
    @abstractmethod
    def values(self) -> int:
        """How many numbers the device must hold for it, at the least."""

    @abstractmethod
    def rig_bytes(self, harness: ModuleType, cache_bytes: int) -> int:
        """The device memory that `rig` takes."""

    @abstractmethod
    def rig(self, setting: RigSetting) -> Rig: ...

    @abstractmethod
    def bare_rig(self, harness: ModuleType, device: Any) -> NativeRig:
        """One that is ready in milliseconds, since its operands hold no numbers. It shows only what is launched."""

    @property
    def stock_is_inexact(self) -> bool:
        """Whether stock misses the error bound by design. Such a problem is left to it."""
        return False

    def tensors(self, named: Collection[str]) -> set[str]:
        """All that its calls read, from the one name that the hook gives for each."""
        return set(named)

    @property
    def types(self) -> list[str]:
        """All that it has code for."""
        return [self.type]

    def serves(self, dispatched: "Problem") -> bool:
        """Whether its record is the one for such a call of its own size."""
        return dispatched == self

    def apart(self) -> list[Self]:
        """What a step dispatches in its place if it has no record, as far as that can be tuned."""
        return []

    def within(self, context: int) -> Self:
        """As it is tuned where each sequence may grow to this many tokens."""
        return self

    def nearer(self, sequences: int) -> list[Self]:
        """Itself at a lesser depth, if it is tuned there too for a step in which so many slots generate."""
        return []

    def lies_behind(self, other: "Problem") -> bool:
        """Whether the other's record, being tuned at a smaller size of the same step, serves a part of its range."""
        same = (other.series, other.batch) == (self.series, self.batch)
        return same and self.sizes[0] <= other.sizes[-1] < self.sizes[-1]

    @property
    def in_model(self) -> Self:
        """Over the sizes that a step has at any depth of the context."""
        return self

    @property
    def least_depth(self) -> int:
        """The tokens that the context must hold for a step to reach its record."""
        return 0

    def ends_by(self, depth: int) -> bool:
        """Whether a step is beyond its record's range once the context holds so many tokens."""
        return False

    def at(self, size: int) -> Self:
        return self.over(size, size)

    @property
    def tuned_at(self) -> Self:
        return self if len(self.sizes) == 1 else self.at(self.sizes[-1])

    @cached_property
    def series(self) -> str:
        """The same at every size."""
        return self.at(1).key

    @property
    def kind(self) -> str:
        """Problems of one kind run the same code for their weights."""
        return f"{self.op}-{self.type}"

    def __lt__(self, other: "Problem") -> bool:
        return self.table_key < other.table_key

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        """A campaign's state has a problem's fields."""

        def read(value: Any) -> Problem:
            if isinstance(value, Problem):
                return value
            try:
                make: Callable[..., Problem] = OPS[value["op"]]
                return Problem.parse(make(**value).key)
            except (TypeError, KeyError) as error:
                raise ValueError(f"it is not a problem: {error}") from None

        written = core_schema.plain_serializer_function_ser_schema(dataclasses.asdict)
        return core_schema.no_info_plain_validator_function(read, serialization=written)


def served_parts(calls: Mapping[Problem, Iterable[str]], served: Callable[[Problem], bool]) -> dict[Problem, list[str]]:
    """A fusion that is not `served` gives way to its parts. Each problem has the tensors of every call, with commas."""
    found: dict[Problem, list[str]] = {}
    for whole, named in calls.items():
        parts, tensors = ([] if served(whole) else whole.apart()), list(named)
        for at, part in enumerate(parts or [whole]):
            found.setdefault(part, []).extend(names.split(",")[at] if len(parts) > 1 else names for names in tensors)
    return found


OPS: Registry[type[Problem]] = Registry("tuner.ops")


def ops() -> list[type[Problem]]:
    """Each once, though it may have several names."""
    return list(dict.fromkeys(OPS.values()))
