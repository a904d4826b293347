"""A kernel for a few tokens on the matrix cores, which unpacks the weights in registers."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from profiler import occupancy
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers.matmul import GPUS, MatmulSolver
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Preference

# The types that tuner-unpack.cuh has, each with the alignment of its units.
ALIGNMENTS = {
    **dict.fromkeys(("q4_K", "q5_K", "f16", "bf16", "f8_e4m3"), 16),
    "iq4_xs": 8,
    **dict.fromkeys(("q4_0", "q8_0", "iq4_nl"), 4),
    **dict.fromkeys(("q6_K", "mxfp4"), 2),
}
_UNIT_VALUES, _RUN_VALUES, _FRAGMENT_ROWS = 256, 64, 16
_MOST_EXPERTS = 1024


class Mma(MatmulSolver):
    fact_names = (*MatmulSolver.fact_names, "units", "unit_bytes")

    def applies(self, problem: Matmul) -> bool:
        unpacks = problem.type in ALIGNMENTS and problem.k % _RUN_VALUES == 0
        return unpacks and problem.batch_max > 1 and problem.experts <= _MOST_EXPERTS

    def compiled_in(self, problem: Matmul) -> tuple[str, Mapping[str, int]]:
        return problem.type, {"gated": problem.gated, "routed": problem.experts > 0}

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        unit_bytes = tree.block(problem.type).bytes_of(_UNIT_VALUES)
        return super().facts(problem, tree) | {"units": math.ceil(problem.k / _UNIT_VALUES), "unit_bytes": unit_bytes}

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        if (threads := values["warps_m"] * values["warps_k"] * warp_size) > occupancy.MAX_BLOCK_THREADS:
            return f"warps_m and warps_k make {threads} threads, and a block holds {occupancy.MAX_BLOCK_THREADS}"
        if values["split_k"] > 1 and problem.experts:
            return f"split_k={values['split_k']} needs a product without experts"
        return super().fault(values, problem, warp_size, tree)

    def block_needs(self, kernel: Kernel, problem: Matmul, tree: Tree, warp_size: int) -> BlockNeeds:
        """It mirrors mma_shape and dynamic_bytes in the kernel's headers."""
        config, facts = dict(kernel.config), self.facts(problem, tree)
        rows, columns = config["warps_m"] * config["row_tiles"] * _FRAGMENT_ROWS, config["tile_columns"]
        step_units = config["warps_k"] * config["depth"]
        chunks = math.ceil((step_units * facts["unit_bytes"] + 16 - ALIGNMENTS[problem.type]) / 16)
        stage = rows * 16 * (chunks | 1) + columns * (step_units * 2 * _UNIT_VALUES + 64)
        steps = math.ceil(facts["units"] / config["split_k"] / step_units)
        sums = config["warps_k"] * columns * (rows + 4) * 4
        return BlockNeeds(config["warps_m"] * config["warps_k"], max(min(steps, config["stages"]) * stage, sums), True)

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        def units_filled(configs: Mapping[str, NDArray[np.int64]]) -> NDArray[np.float64]:
            rows = configs["warps_m"] * configs["row_tiles"] * _FRAGMENT_ROWS // (1 + problem.gated)
            tiles = np.ceil(problem.rows / rows) * np.ceil(problem.slots / configs["tile_columns"])
            return np.asarray(np.minimum(tiles * configs["split_k"], compute_units), np.float64)

        return units_filled


MMA = Mma(
    name="mma",
    header=KERNELS / "tuner-mma.cuh",
    template=templates.FOLDER / "mma.j2",
    domain={
        "warps_m": range(1, 17),
        "warps_k": range(1, 17),
        "row_tiles": range(1, 5),
        "tile_columns": (8, *range(16, 129, 16)),
        "depth": range(1, 5),
        "stages": range(2, 9),
        "split_k": range(1, 17),
        "occupancy": range(1, 9),
        "early_launch": (0, 1),
    },
    backends=GPUS,
    extras={"look_ahead": range(257), "evict_first": (0, 1)},
    half_inputs=True,
)
