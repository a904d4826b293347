"""What the matmul's solvers have in common."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from tuner.core.ops.matmul.problem import Matmul
from tuner.core.problem import Problem
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers import unpacking
from tuner.targets.solvers.solver import Solver

GPUS = "cuda", "hip"
PLAIN_TEMPLATE = templates.FOLDER / "plain.j2"

# A kernel for other traits is other code, so its config says less than any difference in size does.
_OTHER_TRAITS = 8


def compiled_in(problem: Matmul) -> tuple[str, dict[str, int]]:
    """For a kernel with code of its own for each type and fusion."""
    traits = {"gated": problem.gated, "routed": problem.experts > 0, "normed": problem.normed}
    return "+".join(problem.types), {**traits, "siblings": bool(problem.siblings)}


class MatmulSolver(Solver[Matmul]):
    """One kernel of it serves every weight type."""

    op = Matmul
    fact_names: ClassVar[Sequence[str]] = (
        *("rows", "k", "matrices", "batch", "experts", "columns"),
        *("block_size", "calls_per_block", "row_bytes", "unpacks", "folded"),
    )
    folds: ClassVar[bool] = False
    """Whether it takes a norm and siblings."""

    def serves(self, problem: Problem, tree: Tree | None = None) -> bool:
        if not (isinstance(problem, Matmul) and problem.folded):
            return super().serves(problem, tree)
        return self.folds and super().serves(problem, tree) and all(self.serves(one, tree) for one in problem.apart())

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        return problem.type in tree.types and tree.types[problem.type].block is not None

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        if tree and (weights := tree.mmvq_types.get(problem.type)) and problem.k % weights.block_size:
            return f"k is no whole number of {problem.type} blocks"
        return None

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        block, weights = tree.block(problem.type), tree.mmvq_types.get(problem.type)
        columns = -(-problem.slots // max(problem.experts, 1))
        row_bytes = max(tree.block(name).bytes_of(problem.k) for name in problem.types)
        shape = problem.all_rows, problem.k, 1 + problem.gated, problem.batch_max, problem.experts, columns
        values = *shape, block.values, weights.calls_per_block if weights else 1, row_bytes
        switches = int(unpacking.serves(problem)), int(problem.folded)
        return dict(zip(MatmulSolver.fact_names, (*values, *switches), strict=True))

    def distance(self, problem: Matmul, other: Matmul) -> float:
        """In doublings. The rows count half: they set how many blocks there are, and not what each one does."""
        ratios = problem.k / other.k, problem.slots / other.slots, math.sqrt(problem.all_rows / other.all_rows)
        codes = {(one.gated, *map(str, self.compiled_in((one.apart() or [one])[0]))) for one in (problem, other)}
        unlike = _OTHER_TRAITS if len(codes) > 1 else problem.folded != other.folded
        return sum(abs(math.log2(ratio)) for ratio in ratios) + unlike


class GpuMatmulSolver(MatmulSolver):
    """It calls upstream's GPU routines, which exist for the types that its mmvq has."""

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        return problem.type in tree.mmvq_types and super().supported(problem, tree)
