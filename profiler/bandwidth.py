"""How fast generation reads a model's weights. A trace has no shapes, so they come from the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from profiler import kernels, phases

# The weight type, and whether a block takes a row for each of its warps.
_STOCK = re.compile(r"mul_mat_vec_q<(\d+), 1(?:, \w+(?:, (\w+))?)?[,>]")
# A trace may begin or end in the middle of a step.
_SLACK = 0.05


@dataclass(frozen=True)
class Matrix:
    type_id: int
    type: str
    rows: int
    bytes_per_step: int
    """Of a stack of experts, only those in use."""


@dataclass(frozen=True)
class Weights:
    model: str
    layers: int
    """Those that attend."""
    matrices: Sequence[Matrix]
    """The quantized ones."""


def rates(used: pd.DataFrame, weights: Weights, peak: float | None) -> tuple[list[dict[str, Any]], list[str]]:
    """The rate over all weights, then for each type and row count that stock's kernels give away. And warnings."""
    generation = used[used["phase"] == phases.GENERATION]
    if "own_ns" not in used or "layers" not in used or not generation["layers"].sum() or not weights.layers:
        return [], ["The trace shows no timed steps of generation, so the rate of reading the weights is left out."]
    layers = generation.groupby("tokens")["layers"].sum()
    has_experts = (generation["category"] == kernels.MOE).any()
    # A step of several tokens reads an unknown number of experts, and steps of several sizes may be of two models.
    if layers.max() < (1 - _SLACK) * layers.sum() or (layers.idxmax() != 1 and has_experts):
        return [], [
            "Generation has steps of several sizes, or of several tokens with experts, so the rate of reading the "
            "weights is left out."
        ]
    steps = layers.sum() / weights.layers
    mmvq = generation[generation["category"].isin([kernels.MMVQ, kernels.MMQ])]

    def rate(name: str, launches: pd.DataFrame, matrices: Sequence[Matrix]) -> dict[str, Any] | None:
        calls = launches.loc[~launches["function"].str.contains(kernels.HELPER), "dispatches"].sum() / steps
        # A fused call reads two matrices.
        if not len(matrices) / 2 * (1 - _SLACK) <= calls <= len(matrices) * (1 + _SLACK) or not launches.own_ns.sum():
            return None
        read, ns = sum(matrix.bytes_per_step for matrix in matrices), launches["own_ns"].sum() / steps
        speed = float(read / ns * 1e9)
        return {
            "weights": name,
            "bytes_per_step": read,
            "ns_per_step": float(ns),
            "bytes_per_second": speed,
            "share_of_limit": speed / peak if peak else None,
        }

    shapes = [_shape(*launch) for launch in mmvq[["kernel", "grid_x", "block_y"]].itertuples(index=False)]
    known = {shape for shape in shapes if shape}
    types = {matrix.type_id for matrix in weights.matrices}
    if not (whole := rate("all", mmvq, weights.matrices)) or any(type_id not in types for type_id, _ in known):
        return [], [
            f"The trace's matmuls do not fit the matrices of {weights.model}, so the rate of reading the "
            "weights is left out. It is another model, or was partly on the CPU."
        ]
    parts = []
    # Tuned kernels do not tell their shape, and may have taken some of any group's matrices.
    for type_id, rows in known if not mmvq["function"].str.contains("tuned_").any() else ():
        matrices = [matrix for matrix in weights.matrices if (matrix.type_id, matrix.rows) == (type_id, rows)]
        launches = mmvq[[shape == (type_id, rows) for shape in shapes]]
        if matrices and (part := rate(f"{matrices[0].type}, {rows} rows", launches, matrices)):
            parts.append(part)
    return [whole, *sorted(parts, key=lambda part: -part["ns_per_step"])], []


def _shape(kernel: str, grid_x: float, block_y: float) -> tuple[int, int] | None:
    if not (match := _STOCK.match(kernel)):
        return None
    rows = grid_x * (block_y if match[2] in ("true", "1") else 1)
    return int(match[1]), 0 if pd.isna(rows) else int(rows)
