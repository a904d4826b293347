"""Random operands, and the float64 reference that a kernel's output is held against.

Rows are drawn from a pool, and their blocks from another. A row's exact sum is then one look-up per block in a small
table of dot products, and a batch repeats a few columns in random order. So a reference costs milliseconds, at any
size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.ops.matmul.shape import Shape

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Quantizer = Callable[[NDArray[np.float32]], tuple[NDArray[np.uint8], NDArray[np.float32]]]

MAX_NMSE = 5e-4
# Bounds on one row's error, as a share of a typical row's sum. Skipping one block in n costs 1/sqrt(n) of that.
EXACT_TOLERANCE = 4e-3
"""For inputs that 8-bit quantization leaves as they are: only the rounding of float16 scales remains."""
ROUNDED_TOLERANCE = 6e-2
"""For any others: eight standard deviations of what 8-bit quantization does to them."""

_MOST_POOL_BLOCKS, _MOST_POOL_VALUES, _POOL_ROWS = 1024, 1 << 16, 2048
_DISTINCT_COLUMNS = 8
_MIN_OUTPUTS_FOR_NMSE = 64
_COMPARED_AT_ONCE = 1 << 17
_INPUT_BLOCK, _LARGEST_INPUT_BLOCK = 32, 256
# Large enough that the clamping activations do clamp.
_TYPICAL_SUM = 4.0
_LIMIT = 7.0
_CLAMPING = "SWIGLU_OAI", "SWIGLU_CLAMP"
# Of an activation whose argument is beyond the limit, on either side.
_CLAMPED_ERROR = 0.01
_STEEPEST_ACTIVATION = 1.2
_FAST_MATH_ERROR = 1e-3
# As in rig.h.
_NORM_EPSILON = 0.25
_LARGE_RESIDUAL = 2**20
_OUTLIER = 4 * float(np.finfo(np.float16).max)


class Inputs(Enum):
    EXACT = auto()
    GAUSSIAN = auto()
    OUTLIERS = auto()
    """Exact, with values and sums that float16 cannot hold."""


class Matrix:
    """The weights of every expert; a dense matrix is one, and a shared expert comes last."""

    def __init__(self, shape: Shape, block_size: int, quantize: Quantizer, rng: np.random.Generator) -> None:
        block_size = max(block_size, _INPUT_BLOCK)
        pool = min(_MOST_POOL_BLOCKS, _MOST_POOL_VALUES // block_size)
        values = rng.standard_normal((pool, block_size)) * rng.uniform(0.7, 1.3, (pool, 1))
        self._blocks, exact = quantize((values / 16).astype(np.float32))
        self._values = exact.astype(np.float64)
        self.deviation = float(np.sqrt(np.mean(self._values**2)))
        experts, columns = max(shape.experts, 1) + shape.shares_an_expert, shape.k // block_size
        distinct = min(experts * shape.rows, _POOL_ROWS)
        self._rows = rng.permutation(experts * shape.rows).reshape(experts, shape.rows) % distinct
        self._cells = rng.integers(pool, size=(distinct, columns)) + np.arange(columns) * pool

    def bytes(self) -> NDArray[np.uint8]:
        return self._blocks.take(self._cells % len(self._blocks), axis=0).take(self._rows, axis=0)

    def times(self, vectors: Floats, pairs: Indices) -> Floats:
        """A line for each pair of a vector and an expert."""
        tables = (vectors.reshape(-1, self._values.shape[1]) @ self._values.T).reshape(len(vectors), -1)
        sums = (table.take(self._cells).sum(axis=1) for table in tables)
        return np.concatenate([own.take(self._rows[pairs[pairs[:, 0] == i, 1]]) for i, own in enumerate(sums)])


@dataclass(frozen=True)
class Case:
    operands: dict[str, NDArray[Any]]
    expected: Floats
    tolerance: Floats
    """One line for each distinct pair of input column and expert."""
    lines: Indices
    """Which of those lines each column of the output is."""
    undecided: NDArray[np.bool_] | None = None
    """Outputs that errors within the bounds can move from one end of a clamp to the other."""

    def fault(self, output: NDArray[np.float32], per_row: bool = True) -> str | None:
        """What is wrong with `output`, if anything."""
        if missing := output.size - int(np.isfinite(output).sum()):
            return f"{missing} of {output.size} outputs are NaN or were never written"
        columns = output.reshape(len(self.lines), -1)
        expected, tolerance = self.expected.astype(np.float32), self.tolerance.astype(np.float32)
        squares, beyond, example = 0.0, 0, ""
        step = max(_COMPARED_AT_ONCE // columns.shape[1], 1)
        for first in range(0, len(columns), step):
            lines = self.lines[first : first + step]
            error = np.abs(columns[first : first + step] - expected[lines])
            if self.undecided is not None:
                error[self.undecided[lines]] = 0
            squares += float(np.vdot(error, error))
            if per_row and (off := int(np.count_nonzero(error > tolerance[lines]))):
                beyond += off
                at, row = np.unravel_index((error / tolerance[lines]).argmax(), error.shape)
                got, wanted = columns[first + at, row], expected[lines[at], row]
                example = example or f"row {row} of column {first + at} is {got:.5g}, not {wanted:.5g}"
        nmse = squares / float((self.expected**2).sum(axis=1)[self.lines].sum())
        if beyond:
            return f"{beyond} of {output.size} outputs are off (NMSE {nmse:.2g}): {example}"
        # Over a few outputs, the ratio mostly shows how close to zero their sums happen to be.
        if output.size >= _MIN_OUTPUTS_FOR_NMSE and not nmse <= MAX_NMSE:
            return f"NMSE {nmse:.2g} is above {MAX_NMSE:g}"
        return None


def routes(shape: Shape, rng: np.random.Generator) -> NDArray[np.int32]:
    """Each token's experts. As in a trained model, some are chosen many times as often as others."""
    popularity = -np.log(rng.permutation(shape.experts) + shape.experts / 16)
    scores = popularity + rng.gumbel(size=(shape.batch_max, shape.experts))
    return np.ascontiguousarray(np.argsort(-scores)[:, : shape.experts_used], np.int32)


