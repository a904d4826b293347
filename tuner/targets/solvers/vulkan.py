"""Upstream's Vulkan shaders, with specialization constants of our own."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, MatmulSolver
from tuner.targets.solvers.solver import KERNELS, Preference, powers_of_two

FOLDER = "ggml/src/ggml-vulkan"
# Up to here stock gives experts to the matrix-vector shader, and may fuse their bias and scale into it.
_MOST_FUSED_TOKENS = 8
# As in tuner-vulkan-pipelines.h.
_INTEGER_TILES = "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", *(f"q{n}_K" for n in range(2, 7)), "iq3_s", "iq4_xs", "mxfp4"
QUANTIZE = "quantize_q8_1.comp"
AROUND_TILES = QUANTIZE, "mul_mat_split_k_reduce.comp", "count_experts.comp"
SUBGROUPS = powers_of_two(8, 64)
_TILES = {"tile_rows": powers_of_two(16, 256), "tile_columns": powers_of_two(8, 256)}
_WARPS = {"warp_rows": powers_of_two(8, 128), "warp_columns": powers_of_two(8, 128), "subgroup_size": SUBGROUPS}
_SPLITS = {"split_k": range(1, 17)}
WARP_TILES = _TILES | _WARPS | _SPLITS


def with_dispatch(*shaders: str) -> tuple[str, ...]:
    return tuple(f"{FOLDER}/{name}" for name in ("ggml-vulkan.cpp", *(f"vulkan-shaders/{one}" for one in shaders)))


def threads_of(values: Mapping[str, int]) -> int:
    down, across = (values[f"tile_{way}"] // values[f"warp_{way}"] for way in ("rows", "columns"))
    return values["subgroup_size"] * down * across


def nesting(values: Mapping[str, int]) -> dict[str, bool]:
    return {"a subgroup's tile is larger than the workgroup's": threads_of(values) > 0}


class Matvec(MatmulSolver):
    def applies(self, problem: Matmul) -> bool:
        return not problem.gated and problem.batch_max <= (32 if problem.experts else 16)

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        return lambda configs: np.minimum(problem.rows / configs["tile_rows"], compute_units)


class Tiled(MatmulSolver):
    def applies(self, problem: Matmul) -> bool:
        return not problem.gated and problem.batch_max > (_MOST_FUSED_TOKENS if problem.experts else 1)

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        broken = (rule for rule, holds in self.rules(values).items() if not holds)
        return next(broken, None) or super().fault(values, problem, warp_size, tree)

    def rules(self, values: Mapping[str, int]) -> dict[str, bool]:
        """The header's static asserts, each by what it means to fail it."""
        threads, least = threads_of(values), min(values["tile_rows"], values["tile_columns"])
        loads = bool(values.get("integer") or 16 <= threads <= 4 * least)
        return nesting(values) | {f"{threads} threads cannot load its tiles": loads}

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        def units_filled(configs: Mapping[str, NDArray[np.int64]]) -> NDArray[np.float64]:
            tiles = np.ceil(problem.rows / configs["tile_rows"]) * np.ceil(problem.slots / configs["tile_columns"])
            return np.asarray(np.minimum(tiles * configs["split_k"], compute_units), float)

        return units_filled


class ScalarTiled(Tiled):
    fact_names = (*MatmulSolver.fact_names, "integer_tiles")

    def facts(self, problem: Matmul, tree: Tree) -> dict[str, int]:
        return super().facts(problem, tree) | {"integer_tiles": int(problem.type in _INTEGER_TILES)}

    def rules(self, values: Mapping[str, int]) -> dict[str, bool]:
        lanes, down = values["subgroup_size"], values["warp_rows"] // (values["row_steps"] * values["thread_rows"])
        covered = 1 <= down <= lanes and lanes * values["thread_columns"] <= down * values["warp_columns"]
        return super().rules(values) | {
            "its threads' tiles do not make up the subgroup's": covered,
            "the float shader needs thread_rows of 2 or more": bool(values["integer"] or values["thread_rows"] >= 2),
        }


class WorkgroupTiled(Tiled):
    def rules(self, values: Mapping[str, int]) -> dict[str, bool]:
        threads, rows = values["threads"], values["tile_rows"]
        return {
            "256 threads need 32 columns or more": threads == 128 or values["tile_columns"] >= 32,
            "a row needs from one to eight threads": rows <= threads <= 8 * rows,
        }


MATVEC = Matvec(
    name="matvec",
    header=KERNELS / "tuner-matvec.h",
    template=PLAIN_TEMPLATE,
    domain={
        "tile_rows": range(1, 17),
        "subgroups": powers_of_two(1, 16),
        "subgroup_size": SUBGROUPS,
        "integer": (0, 1),
    },
    backends=("vulkan",),
    runs=with_dispatch("mul_mat_vec*.comp", QUANTIZE),
)
TILES = ScalarTiled(
    name="tiles",
    header=KERNELS / "tuner-matmul-tiles.h",
    template=PLAIN_TEMPLATE,
    domain={
        **_TILES,
        **_WARPS,
        **dict.fromkeys(("row_steps", "thread_rows", "thread_columns"), powers_of_two(1, 8)),
        **_SPLITS,
        "integer": (0, 1),
    },
    backends=("vulkan",),
    runs=with_dispatch("mul_mm.comp", "mul_mmq.comp", *AROUND_TILES),
)
COOPMAT = Tiled(
    name="coopmat",
    header=KERNELS / "tuner-matmul-tiles.h",
    template=PLAIN_TEMPLATE,
    domain={**WARP_TILES, "narrow_input": (0, 1)},
    backends=("vulkan",),
    runs=with_dispatch("mul_mm.comp", "mul_mmq_cm1.comp", *AROUND_TILES),
)
COOPMAT2 = WorkgroupTiled(
    name="coopmat2",
    header=KERNELS / "tuner-matmul-tiles.h",
    template=PLAIN_TEMPLATE,
    domain={
        "threads": (128, 256),
        "tile_rows": powers_of_two(32, 256),
        "tile_columns": powers_of_two(16, 256),
        "tile_k": powers_of_two(32, 128),
        "narrow_tails": (0, 1),
        **_SPLITS,
    },
    backends=("vulkan",),
    runs=with_dispatch("mul_mm_cm2.comp", *AROUND_TILES),
)
