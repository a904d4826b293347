"""The CPU's kernel: ggml's own dot products, with the rows dealt to the threads in other ways."""

from tuner.core.ops.matmul.problem import Matmul
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, MatmulSolver
from tuner.targets.solvers.solver import KERNELS, powers_of_two


class Rows(MatmulSolver):
    def applies(self, problem: Matmul) -> bool:
        return not problem.gated and "repacked" not in problem.operands


ROWS = Rows(
    name="rows",
    header=KERNELS / "tuner-rows.h",
    template=PLAIN_TEMPLATE,
    domain={
        "mapping": (0, 1, 2),
        "chunk_rows": range(1, 4097),
        "tile_columns": range(1, 257),
        "tile_k": (0, *powers_of_two(256, 16384)),
        "prefetch_rows": range(65),
        "private_input": (0, 1),
    },
    backends=("cpu",),
)
