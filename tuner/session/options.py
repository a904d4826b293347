"""What a run is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.llamacpp.sharing import Sharing
from tuner.measure.tracing import CountersFor
from tuner.search.limits import FindMode
from tuner.support.errors import InputError
from tuner.targets import hardware
from tuner.targets.backends.interface import Device
from tuner.targets.spaces.space import Space


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str | None = None
    arch: str | None = None
    backend: str | None = None
    device: int | None = None
    space: Path | None = None
    llama_cpp: Path | None = None
    bundle: Path | None = None
    cmake: Sequence[str] = ()
    tools: Sequence[str] | None = None
    llama_flags: Sequence[str] = ()
    drafted: int = 0
    """The tokens that speculation adds to a slot's step."""
    sharing: Sharing = field(default_factory=Sharing)
    """As the server line has it."""
    split: Sequence[Device] = ()
    """The GPUs that share the model's layers, if several do. `device` is one of them."""
    shares: Sequence[float] = ()
    database: Path | None = None
    system: bool = True
    """Whether the records that ship in the package are used."""
    output: Path = Path("tuned")
    trials: int | None = None
    budget_seconds: float | None = None
    find_mode: FindMode = FindMode.HYBRID
    counters: CountersFor = CountersFor.FINALISTS
    min_gain: float = 0.05
    batches: str | None = None
    ubatch: int | None = None
    max_workspace_mb: int = 512

    def __post_init__(self) -> None:
        if self.find_mode == FindMode.FAST and (self.trials or self.budget_seconds):
            raise InputError("--find-mode fast does not search, so it takes neither --trials nor --budget.")
        if self.find_mode == FindMode.QUICK and self.trials:
            raise InputError(
                "--find-mode quick tries only the configs that the database suggests, so it takes no --trials."
            )

    def chosen(self) -> tuple[Device, Space]:
        device, space = hardware.choose(self.arch, self.device, self.space, self.backend)
        return device.unpinned if self.split else device, space
