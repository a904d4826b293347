"""Random weights of any type, as fast as a disk takes them."""

import math
from collections.abc import Iterator

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

_POOL_BLOCKS = 1 << 14
_SLICE_BYTES = 4 << 20
_BUFFER_SLICES = 4
# Where a block keeps its float16 factors, with the ratio between them that centres random quants on zero.
_FACTORS = {
    Type.Q4_0: {0: 1.0},
    Type.Q5_0: {0: 1.0},
    Type.Q8_0: {0: 1.0},
    Type.IQ4_XS: {0: 1.0},
    Type.Q4_K: {0: 1.0, 2: 7.5},
    Type.Q5_K: {0: 1.0, 2: 15.5},
    Type.Q6_K: {208: 1.0},
}
_EXPONENT_OF_ONE = 127


class Pool:
    """Valid blocks whose values have this standard deviation."""

    def __init__(self, kind: Type, deviation: float, rng: np.random.Generator) -> None:
        self._rng = rng
        self._buffer: NDArray[np.uint8] | None = None
        if kind in _FACTORS:
            self._blocks = _with_factors(kind, deviation, rng)
        elif kind == Type.MXFP4:
            self._blocks = _with_exponents(deviation, rng)
        else:
            self._blocks = encoded(rng.normal(0, deviation, (_POOL_BLOCKS, 1)), kind)

    def draw(self, count: int) -> Iterator[NDArray[np.uint8]]:
        """So many blocks, in pieces. A large tensor is slices of one buffer, which cost nothing to make."""
        step = _SLICE_BYTES // self._blocks.shape[1]
        if count <= step:
            yield self._picked(count)
            return
        if self._buffer is None:
            self._buffer = self._picked(_BUFFER_SLICES * step)
        for done in range(0, count, step):
            start = self._rng.integers(len(self._buffer) - step)
            yield self._buffer[start : start + min(step, count - done)]

    def _picked(self, count: int) -> NDArray[np.uint8]:
        return self._blocks.take(self._rng.integers(_POOL_BLOCKS, size=count), axis=0)


def encoded(values: NDArray[np.float64], kind: Type) -> NDArray[np.uint8]:
    return gguf.quantize(values.astype(np.float32), kind).view(np.uint8)


def _random(kind: Type, rng: np.random.Generator) -> NDArray[np.uint8]:
    return rng.integers(256, size=(_POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)


def _with_factors(kind: Type, deviation: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    blocks = _random(kind, rng)
    signs = rng.choice([-1.0, 1.0], size=(_POOL_BLOCKS, 1))

    def scale(factor: float) -> None:
        for offset, ratio in _FACTORS[kind].items():
            blocks[:, offset : offset + 2] = (signs * factor * ratio).astype(np.float16).view(np.uint8)

    scale(1.0)
    scale(deviation / float(gguf.dequantize(blocks, kind).std()))
    return blocks


def _with_exponents(deviation: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """MXFP4 scales by powers of two only, so a share of the blocks takes the next one, with four times the variance."""
    blocks = _random(Type.MXFP4, rng)
    blocks[:, 0] = _EXPONENT_OF_ONE
    exponent, rest = divmod(math.log2(deviation / float(gguf.dequantize(blocks, Type.MXFP4).std())), 1)
    blocks[:, 0] = _EXPONENT_OF_ONE + int(exponent) + (rng.random(_POOL_BLOCKS) < (4**rest - 1) / 3)
    return blocks
