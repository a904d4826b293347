"""Random operands for attention, and the float64 reference that a kernel's output is held against.

The cache is cut into pages. A cell's first values depend only on its place in its page, and the rest only on the page.
So its logit is the sum of two, its weight is a product, and a whole line costs little at any depth.

Among thousands of like cells, one more or less changes nothing. So a query is aimed at a few: one at an edge of what
it sees, the hidden one beyond that edge, and one anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tuner.core.ops.attention.shape import DEPTH_STEP, Shape

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Quantizer = Callable[[NDArray[np.float32]], tuple[NDArray[np.uint8], NDArray[np.float32]]]

# Bounds on a line's error, as a share of its length. One cell too many or too few costs some 30%.
TOLERANCE = 0.03
UPSTREAM_TOLERANCE = 0.15
"""Upstream's kernels may quantize the queries, and sum in float16."""

_PAGE, _BLOCK = DEPTH_STEP, 32
# Of a large batch, only so many lines are compared. The others must be finite.
_MOST_LINES, _FEWEST_PER_HEAD = 1024, 16
_LOGITS, _LARGE_LOGITS = (24, 32), (60, 120)
_RIDGE = 1e-3


@dataclass(frozen=True)
class Cache:
    """Keys or values, as [sequence][head][place or page][value]."""

    by_place: NDArray[Any]
    by_page: NDArray[Any]

    @classmethod
    def drawn(cls, shape: Shape, pages: int, quantize: Quantizer, rng: np.random.Generator) -> tuple[Self, Self]:
        """Its bytes, and the values that they stand for."""
        front = max(shape.head_size // (2 * _BLOCK), 1) * _BLOCK
        parts = []
        for rows, size in ((_PAGE, front), (pages, shape.head_size - front)):
            values = rng.standard_normal((shape.sequences * shape.kv_heads * rows, size), np.float32)
            parts.append([part.reshape(shape.sequences, shape.kv_heads, rows, -1) for part in quantize(values)])
        (place_bytes, places), (page_bytes, own_pages) = parts
        return cls(place_bytes, page_bytes), cls(places.astype(np.float64), own_pages.astype(np.float64))

    def cells(self, sequence: int) -> NDArray[Any]:
        """[cell][head][value]."""
        places, pages = self.by_place[sequence].swapaxes(0, 1), self.by_page[sequence].swapaxes(0, 1)
        whole = np.empty((len(pages), *places.shape[:2], places.shape[2] + pages.shape[2]), places.dtype)
        whole[..., : places.shape[2]], whole[..., places.shape[2] :] = places, pages[:, None]
        return whole.reshape(-1, *whole.shape[2:])

    def picked(self, sequences: Indices, pages: Indices, places: Indices) -> Self:
        return type(self)(self.by_place[sequences][:, :, places], self.by_page[sequences][:, :, pages])


@dataclass(frozen=True)
class Sight:
    """Token t of sequence s sees the cells from `first[s, t]` to before `end[s, t]`, with `bias[s]` added."""

    first: Indices
    end: Indices
    bias: NDArray[np.float16]

    @classmethod
    def drawn(cls, shape: Shape, ragged: bool, windowed: bool, rng: np.random.Generator) -> Self:
        depth, size = shape.depth_max, (shape.sequences, 1)
        unused = rng.integers(1, _PAGE // 2, size) if ragged else np.zeros(size, np.int64)
        end = np.maximum(depth - unused - np.arange(shape.tokens)[::-1], 1)
        first = np.maximum(end - rng.integers(depth // 4, depth // 2, size), 0) if windowed else np.zeros_like(end)
        bias = np.zeros((shape.sequences, depth), np.float16)
        if windowed:
            # As other sequences' cells lie in a shared cache.
            patch = bias[:, depth * 5 // 8 : depth * 6 // 8]
            patch[:] = rng.choice([0, 0, -1.5, -np.inf], patch.shape)
        return cls(first, end, bias)

    def mask(self) -> NDArray[np.float16]:
        mask = np.repeat(self.bias[:, None], self.end.shape[1], axis=1)
        for line, first, end in zip(mask.reshape(self.end.size, -1), self.first.flat, self.end.flat, strict=True):
            line[:first] = line[end:] = -np.inf
        return mask


@dataclass(frozen=True)
class Case:
    queries: NDArray[np.float32]
    """[sequence][token][head][value], as the output is."""
    sinks: NDArray[np.float32]
    lines: tuple[Indices, Indices, Indices]
    """The sequence, token and head of each that is compared."""
    expected: Floats

    def fault(self, output: NDArray[np.float32], tolerance: float) -> str | None:
        if missing := output.size - int(np.isfinite(output).sum()):
            return f"{missing} of {output.size} outputs are NaN or were never written"
        got, lengths = output.reshape(self.queries.shape)[self.lines], np.linalg.norm(self.expected, axis=-1)
        errors = np.linalg.norm(got - self.expected, axis=-1) / np.maximum(lengths, np.median(lengths))
        if not (off := int(np.count_nonzero(errors > tolerance))):
            return None
        sequence, token, head = (np.broadcast_to(part, errors.shape).flat[errors.argmax()] for part in self.lines)
        where = f"head {head} of token {token} in sequence {sequence}"
        return f"{off} of {errors.size} heads are off: {where} by {errors.max():.0%}"


def scale_of(shape: Shape) -> float:
    return float(shape.head_size**-0.5)


def case(shape: Shape, keys: Cache, values: Cache, sight: Sight, aim: str, rng: np.random.Generator) -> Case:
    """`aim` is "none", "near" or "far": in the last, the logits are too large for exp."""
    all_lines, each = shape.tokens * shape.group, shape.sequences * shape.kv_heads
    count = min(all_lines, max(_MOST_LINES // each, _FEWEST_PER_HEAD))
    picks = rng.permuted(np.tile(np.arange(all_lines), (shape.sequences, shape.kv_heads, 1)), axis=2)[..., :count]
    sequences, tokens = np.arange(shape.sequences)[:, None, None], picks // shape.group
    heads = np.arange(shape.kv_heads)[:, None] * shape.group + picks % shape.group
    first, end = sight.first[sequences, tokens], sight.end[sequences, tokens]

    queries = rng.standard_normal((shape.sequences, shape.tokens, shape.heads, shape.head_size), np.float32)
    logits = np.full(shape.heads, np.log(shape.depth_max))
    if aim != "none":
        logits = rng.uniform(*(_LARGE_LOGITS if aim == "far" else _LOGITS), shape.heads)
        at_the_end = (rng.random(first.shape) < 0.5) | (first == 0) & (rng.random(first.shape) < 0.5)
        edge, beyond = np.where(at_the_end, end - 1, first), np.where(at_the_end, end, first - 1)
        cells = np.stack([edge, np.clip(beyond, 0, shape.depth_max - 1), rng.integers(first, end)], axis=-1)
        halves = logits[heads][..., None] / 2 + np.zeros(cells.shape)
        front = _aimed(keys.by_place, cells % _PAGE, halves + rng.uniform(-0.5, 0.5, cells.shape))
        back = _aimed(keys.by_page, cells // _PAGE, halves)
        queries[sequences, tokens, heads] = np.concatenate([front, back], axis=-1) / scale_of(shape)
    sinks = (logits + rng.uniform(-1, 1, shape.heads)).astype(np.float32)
    own = queries[sequences, tokens, heads].astype(np.float64) * scale_of(shape)
    expected = _attended(own, keys, values, (first, end), sight.bias, sinks[heads] if shape.sinks else None)
    return Case(queries, sinks, (sequences, tokens, heads), expected)


def _aimed(rows: Floats, picks: Indices, products: Floats) -> Floats:
    """For each line, the shortest vector that has these products with the rows that it picks."""
    picked = np.take_along_axis(rows[:, :, None], picks[..., None], axis=3)
    gram = picked @ picked.swapaxes(-1, -2) + _RIDGE * np.eye(picks.shape[-1])
    return np.asarray((np.linalg.solve(gram, products[..., None]) * picked).sum(axis=-2))


def _attended(
    queries: Floats,
    keys: Cache,
    values: Cache,
    seen: tuple[Indices, Indices],
    bias: NDArray[np.float16],
    sinks: NDArray[np.float32] | None,
) -> Floats:
    """`queries` are scaled, as [sequence][KV head][line][value]."""
    front = keys.by_place.shape[-1]
    logits = queries[..., :front] @ keys.by_place.swapaxes(2, 3), queries[..., front:] @ keys.by_page.swapaxes(2, 3)
    peaks = [part.max(axis=-1, keepdims=True) for part in logits]
    of_place, of_page = (np.exp(part - peak) for part, peak in zip(logits, peaks, strict=True))
    masked = np.exp(bias.astype(np.float64)).reshape(len(bias), 1, -1, _PAGE)

    # The pages that a line sees whole, and then the two at its edges.
    first, end = (edge[..., None] for edge in seen)
    low, high, pages = first // _PAGE, (end - 1) // _PAGE, np.arange(masked.shape[2])
    inner = of_page * ((low < pages) & (pages < high))
    by_place, by_page = of_place * (inner @ masked), inner * (of_place @ masked.swapaxes(2, 3))
    for page, counts in ((low, True), (high, high > low)):
        cells = page * _PAGE + np.arange(_PAGE)
        weights = of_place * np.take_along_axis(of_page, page, axis=-1) * np.take_along_axis(masked, page, axis=2)
        weights *= counts & (first <= cells) & (cells < end)
        by_place += weights
        by_page += weights.sum(axis=-1, keepdims=True) * (pages == page)

    total = by_place.sum(axis=-1, keepdims=True) + (0 if sinks is None else np.exp(sinks[..., None] - sum(peaks)))
    return np.asarray(np.concatenate([by_place @ values.by_place, by_page @ values.by_page], axis=-1) / total)
