"""The CPU's kernels for experts that llama.cpp has repacked: over ggml's products, and over our own."""

from collections.abc import Mapping

from tuner.core.ops.matmul.problem import Matmul
from tuner.support import templates
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, MatmulSolver
from tuner.targets.solvers.solver import KERNELS

# Those of tuner-octets.h.
_OWN_PRODUCTS = "q4_0", "q4_K", "iq4_nl", "mxfp4"


class Repacked(MatmulSolver):
    def applies(self, problem: Matmul) -> bool:
        return problem.experts > 0 and set(problem.operands) - {"expert_inputs"} == {"repacked"}


class Streamed(Repacked):
    def applies(self, problem: Matmul) -> bool:
        return super().applies(problem) and problem.type in _OWN_PRODUCTS

    def compiled_in(self, problem: Matmul) -> tuple[str, Mapping[str, int]]:
        return problem.type, {}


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

STREAMED = Streamed(
    name="streamed",
    header=KERNELS / "tuner-streamed.h",
    template=templates.FOLDER / "streamed.j2",
    domain={
        **{name: REPACKED.domain[name] for name in ("mapping", "chunk_rows", "thread_quarters")},
        "streams": range(1, 9),
        "ahead_kb": range(65),
    },
    backends=("cpu",),
    runs=REPACKED.runs,
)
