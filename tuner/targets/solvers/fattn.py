"""Upstream's two attention kernels for batches, with tile sizes and a split of our own."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from profiler.resources import Resources
from tuner.core.ops.attention.problem import Attention
from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers.attention import AttentionSolver
from tuner.targets.solvers.matmul import GPUS
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, powers_of_two

_MOST_TILE_HEADS = 8
_WARP_LINES = 16
# As tuner-fattn.cuh passes them, up to the sizes and strides.
_ARGUMENTS = "Q K V mask sinks KV_max KV_rows dst dst_meta scale max_bias m0 m1 n_head_log2 logit_softcap ne00"


class Fattn(AttentionSolver):
    # With its own tiles, upstream's MMA kernel spills hundreds on a Radeon.
    may_spill_bytes = 1024
    upstream_header: ClassVar[str]
    upstream_kernel: ClassVar[str]
    template_arguments: ClassVar[str]

    @abstractmethod
    def answers(self, kernel: Kernel) -> dict[str, int]:
        """What each of upstream's table functions gives in the kernel's unit."""

    def dynamic_bytes(self, kernel: Kernel, warp_size: int) -> int:
        return 0

    def tile_heads(self, problem: Attention) -> int:
        return min(problem.group & -problem.group, _MOST_TILE_HEADS)

    def applies(self, problem: Attention) -> bool:
        return problem.type == problem.value_type == "f16" and problem.head_size in powers_of_two(64, 512)

    def supported(self, problem: Attention, tree: Tree) -> bool:
        files = [f"{hooks.GPU_FOLDER}/{name}" for name in ("fattn-common.cuh", self.upstream_header)]
        if not all((tree.root / file).exists() for file in files):
            return False
        common, own = map(tree.read, files)
        listed = common.partition("(* fattn_kernel_t)(")[2].partition(")")[0]
        any_kernel = self.kernel(problem, tuple((name, values[0]) for name, values in self.domain.items()))
        needed = self.template_arguments, *self.answers(any_kernel)
        return " ".join(re.findall(r"(\w+),", listed)).startswith(_ARGUMENTS) and all(text in own for text in needed)

    def compiled_in(self, problem: Attention) -> tuple[str, Mapping[str, int]]:
        return "", {"head": problem.head_size, "heads": self.tile_heads(problem)}

    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        return f"chunk={values['chunk']} is more than a head" if values["chunk"] > problem.head_size else None

    def resources(self, kernel: Kernel, reported: Mapping[str, Resources]) -> Resources | None:
        return next((found for name, found in reported.items() if f"{self.upstream_kernel}I" in name), None)

    def block_needs(self, kernel: Kernel, problem: Attention, tree: Tree, warp_size: int) -> BlockNeeds:
        return BlockNeeds(dict(kernel.config)["threads"] // warp_size, self.dynamic_bytes(kernel, warp_size), True)


class Tile(Fattn):
    upstream_header, upstream_kernel = "fattn-tile.cuh", "flash_attn_tile"
    template_arguments = "<int DKQ, int DV, int ncols1, int ncols2, bool use_logit_softcap>"

    def answers(self, kernel: Kernel) -> dict[str, int]:
        config = dict(kernel.config)
        # The kernel asks for its config only to see that it has one.
        own = _common_answers(config) | {"nbatch_K": config["chunk"], "config": 1}
        return {f"ggml_cuda_fattn_tile_get_{name}": value for name, value in own.items()}

    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        lines, cells = values["tile_lines"], values["step_cells"]
        if 2 * (lines * (problem.head_size + cells) + cells * (values["chunk"] + 8)) > 64 << 10:
            return "its tiles take more than the 64 KiB of shared memory that a kernel can declare"
        return super().fault(values, problem, warp_size, tree)


class Mma(Fattn):
    upstream_header, upstream_kernel = "fattn-mma-f16.cuh", "flash_attn_ext_f16"
    template_arguments = "int ncols1, int ncols2, bool use_logit_softcap, bool V_is_K_view, bool use_sparse>\n__launch"

    def tile_heads(self, problem: Attention) -> int:
        """An odd group is rounded up, and some of a tile's lines stay empty."""
        rounded = min(1 << (problem.group - 1).bit_length(), _MOST_TILE_HEADS)
        return rounded if problem.group % 2 and not problem.sinks else super().tile_heads(problem)

    def answers(self, kernel: Kernel) -> dict[str, int]:
        config = dict(kernel.config)
        own = _common_answers(config) | dict.fromkeys(("nbatch_K2", "nbatch_V2"), config["chunk"] // 2)
        own |= {"nbatch_combine": _joined(config) // 2, "nstages_target": config["stages"]}
        own |= {"Q_in_reg": config["hold_queries"]}
        return {f"ggml_cuda_fattn_mma_get_{name}": value for name, value in own.items()}

    def dynamic_bytes(self, kernel: Kernel, warp_size: int) -> int:
        """Each row of halves in shared memory may have 16 bytes of padding."""
        config = dict(kernel.config)
        lines, cells = config["tile_lines"], config["step_cells"]
        queries = lines * (kernel.trait("head") + 8)
        step = config["stages"] * cells * (config["chunk"] + 8) + lines // kernel.trait("heads") * (cells + 8)
        sums = config["threads"] // warp_size * _WARP_LINES * (_joined(config) + 8)
        return 2 * max(sums, *((queries, step) if config["hold_queries"] else (queries + step,)))

    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        warps, lines = values["threads"] // warp_size, values["tile_lines"]
        if _WARP_LINES * warps < lines:
            return f"tile_lines={lines} needs a warp for every {_WARP_LINES}, and there are {warps}"
        if _WARP_LINES * warps // lines * 16 > values["step_cells"]:
            return f"step_cells={values['step_cells']} leaves a warp with fewer than 16 cells"
        if values["stages"] > 1 and values["chunk"] < problem.head_size:
            return "stages=2 needs a whole head in one chunk"
        return super().fault(values, problem, warp_size, tree)


def _common_answers(config: Mapping[str, int]) -> dict[str, int]:
    return {"nthreads": config["threads"], "occupancy": config["occupancy"], "nbatch_fa": config["step_cells"]}


def _joined(config: Mapping[str, int]) -> int:
    """The values of a head that the warps add up at once."""
    return min(config["chunk"], 128)


FATTN_TILE = Tile(
    name="fattn_tile",
    header=KERNELS / "tuner-tables.cuh",
    template=templates.FOLDER / "fattn.j2",
    domain={
        "threads": powers_of_two(64, 512),
        "tile_lines": powers_of_two(16, 64),
        "step_cells": powers_of_two(32, 256),
        "chunk": powers_of_two(64, 512),
        "occupancy": range(1, 9),
        "blocks_per_cu": range(17),
    },
    backends=GPUS,
    own_unit=True,
)

FATTN_MMA = Mma(
    name="fattn_mma",
    header=FATTN_TILE.header,
    template=FATTN_TILE.template,
    domain={**FATTN_TILE.domain, "stages": (1, 2), "hold_queries": (0, 1)},
    backends=GPUS,
    own_unit=True,
)
