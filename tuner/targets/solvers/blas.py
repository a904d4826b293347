"""Dequantizes the weights a chunk at a time, and multiplies them with the vendor's BLAS."""

from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.targets.solvers.matmul import GPUS, PLAIN_TEMPLATE, GpuMatmulSolver
from tuner.targets.solvers.solver import KERNELS


class Blas(GpuMatmulSolver):
    def applies(self, problem: Matmul) -> bool:
        return problem.batch_max > 8 and not problem.experts

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        # Upstream converts MXFP4 in whole runs of 256 values, and the last would be written over the input.
        overruns = problem.type == "mxfp4" and problem.rows * problem.k % 256 != 0
        return not overruns and super().supported(problem, tree)


BLAS = Blas("blas", KERNELS / "tuner-blas.cuh", PLAIN_TEMPLATE, {"chunk_mb": range(1, 4097)}, GPUS, further_checks=True)
