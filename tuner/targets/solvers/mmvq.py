"""Matrix-vector kernels for a few tokens: plain, and with the weights staged in shared memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from profiler import occupancy, stalls
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers.matmul import GPUS, GpuMatmulSolver, MatmulSolver, compiled_in
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Preference, powers_of_two

# For an import, which has no llama.cpp to read them from.
CALLS_PER_BLOCK = {
    **dict.fromkeys(("q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4", "nvfp4", "iq4_nl"), 2),
    **dict.fromkeys(("q1_0", "q8_0"), 4),
    **dict.fromkeys(("q2_K", "q3_K", "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_xs"), 8),
    **dict.fromkeys(("q4_K", "q5_K", "q6_K"), 16),
}
_INPUT_BLOCK_VALUES, _QUANTIZED_BLOCK_BYTES, _FLOAT_BLOCK_BYTES = 32, 36, 128
_MOST_COLUMNS = 8

_Values = TypeVar("_Values", int, NDArray[np.int64])


@dataclass(frozen=True)
class FloatDot:
    """One of tuner-floats.cuh, over blocks of 32 weights."""

    dot: str
    calls_per_block: int


class Mmvq(GpuMatmulSolver):
    fact_names = (*GpuMatmulSolver.fact_names, "input_bytes")
    folds = True
    floats: ClassVar[Mapping[str, FloatDot]] = {
        "f16": FloatDot("dot_halves<false>", 4),
        "bf16": FloatDot("dot_halves<true>", 4),
        "f8_e4m3": FloatDot("dot_e4m3", 2),
    }

    def applies(self, problem: Matmul) -> bool:
        return problem.batch_max <= _MOST_COLUMNS and len({name in self.floats for name in problem.types}) == 1

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        if problem.type in self.floats:
            return problem.k % _INPUT_BLOCK_VALUES == 0 and MatmulSolver.supported(self, problem, tree)
        return super().supported(problem, tree)

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        facts = super().facts(problem, tree) | {"input_bytes": self._input_bytes(problem, problem.k)}
        if own := self.floats.get(problem.type):
            return facts | {"block_size": _INPUT_BLOCK_VALUES, "calls_per_block": own.calls_per_block}
        return facts

    def _input_bytes(self, problem: Matmul, k: int) -> int:
        """Of the columns that one block reads, in the form that it multiplies."""
        block_bytes = _FLOAT_BLOCK_BYTES if problem.type in self.floats else _QUANTIZED_BLOCK_BYTES
        return (1 if problem.experts else problem.batch_max) * k // _INPUT_BLOCK_VALUES * block_bytes

    def compiled_in(self, problem: Matmul) -> tuple[str, Mapping[str, int]]:
        columns = problem.batch_max if problem.batch_max > 1 and not problem.experts else 0
        types, traits = compiled_in(problem)
        return types, traits | {"columns": columns}

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        """The domain alone keeps static shared memory to 32 KiB, of the 48 that every device has."""
        nwarps, per_row, slices = values["nwarps"], values["threads_per_row"], values["slices"]
        threads = nwarps * warp_size
        if threads > occupancy.MAX_BLOCK_THREADS:
            return f"nwarps={nwarps} makes {threads} threads, and a block holds {occupancy.MAX_BLOCK_THREADS}"
        if threads % per_row:
            return f"threads_per_row={per_row} does not divide the {threads} threads of nwarps={nwarps}"
        if values["rows_per_thread"] > per_row:
            return f"rows_per_thread={values['rows_per_thread']} exceeds threads_per_row={per_row}"
        if values.get("split_k", 1) > 1 and (problem.batch_max > 1 or problem.experts or problem.folded):
            return f"split_k={values['split_k']} needs a batch of one, without experts, a norm or siblings"
        weights = self.floats.get(problem.type) or (tree.mmvq_types.get(problem.type) if tree else None)
        calls = weights.calls_per_block if weights else CALLS_PER_BLOCK.get(problem.type)
        if calls and calls % slices:
            return f"slices={slices} does not divide the {calls} parts of a {problem.type} block"
        return super().fault(values, problem, warp_size, tree)

    def block_needs(self, kernel: Kernel, problem: Matmul, tree: Tree, warp_size: int) -> BlockNeeds:
        """It mirrors dynamic_bytes in tuner-mmvq.cuh."""
        config, facts = dict(kernel.config), self.facts(problem, tree)
        blocks = math.ceil(problem.k / facts["block_size"] / config.get("split_k", 1))
        inputs = config["inline_quantize"] * self._input_bytes(problem, blocks * facts["block_size"])
        staged_rows = config.get("stages", 0) * (1 + problem.gated) * _tile_rows(config, warp_size)
        return BlockNeeds(config["nwarps"], inputs + staged_rows * facts["row_bytes"], "stages" in config)

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        def units_filled(configs: Mapping[str, NDArray[np.int64]]) -> NDArray[np.float64]:
            copies = configs.get("split_k", 1) * (problem.slots if problem.experts else 1)
            workgroups = np.ceil(problem.all_rows / _tile_rows(configs, warp_size)) * copies
            return np.asarray(np.minimum(workgroups, compute_units), np.float64)

        return units_filled


class Staged(Mmvq):
    def applies(self, problem: Matmul) -> bool:
        return problem.batch_max == 1 or (super().applies(problem) and not problem.experts)


def _tile_rows(config: Mapping[str, _Values], warp_size: int) -> _Values:
    """The rows that one block sums at a time, for one config or for columns of them."""
    return config["nwarps"] * warp_size // config["threads_per_row"] * config["rows_per_thread"]


MMVQ = Mmvq(
    name="mmvq",
    header=KERNELS / "tuner-mmvq.cuh",
    template=templates.FOLDER / "mmvq.j2",
    domain={
        "nwarps": range(1, 33),
        "threads_per_row": powers_of_two(4, 1024),
        "rows_per_thread": range(1, 9),
        "slices": powers_of_two(1, 16),
        "unroll": range(1, 9),
        "split_k": range(1, 17),
        "blocks_per_cu": range(33),
        "prefetch": range(17),
        "inline_quantize": (0, 1),
        "early_launch": (0, 1),
    },
    backends=GPUS,
    extras={"look_ahead": range(257)},
    remedies={
        stalls.MEMORY: {"unroll": 1, "rows_per_thread": 1, "prefetch": 1},
        stalls.SHARED: {"rows_per_thread": 1},
        stalls.BARRIER: {"nwarps": -1, "threads_per_row": -1},
    },
)

STAGED = Staged(
    name="staged",
    header=MMVQ.header,
    template=MMVQ.template,
    domain={name: allowed for name, allowed in MMVQ.domain.items() if name != "split_k"}
    | {"blocks_per_cu": range(1, 33), "stages": range(1, 17)},
    backends=GPUS,
    extras={**MMVQ.extras, "evict_first": (0, 1)},
    remedies={**MMVQ.remedies, stalls.MEMORY: {"stages": 1, "blocks_per_cu": 1}},
)
