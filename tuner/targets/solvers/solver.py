"""The second seam: a kernel family for one op, and the kernels that its configs make."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from profiler.occupancy import MAX_BLOCK_THREADS
from profiler.resources import Resources
from tuner.core.config import Config, config_text
from tuner.core.problem import Problem
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, templates

P = TypeVar("P", bound=Problem)

Traits = tuple[tuple[str, int], ...]
Preference = Callable[[Mapping[str, NDArray[np.int64]]], NDArray[np.float64]]
"""From a column for each parameter, to how much each of those configs is wanted."""

KERNELS = paths.NATIVE / "kernels"
_LONGEST_SPELLED = 40


@dataclass(frozen=True)
class BlockNeeds:
    """What a launch asks for each block, which no compiler's report has."""

    waves: int
    shared_bytes: int
    opts_in: bool
    """Whether it may take more shared memory than a block gets unasked."""


@dataclass(frozen=True, eq=False)
class Solver(ABC, Generic[P]):
    op: ClassVar[type[Problem]]
    fact_names: ClassVar[Sequence[str]] = ()
    """What a search space's constraints may ask about a problem."""
    may_spill_bytes: ClassVar[int] = 0
    """For each thread. A kernel that spills more is pruned."""

    name: str
    header: Path
    template: Path
    domain: Mapping[str, Sequence[int]]
    """The values that each parameter is written for. A search space picks from these."""
    backends: Sequence[str] = ()
    extras: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Parameters that are tuned inside the model. 0 switches one off, and a config then leaves it out."""
    own_unit: bool = False
    """Whether each kernel must be compiled by itself."""
    further_checks: bool = False
    """Whether its kernels must pass those of its op too."""
    generators: Sequence[Path] = ()
    """The modules or shaders that make a part of its kernels' source."""
    runs: Sequence[str] = ()
    """Patterns for the files of llama.cpp that its kernels run without including them, such as shaders."""
    remedies: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For a cause in `profiler.stalls`, the parameters that shorten the wait as they grow (1) or shrink (-1)."""

    def applies(self, problem: P) -> bool:
        """By the problem alone."""
        return True

    def supported(self, problem: P, tree: Tree) -> bool:
        """Whether this llama.cpp has what it calls."""
        return True

    def fault(self, values: Mapping[str, int], problem: P, warp_size: int, tree: Tree | None) -> str | None:
        """Why a config from the domain does not compile, if it does not: its static asserts, and compilers' limits."""
        return None

    def facts(self, problem: P, tree: Tree) -> dict[str, int]:
        return {}

    def compiled_in(self, problem: P) -> tuple[str, Mapping[str, int]]:
        """The type, if any, and the traits that a kernel is made for. It serves every problem that has them."""
        return "", {}

    def render(self, kernel: "Kernel", tree: Tree, warp_size: int) -> str:
        return templates.render(self.template, kernel=kernel, tree=tree, types=tree.mmvq_types, warp_size=warp_size)

    def preamble(self, kernel: "Kernel") -> str:
        """Source that `render` refers to. A unit has it once, for all the kernels that share it."""
        return ""

    def resources(self, kernel: "Kernel", reported: Mapping[str, Resources]) -> Resources | None:
        """The kernel's, out of the compiler's report by mangled names."""
        return next((found for name, found in reported.items() if kernel.symbol in name), None)

    def block_needs(self, kernel: "Kernel", problem: P, tree: Tree, warp_size: int) -> BlockNeeds | None:
        """None if it launches nothing whose geometry the config sets."""
        return None

    @abstractmethod
    def distance(self, problem: P, other: P) -> float:
        """Between two of a kind. The nearest ones' winners are a search's first trials."""

    def filling(self, problem: P, warp_size: int, compute_units: int) -> Preference | None:
        """For when the best kernel so far leaves much of the device idle. None if no config changes that."""
        return None

    def relieving(self, cause: str) -> Preference | None:
        """For when the best kernel so far mostly waits for this."""

        def relief(configs: Mapping[str, NDArray[np.int64]]) -> NDArray[np.float64]:
            return np.asarray(sum(way * np.log1p(configs[name]) for name, way in self.remedies[cause].items()))

        return relief if cause in self.remedies else None

    def serves(self, problem: Problem, tree: Tree | None = None) -> bool:
        if not isinstance(problem, self.op):
            return False
        own = cast(P, problem)
        return self.applies(own) and (tree is None or self.supported(own, tree))

    def files(self) -> list[Path]:
        """The header, and those beside it or among our kernels that it or the template includes."""
        found = [self.template, self.header]
        for source in found:
            names = re.findall(r'# *include "([\w.-]+)"', source.read_text("utf-8"))
            included = (folder / name for name in names for folder in (self.header.parent, KERNELS))
            found += [path for path in included if path.exists() and path not in found]
        return found[1:]

    @cached_property
    def content(self) -> str:
        return paths.digest(self.template, *self.files(), *self.generators)

    def config(self, values: Mapping[str, int]) -> Config:
        """Raises ValueError unless `values` gives each parameter a value from its domain."""
        if values.keys() - self.extras.keys() != self.domain.keys():
            raise ValueError(f"{self.name} takes exactly these parameters: {', '.join(self.domain)}")
        named = {**self.domain, **{name: allowed for name, allowed in self.extras.items() if values.get(name, 0) != 0}}
        for name, allowed in named.items():
            if values[name] not in allowed:
                raise ValueError(f"{self.name} has no {name}={values[name]}")
        return tuple([(name, int(values[name])) for name in named])

    def valid_config(self, config: Config) -> Config:
        """In the solver's own spelling, or ValueError. Nearly all are in it already, which is quick to see."""
        if len(config) == len(self._choices) and all(map(operator.contains, self._choices, config)):
            return config
        if len(values := dict(config)) < len(config):
            raise ValueError(f"{self.name}'s config gives a parameter twice")
        return self.config(values)

    @cached_property
    def _choices(self) -> list[set[tuple[str, int]]]:
        return [{(name, value) for value in allowed} for name, allowed in self.domain.items()]

    def kernel(self, problem: P, config: Config) -> "Kernel":
        kind, traits = self.compiled_in(problem)
        present = tuple((name, int(value)) for name, value in traits.items() if value)
        return Kernel(self, kind, present, self.config(dict(config)))


@dataclass(frozen=True)
class Kernel:
    """What is compiled. One kernel serves every problem of its type and traits."""

    solver: Solver[Any]
    type: str
    traits: Traits
    """Those that are not zero."""
    config: Config

    @property
    def types(self) -> list[str]:
        """Where it is made for several."""
        return self.type.split("+")

    def trait(self, name: str) -> int:
        return dict(self.traits).get(name, 0)

    @cached_property
    def name(self) -> str:
        traits = (name if value == 1 else f"{name}{value}" for name, value in self.traits)
        made_for = self.type if len(self.type) <= _LONGEST_SPELLED else paths.digest(self.type)
        return f"{'.'.join(filter(None, [self.solver.name, made_for, *traits]))}({config_text(self.config)})"

    @cached_property
    def symbol(self) -> str:
        return f"tuner_{paths.digest(self.name)}"


def too_many_threads(threads: int) -> str | None:
    """As a config's fault."""
    if threads > MAX_BLOCK_THREADS:
        return f"its warps make {threads} threads, and a block holds {MAX_BLOCK_THREADS}"
    return None


def powers_of_two(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(high.bit_length()) if 1 << bit >= low)
