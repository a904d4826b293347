"""The third seam: what differs between vendors. No stage of the loop looks past this."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from profiler.resources import Resources
from profiler.telemetry.sensor import Sensor
from profiler.tracing.tools import CounterTool, Rocprofv3
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.rig import Timer
from tuner.core.target import Target
from tuner.llamacpp.placement import Placement
from tuner.llamacpp.source.tree import Tree
from tuner.support import process
from tuner.targets.backends.compiler import Compiler
from tuner.targets.solvers import SOLVERS
from tuner.targets.solvers.solver import Kernel, Solver


@dataclass(frozen=True)
class Device:
    backend: str
    index: int
    """Its place among the backend's visible devices, which is what --device takes."""
    name: str
    arch: str
    compute_units: int
    memory_bytes: int
    cache_bytes: int
    """The last cache level that the device reports."""
    driver: str
    ggml_name: str
    """Its name in a process that runs under `pin`."""
    pin: Mapping[str, str] = field(default_factory=dict)
    integrated: bool = False
    peak_bytes_per_second: float | None = None
    address: str = ""
    """What the vendor's management library knows it by."""
    software: bool = False
    """It is emulated on the CPU, and never the default."""
    facts: Mapping[str, int] = field(default_factory=dict)
    """What it reports of the `device` of its search space."""

    @property
    def unpinned(self) -> "Device":
        """In a process that sees the others too."""
        return replace(self, ggml_name=f"{self.ggml_name.removesuffix('0')}{self.index}", pin={})


@dataclass(frozen=True)
class Toolchain:
    kernels: Compiler
    host: Compiler
    cmake_options: tuple[str, ...]
    library_folders: tuple[Path, ...] = ()
    """Where the runtime libraries are, which a build from another machine cannot know."""
    beside_programs: tuple[Path, ...] = ()
    """Libraries that the programs get a copy of, since the system would give them another of that name."""

    @property
    def options(self) -> tuple[str, ...]:
        """For CMake."""
        return f"-DCMAKE_CXX_COMPILER={self.host.program.as_posix()}", *self.cmake_options


@dataclass(frozen=True)
class Costs:
    """Seconds, rounded from campaigns, for an estimate that needs no device."""

    trial: float
    """Of a trial, whatever the cores."""
    trial_on_one_core: float
    test: float
    """Of the final checks at one batch size, apart from the model's steps."""
    operation_on_one_core: float = 0


@dataclass(frozen=True)
class Made:
    """What came of making one unit of kernels."""

    finished: process.Finished
    resources: Mapping[Kernel, Resources | None]


class KernelMaker(Protocol):
    """Turns configs into what the backend's worker can load, for one tree and architecture."""

    @property
    def settings(self) -> Sequence[object]:
        """All that its output depends on beside the kernels. Files count by their content."""

    @property
    def suffix(self) -> str: ...

    def make(self, kernels: Sequence[Kernel], artifact: Path) -> Made:
        """All into one file, whose folder is for its scratch files too."""

    def loadable(self, kernel: Kernel, artifact: Path) -> Loadable: ...

    def build_in(self, files: Mapping[str, str], binaries: Path, scratch: Path) -> None:
        """Changes a copy of the base's binaries as compiling llama.cpp with these files would."""


@dataclass(frozen=True)
class TargetKernels:
    """One target's part of a table."""

    target: Target
    warp_size: int
    kernels: Mapping[Problem, Kernel]


@dataclass(frozen=True)
class TracerRecipe:
    source: str
    """In native/tracer."""
    compiler: Compiler
    includes: tuple[Path, ...]
    variable: str | None
    """The environment variable that loads it into a program. Without one, a launcher does."""
    libraries: tuple[Path, ...] = ()
    library_folders: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


class Instruments(Protocol):
    """Where this machine lacks one, its method raises Unavailable."""

    direct_launches: Mapping[str, str]
    """The environment in which every kernel passes a launch call, for a tool to see."""

    def tracer(self) -> TracerRecipe: ...

    def vendor_tracer(self) -> Rocprofv3 | None:
        """One that times a whole command better than ours does."""

    def counter_tool(self) -> CounterTool: ...

    def sensor(self, device: Device) -> Sensor: ...


@dataclass(frozen=True)
class Vendor:
    """Which of the code that backends share can run on this one. The patterns match whole names."""

    absent: str = "(?!)"
    """Macros that are never defined, tests that always fail, and constants that nothing equals."""
    present: str = "(?!)"
    handed: Sequence[str] = ()
    """Upstream's definitions that the hook hands to every kernel."""