def case(shape: Shape, matrices: dict[str, Matrix], inputs: Inputs, rng: np.random.Generator) -> Case:
    deviation, batch, used = matrices["weights"].deviation, shape.batch_max, max(shape.experts_used, 1)
    own_inputs = "expert_inputs" in shape.operands
    count = batch * used if own_inputs else batch
    vectors = _vectors(min(count, _DISTINCT_COLUMNS), shape.k, _TYPICAL_SUM / deviation / np.sqrt(shape.k), inputs, rng)
    columns = rng.permutation(count) % len(vectors)
    operands: dict[str, NDArray[Any]] = {"input": vectors.astype(np.float32)[columns]}
    if shape.normed:
        unnormed, weights, vectors = _behind_a_norm(vectors, inputs, rng)
        operands = {"input": unnormed[columns], "norm": weights}

    experts = np.zeros(batch, np.int64)
    slots = columns if own_inputs else columns.repeat(used)
    if shape.experts:
        operands["ids"] = routes(shape, rng)
        experts = operands["ids"].ravel()
    if shape.shares_an_expert:
        slots, experts = np.append(slots, columns), np.append(experts, np.full(batch, shape.experts))
    pairs, lines = np.unique(np.stack([slots, experts], axis=1), axis=0, return_inverse=True)

    biases = {}
    for name in shape.operands:
        if name.endswith("bias"):
            # One for each expert or, in a dense product, for each token.
            distinct = rng.standard_normal((shape.experts or len(vectors), shape.rows), np.float32)
            operands[name] = distinct if shape.experts else distinct[columns]
            biases[name] = distinct[pairs[:, 1 if shape.experts else 0]]
        elif name.endswith("scale"):
            operands[name] = rng.uniform(0.5, 1.5, (max(shape.experts, 1), 1)).astype(np.float32)
    share = ROUNDED_TOLERANCE if inputs == Inputs.GAUSSIAN else EXACT_TOLERANCE
    slack = share * deviation * np.linalg.norm(vectors, axis=1, keepdims=True)[pairs[:, 0]]

    def project(matrix: str, prefix: str) -> tuple[Floats, Floats]:
        sums = matrices[matrix].times(vectors, pairs)
        scale = operands[f"{prefix}scale"][pairs[:, 1]] if f"{prefix}scale" in operands else 1.0
        return sums * scale + biases.get(f"{prefix}bias", 0.0), slack * scale

    up, up_slack = project("weights", "")
    up = np.hstack([up, *(project(f"sibling{at}_weights", "")[0] for at in range(len(shape.siblings)))])
    if not shape.gated:
        return Case(operands, up, np.broadcast_to(up_slack, up.shape), lines.ravel())
    gate, gate_slack = project("gate", "gate_")
    factor, activation = _glu(shape.glu, up, gate)
    activation_slack = _STEEPEST_ACTIVATION * gate_slack + _FAST_MATH_ERROR * np.abs(gate)
    tolerance = up_slack * (np.abs(activation) + activation_slack) + np.abs(factor) * activation_slack
    undecided = None
    if inputs == Inputs.OUTLIERS and shape.glu in _CLAMPING:
        # Beside an outlier nearly every sum is far outside the clamp, and its output is known exactly.
        clear = (np.abs(up) > up_slack + _LIMIT) & (np.abs(gate) > gate_slack + _LIMIT)
        tolerance = np.where(clear & (up_slack > _LIMIT), np.abs(factor) * _CLAMPED_ERROR, tolerance)
        undecided = ~clear & (up_slack > _LIMIT)
    return Case(operands, factor * activation, tolerance, lines.ravel(), undecided)


