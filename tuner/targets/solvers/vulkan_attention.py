"""Upstream's Vulkan shaders for attention, with tiles and a split of our own."""

from collections.abc import Mapping

from tuner.core.ops.attention.problem import Attention
from tuner.llamacpp.source.tree import Tree
from tuner.targets.solvers.attention import AttentionSolver
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE
from tuner.targets.solvers.solver import KERNELS, powers_of_two
from tuner.targets.solvers.vulkan import with_dispatch

_HEADER = KERNELS / "tuner-attention-tiles.h"
_AROUND = "flash_attn_mask_opt.comp", "flash_attn_split_k_reduce.comp"
# Stock has 2. Its shaders sum the values in float16, so fewer and longer splits would be less exact.
_SPLIT = {"blocks_per_cu": range(2, 33)}


class Scalar(AttentionSolver):
    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        lanes, subgroups, size = values["head_lanes"], values["subgroups"], values["subgroup_size"]
        row_groups = subgroups if values["split_rows"] else 1
        if lanes > size or problem.head_size % (4 * lanes):
            return f"head_lanes={lanes} cannot share out a head within a subgroup"
        if row_groups > values["tile_rows"] or subgroups * size > values["tile_cells"] * lanes * row_groups:
            return "its tile leaves threads without work"
        return None


class Coopmat(AttentionSolver):
    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        if (values["tile_rows"] == 64) == (values["tile_cells"] == 64):
            return "either tile_rows or tile_cells is 64"
        return "hold_queries needs 16 rows" if values["hold_queries"] and values["tile_rows"] > 16 else None


SCALAR = Scalar(
    name="scalar_attention",
    header=_HEADER,
    template=PLAIN_TEMPLATE,
    domain={
        "tile_rows": powers_of_two(1, 32),
        "tile_cells": powers_of_two(16, 256),
        "subgroups": powers_of_two(1, 8),
        "subgroup_size": powers_of_two(8, 64),
        "split_rows": (0, 1),
        "head_lanes": powers_of_two(2, 32),
        "staging": (0, 1),
        "padding_kb": range(49),
        **_SPLIT,
    },
    backends=("vulkan",),
    runs=with_dispatch("flash_attn.comp", *_AROUND),
)
COOPMAT = Coopmat(
    name="coopmat_attention",
    header=_HEADER,
    template=PLAIN_TEMPLATE,
    domain={
        "tile_rows": (16, 32, 64),
        "tile_cells": (16, 32, 64),
        "subgroup_size": (16, 32, 64),
        "staging": (0, 1),
        "hold_queries": (0, 1),
        **_SPLIT,
    },
    backends=("vulkan",),
    runs=with_dispatch("flash_attn_cm1*.comp", *_AROUND),
)
COOPMAT2 = AttentionSolver(
    name="coopmat2_attention",
    header=_HEADER,
    template=PLAIN_TEMPLATE,
    domain={"threads": (128, 256), "tile_rows": (32, 64, 128), "tile_cells": (32, 64, 128), **_SPLIT},
    backends=("vulkan",),
    runs=with_dispatch("flash_attn_cm2.comp", *_AROUND),
)
