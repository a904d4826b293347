"""A kernel for a few tokens on the matrix cores, which unpacks the weights in registers."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from profiler import occupancy, stalls
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers import unpacking
from tuner.targets.solvers.matmul import GPUS, MatmulSolver, compiled_in
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Preference

_FRAGMENT_ROWS = 16


class Mma(MatmulSolver):
    fact_names = (*MatmulSolver.fact_names, "units", "unit_bytes")
    folds = True

    def applies(self, problem: Matmul) -> bool:
        return unpacking.serves(problem)

    def compiled_in(self, problem: Matmul) -> tuple[str, Mapping[str, int]]:
        return compiled_in(problem)

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        unit_bytes = max(tree.block(name).bytes_of(unpacking.UNIT_VALUES) for name in problem.types)
        return super().facts(problem, tree) | {"units": _units(problem), "unit_bytes": unit_bytes}

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        warps_m, warps_k = values["warps_m"], values["warps_k"]
        if (threads := warps_m * warps_k * warp_size) > occupancy.MAX_BLOCK_THREADS:
            return f"{warps_m=} and {warps_k=} make {threads} threads, and a block holds {occupancy.MAX_BLOCK_THREADS}"
        return super().fault(values, problem, warp_size, tree)

    def block_needs(self, kernel: Kernel, problem: Matmul, tree: Tree, warp_size: int) -> BlockNeeds:
        """It mirrors mma_shape in tuner-mma-kernel.cuh."""
        config, unit_bytes = dict(kernel.config), self.facts(problem, tree)["unit_bytes"]
        rows = config["warps_m"] * _FRAGMENT_ROWS
        stage = rows * unpacking.padded_row_bytes(config["warps_k"] * unit_bytes, problem)
        sums = config["warps_k"] * config["tile_columns"] * (config["round_steps"] * rows + 4) * 4
        return BlockNeeds(config["warps_m"] * config["warps_k"], config["stages"] * stage + sums, True)

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        def units_filled(configs: Mapping[str, NDArray[np.int64]]) -> NDArray[np.float64]:
            steps = np.ceil(problem.all_rows * (1 + problem.gated) / (configs["warps_m"] * _FRAGMENT_ROWS))
            parts = np.ceil(problem.slots / configs["tile_columns"]) * np.ceil(_units(problem) / configs["warps_k"])
            return np.asarray(np.minimum(steps * parts, compute_units), np.float64)

        return units_filled


def _units(problem: Matmul) -> int:
    return math.ceil(problem.k / unpacking.UNIT_VALUES)


MMA = Mma(
    name="mma",
    header=KERNELS / "tuner-mma.cuh",
    template=templates.FOLDER / "mma.j2",
    domain={
        "warps_k": range(1, 33),
        "warps_m": range(1, 17),
        "tile_columns": range(8, 65, 8),
        "stages": range(2, 9),
        "round_steps": range(1, 17),
        "blocks_per_cu": range(1, 9),
        "bulk": (0, 1),
        "early_launch": (0, 1),
    },
    backends=GPUS,
    extras={"look_ahead": range(257), "evict_first": (0, 1)},
    further_checks=True,
    remedies={stalls.MEMORY: {"stages": 1, "blocks_per_cu": 1}, stalls.BARRIER: {"round_steps": 1, "warps_k": -1}},
)
