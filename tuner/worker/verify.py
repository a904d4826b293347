"""Random operands, and the float64 reference that a kernel's output is held against.

Weights are drawn from a pool of blocks. A row's exact sum is then one look-up per block in a small table of dot
products, so every trial can have fresh inputs, even on the largest matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tuner.problem import Problem

Floats = NDArray[np.float64]
Quantizer = Callable[[NDArray[np.float32]], tuple[NDArray[np.uint8], NDArray[np.float32]]]

MAX_NMSE = 5e-4
# Bounds on one row's error, as a share of a typical row's sum. Skipping one block in n costs 1/sqrt(n) of that.
EXACT_TOLERANCE = 4e-3
"""For inputs that 8-bit quantization leaves as they are: only the rounding of float16 scales remains."""
ROUNDED_TOLERANCE = 6e-2
"""For any others: eight standard deviations of what 8-bit quantization does to them."""

_POOL_BLOCKS = 1024
_MIN_ROWS_FOR_NMSE = 64
_INPUT_BLOCK, _LARGEST_INPUT_BLOCK = 32, 256
# Large enough that the clamping activations do clamp.
_TYPICAL_SUM = 4.0
_LIMIT = 7.0
_STEEPEST_ACTIVATION = 1.2
_FAST_MATH_ERROR = 1e-3


class Matrix:
    def __init__(self, problem: Problem, block_size: int, quantize: Quantizer, rng: np.random.Generator) -> None:
        values = rng.standard_normal((_POOL_BLOCKS, block_size)) * rng.uniform(0.7, 1.3, (_POOL_BLOCKS, 1))
        self._blocks, exact = quantize((values / 16).astype(np.float32))
        self._values = exact.astype(np.float64)
        self.deviation = float(np.sqrt(np.mean(self._values**2)))
        columns = problem.k // block_size
        picks = rng.integers(_POOL_BLOCKS, size=(problem.rows, columns), dtype=np.int32)
        self._cells = picks + np.arange(columns, dtype=np.int32) * _POOL_BLOCKS

    def bytes(self) -> NDArray[np.uint8]:
        return self._blocks.take(self._cells % _POOL_BLOCKS, axis=0)

    def times(self, vector: Floats) -> Floats:
        table = vector.reshape(-1, self._values.shape[1]) @ self._values.T
        return np.asarray(table.take(self._cells).sum(axis=1))


@dataclass(frozen=True)
class Case:
    operands: dict[str, NDArray[np.float32]]
    expected: Floats
    tolerance: Floats

    def fault(self, output: NDArray[np.float32]) -> str | None:
        """What is wrong with `output`, if anything."""
        if missing := int((~np.isfinite(output)).sum()):
            return f"{missing} of {output.size} outputs are NaN or were never written"
        error = np.abs(output - self.expected)
        nmse = float((error**2).sum() / (self.expected**2).sum())
        if beyond := int((error > self.tolerance).sum()):
            row = int((error / self.tolerance).argmax())
            return (
                f"{beyond} of {output.size} outputs are off (NMSE {nmse:.2g}): "
                f"number {row} is {output[row]:.5g}, not {self.expected[row]:.5g}"
            )
        # Over a few rows, the ratio mostly shows how close to zero their sums happen to be.
        if output.size >= _MIN_ROWS_FOR_NMSE and nmse > MAX_NMSE:
            return f"NMSE {nmse:.2g} is above {MAX_NMSE:g}"
        return None


def case(problem: Problem, matrices: dict[str, Matrix], exact: bool, rng: np.random.Generator) -> Case:
    deviation = matrices["weights"].deviation
    size = _TYPICAL_SUM / deviation / np.sqrt(problem.k)
    vector = _exact_input(problem.k, size, rng) if exact else rng.standard_normal(problem.k) * size
    operands = {"input": vector.astype(np.float32)}
    for name in problem.operands:
        if name.endswith("bias"):
            operands[name] = rng.standard_normal(problem.rows, np.float32)
        elif name.endswith("scale"):
            operands[name] = rng.uniform(0.5, 1.5, 1).astype(np.float32)

    vector = operands["input"].astype(np.float64)
    slack = (EXACT_TOLERANCE if exact else ROUNDED_TOLERANCE) * deviation * float(np.linalg.norm(vector))

    def project(matrix: str, prefix: str) -> tuple[Floats, float]:
        scale = float(operands[f"{prefix}scale"][0]) if f"{prefix}scale" in operands else 1.0
        return matrices[matrix].times(vector) * scale + operands.get(f"{prefix}bias", 0.0), slack * scale

    up, up_slack = project("weights", "")
    if not problem.gated:
        return Case(operands, up, np.full_like(up, up_slack))
    gate, gate_slack = project("gate", "gate_")
    factor, activation = _glu(problem.glu, up, gate)
    activation_slack = _STEEPEST_ACTIVATION * gate_slack + _FAST_MATH_ERROR * np.abs(gate)
    tolerance = up_slack * (np.abs(activation) + activation_slack) + np.abs(factor) * activation_slack
    return Case(operands, factor * activation, tolerance)


def _exact_input(k: int, size: float, rng: np.random.Generator) -> Floats:
    """Whole multiples of a power of two, with 127 as each block's largest, so that every quantizer finds that step."""
    quants = rng.integers(-126, 127, size=(k // _INPUT_BLOCK, _INPUT_BLOCK))
    quants[np.arange(len(quants)), rng.integers(_INPUT_BLOCK, size=len(quants))] = rng.choice([-127, 127], len(quants))
    steps = 2.0 ** (np.round(np.log2(size / 64)) - rng.integers(2, size=-(-k // _LARGEST_INPUT_BLOCK)))
    return np.asarray(quants.ravel() * np.repeat(steps, _LARGEST_INPUT_BLOCK)[:k])


def _glu(name: str, up: Floats, gate: Floats) -> tuple[Floats, Floats]:
    """The two factors of a gated unit."""
    if name in ("SWIGLU_OAI", "SWIGLU_CLAMP"):
        up, gate = np.clip(up, -_LIMIT, _LIMIT), np.minimum(gate, _LIMIT)
    match name:
        case "SWIGLU" | "SWIGLU_CLAMP":
            return up, gate / (1 + np.exp(-gate))
        case "SWIGLU_OAI":
            return up + 1, gate / (1 + np.exp(-1.702 * gate))
        case "GEGLU":
            return up, gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3)))
    raise ValueError(f"there is no reference for the activation {name}")
