"""Attention's solvers: our kernel for any GPU, ours for NVIDIA's tensor cores, and the choice among upstream's."""

import math
from collections.abc import Mapping
from typing import ClassVar

from profiler import stalls
from tuner.core.ops.attention.problem import Attention
from tuner.core.ops.attention.shape import DEPTH_STEP
from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers.matmul import GPUS, PLAIN_TEMPLATE
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Solver, powers_of_two, too_many_threads

# Those of tuner-cache.cuh, with the bytes of 32 values.
_CACHE_TYPES = {"f16": 64, "q8_0": 34, "q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24}
_OTHER_CODE = 4


def _row_bytes(problem: Attention) -> list[int]:
    return [problem.head_size * _CACHE_TYPES[name] // 32 for name in (problem.type, problem.value_type)]


def _copied(row_bytes: int) -> int:
    """From the 16-byte boundary ahead of a row to that behind it, at most."""
    return math.ceil((row_bytes + 16 - math.gcd(row_bytes, 16)) / 16) * 16


class AttentionSolver(Solver[Attention]):
    op = Attention
    fact_names = "head_size", "group", "tokens", "sequences", "batch", "all_lines", "row_bytes", "packed"
    largest_head: ClassVar[int] = 512

    def applies(self, problem: Attention) -> bool:
        types = {problem.type, problem.value_type}
        step = 16 if types == {"f16"} else 64
        return types <= _CACHE_TYPES.keys() and problem.head_size in range(64, self.largest_head + 1, step)

    def facts(self, problem: Attention, tree: Tree) -> dict[str, int]:
        own = {name: getattr(problem, name) for name in self.fact_names[:5]}
        packed = (problem.type != "f16") + (problem.value_type != "f16")
        return own | {
            "all_lines": problem.tokens * problem.group,
            "row_bytes": sum(_row_bytes(problem)),
            "packed": packed,
        }

    def compiled_in(self, problem: Attention) -> tuple[str, Mapping[str, int]]:
        return f"{problem.type}.{problem.value_type}", {"head": problem.head_size}

    def distance(self, problem: Attention, other: Attention) -> float:
        lines = problem.tokens * problem.group / (other.tokens * other.group)
        ratios = lines, math.sqrt(problem.values / other.values)
        same_code = self.compiled_in(problem) == self.compiled_in(other)
        return sum(abs(math.log2(ratio)) for ratio in ratios) + (0 if same_code else _OTHER_CODE)


class Attend(AttentionSolver):
    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        lanes = 1 << (math.ceil(problem.head_size / 8 / values["eights"]) - 1).bit_length()
        cells = values["nwarps"] * warp_size // lanes * values["in_flight"]
        if lanes > warp_size:
            return f"eights={values['eights']} spreads a head over more lanes than a warp has"
        return None if 8 <= cells <= DEPTH_STEP else f"a step has {cells} cells, and must have from 8 to {DEPTH_STEP}"

    def block_needs(self, kernel: Kernel, problem: Attention, tree: Tree, warp_size: int) -> BlockNeeds:
        """It mirrors attend_shape in tuner-attend.cuh."""
        config = dict(kernel.config)
        return BlockNeeds(config["nwarps"], config["nwarps"] * config["lines"] * (4 * problem.head_size + 8), True)


class Flash(AttentionSolver):
    largest_head = 256

    def applies(self, problem: Attention) -> bool:
        return super().applies(problem) and all(own * problem.kv_heads % 16 == 0 for own in _row_bytes(problem))

    def fault(self, values: Mapping[str, int], problem: Attention, warp_size: int, tree: Tree | None) -> str | None:
        if fault := too_many_threads(values["warps_m"] * values["warps_k"] * warp_size):
            return fault
        cells = values["warps_k"] * values["warp_cells"]
        return None if cells <= DEPTH_STEP else f"a step has {cells} cells, and may have {DEPTH_STEP}"

    def block_needs(self, kernel: Kernel, problem: Attention, tree: Tree, warp_size: int) -> BlockNeeds:
        """It mirrors flash_shape in tuner-flash.cuh."""
        config, halves = dict(kernel.config), 2 * problem.head_size + 16
        lines, stages = 16 * config["warps_m"] * config["fragments"], config["stages"]
        rows = (
            stages * halves if own == 2 * problem.head_size else stages * _copied(own) + halves
            for own in _row_bytes(problem)
        )
        tiles = lines * halves + config["warps_k"] * config["warp_cells"] * sum(rows)
        merged = config["warps_k"] * lines * (4 * problem.head_size + 40) if config["warps_k"] > 1 else 0
        return BlockNeeds(config["warps_m"] * config["warps_k"], max(tiles, merged), True)


class AttentionFamily(AttentionSolver):
    def applies(self, problem: Attention) -> bool:
        return problem.type == problem.value_type == "f16" and problem.head_size in (64, 128, 256)

    def compiled_in(self, problem: Attention) -> tuple[str, Mapping[str, int]]:
        return "", {}


ATTEND = Attend(
    name="attend",
    header=KERNELS / "tuner-attend.cuh",
    template=templates.FOLDER / "attention.j2",
    domain={
        "nwarps": powers_of_two(1, 16),
        "lines": range(1, 9),
        "eights": powers_of_two(1, 4),
        "in_flight": powers_of_two(1, 8),
        "blocks_per_cu": range(1, 17),
    },
    backends=GPUS,
    remedies={stalls.MEMORY: {"in_flight": 1, "blocks_per_cu": 1}},
    further_checks=True,
)

FLASH = Flash(
    name="flash",
    header=KERNELS / "tuner-flash.cuh",
    template=ATTEND.template,
    domain={
        "warps_m": range(1, 17),
        "warps_k": powers_of_two(1, 16),
        "fragments": (1, 2),
        "warp_cells": powers_of_two(16, 128),
        "stages": range(2, 9),
        "hold_queries": (0, 1),
        "blocks_per_cu": range(1, 17),
    },
    backends=("cuda",),
    remedies={stalls.MEMORY: {"stages": 1}, stalls.SHARED: {"fragments": 1, "hold_queries": 1}},
    further_checks=True,
)

ATTENTION_FAMILY = AttentionFamily(
    name="attention_family",
    header=KERNELS / "tuner-attention-family.cuh",
    template=PLAIN_TEMPLATE,
    domain={"family": (0, 1, 2)},
    backends=GPUS,
    runs=(f"{hooks.GPU_FOLDER}/fattn*.cu",),
)
