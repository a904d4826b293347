"""The solver for a delta net's step, which updates the states in their cache."""

import math
from collections.abc import Mapping

from profiler.occupancy import MAX_BLOCK_THREADS
from tuner.core.ops.delta import Delta
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers.matmul import GPUS
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Solver, powers_of_two

# A lane holds its part of every sequence's state in registers.
_MOST_VALUES_IN_A_ROW = 2048


class InPlace(Solver[Delta]):
    op = Delta
    fact_names = "head_size", "batch"

    def applies(self, problem: Delta) -> bool:
        size = problem.head_size
        return size in powers_of_two(32, 256) and size * problem.batch <= _MOST_VALUES_IN_A_ROW

    def fault(self, values: Mapping[str, int], problem: Delta, warp_size: int, tree: Tree | None) -> str | None:
        if 4 * values["lanes"] > problem.head_size:
            return f"lanes={values['lanes']} leaves a lane fewer than four values of a row"
        if values["threads"] > values["lanes"] * problem.head_size:
            return f"threads={values['threads']} give a block more rows than a head has"
        return None

    def facts(self, problem: Delta, tree: Tree) -> dict[str, int]:
        return {"head_size": problem.head_size, "batch": problem.batch}

    def compiled_in(self, problem: Delta) -> tuple[str, Mapping[str, int]]:
        return "", {"head": problem.head_size, "sequences": problem.batch}

    def block_needs(self, kernel: Kernel, problem: Delta, tree: Tree, warp_size: int) -> BlockNeeds:
        return BlockNeeds(dict(kernel.config)["threads"] // warp_size, 0, False)

    def distance(self, problem: Delta, other: Delta) -> float:
        return abs(math.log2(problem.values / other.values))


IN_PLACE = InPlace(
    name="in_place",
    header=KERNELS / "tuner-delta.cuh",
    template=templates.FOLDER / "delta.j2",
    domain={"threads": powers_of_two(64, MAX_BLOCK_THREADS), "lanes": powers_of_two(4, 32), "prefetch": (0, 1)},
    backends=GPUS,
)
