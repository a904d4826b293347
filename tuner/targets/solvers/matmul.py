"""What the matmul's solvers have in common."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers import unpacking
from tuner.targets.solvers.solver import Solver

GPUS = "cuda", "hip"
PLAIN_TEMPLATE = templates.FOLDER / "plain.j2"

# A kernel for other traits is other code, so its config says less than any difference in size does.
_OTHER_TRAITS = 8


class MatmulSolver(Solver[Matmul]):
    """One kernel of it serves every weight type."""

    op = Matmul
    fact_names: ClassVar[Sequence[str]] = (
        *("rows", "k", "matrices", "batch", "experts", "columns"),
        *("block_size", "calls_per_block", "row_bytes", "unpacks"),
    )

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        return problem.type in tree.types and tree.types[problem.type].block is not None

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        if tree and (weights := tree.mmvq_types.get(problem.type)) and problem.k % weights.block_size:
            return f"k is no whole number of {problem.type} blocks"
        return None

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        block, weights = tree.block(problem.type), tree.mmvq_types.get(problem.type)
        columns = -(-problem.slots // max(problem.experts, 1))
        shape = problem.rows, problem.k, 1 + problem.gated, problem.batch_max, problem.experts, columns
        values = *shape, block.values, weights.calls_per_block if weights else 1, block.bytes_of(problem.k)
        return dict(zip(MatmulSolver.fact_names, (*values, int(unpacking.serves(problem))), strict=True))

    def distance(self, problem: Matmul, other: Matmul) -> float:
        """In doublings. The rows count half: they set how many blocks there are, and not what each one does."""
        ratios = problem.k / other.k, problem.slots / other.slots, math.sqrt(problem.rows / other.rows)
        same_code = (problem.gated, self.compiled_in(problem)) == (other.gated, self.compiled_in(other))
        return sum(abs(math.log2(ratio)) for ratio in ratios) + (0 if same_code else _OTHER_TRAITS)


class GpuMatmulSolver(MatmulSolver):
    """It calls upstream's GPU routines, which exist for the types that its mmvq has."""

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        return problem.type in tree.mmvq_types and super().supported(problem, tree)
