"""Random operands for a run of small nodes, and what its nodes give one by one in float64."""

import struct
from collections.abc import Mapping
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tuner.core.ops.nodes.program import INTERLEAVED, PLAIN, Item, Operand, Program

Floats = NDArray[np.float64]

# Bounds on a value's error, as a share of its own size plus a typical one's.
TOLERANCE = 1e-3
UPSTREAM_TOLERANCE = 2e-2
"""Upstream may multiply float32 matrices with ten bits of mantissa."""

# Unlike a model's, these make every term count.
_EPSILON, _SCALE, _SHIFT = 0.25, 1.5, -0.375
_BASE, _TRAINED, _STRETCH, _RAMP, _MAGNITUDE, _FAST, _SLOW = 10000.0, 4096, 0.25, 1.0, 0.875, 32.0, 1.0
_LAST_POSITION = 200
_HADAMARD_HINT = 1
_ROUNDING_MARGIN = 1.1


def parameters(item: Item) -> bytes:
    """As ggml keeps them."""
    match item.op:
        case "norm":
            return struct.pack("f", _EPSILON)
        case "scale":
            return struct.pack("2f", _SCALE, _SHIFT)
        case "hadamard":
            return struct.pack("2i", 0, _HADAMARD_HINT)
        case "rope":
            rotated, mode, *sections = item.numbers
            yarn = _BASE, _STRETCH, _RAMP, _MAGNITUDE, _FAST, _SLOW
            return struct.pack(f"5i6f{len(sections)}i", 0, rotated, mode, 0, _TRAINED, *yarn, *sections)
    return b""


def hadamard_matrix(size: int) -> Floats:
    places = np.arange(size)
    return np.asarray((-1.0) ** np.bitwise_count(places[:, None] & places) / np.sqrt(size))


def drawn(item: Item, tokens: int, rng: np.random.Generator) -> NDArray[Any]:
    """An input as [token][row][column]. Weights have one token, and a table has a row for each."""
    if item.op == "position":
        return rng.integers(_LAST_POSITION, size=(tokens, 1, item.columns), dtype=np.int32)
    if item.op == "index":
        return rng.permutation(tokens).astype(np.int32).reshape(tokens, 1, 1)
    if item.op == "w":
        # Away from zero, since RoPE divides by some.
        size = 1, item.rows, item.columns
        return np.asarray(rng.choice([-1, 1], size) * rng.uniform(0.5, 2, size), np.float32)
    values = rng.standard_normal((tokens, item.rows, item.columns), np.float32)
    return values * rng.uniform(0.3, 2, (tokens, item.rows, 1)).astype(np.float32)


def scaled_for_dots(program: Program, inputs: dict[int, NDArray[Any]]) -> None:
    """So that a dot product stays where an activation bends."""
    for index in {item.operands[1].item for item in program if item.op == "dot"}:
        inputs[index] /= np.float32(np.sqrt(program[index].columns))


def results(program: Program, inputs: Mapping[int, NDArray[Any]]) -> dict[int, Floats]:
    values = {index: own.astype(np.float64) for index, own in inputs.items()}
    for index, item in enumerate(program):
        if item.operands:
            operands = [_viewed(values[one.item], one) for one in item.operands if one.item in values]
            values[index] = _computed(item, operands)
    return {index: values[index] for index, item in enumerate(program) if item.kept}


def _viewed(values: Floats, view: Operand) -> Floats:
    if (view.offset, view.rows, view.columns, view.column_stride, view.row_stride) == (
        0,
        *values.shape[1:],
        1,
        view.columns,
    ):
        return values
    places = (
        view.offset + np.arange(view.rows)[:, None] * view.row_stride + np.arange(view.columns) * view.column_stride
    )
    return values.reshape(len(values), -1)[:, places]


