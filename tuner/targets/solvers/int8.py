"""A kernel for prompts on NVIDIA's integer matrix cores, which are a GeForce's fastest."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from profiler import stalls
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers import unpacking
from tuner.targets.solvers.matmul import MatmulSolver
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Preference, too_many_threads

# Those of tuner-bytes.cuh.
TYPES = "q4_K", "q5_K", "q6_K", "q8_0", "q4_0", "q5_0", "iq4_nl", "iq4_xs", "mxfp4"
_COLUMN_BYTES = 320


def _row_stride(problem: Matmul, tree: Tree) -> int:
    return unpacking.padded_row_bytes(tree.block(problem.type).bytes_of(unpacking.UNIT_VALUES), problem)


class Int8(MatmulSolver):
    fact_names = (*MatmulSolver.fact_names, "unit_bytes")

    def applies(self, problem: Matmul) -> bool:
        return (
            problem.batch_max > 8
            and problem.type in TYPES
            and unpacking.serves(problem)
            and not problem.shares_an_expert
        )

    def compiled_in(self, problem: Matmul) -> tuple[str, Mapping[str, int]]:
        return problem.type, {"gated": problem.gated, "routed": problem.experts > 0}

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        return super().facts(problem, tree) | {"unit_bytes": _row_stride(problem, tree)}

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        threads = values["warps_m"] * values["warps_n"] * warp_size
        return too_many_threads(threads) or super().fault(values, problem, warp_size, tree)

    def block_needs(self, kernel: Kernel, problem: Matmul, tree: Tree, warp_size: int) -> BlockNeeds:
        """It mirrors int8_shape in tuner-int8-kernel.cuh."""
        config = dict(kernel.config)
        rows = 16 * config["warps_m"] * config["row_fragments"]
        columns = 8 * config["warps_n"] * config["column_fragments"]
        stage = rows * _row_stride(problem, tree) + columns * _COLUMN_BYTES
        return BlockNeeds(config["warps_m"] * config["warps_n"], config["stages"] * stage, True)

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        def units_filled(configs: Mapping[str, NDArray[np.int64]]) -> NDArray[np.float64]:
            down = np.ceil(problem.rows * (1 + problem.gated) / (16 * configs["warps_m"] * configs["row_fragments"]))
            across = np.ceil(problem.slots / (8 * configs["warps_n"] * configs["column_fragments"]))
            return np.asarray(np.minimum(down * across, compute_units), np.float64)

        return units_filled


INT8 = Int8(
    name="int8",
    header=KERNELS / "tuner-int8.cuh",
    template=templates.FOLDER / "int8.j2",
    domain={
        "warps_m": range(1, 17),
        "warps_n": range(1, 9),
        "row_fragments": range(1, 5),
        "column_fragments": range(2, 17, 2),
        "stages": range(2, 9),
        "unroll": (1, 2, 4),
        "blocks_per_cu": range(1, 9),
    },
    backends=("cuda",),
    remedies={stalls.MEMORY: {"stages": 1, "blocks_per_cu": 1}, stalls.SHARED: {"row_fragments": 1}},
)
