"""The CPU's kernel for experts that llama.cpp has repacked: ggml's own products, on an expert's columns at once."""

from tuner.core.ops.matmul.problem import Matmul
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, MatmulSolver
from tuner.targets.solvers.solver import KERNELS


class Repacked(MatmulSolver):
    def applies(self, problem: Matmul) -> bool:
        return problem.experts > 0 and set(problem.operands) - {"expert_inputs"} == {"repacked"}


REPACKED = Repacked(
    name="repacked",
    header=KERNELS / "tuner-repacked.h",
    template=PLAIN_TEMPLATE,
    domain={
        "mapping": (0, 1, 2),
        "chunk_rows": range(16, 4097, 16),
        "tile_columns": (1, *range(4, 257, 4)),
        "prefetch_rows": range(65),
        "thread_quarters": (1, 2, 3, 4),
    },
    backends=("cpu",),
    runs=("ggml/src/ggml-cpu/repack.cpp", "ggml/src/ggml-cpu/arch/*/repack.cpp"),
)