def _computed(item: Item, operands: list[Floats]) -> Floats:
    x, *others = operands
    match item.op:
        case "norm":
            return np.asarray(x / np.sqrt(np.mean(x**2, axis=2, keepdims=True) + _EPSILON))
        case "scale":
            return x * _SCALE + _SHIFT
        case "add":
            return x + others[0]
        case "mul":
            return x * others[0]
        case "sigmoid":
            return np.asarray((1 + np.tanh(x / 2)) / 2)
        case "silu":
            return np.asarray(x * (1 + np.tanh(x / 2)) / 2)
        case "gelu":
            return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))
        case "tanh":
            return np.tanh(x)
        case "softplus":
            return np.logaddexp(x, 0)
        case "gather":
            return x[others[0].ravel().astype(np.int64)]
        case "concat":
            return np.concatenate(operands, axis=2)
        case "conv":
            return np.asarray((x * others[0]).sum(axis=2)[:, None])
        case "dot":
            return np.asarray(x @ others[0][0].T)
        case "hadamard":
            return x @ hadamard_matrix(item.columns)
        case "rope":
            return _rotated(item, x, *others)
    return x.reshape(len(x), item.rows, item.columns)


def _rotated(item: Item, x: Floats, positions: Floats, divisors: Floats | None = None) -> Floats:
    rotated, mode, *sections = item.numbers
    pairs = np.arange(rotated // 2)
    which = np.zeros_like(pairs)
    if sections and mode == INTERLEAVED:
        at = pairs % sum(sections)
        which = np.where(at < 3 * np.array(sections)[at % 3], at % 3, 3)
    elif sections:
        which = np.resize(np.repeat(np.arange(4), sections), len(pairs))
    plain = (
        positions[:, :, which] * _BASE ** (-2 * pairs / rotated) / (1 if divisors is None else divisors[:, :, pairs])
    )

    # YaRN stretches only the pairs that turn seldom within the trained context.
    low, high = (rotated * np.log(_TRAINED / (2 * np.pi * turns)) / (2 * np.log(_BASE)) for turns in (_FAST, _SLOW))
    low, high = max(np.floor(low), 0), min(np.ceil(high), rotated - 1)
    unstretched = _RAMP * (1 - np.clip((pairs - low) / max(high - low, 1e-3), 0, 1))
    turn = np.exp(1j * plain * (unstretched + _STRETCH * (1 - unstretched))) * _MAGNITUDE * (1 - np.log(_STRETCH) / 10)

    real, imaginary = (2 * pairs, 2 * pairs + 1) if mode == PLAIN else (pairs, pairs + len(pairs))
    turned, result = (x[..., real] + 1j * x[..., imaginary]) * turn, x.copy()
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def fault(expected: NDArray[Any], got: NDArray[np.float32], cache_type: str, tolerance: float) -> str | None:
    """Both are [token][value]. What was written to a cache may be off by its type's rounding too."""
    if missing := got.size - int(np.isfinite(got).sum()):
        return f"{missing} of its {got.size} values are NaN or were never written"
    exact = expected.astype(np.float32)
    errors, bounds = np.abs(got - exact), tolerance * (np.abs(exact) + np.sqrt(np.mean(exact**2)))
    if cache_type != "f32":
        kind = gguf.GGMLQuantizationType[cache_type.upper()]
        rounding = np.abs(gguf.dequantize(gguf.quantize(exact, kind), kind) - exact)
        if np.linalg.norm(errors) > _ROUNDING_MARGIN * np.linalg.norm(rounding) + np.linalg.norm(bounds):
            return f"it is further off than rounding to {cache_type} is"
        bounds += 2 * rounding.max()
    if not (off := int(np.count_nonzero(errors > bounds))):
        return None
    token, place = np.unravel_index((errors - bounds).argmax(), errors.shape)
    example = f"value {place} of token {token} is {got[token, place]:.5g}, not {exact[token, place]:.5g}"
    return f"{off} of its {got.size} values are off: {example}"