def _vectors(count: int, k: int, size: float, inputs: Inputs, rng: np.random.Generator) -> Floats:
    if inputs == Inputs.GAUSSIAN:
        return (rng.standard_normal((count, k)) * size).astype(np.float32).astype(np.float64)
    vectors = _exact_inputs(count, k, size, rng)
    if inputs == Inputs.OUTLIERS:
        spike = vectors[0, :_LARGEST_INPUT_BLOCK]
        spike *= 2.0 ** np.ceil(np.log2(_OUTLIER / np.abs(spike).max()))
    return vectors


def _behind_a_norm(
    vectors: Floats, inputs: Inputs, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.float32], Floats]:
    """An input and a norm's weights that give multiples of `vectors`, and those multiples."""
    count, k = vectors.shape
    weights = (rng.choice([-1, 1], k) * rng.uniform(0.5, 2, k) * np.median(np.abs(vectors))).astype(np.float32)
    # A residual stream can be far larger than its norm. Only a small one shows the epsilon.
    gains = 2.0 ** rng.integers(-2, 1, (count, 1)) * (_LARGE_RESIDUAL if inputs == Inputs.GAUSSIAN else 1)
    unnormed = (vectors / weights * gains).astype(np.float32)
    squares = np.mean(np.square(unnormed, dtype=np.float64), axis=1, keepdims=True)
    return unnormed, weights, unnormed / np.sqrt(squares + _NORM_EPSILON) * weights


def _exact_inputs(count: int, k: int, size: float, rng: np.random.Generator) -> Floats:
    """Whole multiples of a power of two, with 127 as each block's largest, so that every quantizer finds that step.

    Most of a block cancels in pairs. Kernels multiply its sum by a rounded offset, which is no fault.
    """
    blocks = count * k // _INPUT_BLOCK
    paired = rng.integers(-126, 127, size=(blocks, _INPUT_BLOCK // 2 - 1))
    free = [rng.choice([-127, 127], (blocks, 1)), rng.integers(-126, 127, size=(blocks, 1))]
    quants = rng.permuted(np.hstack([paired, -paired, *free]), axis=1)
    steps = 2.0 ** (np.round(np.log2(size / 64)) - rng.integers(2, size=(count, -(-k // _LARGEST_INPUT_BLOCK))))
    return np.asarray(quants.reshape(count, k) * np.repeat(steps, _LARGEST_INPUT_BLOCK, axis=1)[:, :k])


def _glu(name: str, up: Floats, gate: Floats) -> tuple[Floats, Floats]:
    """The two factors of a gated unit."""
    if name in _CLAMPING:
        up, gate = np.clip(up, -_LIMIT, _LIMIT), np.minimum(gate, _LIMIT)
    match name:
        case "SWIGLU" | "SWIGLU_CLAMP":
            return up, gate * _sigmoid(gate)
        case "SWIGLU_OAI":
            return up + 1, gate * _sigmoid(1.702 * gate)
        case "GEGLU":
            return up, gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3)))
    raise ValueError(f"there is no reference for the activation {name}")


def _sigmoid(values: Floats) -> Floats:
    return np.asarray((1 + np.tanh(values / 2)) / 2)
