"""The user's model in the worker process: stepped through a passage of text, for its logits or its speed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.problem import LARGEST_DECODING_BATCH
from tuner.llamacpp.placement import Placement

Routes = Mapping[str, Sequence[int]]
"""For each router of an expert model, the experts of one token after another."""

_PASSAGE = Path(__file__).with_name("passage.txt")
_MOST_ROWS = 512
_PROMPT_COLUMNS = 8192


@dataclass(frozen=True)
class Reading:
    """Which logits to take: of how many tokens, sent how many at a time."""

    tokens: int
    batch: int
    whole_rows: bool
    """If not, a sample of the vocabulary. That will do where the last matmul is stock's."""


@dataclass(frozen=True)
class Output:
    logits: NDArray[np.float32]
    """A row for each token."""
    routes: Routes
    """Empty unless the routers were watched."""


class Model:
    def __init__(self, native: Any, placement: Placement) -> None:
        self._native, self._placement, self._held = native, placement, 0
        self._text = np.array(native.tokenize(_PASSAGE.read_text("utf-8")))

    def steps(self, count: int, batch: int) -> NDArray[np.int64]:
        """Begins a sequence, and gives its tokens. A trained model shows its outliers and its routing only on text."""
        self._native.watch_routers(False)
        self._forget()
        return self._tokens(count * batch).reshape(count, batch)

    def step(self, tokens: NDArray[np.int64]) -> float:
        """Seconds. As in llama.cpp's benchmarks, slots go on with their sequences, and each prompt starts a new one."""
        count = len(tokens)
        slots = self._placement.sequences(count)
        longest = -(-count // (slots or 1))
        if not slots or self._held + longest > self._native.room():
            self._forget()
        self._held += longest
        wanted = [int(slots > 0 or count <= LARGEST_DECODING_BATCH)] * (count - 1) + [1]
        return float(self._native.decode(tokens.tolist(), [at * slots // count for at in range(count)], wanted))

    def _forget(self) -> None:
        self._native.forget()
        self._held = 0

    def read(self, reading: Reading, routes: Routes | None) -> Output:
        """At the same positions of the same tokens, whatever the batch size. With None the routers are not watched."""
        self._native.watch_routers(routes is not None)
        self._native.impose_routes(routes or {})
        self._forget()
        tokens, wanted = self._tokens(reading.tokens), np.zeros(reading.tokens, np.int8)
        wanted[np.linspace(0, reading.tokens - 1, _MOST_ROWS).round().astype(int)] = 1
        stride = 1 if reading.whole_rows else max(self._native.vocabulary() // _PROMPT_COLUMNS, 1)
        rows = []
        for first in range(0, reading.tokens, reading.batch):
            flags = wanted[first : first + reading.batch]
            self._native.decode(tokens[first : first + reading.batch].tolist(), [0] * len(flags), flags.tolist())
            rows += [self._native.logits(int(token))[::stride].copy() for token in np.flatnonzero(flags)]
        return Output(np.stack(rows), self._native.routes())

    def _tokens(self, count: int) -> NDArray[np.int64]:
        if len(self._text):
            return np.resize(self._text, count)
        return np.random.default_rng(0).integers(self._native.vocabulary(), size=count)
