"""The kernel families, and the kernels that a config makes of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tuner import paths
from tuner.problem import Problem

STOCK = "stock"

Config = tuple[tuple[str, int], ...]
"""Every parameter of one solver, in the solver's order."""


def config_text(config: Config) -> str:
    return ",".join(f"{name}={value}" for name, value in config)


def parse_config(text: str) -> Config:
    pairs = (item.split("=") for item in text.split(",") if item)
    return tuple((name, int(value)) for name, value in pairs)


@dataclass(frozen=True, eq=False)
class Solver:
    name: str
    header: Path
    template: Path
    domain: Mapping[str, Sequence[int]]
    """The values that each parameter is written for. A search space picks from these."""
    specialised: bool
    """Whether the weight type and the gate are compiled in, over upstream's vec_dot for that type."""

    def files(self) -> list[Path]:
        """The header, and those beside it that it includes."""
        found = [self.header]
        for header in found:
            included = map(header.with_name, re.findall(r'#include "([\w.-]+)"', header.read_text("utf-8")))
            found += [path for path in included if path.exists() and path not in found]
        return found

    def config(self, values: Mapping[str, int]) -> Config:
        """Raises ValueError unless `values` gives each parameter a value from its domain."""
        if set(values) != set(self.domain):
            raise ValueError(f"{self.name} takes exactly these parameters: {', '.join(self.domain)}")
        for name, allowed in self.domain.items():
            if values[name] not in allowed:
                raise ValueError(f"{self.name} has no {name}={values[name]}")
        return tuple((name, int(values[name])) for name in self.domain)

    def serves(self, problem: Problem) -> bool:
        return problem.op == "mul_mat" and problem.batch_max == 1

    def kernel(self, problem: Problem, config: Config) -> "Kernel":
        weights = (problem.type, problem.gated) if self.specialised else ("", False)
        return Kernel(self, *weights, self.config(dict(config)))


@dataclass(frozen=True)
class Kernel:
    """What is compiled. One kernel serves every shape of its type and fusion."""

    solver: Solver
    type: str
    gated: bool
    config: Config

    @cached_property
    def name(self) -> str:
        family = ".".join(filter(None, [self.solver.name, self.type, "gated" if self.gated else ""]))
        return f"{family}({config_text(self.config)})"

    @cached_property
    def symbol(self) -> str:
        return f"tuner_{paths.digest(self.name)}"


def _powers_of_two(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(high.bit_length()) if 1 << bit >= low)


MMVQ = Solver(
    name="mmvq",
    header=paths.NATIVE / "kernels" / "tuner-mmvq.cuh",
    template=paths.PATCHES / "templates" / "mmvq.j2",
    domain={
        "nwarps": range(1, 33),
        "threads_per_row": _powers_of_two(4, 1024),
        "rows_per_thread": range(1, 9),
        "slices": _powers_of_two(1, 16),
        "unroll": range(1, 9),
        "split_k": range(1, 17),
        "blocks_per_cu": range(33),
        "prefetch": range(17),
        "inline_quantize": (0, 1),
        "early_launch": (0, 1),
    },
    specialised=True,
)

ROWS = Solver(
    name="rows",
    header=paths.NATIVE / "kernels" / "tuner-rows.h",
    template=paths.PATCHES / "templates" / "rows.j2",
    domain={
        "mapping": (0, 1, 2),
        "chunk_rows": range(1, 4097),
        "tile_k": (0, *_powers_of_two(256, 16384)),
        "prefetch_rows": range(65),
        "private_input": (0, 1),
    },
    specialised=False,
)