class Backend(ABC):
    name: str
    device_kind: str
    """For messages, as in "no NVIDIA GPU was found"."""
    last_resort = False
    """Its device is always there, and is chosen only if no other is."""
    any_vendor = False
    """One build serves every vendor's GPUs. It is the default only where a card's own backend cannot be built."""
    hook: Path
    """The file that hands its calls to the table. The anchors that call it are in the same folder."""
    stock_sources: Sequence[str]
    """Upstream's kernels that ours are timed against. What they include and call is found from them."""
    vendor = Vendor()
    fuses: bool
    """Whether it runs several nodes of a graph as one call."""
    attends = False
    """Whether attention passes its hook."""
    stock_sums_in_half = False
    """Then its batches can miss the error bound by design, and such a problem is left to it."""
    rungs: Sequence[int] = ()
    """Batch sizes that are tuned by default, since no one kernel is good for all that lie between the main ones."""
    timer: Timer
    compiles_while_timing: bool
    """Whether a compiler can run without disturbing it."""
    driver_compiles = False
    """Whether a kernel's first use waits for the driver's compiler."""
    read_kernel: Kernel
    """It only reads a matmul's weights."""
    self_test_header: str | None
    """None if its kernels run only inside llama.cpp."""
    extra_tools: Sequence[str] = ()
    """The programs that go with any others."""
    device_variables: tuple[str, ...] = ()
    """How the names begin of the environment variables that hide devices, or change what they report."""
    costs: Costs
    compiler_advice: str
    """For when stock gives wrong results."""
    nothing_reached: str
    """Why no call of a model may reach its hook."""
    not_reached: str
    """And why one tensor's may not."""

    @cached_property
    def solvers(self) -> Sequence[Solver[Any]]:
        return [solver for solver in SOLVERS.values() if self.name in solver.backends]

    @property
    def instruments(self) -> Instruments | None:
        return None

    @abstractmethod
    def devices(self) -> list[Device]:
        """The visible devices; none where the driver is missing."""

    def notes(self) -> list[str]:
        """Sentences on why a device is missing, or is not what it seems."""
        return []

    def timer_for(self, device: Device) -> Timer:
        return self.timer

    def has_its_sdk(self) -> bool:
        """If not, its cards go to a backend for any vendor."""
        return True

    def selection(self, device: Device) -> dict[str, str]:
        """The environment in which a program gets this device alone, in whatever shell it is started."""
        own = {name: value for name, value in os.environ.items() if value and name.startswith(self.device_variables)}
        # Left alone, llama.cpp would spread the model over every GPU.
        return {**own, **device.pin} if own or len(self.devices()) > 1 else {}

    @abstractmethod
    def may_be(self, target: Target, device: Device) -> bool:
        """Of one of its targets and one of its devices, as far as can be told before llama.cpp is built."""

    def arch_of(self, target: Target) -> str:
        """As search spaces and toolchains name it."""
        return target.arch

    def facts(self, target: Target) -> dict[str, int]:
        """What only the hook knows of the `device` of the search space."""
        return {}

    def check_target(self, target: Target, device: Device) -> None:
        """Refuses a base whose hook shows that it was not compiled for the device."""
        return

    def threads(self, target: Target) -> int | None:
        """How many llama.cpp must have to be this target, if that matters."""
        return None

    def warp_size(self, arch: str) -> int:
        """As ggml has it when it compiles for the architecture."""
        return 32

    def limits(self, tree: Tree) -> list[str]:
        """What cannot be tuned in this llama.cpp, as sentences."""
        return []

    def placed(
        self, placement: Placement, model: Path, tools: Path, env: Mapping[str, str], vacate: Callable[[], None]
    ) -> Placement:
        """As llama-server would settle it. `vacate` frees the device's memory."""
        return placement

    @abstractmethod
    def toolchain(self, archs: Sequence[str]) -> Toolchain:
        """Raises TunerError with what is missing and how to get it."""

    @abstractmethod
    def kernel_maker(self, tree: Tree, compiler: Compiler, warp_size: int) -> KernelMaker: ...

    @abstractmethod
    def table_files(self, tree: Tree, parts: Sequence[TargetKernels], suffix: str) -> dict[str, str]:
        """The sources for targets of one warp size, by path in the tree. `suffix` sets their names apart."""
